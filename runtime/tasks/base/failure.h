// Inside the engine a failure is a RuntimeError of symtrace.hpp. At the C interface it is a status.
#pragma once

#include <fmt/format.h>
#include <symtrace/symtrace.hpp>

namespace symtrace::tasks {

/// The caller's text, data or option is at fault.
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw InputError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
[[noreturn]] void fail(symtrace_status status, fmt::format_string<Arguments...> format,
                       Arguments&&... arguments) {
  throw RuntimeError(status, fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// Inside a handler: makes the exception's message the last error, and gives its status.
symtrace_status report_exception() noexcept;

/// The body of a function of the C interface.
template <class Body>
symtrace_status guarded(const Body& body) noexcept {
  try {
    body();
    return SYMTRACE_OK;
  } catch (...) {
    return report_exception();
  }
}

}  // namespace symtrace::tasks
