#include "runtime/kernels/micro/copy.h"

#include "runtime/simd/shuffle.h"

namespace symtrace::rt {
namespace {

template <class T, class Storage>
void copy_rows(T* to, int64_t to_step, const Storage* source, const Window& from, T scale) {
  const int64_t columns = from.columns;
  for (int64_t row = 0; row < from.rows; ++row, to += to_step, source += from.row_step) {
    int64_t column = 0;
    if (from.column_step == 1) {
      for (; column + kLanes <= columns; column += kLanes) {
        store(to + column, load(source + column) * scale);
      }
      if (column < columns) {
        store(to + column, load(source + column, columns - column) * scale, columns - column);
      }
      continue;
    }
    for (; column < columns; ++column) {
      to[column] = widen(source[column * from.column_step]) * scale;
    }
  }
}

/// Its row step is 1. A square's missing columns repeat the last, and are not stored.
[[gnu::noinline]] void copy_transposed(float* to, int64_t to_step, const float* source,
                                       const Window& from, float scale) {
  for (int64_t column = 0; column < from.columns; column += kLanes) {
    const int64_t columns = smaller(kLanes, from.columns - column);
    for (int64_t row = 0; row < from.rows; row += kLanes) {
      const int64_t rows = smaller(kLanes, from.rows - row);
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int line = 0; line < kLanes; ++line) {
        square[line] =
            load(source + (column + smaller(line, columns - 1)) * from.column_step + row, rows);
      }
      transpose(square);
      for (int64_t line = 0; line < rows; ++line) {
        store(to + (row + line) * to_step + column, square[line] * scale, columns);
      }
    }
  }
}

/// Widens each square first. Every model links this, so the shuffles stand only once.
template <class Half>
void copy_transposed(float* to, int64_t to_step, const Half* source, const Window& from,
                     float scale) {
  float square[kLanes * kLanes];
  for (int64_t column = 0; column < from.columns; column += kLanes) {
    const int64_t columns = smaller(kLanes, from.columns - column);
    for (int64_t row = 0; row < from.rows; row += kLanes) {
      const int64_t rows = smaller(kLanes, from.rows - row);
      copy_rows(square, kLanes, source + column * from.column_step + row,
                {from.operand, 0, from.column_step, 1, columns, rows}, 1.0F);
      copy_transposed(to + row * to_step + column, to_step, square,
                      {from.operand, 0, 1, kLanes, rows, columns}, scale);
    }
  }
}

}  // namespace

void widen_rows(float* to, int64_t to_step, const Window& from, float scale) {
  const bool transposes = from.column_step != 1 && from.row_step == 1 &&
                          smaller(from.rows, kLanes) * smaller(from.columns, kLanes) >= 3 * kLanes;
  with_float_type(from.operand.dtype, [&]<class Storage>(Storage) {
    const Storage* const source = static_cast<const Storage*>(from.operand.data) + from.offset;
    transposes ? copy_transposed(to, to_step, source, from, scale)
               : copy_rows(to, to_step, source, from, scale);
  });
}

void widen_rows(double* to, int64_t to_step, const Window& from) {
  copy_rows(to, to_step, static_cast<const double*>(from.operand.data) + from.offset, from, 1.0);
}

}  // namespace symtrace::rt
