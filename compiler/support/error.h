// The exceptions that end a compile. cli/command.h gives each its exit code.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace symtrace {

class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// The toolchain or the system failed.
class SystemError : public Error {
  using Error::Error;
};

/// The flags are wrong, or a file is not what it should be.
class BadInput : public Error {
  using Error::Error;
};

/// The model is valid, but uses something that symtrace cannot compile.
class Unsupported : public Error {
  using Error::Error;
};

/// A trace breaks a rule of the trace language. Whoever made the trace is at fault.
class InvalidTrace : public Error {
  using Error::Error;
};

/// An invariant of the compiler is broken.
class InternalError : public Error {
  using Error::Error;
};

}  // namespace symtrace
