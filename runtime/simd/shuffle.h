// Moves lanes within and between vectors.
#pragma once

#include <utility>

#include "runtime/simd/vector.h"

namespace symtrace::rt {

/// Lane i of the result is lane `Pick()(i)` of `a` followed by `b`.
template <class Pick, class V>
V shuffle(V a, V b, Pick /*pick*/) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, Pick()(kLane)...);
  }
  (std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>());
}

/// The same with lanes that are known only at run time, each below 2 * kLanes.
inline Floats permute(Floats a, Floats b, Vector<int32_t> lanes) {
#if defined(__clang__)
  return from_lanes(AllLanes(), [&](int lane) {
    return lanes[lane] < kLanes ? a[lanes[lane]] : b[lanes[lane] - kLanes];
  });
#else
  return __builtin_shuffle(a, b, lanes);
#endif
}

/// Of a square of 4-byte elements. The first two rounds stay within 128 bits, where x86 shuffles
/// need no index register.
template <class V, int kStep = 1>
[[gnu::always_inline]] inline void transpose(V (&rows)[kLanes]) {
  V next[kLanes];
#pragma GCC unroll 16
  for (int row = 0; row < kLanes; ++row) {
    if constexpr (kStep <= 2) {
      // Interleaving rows that are two apart, twice, transposes each block of 4 by 4.
      const V a = rows[row / 4 * 4 + row % 4 / 2];
      const V b = rows[row / 4 * 4 + row % 4 / 2 + 2];
      next[row] =
          row % 2 == 0
              ? shuffle(a, b, [](int i) { return i / 4 * 4 + i % 4 / 2 + i % 2 * kLanes; })
              : shuffle(a, b, [](int i) { return i / 4 * 4 + i % 4 / 2 + 2 + i % 2 * kLanes; });
    } else {
      const V a = rows[row & ~kStep];
      const V b = rows[row | kStep];
      next[row] =
          (row & kStep) == 0
              ? shuffle(a, b, [](int i) { return (i & kStep) == 0 ? i : i - kStep + kLanes; })
              : shuffle(a, b, [](int i) { return (i & kStep) == 0 ? i + kStep : i + kLanes; });
    }
  }
#pragma GCC unroll 16
  for (int row = 0; row < kLanes; ++row) {
    rows[row] = next[row];
  }
  if constexpr (2 * kStep < kLanes) {
    transpose<V, 2 * kStep>(rows);
  }
}

}  // namespace symtrace::rt
