// Rounds sums and floats to bytes, by a ByteTable.
//
// Adding kRounder to a float leaves the nearest integer in its low bits. So one test of the other
// bits finds all that is clipped, NaN included. That is rare: a tile stores its low bytes as they
// are, and is done again with more care if the test fails.
#pragma once

#include "runtime/kernels/bytes/bytes.h"
#include "runtime/kernels/micro/tile.h"
#include "runtime/kernels/quantized/panels.h"
#include "runtime/simd/loops.h"

namespace symtrace::rt {

inline constexpr int32_t kRounderBits = __builtin_bit_cast(int32_t, kRounder);

inline Words word_of(Floats value) {
  return __builtin_bit_cast(Words, value);
}

inline Words within(Words value, Words low, Words high) {
  value = value < low ? low : value;
  return value > high ? high : value;
}

/// `seen` is the union of some rounded words, each with kRounderBits flipped.
inline bool has_clipped(Words seen) {
  return any(seen & ~UINT8_MAX);
}

template <class Count = AllLanes>
void store_low_bytes(uint8_t* to, Words words, Count lanes = {}) {
  if constexpr (kLanes == 4) {
    const auto bytes = __builtin_bit_cast(VectorOf<uint8_t, 4 * kLanes>::Type, words);
    store_register(to, lanes_of<kLanes, 0, 4>(bytes, bytes), lanes);
  } else {
    store_register(to, truncate_lanes<uint8_t>(words), lanes);
  }
}

/// The rows of a table, for a vector.
struct TableLanes {
  /// `read` gives the vector of one row.
  template <class Read>
  [[gnu::always_inline]] explicit TableLanes(const Read& read)
      : scale(read(ByteTable::kScale)),
        shift(read(ByteTable::kShift)),
        weight(read(ByteTable::kWeight)),
        low(word_of(read(ByteTable::kLow) + kRounder)),
        high(word_of(read(ByteTable::kHigh) + kRounder)) {}

  Words of_float(Floats x) const {
    return within(word_of(x * scale + kRounder + shift), low, high);
  }

  template <bool kAdds, class Count = AllLanes>
  Words of_sum(Words sum, const uint8_t* other, int64_t at, Count lanes = {}) const {
    Floats steps = multiply_add(__builtin_convertvector(sum, Floats), scale, shift);
    if constexpr (kAdds) {
      const Floats more = __builtin_convertvector(load_extended(other + at, lanes), Floats);
      steps = multiply_add(more, weight, steps);
    }
    return within(word_of(steps + kRounder), low, high);
  }

  Floats scale;
  Floats shift;
  Floats weight;
  Words low;
  Words high;
};

template <bool kAdds, int kRows, int kVectors>
[[gnu::always_inline]] inline bool round_whole_tile(const Words (&sums)[kRows][kVectors],
                                                    const ByteResult& result, int64_t first_row,
                                                    int64_t column) {
  const int64_t channels = result.channels;
  const float* const table = result.table + column;
  const uint8_t* const other = result.other;
  uint8_t* const bytes = result.bytes;
  Words seen{};
  for_each_sum<1, kVectors>([&](int /*row*/, int v) {
    const TableLanes lanes([&](int row) { return load(table + row * channels + v * kLanes); });
    int64_t start = first_row * channels + column;
    for_each_sum<kRows, 1>([&](int row, int /*v*/) {
      asm volatile("" : "+r"(start));  // or every address would be worked out ahead, and spilled
      const Words words = lanes.of_sum<kAdds>(sums[row][v], other, start + v * kLanes);
      seen = pinned(seen | (words ^ kRounderBits));
      store_low_bytes(bytes + start + v * kLanes, words);
      start += channels;
    });
  });
  return !has_clipped(seen);
}

/// With 16 registers a tile has no room for the table, and whole blocks are rounded afterwards.
inline constexpr bool kRoundsInRegisters = kAccumulators > 12;

/// Rounds a tile that lies wholly inside the result. If it gives false, `round_sums` must follow.
template <int kRows, int kVectors>
[[gnu::always_inline]] inline bool round_tile(const Words (&sums)[kRows][kVectors],
                                              const ByteResult& result, int64_t first_row,
                                              int64_t column) {
  return result.other != nullptr ? round_whole_tile<true>(sums, result, first_row, column)
                                 : round_whole_tile<false>(sums, result, first_row, column);
}

/// Rounds any block of i32, and counts what it clips.
void round_sums(const ByteResult& result, const Block& block);

void clear_losses(const ByteResult& result);

/// Writes the bytes that fill the padding of an image, for so many pixels.
void fill_border(const ByteConvolutionArguments& arguments, int64_t image, int64_t pixels,
                 uint8_t* to);

}  // namespace symtrace::rt
