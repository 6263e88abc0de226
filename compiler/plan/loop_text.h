// A way of running loops as one line of --emit plan.
#pragma once

#include "compiler/plan/step.h"

namespace symtrace {

/// "for i0 < n; vectors along i1 < 768; reduces mean across lanes"
std::string describe(const LoopSchedule& schedule, const Names& names);
/// What that says after the loops, which is often nothing.
std::string describe_nodes(const LoopSchedule& schedule, const Names& names);

/// "a team for i0 < n shares mean, i1 < 768; 32-bit indices if n < 4096; wide"
std::string describe(const ThreadPlan& plan, const LoopNest& nest, const Names& names);

}  // namespace symtrace
