// Memory on the GPU that a CUDA model's contexts use by default. Copies go on the legacy default
// stream, as the model's work does, and so keep their order with it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace symtrace::tasks::scheduling {

// X(name, symbol, parameter types...), as in the loader, which does not export its own.
#define SYMTRACE_MEMORY_FUNCTIONS(X)                        \
  X(get_device, cuDeviceGet, int*, int)                     \
  X(retain_context, cuDevicePrimaryCtxRetain, void**, int)  \
  X(release_context, cuDevicePrimaryCtxRelease_v2, int)     \
  X(push_context, cuCtxPushCurrent_v2, void*)               \
  X(pop_context, cuCtxPopCurrent_v2, void**)                \
  X(get_free, cuMemGetInfo_v2, size_t*, size_t*)            \
  X(allocate, cuMemAlloc_v2, uint64_t*, size_t)             \
  X(free, cuMemFree_v2, uint64_t)                           \
  X(copy, cuMemcpyAsync, uint64_t, uint64_t, size_t, void*) \
  X(wait_for_stream, cuStreamSynchronize, void*)

class GpuMemory {
 public:
  /// A context of the model must exist, which has started the driver.
  GpuMemory();
  ~GpuMemory();
  GpuMemory(const GpuMemory&) = delete;
  GpuMemory& operator=(const GpuMemory&) = delete;

  size_t free_bytes() const;
  std::byte* allocate(size_t bytes) const;
  void release(std::byte* memory) const noexcept;
  /// Either side may be the host's. That one is done with only after `wait`.
  void copy(void* to, const void* from, size_t bytes) const;
  void wait() const;

 private:
  class Current;

  struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name
#define SYMTRACE_DECLARE(name, symbol, ...) int (*name)(__VA_ARGS__);
    SYMTRACE_MEMORY_FUNCTIONS(SYMTRACE_DECLARE)
#undef SYMTRACE_DECLARE
  } driver_{};
  int device_ = 0;
  void* context_ = nullptr;
  int process_;
};

}  // namespace symtrace::tasks::scheduling
