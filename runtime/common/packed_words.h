// Where the bits of narrow weights lie in 32-bit words. CUDA's kernels include this too.
//
// A word has consecutive weights of a column: two bf16, four bytes, or eight nibbles of which the
// first four are the bytes' low halves. Weights of 5 or 6 bits are *split*. They are multiplied as
// bytes, so 32 of them make eight words, of which only the first five or six are stored. The other
// words' bits fill the high bits of those bytes, in order.
#pragma once

#include "runtime/common/element.h"

namespace symtrace::rt {

inline constexpr int kWordsInSplit = 8;

constexpr bool is_split(int64_t bits) {
  return bits == 5 || bits == 6;
}

constexpr int weights_in_word(int64_t bits) {
  return is_split(bits) ? 4 : static_cast<int>(32 / bits);
}

/// The lowest bit of one of a word's weights.
constexpr int place_in_word(int64_t bits, int part) {
  return bits == 4 ? part % 4 * 8 + part / 4 * 4 : part * (32 / weights_in_word(bits));
}

/// What is added to an integer weight, since x86 multiplies unsigned bytes by signed ones.
constexpr int32_t stored_zero(int64_t bits) {
  return 1 << (bits - 1);
}

/// A stored word gives `stored >> shift & mask` to a word of split weights.
struct Piece {
  int shift = 0;
  int32_t mask = 0;
};

constexpr Piece piece_of(int bits, int word, int stored) {
  constexpr int32_t kEachByte = 0x01010101;
  if (word < bits) {
    return {0, word == stored ? ((1 << bits) - 1) * kEachByte : 0};
  }
  const int spare = 8 - bits;
  const int start = stored * spare - (word - bits) * bits;
  const int low = start < 0 ? 0 : start;
  const int high = start + spare < bits ? start + spare : bits;
  return low < high ? Piece{bits - start, ((1 << high) - (1 << low)) * kEachByte} : Piece{};
}

/// One of eight words of split weights, or a vector of them. `read(index)` gives a stored one.
template <int kBits, class Read>
[[gnu::always_inline]] inline auto joined_word(int word, const Read& read) {
  decltype(read(0)) joined{};
#pragma GCC unroll 6
  for (int stored = 0; stored < kBits; ++stored) {
    if (const Piece piece = piece_of(kBits, word, stored); piece.mask != 0) {
      joined |= read(stored) >> piece.shift & piece.mask;
    }
  }
  return joined;
}

}  // namespace symtrace::rt
