// Writes expressions as Python, for people and traces, or as C++, for generated code.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "compiler/symbolic/expr.h"

namespace symtrace {

/// Gives the name that stands for an expression, if it has one. It is asked of every part.
using Namer = std::function<std::optional<std::string>(Expr)>;

std::string to_string(Expr expr, const Namer& namer = {});

struct CppStyle {
  /// Must name every symbol.
  Namer namer;
  /// If set, says which sums can overflow. Those, and all divisions by a variable, then go through
  /// an object `sizes` of the class CheckedSizes in runtime/common/sizes.h.
  std::function<bool(Expr)> may_overflow;
};

std::string to_cpp(Expr expr, const CppStyle& style);

}  // namespace symtrace
