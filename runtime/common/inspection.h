// Shows what each step of a call has made, so that `symtrace verify` can find the first that is
// wrong. It is private to symtrace: models, the loader and the Python package share it.
#pragma once

#include "runtime/common/module.h"

namespace symtrace::rt {

/// It reaches the loader through Host::on_step, which tells it from a step by `kIsResult`.
struct StepResult {
  static constexpr double kIsResult = -1;

  /// Its description is the name of the export's node that the step ends in.
  symtrace_step step;
  /// As in "f32". The elements are dense, in whatever order of axes the plan chose.
  const char* dtype;
  const void* data;
  int64_t bytes;
  /// The extent of the innermost axis.
  int64_t columns;
};

using Inspector = void (*)(void* user, const StepResult* result);

[[gnu::cold, gnu::noinline]] inline void show_result(const Host& host, const char* node,
                                                     const char* dtype, const void* data,
                                                     int64_t bytes, int64_t columns) {
  const StepResult result{{node, StepResult::kIsResult, 0}, dtype, data, bytes, columns};
  host.on_step(host.self, &result.step);
}

}  // namespace symtrace::rt

/// Makes later calls show their results to `inspector`, or to nobody if it is null. The context
/// must be idle.
extern "C" SYMTRACE_API void symtrace_context_inspect(symtrace_context* context,
                                                      symtrace::rt::Inspector inspector,
                                                      void* user);

/// Gives the open files that the model was loaded from, which it keeps: the library, and the
/// weights file or -1. It fails if one has been overwritten since.
extern "C" SYMTRACE_API symtrace_status symtrace_model_files(const symtrace_model* model,
                                                             int descriptors[2]);
