// Rounds the rows of queries, keys and values to integers, as runtime/common/pages.h says.
#pragma once

#include "runtime/common/pages.h"
#include "runtime/simd/native.h"

namespace symtrace::rt {

inline float sum_of_lanes(Floats vector) {
  return fold_lanes(vector, [](Floats a, Floats b) { return a + b; });
}

/// A NaN in `next` is passed over.
inline Floats greater_lanes(Floats next, Floats most) {
  return next > most ? next : most;
}

inline float length_of(const float* row, int64_t width) {
  Floats squares{};
  for (int64_t column = 0; column < width; column += kLanes) {
    const Floats next = load(row + column, width - column);
    squares = multiply_add(next, next, squares);
  }
  const float length = __builtin_sqrtf(sum_of_lanes(squares));
  return length < kLeastSize ? kLeastSize : length;
}

/// NaN if an element is not finite.
inline float largest_of(const float* row, int64_t width) {
  Floats most = splat(kLeastSize);
  Floats zeros{};
  for (int64_t column = 0; column < width; column += kLanes) {
    const Floats next = load(row + column, width - column);
    most = greater_lanes(greater_lanes(next, -next), most);
    zeros = multiply_add(next, Floats{}, zeros);
  }
  return fold_lanes(most, greater_lanes) + sum_of_lanes(zeros);
}

/// The nearest integers to `x * factor`, which must fit Narrow.
template <class Narrow>
Vector<Narrow> rounded_lanes(Floats x, float factor) {
  constexpr float kRounder = 0x1.8p23F;  // beside which a float's last bits count whole numbers
  return truncate_lanes<Narrow>(
      __builtin_bit_cast(Vector<int32_t>, multiply_add(x, splat(factor), splat(kRounder))));
}

}  // namespace symtrace::rt
