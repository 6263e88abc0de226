// The buffers that a context's calls change, and whether the latest left them whole.
#pragma once

#include "runtime/loader/cuda/session.h"
#include "runtime/loader/host_memory.h"

namespace symtrace::rt {

class State {
 public:
  /// If there is a `gpu`, it holds the bytes, and works on the stream of `options`.
  State(const LoadedModule& module, const HostMemory& memory, cuda::Session* gpu,
        const symtrace_context_options& options)
      : module_(module), memory_(memory), gpu_(gpu), options_(options) {}
  ~State() { memory_.allocator.give_back(bytes_); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  void* data() const { return gpu_ != nullptr ? gpu_->state() : bytes_; }
  /// The first one allocates.
  symtrace_status reset();
  /// For a call that ended while it was changing the state or an input in place.
  void mark_half_written();
  /// Fails from then on, until the state is reset or a whole one is restored.
  symtrace_status check_whole() {
    return module_.state_bytes > 0 || was_marked_ ? look_for_mark() : SYMTRACE_OK;
  }

 private:
  symtrace_status look_for_mark();
  void copy_mark(void* to, const void* from) const;

  const LoadedModule& module_;
  const HostMemory& memory_;
  cuda::Session* gpu_;
  const symtrace_context_options& options_;
  void* bytes_ = nullptr;
  bool was_marked_ = false;
};

}  // namespace symtrace::rt
