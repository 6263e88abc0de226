// Shares numbered tasks among the machine's cores.
#pragma once

#include <cstddef>
#include <functional>

namespace symtrace {

/// Runs tasks 0 to count - 1, of which the caller takes its share. Throws what one of them threw,
/// once the others have ended. No task may touch an Expr.
void in_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace symtrace
