// Estimates what a schedule of generated loops costs, so that the cheapest can be chosen.
#pragma once

#include "compiler/backends/cpu/loop_schedule.h"

namespace symtrace {

/// With the widest vectors, and as if every buffer were in the cache.
double estimated_cycles(const Trace& trace, const LoopSchedule& schedule);

}  // namespace symtrace
