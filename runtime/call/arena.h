// The memory that generated host code points into: its weights, and the arena.
#pragma once

#include "runtime/common/module.h"
#include "runtime/common/sizes.h"

namespace symtrace::rt {

template <class T>
const T* at(const void* base, int64_t offset) {
  return reinterpret_cast<const T*>(static_cast<const char*>(base) + offset);
}

template <class T>
T* at(void* base, int64_t offset) {
  return reinterpret_cast<T*>(static_cast<char*>(base) + offset);
}

/// The two may be the same, and either may be null if there is nothing to copy.
inline void copy_bytes(void* to, const void* from, int64_t bytes) {
  if (bytes > 0 && to != from) {
    __builtin_memmove(to, from, static_cast<size_t>(bytes));
  }
}

/// Lays buffers out one after another.
class ArenaLayout {
 public:
  explicit ArenaLayout(CheckedSizes& sizes) : sizes_(sizes) {}

  /// A size can be negative if a check in mid-graph is to fail.
  static int64_t aligned(CheckedSizes& sizes, int64_t bytes) {
    return sizes.add(larger(bytes, 0), kAlignment - 1) & -kAlignment;
  }

  /// Gives the offset of a new buffer.
  int64_t take(int64_t bytes) {
    const int64_t offset = bytes_;
    bytes_ = sizes_.add(bytes_, aligned(sizes_, bytes));
    return offset;
  }

  int64_t bytes() const { return bytes_; }

 private:
  CheckedSizes& sizes_;
  int64_t bytes_ = 0;
};

}  // namespace symtrace::rt
