// Keeps the blocks that a context's calls have given back, for its later calls.
//
// malloc returns large blocks to the system, which clears each page again when it is next touched,
// and freeing a GPU's memory waits for the GPU.
#pragma once

#include <cstdint>
#include <list>
#include <memory>

#include "runtime/common/fork_safe_mutex.h"

namespace symtrace::rt {

class BlockCache : public std::enable_shared_from_this<BlockCache> {
 public:
  /// It gives null if there is no memory.
  using Allocate = void* (*)(const void* source, size_t bytes);
  using Free = void (*)(const void* source, void* memory);

  BlockCache(Allocate allocate, Free free, std::shared_ptr<const void> source = nullptr)
      : allocate_(allocate), free_(free), source_(std::move(source)) {}

  /// A block goes back to the system only in a later call than the last that took it.
  void begin_call();
  /// Null if there is no memory. A block is reused only under the same `tag`. Any thread may drop
  /// it.
  std::shared_ptr<void> take(int64_t bytes, const void* tag = nullptr);
  /// Frees the blocks that earlier calls left idle.
  void shed();
  /// Between calls. Frees the idle blocks, and until the next call each that comes back.
  void empty();

 private:
  struct Block {
    void* memory = nullptr;
    size_t bytes = 0;
    const void* tag = nullptr;
    uint64_t call = 0;
  };
  using Blocks = std::list<Block>;

  /// Gives the end of `taken_` if there is no memory.
  Blocks::iterator take_block(size_t size, const void* tag);
  void give_back(Blocks::iterator block);
  void trim(size_t most_idle);

  Allocate allocate_;
  Free free_;
  std::shared_ptr<const void> source_;
  ForkSafeMutex<BlockCache> mutex_;
  Blocks taken_;
  Blocks idle_;  // the longest idle first
  size_t idle_bytes_ = 0;
  size_t bytes_of_call_ = 0;
  size_t most_bytes_of_call_ = 0;
  uint64_t call_ = 0;
};

}  // namespace symtrace::rt
