// Which of the pixels that a tile reads lie inside the image.
#pragma once

#include <cstdint>

namespace symtrace::rt {

constexpr uint32_t low_bits(int64_t count) {
  return (1U << count) - 1;
}

/// Bit i says whether `start + i * step` lies in [0, extent). `count` is from 1 to 31.
inline uint32_t inside_bits(int64_t start, int64_t step, int64_t count, int64_t extent) {
  if (start >= 0 && start + (count - 1) * step < extent) {
    return low_bits(count);
  }
  uint32_t bits = 0;
  for (int64_t index = 0; index < count; ++index, start += step) {
    bits |= static_cast<uint32_t>(start >= 0 && start < extent) << index;
  }
  return bits;
}

}  // namespace symtrace::rt
