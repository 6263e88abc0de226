// Calls the host program's hooks, and turns what they throw into a status.
#pragma once

#include <symtrace/symtrace.h>

namespace symtrace::rt {

/// Must come before the first hook is called.
void prepare_for_hooks();

/// Of the exception that is being handled.
symtrace_status status_of_hook_exception(const char* hook) noexcept;

template <class Body>
symtrace_status call_hook(const char* hook, const Body& body) noexcept {
  try {
    body();
    return SYMTRACE_OK;
  } catch (...) {
    return status_of_hook_exception(hook);
  }
}

struct Allocator {
  /// Leaves null in `memory` if there is none.
  symtrace_status take(size_t bytes, void** memory) const;
  /// What the hook throws is only recorded as the last error, since the work is done by then.
  void give_back(void* memory) const;

  void* user;
  void* (*allocate)(void* user, size_t bytes, size_t alignment);
  void (*deallocate)(void* user, void* memory);
};

extern const Allocator kSystemAllocator;

}  // namespace symtrace::rt
