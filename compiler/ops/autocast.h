// The conversions that torch.autocast makes. An export leaves them out, but records the type of
// each result, which shows what autocast chose on whichever device.
#pragma once

#include "compiler/ops/invocation.h"

namespace symtrace {

/// Whether autocast, on some device, computes the operator `name` in half precision.
bool autocast_lowers(std::string_view name);

/// Converts the arguments of an operator whose first result is a `recorded`, under an autocast to
/// `lower`.
void apply_autocast(std::string_view name, Invocation& call, DType recorded, DType lower);

}  // namespace symtrace
