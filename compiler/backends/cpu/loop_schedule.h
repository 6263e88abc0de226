// Chooses how the CPU runs a loop nest: which loop is vectorised, what is transposed on the way,
// and how the work is cut into units for the threads.
#pragma once

#include "compiler/plan/loop_schedule.h"

namespace symtrace {

/// What it leaves open, vector_choices.h settles.
LoopSchedule schedule_loops(const Trace& trace, const Facts& facts, const LoopNest& nest);

}  // namespace symtrace
