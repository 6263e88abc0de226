#include "runtime/kernels/layout/transpose.h"

#include "runtime/simd/indexing.h"

namespace symtrace::rt {
namespace {

using Words = Vector<int32_t>;

template <class Bits>
struct Transposition {
  Bits* to;
  int64_t to_stride;
  const Bits* from;
  int64_t from_stride;

  Transposition at(int64_t row, int64_t column) const {
    return {to + column * to_stride + row, to_stride, from + row * from_stride + column,
            from_stride};
  }
};

template <class Bits>
void by_element(Transposition<Bits> block, int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      block.to[column * block.to_stride + row] = block.from[row * block.from_stride + column];
    }
  }
}

/// As a call it would get its block through memory, and wait there for all the stores before.
template <class Bits, class Count>
[[gnu::always_inline, gnu::flatten]] inline void square(Transposition<Bits> block, Count rows,
                                                        Count columns) {
  Words lines[kLanes];
#pragma GCC unroll 16
  for (int row = 0; row < kLanes; ++row) {
    lines[row] = row < rows ? load_bits(block.from + row * block.from_stride, columns) : Words{};
  }
  transpose(lines);
#pragma GCC unroll 16
  for (int column = 0; column < kLanes; ++column) {
    if (column < columns) {
      store(block.to + column * block.to_stride, truncate_lanes<Bits>(lines[column]), rows);
    }
  }
}

/// The processor does not follow this many streams by itself, and waiting for each line doubles the
/// time. A prefetch past the end of a buffer does nothing.
template <class Bits>
[[gnu::always_inline]] inline void prefetch_ahead(Transposition<Bits> block) {
  constexpr int64_t kAhead = 128 / sizeof(Bits);
#pragma GCC unroll 16
  for (int64_t line = 0; line < kLanes; ++line) {
    __builtin_prefetch(block.to + line * block.to_stride + kAhead, 0, 3);
    __builtin_prefetch(block.from + line * block.from_stride + kAhead, 0, 2);
  }
}

/// From rows of `kColumns` that follow each other with no gap.
template <int kColumns, class Bits>
[[gnu::flatten]] void deinterleave(Transposition<Bits> block, int64_t rows) {
  int64_t row = 0;
  for (; row + kLanes <= rows; row += kLanes) {
#pragma GCC unroll 4
    for (int column = 0; column < kColumns; ++column) {
      const Transposition<Bits> part = block.at(row, column);
      store(part.to, load_every<kColumns>(part.from));
    }
  }
  by_element(block.at(row, 0), rows - row, kColumns);
}

/// Vector `kPart` of the sequence that takes a lane from each line in turn.
template <int kRows, int kPart>
Words interleaved(const Words (&lines)[kRows]) {
  const auto pair = [](int lane) {
    const int place = kPart * kLanes + lane;
    return place / kRows + place % kRows % 2 * kLanes;
  };
  const Words first = shuffle(lines[0], lines[1], pair);
  if constexpr (kRows == 2) {
    return first;
  } else {
    return shuffle(first, shuffle(lines[2], lines[kRows - 1], pair), [](int lane) {
      return (kPart * kLanes + lane) % kRows < 2 ? lane : lane + kLanes;
    });
  }
}

/// To columns of `kRows` that follow each other with no gap.
template <int kRows, class Bits>
[[gnu::flatten]] void interleave(Transposition<Bits> block, int64_t columns) {
  int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes) {
    Words lines[kRows];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      lines[row] = load_bits(block.at(row, column).from);
    }
    Bits* const to = block.at(0, column).to;
    [&]<int... kPart>(std::integer_sequence<int, kPart...>) {
      (store(to + kPart * kLanes, truncate_lanes<Bits>(interleaved<kRows, kPart>(lines))), ...);
    }
    (std::make_integer_sequence<int, kRows>());
  }
  by_element(block.at(0, column), kRows, columns - column);
}

/// Whether one side is that short and dense, in which case the work is done.
template <int kShort, class Bits>
bool transpose_short(Transposition<Bits> block, int64_t rows, int64_t columns) {
  if (columns == kShort && block.from_stride == kShort) {
    deinterleave<kShort>(block, rows);
    return true;
  }
  if (rows == kShort && block.to_stride == kShort) {
    interleave<kShort>(block, columns);
    return true;
  }
  return false;
}

}  // namespace

template <class Bits>
void transpose_bits(Bits* to, int64_t to_stride, const Bits* from, int64_t from_stride,
                    int64_t rows, int64_t columns) {
  const Transposition<Bits> block{to, to_stride, from, from_stride};
  if constexpr (sizeof(Bits) < 8) {
    if (transpose_short<2>(block, rows, columns) || transpose_short<3>(block, rows, columns) ||
        transpose_short<4>(block, rows, columns)) {
      return;
    }
  }
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t row = 0; row < rows; row += kLanes) {
      const int64_t height = smaller(rows - row, kLanes);
      const int64_t width = smaller(columns - column, kLanes);
      if constexpr (sizeof(Bits) == 8) {
        by_element(block.at(row, column), height, width);
      } else if (height == kLanes && width == kLanes) {
        prefetch_ahead(block.at(row, column));
        square(block.at(row, column), AllLanes(), AllLanes());
      } else {
        square(block.at(row, column), height, width);
      }
    }
  }
}

template void transpose_bits(uint8_t*, int64_t, const uint8_t*, int64_t, int64_t, int64_t);
template void transpose_bits(uint16_t*, int64_t, const uint16_t*, int64_t, int64_t, int64_t);
template void transpose_bits(uint32_t*, int64_t, const uint32_t*, int64_t, int64_t, int64_t);
template void transpose_bits(uint64_t*, int64_t, const uint64_t*, int64_t, int64_t, int64_t);

}  // namespace symtrace::rt
