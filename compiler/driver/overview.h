// Where a plan's time goes, by its own estimate at the example's sizes.
#pragma once

#include "compiler/plan/plan.h"

namespace symtrace {

/// The few longest of the steps that run on a generic path and matter to the time, with the reason.
std::vector<std::string> slow_layers(const Plan& plan);

/// The ten lines that --explain begins with.
std::string overview(const Plan& plan);

}  // namespace symtrace
