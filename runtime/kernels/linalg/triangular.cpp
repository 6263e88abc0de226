// LU, Cholesky and triangular systems, in place. Each halves its problem until that is narrow, so
// that nearly all the arithmetic is done by the product kernel.
#include "runtime/kernels/gemm/gemm.h"
#include "runtime/kernels/linalg/panel.h"
#include "runtime/kernels/linalg/tiny.h"

namespace symtrace::rt {
namespace linalg {
namespace {

constexpr int64_t kNarrow = 8;

int64_t half_of(int64_t extent) {
  return round_up(extent / 2, kNarrow);
}

Strided as_factor(Matrix x) {
  return {x.data, DType::F64, {x.pitch, 1}};
}

void subtract_product(const Workers& workers, Matrix to, Matrix left, Strided right) {
  const auto subtract = [](const void* erased, const Block& block) {
    const Matrix result = *static_cast<const Matrix*>(erased);
    for (int64_t row = 0; row < block.rows; ++row) {
      double* line = result[block.first_row + row] + block.first_column;
      const double* sums = static_cast<const double*>(block.data) + row * block.stride;
      for (int64_t at = 0, rest = block.columns; rest > 0; at += kWidth, rest -= kWidth) {
        store_native(line + at, load_native(line + at, rest) - load_native(sums + at, rest), rest);
      }
    }
  };
  if (to.rows > 0 && to.columns > 0) {
    strided_product<double>(workers, {.batch_axes = 0,
                                      .batch = {},
                                      .rows = to.rows,
                                      .depth = left.columns,
                                      .columns = to.columns,
                                      .left = as_factor(left),
                                      .right = right,
                                      .epilogue = {subtract, &to}});
  }
}

void substitute(const Triangle& a, Matrix x) {
  for (int64_t done = 0; done < x.rows; ++done) {
    const int64_t row = a.is_upper ? x.rows - 1 - done : done;
    const int64_t first = a.is_upper ? row + 1 : 0;
    const double* factors = a.elements[row];
    for (int64_t at = 0, rest = x.columns; rest > 0; at += kWidth, rest -= kWidth) {
      Doubles value = load_native(x[row] + at, rest);
      for (int64_t known = first; known < first + done; ++known) {
        value =
            multiply_add(load_native(x[known] + at, rest), splat_native(-factors[known]), value);
      }
      store_native(x[row] + at, a.has_unit_diagonal ? value : value / factors[row], rest);
    }
  }
}

void solve_by_halves(const Workers& workers, const Triangle& a, Matrix x) {
  if (x.rows <= 3 * kNarrow) {
    stop_point();
    return substitute(a, x);
  }
  Range early = {0, half_of(x.rows)};
  Range late = {early.count, x.rows - early.count};
  if (a.is_upper) {
    std::swap(early, late);
  }
  const Matrix known = x.rows_from(early.first, early.count);
  const Matrix rest = x.rows_from(late.first, late.count);
  solve_by_halves(workers, a.part(early.first, early.count), known);
  subtract_product(
      workers, rest,
      a.elements.rows_from(late.first, late.count).columns_from(early.first, early.count),
      as_factor(known));
  solve_by_halves(workers, a.part(late.first, late.count), rest);
}

/// Threads that each take some columns need not wait for each other.
void solve(const Workers& workers, const Triangle& a, Matrix x) {
  constexpr int64_t kLeastColumns = 32;
  if (x.rows <= kNarrow) {
    return substitute(a, x);
  }
  const int64_t parts =
      smaller(workers.useful(volume(x.rows, x.rows, x.columns) / 4), x.columns / kLeastColumns);
  if (parts <= 1) {
    return solve_by_halves(workers, a, x);
  }
  workers.run(parts, parts, [&](int64_t part, void* scratch) {
    const Range columns = part_of(x.columns, kPanel, parts, part);
    solve_by_halves(workers.alone(scratch), a, x.columns_from(columns.first, columns.count));
  });
}

void swap_rows(Matrix a, int64_t first, int64_t second) {
  int64_t at = 0;
  for (; at + kWidth <= a.columns; at += kWidth) {
    const Doubles kept = load_native(a[first] + at);
    store_native(a[first] + at, load_native(a[second] + at));
    store_native(a[second] + at, kept);
  }
  std::swap_ranges(a[first] + at, a[first] + a.columns, a[second] + at);
}

/// Eliminates the columns of `range`, but changes no later ones, except to swap whole rows.
void eliminate(const Workers& workers, Matrix a, int64_t* swaps, Range range) {
  const Panel panel(workers, a, range);
  for (int64_t step = 0; step < range.count; ++step) {
    const double* column = panel[step];
    const double greatest = greatest_size(column + step, panel.height() - step);
    int64_t best = step;
    while (fn::abs(column[best]) < greatest) {
      ++best;
    }
    swaps[range.first + step] = range.first + best;
    if (best != step) {
      swap_rows(a, range.first + step, range.first + best);
      for (int64_t each = 0; each < range.count; ++each) {
        std::swap(panel[each][step], panel[each][best]);
      }
    }
    panel.eliminate(step, column[step] != 0 ? column[step] : 1,
                    [&](int64_t later) { return panel[later][step]; });
  }
  panel.put_back();
}

/// The rows of `done`, in the `count` columns that follow it, as its elimination leaves them.
Matrix upper_rows(const Workers& workers, Matrix a, Range done, int64_t count) {
  const Matrix rows = a.rows_from(done.first, done.count);
  const Matrix upper = rows.columns_from(done.first + done.count, count);
  if (count > 0) {
    solve(workers, {rows.columns_from(done.first, done.count), false, true}, upper);
  }
  return upper;
}

/// Gives the columns after `done`, from the diagonal down, what they owe to those of `done`.
void update_next(const Workers& workers, Matrix a, Range done, int64_t count, Strided right) {
  const int64_t next = done.first + done.count;
  const Matrix below = a.rows_from(next, a.rows - next);
  subtract_product(workers, below.columns_from(next, count),
                   below.columns_from(done.first, done.count), right);
}

void factor_lu(const Workers& workers, Matrix a, int64_t* swaps, Range range) {
  if (range.count <= kNarrow) {
    return eliminate(workers, a, swaps, range);
  }
  const Range left = {range.first, half_of(range.count)};
  const Range right = {left.first + left.count, range.count - left.count};
  factor_lu(workers, a, swaps, left);
  update_next(workers, a, left, right.count, as_factor(upper_rows(workers, a, left, right.count)));
  factor_lu(workers, a, swaps, right);
}

/// Gives the order of the first leading minor that is not positive, or 0.
int64_t factor_cholesky(const Workers& workers, Matrix a, Range range) {
  if (range.count > kNarrow) {
    const Range left = {range.first, half_of(range.count)};
    const Range right = {left.first + left.count, range.count - left.count};
    if (const int64_t failed = factor_cholesky(workers, a, left); failed != 0) {
      return failed;
    }
    update_next(workers, a, left, right.count,
                {a[right.first] + left.first, DType::F64, {1, a.pitch}});
    return factor_cholesky(workers, a, right);
  }
  const Panel panel(workers, a, range);
  int64_t step = 0;
  for (; step < range.count && panel[step][step] > 0; ++step) {
    panel[step][step] = fn::sqrt(panel[step][step]);
    panel.eliminate(step, panel[step][step], [&](int64_t later) { return panel[step][later]; });
  }
  panel.put_back();
  return step < range.count ? range.first + step + 1 : 0;
}

void solve_each(const Workers& workers, const routines::Arguments& arguments, bool is_upper,
                bool has_unit_diagonal) {
  const Matrix shape = matrix_of(arguments.results[0], 0);
  const auto tiny = [&]<int kOrder>(int64_t index) {
    substitute_tiny<kOrder>({matrix_of(arguments.operands[0], index), is_upper, has_unit_diagonal},
                            matrix_of(arguments.results[0], index),
                            matrix_of(arguments.operands[1], index));
  };
  if (shape.columns < kNarrow && for_each_tiny(workers, arguments, tiny)) {
    return;
  }
  for_each_matrix(
      workers, arguments, volume(shape.rows, shape.rows, shape.columns),
      [&](const Workers& team, int64_t index, Scratch /*scratch*/) {
        const Matrix x = matrix_of(arguments.results[0], index);
        copy(x, matrix_of(arguments.operands[1], index));
        solve(team, {matrix_of(arguments.operands[0], index), is_upper, has_unit_diagonal}, x);
      });
}

}  // namespace
}  // namespace linalg

using namespace linalg;

void routines::lu(const Workers& workers, const Arguments& arguments) {
  const Matrix shape = matrix_of(arguments.operands[0], 0);
  const auto tiny = [&]<int kOrder>(int64_t index) {
    factor_tiny_lu<kOrder>(matrix_of(arguments.results[0], index).data,
                           vector_of<int64_t>(arguments.results[1], index),
                           matrix_of(arguments.operands[0], index).data);
  };
  if (for_each_tiny(workers, arguments, tiny)) {
    return;
  }
  const Range steps = {0, smaller(shape.rows, shape.columns)};
  for_each_matrix(workers, arguments, volume(shape.rows, shape.columns, steps.count),
                  [&](const Workers& team, int64_t index, Scratch /*scratch*/) {
                    const Matrix a = matrix_of(arguments.results[0], index);
                    copy(a, matrix_of(arguments.operands[0], index));
                    factor_lu(team, a, vector_of<int64_t>(arguments.results[1], index), steps);
                    upper_rows(team, a, steps, a.columns - steps.count);
                  });
}

void routines::cholesky(const Workers& workers, const Arguments& arguments) {
  const auto tiny = [&]<int kOrder>(int64_t index) {
    reference::elements<int32_t>(arguments.results[1])[index] = factor_tiny_cholesky<kOrder>(
        matrix_of(arguments.results[0], index).data, matrix_of(arguments.operands[0], index).data);
  };
  if (for_each_tiny(workers, arguments, tiny)) {
    return;
  }
  const int64_t side = matrix_of(arguments.operands[0], 0).rows;
  for_each_matrix(workers, arguments, volume(side, side, side),
                  [&](const Workers& team, int64_t index, Scratch /*scratch*/) {
                    const Matrix a = matrix_of(arguments.results[0], index);
                    copy(a, matrix_of(arguments.operands[0], index));
                    reference::elements<int32_t>(arguments.results[1])[index] =
                        static_cast<int32_t>(factor_cholesky(team, a, {0, side}));
                  });
}

void routines::solve_triangle(const Workers& workers, const Arguments& arguments) {
  solve_each(workers, arguments, arguments.scalars[0] != 0, arguments.scalars[1] != 0);
}

void routines::solve_lower(const Workers& workers, const Arguments& arguments) {
  solve_each(workers, arguments, false, false);
}

}  // namespace symtrace::rt
