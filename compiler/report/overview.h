// Where a plan's time goes, by its own estimate at the example's sizes.
#pragma once

#include "compiler/plan/plan.h"

namespace symtrace {

/// The few longest of the steps that run on a generic path and matter to the time, with the reason.
std::vector<std::string> slow_layers(const Plan& plan);

/// What --explain begins with: the totals by kind of layer, the layers, and the totals of all.
/// Unless it `is_whole`, it has at most 22 lines.
std::string overview(const Plan& plan, bool is_whole);

}  // namespace symtrace
