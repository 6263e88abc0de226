// Where keys and values lie. Nothing else allocates, copies or reads that memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <symtrace/symtrace.hpp>

namespace symtrace::tasks::scheduling {

class CacheMemory {
 public:
  struct Release {
    void operator()(std::byte* memory) const;
    size_t bytes;
  };
  using Block = std::unique_ptr<std::byte, Release>;

  /// Runs of bytes, `pitch` apart.
  struct Runs {
    std::byte* first;
    size_t pitch = 0;
  };

  /// Address space, which takes no memory yet.
  Block reserve(size_t bytes) const;
  /// Lets the first `bytes` be used. Those that are never written still take no memory.
  void commit(const Block& block, size_t bytes) const;
  Block allocate(size_t bytes) const;
  static size_t size_of(const Block& block) { return block ? block.get_deleter().bytes : 0; }

  /// Copies `count` runs of `bytes` each. They may also come from a program's output.
  void copy(Runs to, Runs from, size_t bytes, size_t count = 1) const;
  /// A dense argument. It borrows the shape.
  Input argument(std::byte* data, DLDataType type, std::span<int64_t> shape) const;
};

}  // namespace symtrace::tasks::scheduling
