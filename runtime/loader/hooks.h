// Calls the host program's hooks, and turns their failures into a status.
#pragma once

#include <symtrace/symtrace.h>

namespace symtrace::rt {

/// Must come before the first hook is called.
void prepare_for_hooks();

/// What the hook that has just returned on this thread gave `symtrace_hook_fail`, once.
symtrace_status take_hook_status() noexcept;
void set_hook_status(symtrace_status status) noexcept;

/// Of the exception that is being handled.
symtrace_status status_of_hook_exception(const char* hook) noexcept;

/// The C++ wrapper lets no exception get here. One from a hook that was set through the C interface
/// must still not pass through the model, which has no tables to unwind it.
template <class Body>
symtrace_status call_hook(const char* hook, const Body& body) noexcept {
  try {
    body();
    return take_hook_status();
  } catch (...) {
    return status_of_hook_exception(hook);
  }
}

}  // namespace symtrace::rt
