// For --sanitize: tells AddressSanitizer which parts of the arena hold a buffer.
#pragma once

#include <sanitizer/asan_interface.h>

#include <cstddef>
#include <cstdint>

namespace symtrace::rt {

class ArenaFence {
 public:
  /// A query has no arena.
  ArenaFence(char* arena, int64_t bytes) : arena_(arena), bytes_(bytes) { hold(0, 0, bytes); }
  ~ArenaFence() { release(); }
  ArenaFence(const ArenaFence&) = delete;
  ArenaFence& operator=(const ArenaFence&) = delete;

  void release() const { hold(0, bytes_, bytes_); }

  /// Opens the first `bytes` of a slot, and closes the rest.
  void hold(int64_t offset, int64_t bytes, int64_t capacity) const {
    if (arena_ != nullptr && bytes >= 0 && capacity >= bytes) {
      ASAN_POISON_MEMORY_REGION(arena_ + offset, static_cast<size_t>(capacity));
      ASAN_UNPOISON_MEMORY_REGION(arena_ + offset, static_cast<size_t>(bytes));
    }
  }

 private:
  char* arena_;
  int64_t bytes_;
};

}  // namespace symtrace::rt
