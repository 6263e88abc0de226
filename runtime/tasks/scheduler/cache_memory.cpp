#include "runtime/tasks/scheduler/cache_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks::scheduling {
namespace {

// A model has dozens of arrays, and a huge page in each would be 100 MB to clear for the first
// token. Past this much of an array, the last huge page wastes at most a third.
constexpr size_t kSmallPagedBytes = size_t{4} << 20;

}  // namespace

void CacheMemory::Release::operator()(std::byte* memory) const {
  if (gpu != nullptr) {
    return gpu->release(memory);
  }
  munmap(memory, bytes);
}

CacheMemory::Block CacheMemory::reserve(size_t bytes) const {
  if (gpu_) {
    return {nullptr, {0, gpu()}};
  }
  bytes = std::max<size_t>(bytes, 1);
  void* memory = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    fail(SYMTRACE_OUT_OF_MEMORY,
         "cannot reserve {} bytes for an array of the cache; give a smaller cache_bytes", bytes);
  }
  Block block(static_cast<std::byte*>(memory), {bytes, nullptr});
  if (bytes > kSmallPagedBytes) {
    madvise(block.get() + kSmallPagedBytes, bytes - kSmallPagedBytes, MADV_HUGEPAGE);
  }
  return block;
}

void CacheMemory::commit(Block& block, size_t bytes) const {
  if (gpu_) {
    if (bytes > size_of(block)) {
      Block larger(gpu_->allocate(bytes), {bytes, gpu()});
      copy({larger.get()}, {block.get()}, size_of(block));
      block = std::move(larger);
    }
    return;
  }
  if (mprotect(block.get(), bytes, PROT_READ | PROT_WRITE) != 0) {
    fail(SYMTRACE_OUT_OF_MEMORY, "cannot allocate {} bytes for an array of the cache", bytes);
  }
}

CacheMemory::Block CacheMemory::allocate(size_t bytes) const {
  Block block = reserve(bytes);
  commit(block, bytes);
  if (!gpu_) {
    madvise(block.get(), bytes, MADV_HUGEPAGE);
  }
  return block;
}

void CacheMemory::copy(Runs to, Runs from, size_t bytes, size_t count) const {
  for (size_t run = 0; run < count && bytes > 0; ++run) {
    std::byte* const target = to.first + run * to.pitch;
    const std::byte* const source = from.first + run * from.pitch;
    if (gpu_) {
      gpu_->copy(target, source, bytes);
    } else {
      std::memcpy(target, source, bytes);
    }
  }
}

Input CacheMemory::argument(std::byte* data, DLDataType type, std::span<int64_t> shape) const {
  return DLTensor{
      data, {gpu_ ? kDLCUDA : kDLCPU, 0}, static_cast<int>(shape.size()), type, shape.data()};
}

}  // namespace symtrace::tasks::scheduling
