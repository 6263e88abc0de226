// Finds a model that is damaged, or whose files were overwritten after it was loaded.
#pragma once

#include "runtime/loader/library.h"
#include "runtime/loader/stop.h"

namespace symtrace::rt {

/// The seal that a library's file has for its code, or 0.
uint64_t code_seal_of(std::string_view library);

/// Each of these reads all that has a checksum, and passes what is too old to have one.
symtrace_status check_code(const LoadedModule& module);
symtrace_status check_weights(const LoadedModule& module, int32_t threads);

/// Files are mapped, so writing into one changes the model. This asks the system whether that has
/// happened, and reads the files only if it may have.
symtrace_status check_unchanged(const LoadedModule& module);

/// Asks that around the calls of one context. It takes longer than the shortest calls, so in each
/// tick of the coarse clock, a few milliseconds, only the first few calls ask.
class FileWatch {
 public:
  symtrace_status before_call(const LoadedModule& module) {
    constexpr int kMostInATick = 32;
    const int64_t now = time_by(CLOCK_MONOTONIC_COARSE);
    asked_ = now == tick_ ? asked_ : 0;
    tick_ = now;
    return asked_ < kMostInATick ? ask(module) : SYMTRACE_OK;
  }

  /// A file may have changed under a long call.
  symtrace_status after_call(const LoadedModule& module) {
    return time_by(CLOCK_MONOTONIC_COARSE) != tick_ ? ask(module) : SYMTRACE_OK;
  }

 private:
  symtrace_status ask(const LoadedModule& module) {
    const symtrace_status status = check_unchanged(module);
    asked_ = status == SYMTRACE_OK ? asked_ + 1 : 0;
    return status;
  }

  int64_t tick_ = 0;
  int asked_ = 0;
};

}  // namespace symtrace::rt
