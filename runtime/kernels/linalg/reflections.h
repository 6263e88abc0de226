// Householder's reflections of the rows of a matrix.
//
// Rows here are padded with zeros to whole vectors, and a reflection's normal has zeros before its
// head, so that no loop has a partial vector at either end.
#pragma once

#include "runtime/kernels/linalg/matrices.h"

namespace symtrace::rt::linalg {

/// A matrix of zeros, whose pitch is less than `columns` + 16.
Matrix take_zeros(Scratch& scratch, int64_t rows, int64_t columns);

/// Reflection i is 1 - coefficients[i] v v', where v is row i of `normals`, whose head is a 1 at
/// place i + `shift`.
struct Reflections {
  Matrix normals;
  double* coefficients;
  int64_t shift;

  /// Makes reflection `index` the one that leaves nothing of `x` after its head, as LAPACK chooses
  /// it, and gives the new head. `x` may be the normal's own row.
  double define(int64_t index, const double* x) const;
  /// Applies those of `range` to each row of `x`, first to last or the other way.
  void apply(const Workers& workers, Range range, bool in_order, Matrix x) const;
};

/// A few rows that go through a pass together, so that what they share is loaded once.
template <int kRows>
struct RowGroup {
  Matrix matrix;
  int64_t first;

  /// From `column` on, subtracts `factors[i]` times `term` from row i. Then sets `products[i]` to
  /// the product of that row and `probe`.
  void pass(int64_t column, const double* factors, const double* term, const double* probe,
            double* products) const {
    const Matrix rows = matrix.rows_from(first, kRows);
    Doubles scales[kRows];
    Doubles sums[kRows] = {};
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      scales[row] = splat_native(-factors[row]);
    }
    for (int64_t at = column & -kWidth; at < rows.columns; at += kWidth) {
      const Doubles subtracted = load_native(term + at);
      const Doubles weights = load_native(probe + at);
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const Doubles value = multiply_add(scales[row], subtracted, load_native(rows[row] + at));
        store_native(rows[row] + at, value);
        sums[row] = multiply_add(value, weights, sums[row]);
      }
    }
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      products[row] = fold_lanes(sums[row], [](auto a, auto b) { return a + b; });
    }
  }

  /// Subtracts as `pass` does. Then adds `weights[i]` times row i to `sum`.
  void pass_into(int64_t column, const double* factors, const double* term, const double* weights,
                 double* sum) const {
    const Matrix rows = matrix.rows_from(first, kRows);
    Doubles scales[kRows];
    Doubles shares[kRows];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      scales[row] = splat_native(-factors[row]);
      shares[row] = splat_native(weights[row]);
    }
    for (int64_t at = column & -kWidth; at < rows.columns; at += kWidth) {
      const Doubles subtracted = load_native(term + at);
      Doubles total = load_native(sum + at);
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const Doubles value = multiply_add(scales[row], subtracted, load_native(rows[row] + at));
        store_native(rows[row] + at, value);
        total = multiply_add(shares[row], value, total);
      }
      store_native(sum + at, total);
    }
  }
};

inline constexpr int kRowsInGroup = 4;

/// Calls `visit(group)` on groups that cover the rows from `first` up to `end`.
template <class Visit>
void visit_groups(Matrix x, int64_t first, int64_t end, const Visit& visit) {
  for (; first + kRowsInGroup <= end; first += kRowsInGroup) {
    visit(RowGroup<kRowsInGroup>{x, first});
  }
  for (; first < end; ++first) {
    visit(RowGroup<1>{x, first});
  }
}

/// The same on all the threads, for the rows from `first` on. Each row is `work`.
template <class Visit>
void for_row_groups(const Workers& workers, Matrix x, int64_t first, double work,
                    const Visit& visit) {
  const int64_t rows = x.rows - first;
  for_each_range(workers, ceil_div(rows, kRowsInGroup), work * static_cast<double>(rows),
                 [&](Range groups, void* /*scratch*/) {
                   const int64_t row = first + groups.first * kRowsInGroup;
                   visit_groups(x, row, smaller(x.rows, row + groups.count * kRowsInGroup), visit);
                 });
}

double dot(const double* a, const double* b, int64_t count);

}  // namespace symtrace::rt::linalg
