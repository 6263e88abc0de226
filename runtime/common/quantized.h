// The bytes of quantised weights and activations, and the arithmetic that makes them.
//
// The functions work on one group, or on one in each lane of a vector, by the same operations in
// the same order. So the compiler and every CPU round to the same integers.
#pragma once

#include "runtime/common/packed_words.h"
#include "runtime/common/sizes.h"

namespace symtrace::rt {

/// A matrix of weights, in panels of kColumns columns. A panel starts with a row of scales for each
/// group of the depth. Rows of words follow, with one word for each column.
struct Packing {
  static constexpr int64_t kColumns = 16;
  static constexpr int64_t kRowBytes = 4 * kColumns;

  int64_t bits = 0;
  int64_t group = 0;
  /// 2 for bf16, 4 for f32, or 0 if there are none.
  int64_t scale_bytes = 0;
  int64_t depth = 0;

  int64_t groups() const { return ceil_div(depth, group); }
  int64_t padded_depth() const { return groups() * group; }
  int64_t words_offset() const { return round_up(groups() * kColumns * scale_bytes, kRowBytes); }
  /// In a panel, of the word with the weights from `at` on. Split ones have this every 32.
  int64_t offset_of(int64_t at) const { return words_offset() + at * bits / 32 * kRowBytes; }
  int64_t panel_bytes() const { return offset_of(padded_depth()); }

  float scale_at(const char* panel, int64_t index) const {
    if (scale_bytes == sizeof(float)) {
      return reinterpret_cast<const float*>(panel)[index];
    }
    return scale_bytes == 0 ? 1 : widen(reinterpret_cast<const BFloat16*>(panel)[index]);
  }
};

/// Consecutive activations of a row, with all that a tile needs to multiply them. Zero bytes are a
/// run of zeros.
struct Run {
  static constexpr int64_t kLength = 32;
  static constexpr int64_t kWords = kLength / 4;
  static constexpr int64_t kMostInGroup = 12;

