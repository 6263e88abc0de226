// The calling thread's error message.
#pragma once

#include <exception>
#include <new>

#include "runtime/common/message.h"

namespace symtrace::rt {

inline constexpr size_t kMessageCapacity = 4096;

inline char* last_error() {
  thread_local char message[kMessageCapacity] = "";
  return message;
}

inline Message new_error() {
  return {last_error(), kMessageCapacity};
}

[[gnu::cold, gnu::noinline]] inline symtrace_status fail(symtrace_status status, Pieces pieces) {
  new_error().append(pieces);
  return status;
}

/// Thrown inside the loader. Its message is the thread's last error.
struct Failure {
  Failure(symtrace_status status, Pieces pieces) : status(fail(status, pieces)) {}
  /// The message is there already.
  explicit Failure(symtrace_status status) : status(status) {}
  symtrace_status status;
};

/// Of the one that is being handled.
[[gnu::noinline]] inline symtrace_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure.status;
  } catch (const std::bad_alloc&) {
    return fail(SYMTRACE_OUT_OF_MEMORY, {"out of memory"});
  } catch (const std::exception& error) {
    return fail(SYMTRACE_SYSTEM_ERROR, {error.what()});
  } catch (...) {
    return fail(SYMTRACE_SYSTEM_ERROR, {"an exception of unknown type"});
  }
}

/// The status of `body`, or of what it throws.
template <class Body>
symtrace_status guarded(const Body& body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return SYMTRACE_OK;
    } else {
      return body();
    }
  } catch (...) {
    return status_of_exception();
  }
}

}  // namespace symtrace::rt
