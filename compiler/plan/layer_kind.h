// The few kinds of layer by which --explain and --profile add up a model's steps.
#pragma once

#include "compiler/plan/step.h"

namespace symtrace {

/// "product", "attention", "norm or softmax", ...
std::string_view kind_of(const Step& step);

}  // namespace symtrace
