// Lets the step that makes activations round them too, while they are in the cache.
#pragma once

#include "compiler/backends/cpu/loop_schedule.h"
#include "compiler/plan/executor.h"

namespace symtrace {

/// The merged step runs where the Quantize stood, so nothing may read the activations before that.
void merge_roundings(const Assignment& assignment, Schedule& schedule);

/// Whether the units of the loops are, in order, the rows that a Quantize reads.
bool fills_rows(const Trace& trace, const LoopSchedule& loops, const Kernel& rounding);

}  // namespace symtrace
