#include "runtime/kernels/linalg/matrices.h"

#include "runtime/kernels/layout/transpose.h"

namespace symtrace::rt::linalg {

void copy(Matrix to, Matrix from) {
  const int64_t rows = smaller(to.rows, from.rows);
  const int64_t columns = smaller(to.columns, from.columns);
  const bool is_one_line = to.pitch == columns && from.pitch == columns;
  for (int64_t row = 0; row < (is_one_line ? 1 : rows) && rows * columns > 0; ++row) {
    __builtin_memcpy(to[row], from[row], (is_one_line ? rows : 1) * columns * sizeof(double));
  }
}

void copy_transposed(Matrix to, Matrix from) {
  transpose_block(to.data, to.pitch, from.data, from.pitch, smaller(from.rows, to.columns),
                  smaller(from.columns, to.rows));
}

double greatest_size(const double* x, int64_t count) {
  // The bits of sizes are in their order, with NaN last.
  const auto greater = [](auto a, auto b) { return a > b ? a : b; };
  Native<int64_t> best{};
  for (int64_t at = 0; at < count; at += kWidth) {
    const auto bits = __builtin_bit_cast(Native<int64_t>, load_native(x + at, count - at));
    best = greater(best, bits & INT64_MAX);
  }
  return __builtin_bit_cast(double, fold_lanes(best, greater));
}

}  // namespace symtrace::rt::linalg
