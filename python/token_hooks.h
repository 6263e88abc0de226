// Python functions as the hooks of a request. They get copies, and so may keep what they get.
#pragma once

#include <nanobind/nanobind.h>
#include <symtrace/tasks.h>

#include <memory>
#include <optional>

namespace symtrace::python {

/// It is made, used and freed with the GIL held. Tokens and scores travel as bytes.
struct TokenHooks : std::enable_shared_from_this<TokenHooks> {
  /// Sets the hooks that are not null.
  void attach(symtrace_generate_options& options);

  /// (prompt, sequence, new tokens) gives the bits of the allowed tokens.
  nanobind::object mask;
  /// (prompt, sequence, all tokens, scores) gives other scores, or None.
  nanobind::object inspect;
  /// (prompt, sequence, all tokens, scores) gives a token, or None.
  nanobind::object choose;
  /// The first exception of one, which is for the request's caller.
  std::optional<nanobind::python_error> error;
};

}  // namespace symtrace::python
