// The operators that --ops libraries give. A trace calls one as an External whose target is "ops."
// and the name of its kernel.
#pragma once

#include <filesystem>

#include "compiler/trace/trace.h"

namespace symtrace {

inline constexpr std::string_view kKernelPrefix = "ops.";

/// A symtrace_operator.
struct CustomOperator {
  /// As a trace spells it: "mylib.blur".
  std::string name;
  std::string parameters;
  std::string kernel;
  std::string checks;
  std::filesystem::path library;
};

using CustomOperators = std::vector<CustomOperator>;

}  // namespace symtrace