  int8_t values[kLength];
  /// Minus the weights' stored zero, times a sum of values. The first two are of this run, from the
  /// first and from the last two bytes of each word, and wrap. The third is of the whole group.
  int16_t half_offsets[2];
  int32_t group_offset;
  float scale;
};

/// Groups that symtrace rounds itself have one or two runs.
inline constexpr int64_t kLargestGroup = 2 * Run::kLength;

/// Multiplies by Hadamard's matrix, which spreads an outlier over its group. Doing it twice
/// multiplies by `count`, so a product is unchanged if both factors are rotated and one is divided.
template <class V>
[[gnu::always_inline]] inline void rotate(V* x, int64_t count) {
  const auto butterflies = []<int kPoints>(V* first, int64_t step) {
    V points[kPoints];
#pragma GCC unroll 8
    for (int point = 0; point < kPoints; ++point) {
      points[point] = first[point * step];
    }
#pragma GCC unroll 3
    for (int apart = 1; apart < kPoints; apart *= 2) {
#pragma GCC unroll 8
      for (int point = 0; point < kPoints; ++point) {
        if ((point & apart) == 0) {
          const V other = points[point | apart];
          points[point | apart] = points[point] - other;
          points[point] += other;
        }
      }
    }
#pragma GCC unroll 8
    for (int point = 0; point < kPoints; ++point) {
      first[point * step] = points[point];
    }
  };
  for (int64_t first = 0; first < count; first += 8) {
    butterflies.template operator()<8>(x + first, 1);
  }
  for (int64_t first = 0; first < 8; ++first) {
    count == kLargestGroup ? butterflies.template operator()<8>(x + first, 8)
                           : butterflies.template operator()<4>(x + first, 8);
  }
}

/// What a group's integers keep to, besides fitting in a byte. Without VNNI, x86 sums products in
/// 16 bits, and widening those sums is a third of the work. Under these bounds it is needed only
/// once for each run, and nothing saturates or is lost.
enum class Bounds : uint8_t {
  None,
  /// Each half of a run, as in `half_offsets`, has a Euclidean norm of at most 181. So its product
  /// with another is at most 181 * 181, which is below 2^15.
  Norms,
  /// Also, the two values of each half of a word add up to at most 128 either way. So their product
  /// with any two unsigned bytes fits.
  NormsAndPairs,
};

/// The square of the least scale that keeps to the bounds. NaN if any value is not finite.
template <class V>
[[gnu::always_inline]] inline V squared_scale(const V* x, int64_t count, Bounds bounds) {
  constexpr float kLargest = 127;
  constexpr float kLargestNorm = 179;  // rounding 16 values adds at most 2
  constexpr float kLeast = 0x1p-126F;  // squares below this may have been lost
  const auto greater = [](V a, V b) { return a > b ? a : b; };
  V largest[2] = {};
  V norm{};
  V poison{};
  for (const V* run = x; run < x + count; run += Run::kLength) {
    V norms[2] = {};
#pragma GCC unroll 4
    for (int pair = 0; pair < Run::kLength / 2; ++pair) {
      const V a = run[2 * pair];
      const V b = run[2 * pair + 1];
      V most = greater(a * a, b * b);
      most = bounds == Bounds::NormsAndPairs ? greater(most, (a + b) * (a + b)) : most;
      largest[pair % 2] = greater(largest[pair % 2], most);
      norms[pair % 2] += a * a + b * b;
    }
    norm = greater(norm, greater(norms[0], norms[1]));
    poison += (norms[0] + norms[1]) * 0;
  }
  const V square = greater(largest[0], largest[1]) * (1 / (kLargest * kLargest));
  return (bounds == Bounds::None ? square
                                 : greater(square, norm * (1 / (kLargestNorm * kLargestNorm)))) +
         (poison + kLeast);
}

/// Adding this to a small number leaves the nearest integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

/// Rounds `count` values, in units of `scale`, and calls `store(run, field, word)` with each 32-bit
/// field of their runs. I has an int32_t for each float of V.
template <class I, class V, class Store>
[[gnu::always_inline]] inline void write_runs(const V* x, int64_t count, V scale, int32_t zero,
                                              const Store& store) {
  const V inverse = 1 / scale;
  I total{};
  for (int64_t run = 0; run < count / Run::kLength; ++run) {
    I halves[2] = {};
#pragma GCC unroll 2
    for (int word = 0; word < Run::kWords; ++word, x += 4) {
      I bytes[4];
#pragma GCC unroll 4
      for (int byte = 0; byte < 4; ++byte) {
        bytes[byte] = __builtin_bit_cast(I, x[byte] * inverse + kRounder);
        halves[byte / 2] += bytes[byte];
      }
      store(run, word,
            (bytes[0] & 0xff) | (bytes[1] << 8 & 0xff00) | (bytes[2] << 16 & 0xff0000) |
                bytes[3] << 24);
    }
    for (I& half : halves) {
      half = (half << 16 >> 16) * -zero;
      total += half;
    }
    store(run, Run::kWords, (halves[0] & 0xffff) | halves[1] << 16);
  }
  for (int64_t run = 0; run < count / Run::kLength; ++run) {
    store(run, Run::kWords + 1, total);
    store(run, Run::kWords + 2, __builtin_bit_cast(I, scale));
  }
}

/// Rounds `count` weights, in units of `scale`, and calls `store(index, word)` with each word.
template <class I, int kBits, class V, class Store>
[[gnu::always_inline]] inline void write_words(const V* x, int64_t count, V scale,
                                               const Store& store) {
  constexpr int kPerWord = weights_in_word(kBits);
  const V inverse = 1 / scale;
  I split[kBits] = {};
  for (int64_t index = 0; index < count / kPerWord; ++index, x += kPerWord) {
    I word{};
#pragma GCC unroll 8
    for (int part = 0; part < kPerWord; ++part) {
      const V rounded = x[part] * inverse + (kRounder + stored_zero(kBits));
      word |= (__builtin_bit_cast(I, rounded) & ((1 << kBits) - 1)) << place_in_word(kBits, part);
    }
    if constexpr (is_split(kBits)) {
      const auto own = static_cast<int>(index % kWordsInSplit);
      for (int stored = 0; stored < kBits; ++stored) {
        const Piece piece = piece_of(kBits, own, stored);
        split[stored] = (own == 0 ? I{} : split[stored]) | (word & piece.mask) << piece.shift;
        if (own == kWordsInSplit - 1) {
          store(index / kWordsInSplit * kBits + stored, split[stored]);
        }
      }
    } else {
      store(index, word);
    }
  }
}

/// Calls `body.operator()<kBits>()`.
template <class Body>
[[gnu::always_inline]] inline void with_weight_bits(int64_t bits, const Body& body) {
  switch (bits) {
    case 4:
      return body.template operator()<4>();
    case 5:
      return body.template operator()<5>();
    case 6:
      return body.template operator()<6>();
    case 8:
      return body.template operator()<8>();
    default:
      return body.template operator()<16>();
  }
}

/// One group of the column at `place` in a panel, before its scale.
inline void read_weights(float* to, const Packing& packing, const char* panel, int64_t place,
                         int64_t group) {
  const auto* words =
      reinterpret_cast<const uint32_t*>(panel + packing.offset_of(group * packing.group)) + place;
  const float* const end = to + packing.group;
  with_weight_bits(packing.bits, [&]<int kBits>() {
    constexpr int kPerWord = weights_in_word(kBits);
    const auto stored = [&](int index) { return words[index * Packing::kColumns]; };
    for (; to < end; words += (is_split(kBits) ? kBits : 1) * Packing::kColumns) {
#pragma GCC unroll 8
      for (int index = 0; index < (is_split(kBits) ? kWordsInSplit : 1); ++index) {
        const uint32_t word = is_split(kBits) ? joined_word<kBits>(index, stored) : stored(0);
#pragma GCC unroll 8
        for (int part = 0; part < kPerWord; ++part) {
          const auto bits =
              static_cast<uint16_t>(word >> place_in_word(kBits, part) & ((1U << kBits) - 1));
          *to++ =
              kBits == 16 ? widen(BFloat16{bits}) : static_cast<float>(bits - stored_zero(kBits));
        }
      }
    }
  });
}

/// How a matrix of activations becomes runs.
struct Rounding {
  int64_t group;
  bool rotates;
  int64_t weight_bits;

  int64_t runs(int64_t depth) const { return round_up(depth, group) / Run::kLength; }
  /// Half a run of any bytes, times weights of up to 5 bits, fits in 16 bits as it is.
  Bounds bounds() const { return weight_bits > 5 ? Bounds::NormsAndPairs : Bounds::None; }
};

}  // namespace symtrace::rt
