// Completes a schedule whose loops are in order: how each node fills its vectors, what is
// prefetched, and where a call can stop.
#pragma once

#include "compiler/plan/step.h"

namespace symtrace {

/// Gives each nest of the kernel a whole schedule, unless it has one.
void schedule_nests(const Trace& trace, const Facts& facts, ScheduledKernel& kernel);

}  // namespace symtrace
