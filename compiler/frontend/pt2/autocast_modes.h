// Where an export is under torch.autocast. Each function gives the type that it lowers to, if any.
#pragma once

#include "compiler/frontend/pt2/recorded.h"

namespace symtrace {

/// Inside a `wrap_with_autocast`.
std::optional<DType> autocast_of(Invocation& wrapper);

/// Of an autocast around the call of `export`. It leaves no mark but products of f32 that give
/// half precision.
std::optional<DType> outer_autocast(const Json& graph);

}  // namespace symtrace
