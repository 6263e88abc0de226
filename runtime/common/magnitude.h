// Brings a group of floats to a size at which its squares and sums neither overflow nor vanish.
//
// As in quantized.h, V is one float, or a vector with a group in each lane.
#pragma once

#include <cstdint>

namespace symtrace::rt {

/// It may pass over a NaN.
template <class V>
[[gnu::always_inline]] inline V largest_size(const V* x, int64_t count) {
  V largest{};
  for (int64_t at = 0; at < count; ++at) {
    const V size = x[at] < 0 ? -x[at] : x[at];
    largest = size > largest ? size : largest;
  }
  return largest;
}

/// A group whose largest size lies from 1 / kFarSize to kFarSize is left as it is.
inline constexpr float kFarSize = 0x1p40F;

/// Divides a group by a power of two, which changes no digit, and gives that power. The largest
/// size of any finite group but zeros then lies between 2^-59 and 2^50.
template <class V>
[[gnu::always_inline]] inline V bring_near_one(V* x, int64_t count) {
  const V largest = largest_size(x, count);
  V unit = V{} + 1;
  unit = largest < 1 / kFarSize ? V{} + 0x1p-90F : unit;
  unit = largest > kFarSize ? V{} + 0x1p80F : unit;
  unit = largest == 0 ? V{} + 1 : unit;
  const V inverse = 1 / unit;
  for (int64_t at = 0; at < count; ++at) {
    x[at] *= inverse;
  }
  return unit;
}

}  // namespace symtrace::rt
