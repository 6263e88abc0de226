// Where keys and values lie. Nothing else allocates, copies or reads that memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <symtrace/symtrace.hpp>

#include "runtime/tasks/scheduler/gpu_memory.h"

namespace symtrace::tasks::scheduling {

class CacheMemory {
 public:
  struct Release {
    void operator()(std::byte* memory) const;
    size_t bytes;
    const GpuMemory* gpu;
  };
  using Block = std::unique_ptr<std::byte, Release>;

  /// Runs of bytes, `pitch` apart.
  struct Runs {
    std::byte* first;
    size_t pitch = 0;
  };

  /// Without a GPU it is the host's. Blocks must not outlive it.
  explicit CacheMemory(std::unique_ptr<const GpuMemory> gpu = nullptr) : gpu_(std::move(gpu)) {}
  const GpuMemory* gpu() const { return gpu_.get(); }

  /// Address space, which takes no memory yet.
  Block reserve(size_t bytes) const;
  /// Lets the first `bytes` be used. Those that are never written still take no memory, except on a
  /// GPU, where the block also moves.
  void commit(Block& block, size_t bytes) const;
  Block allocate(size_t bytes) const;
  static size_t size_of(const Block& block) { return block ? block.get_deleter().bytes : 0; }

  /// Copies `count` runs of `bytes` each. They may also come from a program's output.
  void copy(Runs to, Runs from, size_t bytes, size_t count = 1) const;
  /// A dense argument. It borrows the shape.
  Input argument(std::byte* data, DLDataType type, std::span<int64_t> shape) const;

 private:
  std::unique_ptr<const GpuMemory> gpu_;
};

}  // namespace symtrace::tasks::scheduling
