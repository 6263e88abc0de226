#include "runtime/tasks/scheduler/gpu_memory.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>

#include "runtime/common/cuda_libraries.h"
#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks::scheduling {
namespace {

void check(int status, const char* what) {
  constexpr int kOutOfMemory = 2;
  if (status == kOutOfMemory) {
    fail(SYMTRACE_OUT_OF_MEMORY, "the GPU has no room for the cache; give a smaller cache_bytes");
  }
  if (status != 0) {
    fail(SYMTRACE_SYSTEM_ERROR, "cannot {} for the cache: CUDA error {}", what, status);
  }
}

void* find(const char* symbol) {
  static void* const library = [] {
    std::string why;
    return rt::open_cuda_library(std::array{"libcuda.so.1"}, why);
  }();
  void* found = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (found == nullptr) {
    fail(SYMTRACE_SYSTEM_ERROR, "NVIDIA's driver lacks {}", symbol);
  }
  return found;
}

uint64_t address_of(const void* memory) {
  return reinterpret_cast<uint64_t>(memory);
}

}  // namespace

class GpuMemory::Current {
 public:
  explicit Current(const GpuMemory& gpu) : gpu_(gpu) {
    check(gpu.driver_.push_context(gpu.context_), "reach the GPU");
  }
  ~Current() {
    void* popped = nullptr;
    gpu_.driver_.pop_context(&popped);
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

 private:
  const GpuMemory& gpu_;
};

GpuMemory::GpuMemory() : process_(getpid()) {
#define SYMTRACE_FIND(name, symbol, ...) \
  driver_.name = reinterpret_cast<int (*)(__VA_ARGS__)>(find(#symbol));
  SYMTRACE_MEMORY_FUNCTIONS(SYMTRACE_FIND)
#undef SYMTRACE_FIND
  check(driver_.get_device(&device_, 0), "find the GPU");
  check(driver_.retain_context(&context_, device_), "reach the GPU");
}

GpuMemory::~GpuMemory() {
  if (getpid() == process_) {
    driver_.release_context(device_);
  }
}

size_t GpuMemory::free_bytes() const {
  const Current current(*this);
  size_t free = 0;
  size_t total = 0;
  check(driver_.get_free(&free, &total), "measure the GPU's memory");
  return free;
}

std::byte* GpuMemory::allocate(size_t bytes) const {
  const Current current(*this);
  uint64_t address = 0;
  check(driver_.allocate(&address, bytes), "allocate");
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void GpuMemory::release(std::byte* memory) const noexcept {
  if (void* popped = nullptr; getpid() == process_ && driver_.push_context(context_) == 0) {
    driver_.wait_for_stream(nullptr);
    driver_.free(address_of(memory));
    driver_.pop_context(&popped);
  }
}

void GpuMemory::copy(void* to, const void* from, size_t bytes) const {
  const Current current(*this);
  check(driver_.copy(address_of(to), address_of(from), bytes, nullptr), "copy");
}

void GpuMemory::wait() const {
  const Current current(*this);
  check(driver_.wait_for_stream(nullptr), "wait for the GPU");
}

}  // namespace symtrace::tasks::scheduling
