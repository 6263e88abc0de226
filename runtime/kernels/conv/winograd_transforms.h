// The transforms of Winograd's method, on a vector of channels. A tile of 1 has none.
#pragma once

#include "runtime/common/winograd.h"
#include "runtime/simd/vector.h"

namespace symtrace::rt::winograd {

inline constexpr auto kNear = static_cast<float>(kWinogradPoints[0]);
inline constexpr auto kFar = static_cast<float>(kWinogradPoints[1]);

inline Floats plus(Floats sum, float factor, Floats term) {
  return multiply_add(splat(factor), term, sum);
}

/// From samples to a value for each point: 0, each pair, infinity.
template <int kSide>
void to_points(Floats (&x)[kSide]) {
  if constexpr (kSide == 4) {
    const Floats result[] = {x[2] - x[0], x[2] + x[1], x[2] - x[1], x[3] - x[1]};
    __builtin_memcpy(x, result, sizeof result);
  } else if constexpr (kSide == 6) {
    constexpr float kSum = kNear * kNear + kFar * kFar;
    constexpr float kProduct = kNear * kNear * kFar * kFar;
    const Floats near_even = plus(x[4], -kFar * kFar, x[2]);
    const Floats near_odd = plus(x[3], -kFar * kFar, x[1]);
    const Floats far_even = plus(x[4], -kNear * kNear, x[2]);
    const Floats far_odd = plus(x[3], -kNear * kNear, x[1]);
    x[0] = plus(plus(x[4], -kSum, x[2]), kProduct, x[0]);
    x[5] = plus(plus(x[5], -kSum, x[3]), kProduct, x[1]);
    x[1] = plus(near_even, kNear, near_odd);
    x[2] = plus(near_even, -kNear, near_odd);
    x[3] = plus(far_even, kFar, far_odd);
    x[4] = plus(far_even, -kFar, far_odd);
  }
}

/// From those values to the results, which take the first places.
template <int kTile>
void from_points(Floats (&x)[winograd_side(kTile)]) {
  if constexpr (kTile == 2) {
    x[0] += x[1] + x[2];
    x[1] = x[1] - x[2] + x[3];
  } else if constexpr (kTile > 2) {
    constexpr float kNearCubed = kNear * kNear * kNear;
    constexpr float kFarCubed = kFar * kFar * kFar;
    const Floats near_even = x[1] + x[2];
    const Floats near_odd = x[1] - x[2];
    const Floats far_even = x[3] + x[4];
    const Floats far_odd = x[3] - x[4];
    x[0] += near_even + far_even;
    x[1] = plus(near_odd * kNear, kFar, far_odd);
    x[2] = plus(near_even * (kNear * kNear), kFar * kFar, far_even);
    if constexpr (kTile == 4) {
      x[3] = plus(plus(x[5], kNearCubed, near_odd), kFarCubed, far_odd);
    } else {
      x[3] = plus(near_odd * kNearCubed, kFarCubed, far_odd);
      x[4] = plus(plus(x[5], kNearCubed * kNear, near_even), kFarCubed * kFar, far_even);
    }
  }
}

/// Applies `down` to each column of a tile, and then `across` to its first `kKeptRows` rows.
template <int kKeptRows, int kKeptColumns, int kRows, int kColumns, class Read, class Write>
[[gnu::always_inline]] inline void transform_tile(void (*down)(Floats (&)[kRows]),
                                                  void (*across)(Floats (&)[kColumns]),
                                                  const Read& read, const Write& write) {
  Floats kept[kKeptRows][kColumns];
#pragma GCC unroll 6
  for (int column = 0; column < kColumns; ++column) {
    Floats line[kRows];
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      line[row] = read(row, column);
    }
    down(line);
#pragma GCC unroll 6
    for (int row = 0; row < kKeptRows; ++row) {
      kept[row][column] = line[row];
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kKeptRows; ++row) {
    across(kept[row]);
#pragma GCC unroll 6
    for (int column = 0; column < kKeptColumns; ++column) {
      write(row, column, kept[row][column]);
    }
  }
}

}  // namespace symtrace::rt::winograd
