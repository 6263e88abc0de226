// AVX2 has no instruction that cuts words to bytes, but packs two vectors into one. So it rounds a
// panel of 16 channels at a time, and applies the bounds to 16 bits each.
#pragma once

#include "runtime/kernels/bytes/rounding.h"
#include "runtime/simd/shuffle.h"

#if defined(SYMTRACE_AVX2)

namespace symtrace::rt {

/// Gives false if anything is clipped, and those bytes must then be done again with more care.
template <class T, bool kAdds>
[[gnu::flatten]] bool round_panel(const ByteResult& result, const T* from, int64_t stride,
                                  Range rows, int64_t column) {
  using Halves = VectorOf<int16_t, kPanel>::Type;
  const auto packed = [](Floats low, Floats high) {
    // The conversion gives the least integer for all that is too large, and for a NaN.
    const auto whole = [](Floats x) {
      return __builtin_ia32_cvtps2dq256(__builtin_ia32_minps256(x, splat(float{INT16_MAX})));
    };
    return __builtin_ia32_packssdw256(whole(low), whole(high));
  };
  const int64_t channels = result.channels;
  const float* const table = result.table + column;
  const auto entry = [&](int row, int v) { return load(table + row * channels + v * kLanes); };
  const auto packed_row = [&](int row) { return packed(entry(row, 0), entry(row, 1)); };
  const Halves low = packed_row(ByteTable::kLow);
  const Halves high = packed_row(ByteTable::kHigh);
  const Halves zeros = packed_row(ByteTable::kShift);
  const Floats scales[] = {entry(ByteTable::kScale, 0), entry(ByteTable::kScale, 1)};
  const Floats shifts[] = {entry(ByteTable::kShift, 0), entry(ByteTable::kShift, 1)};
  const Floats weights[] = {entry(ByteTable::kWeight, 0), entry(ByteTable::kWeight, 1)};
  const uint8_t* const other = result.other;
  uint8_t* const bytes = result.bytes;
  Halves seen{};
  int64_t at = rows.first * channels + column;
  for (int64_t row = 0; row < rows.count; ++row, from += stride, at += channels) {
    const auto steps = [&](int v) {
      const Floats x = __builtin_convertvector(load(from + v * kLanes), Floats);
      const Floats own =
          std::is_integral_v<T> ? multiply_add(x, scales[v], shifts[v]) : x * scales[v];
      if constexpr (kAdds) {
        const Words more = load_extended(other + at + v * kLanes, AllLanes());
        return multiply_add(__builtin_convertvector(more, Floats), weights[v], own);
      }
      return own;
    };
    Halves halves = packed(steps(0), steps(1));
    if constexpr (!std::is_integral_v<T>) {
      asm("vpaddsw %1, %0, %0" : "+x"(halves) : "x"(zeros));
    }
    halves = halves < low ? low : halves;
    halves = halves > high ? high : halves;
    seen |= halves;
    const auto twice = __builtin_bit_cast(Words, __builtin_ia32_packuswb256(halves, halves));
    const Words ordered = shuffle(twice, twice, [](int i) { return i % 2 * 4 + i / 2; });
    __builtin_memcpy(bytes + at, &ordered, kPanel);
  }
  return !any(__builtin_bit_cast(Words, seen >> 8));
}

}  // namespace symtrace::rt

#endif
