// What makes a way of running loops wrong. Each function gives the first fault that it finds.
#pragma once

#include "compiler/plan/step.h"

namespace symtrace {

/// `nest` is what the schedule was made for.
std::optional<std::string> fault_in(const LoopSchedule& schedule, const LoopNest& nest);
std::optional<std::string> fault_in(const ThreadPlan& plan, const LoopNest& nest);

/// Why a step, whose loops have their schedules, cannot do its `rounding` on the way.
std::optional<std::string> fault_in_rounding(const Trace& trace, const Step& step);

}  // namespace symtrace
