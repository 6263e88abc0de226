// Reads the libraries of --ops, and emits calls of their operators.
#pragma once

#include "compiler/frontend/whole_operator.h"

namespace symtrace {

/// Loads them, which runs their code. Throws BadInput.
CustomOperators load_custom_operators(const std::vector<std::filesystem::path>& libraries);

/// Null if none has that target.
const CustomOperator* find_custom_operator(const CustomOperators& operators,
                                           std::string_view target);

/// Requires its checks, and gives a value for each of `results`.
Arguments emit_custom(const CustomOperator& custom, Invocation& call,
                      const std::vector<WholeResult>& results);

}  // namespace symtrace
