#include "runtime/loader/block_cache.h"

#include <algorithm>
#include <bit>

namespace symtrace::rt {
namespace {

/// There are four sizes for each doubling, so that a tensor which grows by a row seldom needs
/// another.
size_t block_size(int64_t wanted) {
  constexpr size_t kLeastStep = 512;
  const size_t bytes = std::max(static_cast<size_t>(wanted), size_t{1});
  const size_t step = std::max(std::bit_floor(bytes) / 4, kLeastStep);
  return (bytes + step - 1) / step * step;
}

}  // namespace

void BlockCache::begin_call() {
  const std::lock_guard lock(mutex_);
  ++call_;
  bytes_of_call_ = 0;
}

std::shared_ptr<void> BlockCache::take(int64_t bytes, const void* tag) {
  const auto block = take_block(block_size(bytes), tag);
  if (block == taken_.end()) {
    return nullptr;
  }
  return {block->memory, [pool = shared_from_this(), block](void*) { pool->give_back(block); }};
}

BlockCache::Blocks::iterator BlockCache::take_block(size_t size, const void* tag) {
  const std::lock_guard lock(mutex_);
  const auto idle = std::find_if(idle_.rbegin(), idle_.rend(), [&](const Block& block) {
    return block.bytes == size && block.tag == tag;
  });
  if (idle != idle_.rend()) {
    taken_.splice(taken_.begin(), idle_, std::prev(idle.base()));
    idle_bytes_ -= size;
  } else {
    Blocks fresh = {{allocate_(source_.get(), size), size, tag}};
    if (fresh.front().memory == nullptr) {
      trim(0);
      fresh.front().memory = allocate_(source_.get(), size);
    }
    if (fresh.front().memory == nullptr) {
      return taken_.end();
    }
    taken_.splice(taken_.begin(), fresh);
  }
  const auto block = taken_.begin();
  if (block->call != call_) {
    block->call = call_;
    bytes_of_call_ += size;
    most_bytes_of_call_ = std::max(most_bytes_of_call_, bytes_of_call_);
  }
  return block;
}

void BlockCache::shed() {
  const std::lock_guard lock(mutex_);
  trim(0);
}

void BlockCache::empty() {
  const std::lock_guard lock(mutex_);
  ++call_;
  most_bytes_of_call_ = 0;
  trim(0);
}

void BlockCache::give_back(Blocks::iterator block) {
  const std::lock_guard lock(mutex_);
  idle_bytes_ += block->bytes;
  idle_.splice(idle_.end(), taken_, block);
  trim(2 * most_bytes_of_call_);
}

void BlockCache::trim(size_t most_idle) {
  for (auto block = idle_.begin(); block != idle_.end() && idle_bytes_ > most_idle;) {
    if (block->call == call_) {
      ++block;
      continue;
    }
    idle_bytes_ -= block->bytes;
    free_(source_.get(), block->memory);
    block = idle_.erase(block);
  }
}

}  // namespace symtrace::rt
