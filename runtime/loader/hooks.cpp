#include "runtime/loader/hooks.h"

#include <utility>

#include "runtime/loader/last_error.h"

namespace symtrace::rt {
namespace {

thread_local symtrace_status hook_status = SYMTRACE_OK;

}  // namespace

/// The shared library's copy of the unwinder fills its table of registers when it first throws. It
/// would abort if it had to catch the host's exception before that.
void prepare_for_hooks() {
  [[maybe_unused]] static const bool is_prepared = [] {
    try {
      throw std::exception();
    } catch (const std::exception&) {
      return true;
    }
  }();
}

symtrace_status take_hook_status() noexcept {
  return std::exchange(hook_status, SYMTRACE_OK);
}

void set_hook_status(symtrace_status status) noexcept {
  hook_status = status;
}

symtrace_status status_of_hook_exception(const char* hook) noexcept {
  const symtrace_status status = status_of_exception();
  char what[256];
  Message(what, sizeof what).append({last_error()});
  return fail(status, {"the hook ", hook, " threw: ", what});
}

}  // namespace symtrace::rt
