// Makes the outputs of a context's calls, or checks the caller's buffers for them.
#pragma once

#include <atomic>

#include "runtime/loader/cuda/session.h"
#include "runtime/loader/host_memory.h"

namespace symtrace::rt {

/// The owner of string outputs, which lie in the library. It is made ahead, so that no allocation
/// can fail once a call has changed the state.
struct LibraryHold {
  void* share();
  static void drop(LibraryHold* hold);

  std::shared_ptr<const LoadedModule> module;
  std::atomic<size_t> holders = 1;
};

class Outputs {
 public:
  Outputs(const std::shared_ptr<const LoadedModule>& module, const HostMemory& memory,
          cuda::Session* gpu, int32_t device);

  /// Gives the values for the model to fill. They are a copy, so that a failure leaves the caller's
  /// `buffers` described as they were. Those may be null.
  symtrace_value* begin_call(const Entry& entry, const symtrace_value* inputs,
                             const symtrace_value* buffers, bool computes);
  /// The Host's `output`.
  symtrace_status make(size_t index, DLDataType dtype, int32_t rank, const int64_t* shape);
  /// Hands the results over, or after a failure frees them.
  void end_call(symtrace_status status, symtrace_value* outputs);

  /// Of the latest call's outputs that the context keeps for later ones.
  int64_t pooled_bytes() const { return call_.pooled_bytes; }

 private:
  std::shared_ptr<void> take_pooled(int64_t bytes, bool is_on_gpu);
  symtrace_status check_buffer(size_t index, DLDataType dtype, int32_t rank,
                               const int64_t* shape) const;
  const char* overlapping(size_t index) const;

  const HostMemory& memory_;
  cuda::Session* gpu_;
  int32_t device_;
  std::unique_ptr<LibraryHold, void (*)(LibraryHold*)> hold_;
  std::unique_ptr<symtrace_value[]> results_;
  struct {
    const Entry* entry;
    const symtrace_value* inputs;
    bool has_buffers;
    bool computes;
    int64_t pooled_bytes;
  } call_{};
};

/// Frees the `owner` of an output, if it has one.
void release_output(void* owner);

}  // namespace symtrace::rt
