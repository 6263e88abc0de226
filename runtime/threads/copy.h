// Copies memory on several threads.
#pragma once

#include "runtime/threads/workers.h"

namespace symtrace::rt {

/// The two may overlap. The call may stop midway.
inline void copy_in_parallel(const Workers& workers, void* to, const void* from, int64_t bytes) {
  constexpr int64_t kBlock = 1 << 16;
  const int64_t distance = reinterpret_cast<intptr_t>(to) - reinterpret_cast<intptr_t>(from);
  if (bytes <= 0 || distance == 0) {
    return;
  }
  if (bytes <= kBlock || (distance < bytes && -distance < bytes)) {
    __builtin_memmove(to, from, static_cast<size_t>(bytes));
    return;
  }
  for_each_unit(workers, ceil_div(bytes, kBlock), static_cast<double>(bytes) / 4, [&](int64_t at) {
    __builtin_memcpy(static_cast<char*>(to) + at * kBlock,
                     static_cast<const char*>(from) + at * kBlock,
                     static_cast<size_t>(smaller(kBlock, bytes - at * kBlock)));
  });
}

}  // namespace symtrace::rt
