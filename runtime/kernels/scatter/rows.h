// Reads rows that lie anywhere in memory.
#pragma once

#include "runtime/common/module.h"
#include "runtime/common/sizes.h"
#include "runtime/simd/native.h"

namespace symtrace::rt {

/// How many rows ahead a loop asks for memory. The processor cannot guess where the next one is.
inline constexpr int64_t kRowsAhead = 8;

/// Asks for the start of a row, after which the processor does guess.
inline void prefetch_row(const void* row, int64_t bytes) {
  constexpr int64_t kMostBytes = 512;
  for (int64_t at = 0; at < smaller(bytes, kMostBytes); at += kAlignment) {
    __builtin_prefetch(static_cast<const char*>(row) + at);
  }
}

/// Up to `count` elements of a type that is computed in 4 or 8 bytes.
template <class Storage>
[[gnu::always_inline]] inline Native<Computed<Storage>> load_computed(const Storage* from,
                                                                      int64_t count) {
  if constexpr (sizeof(Storage) >= 4) {
    return load_native(from, count);
  } else {
    return count >= kLanes ? load(from) : load(from, count);
  }
}

}  // namespace symtrace::rt
