// Eigenvalues of symmetric matrices, and singular values: reflections leave a band, and rotations
// make that diagonal.
#include <cmath>

#include "runtime/kernels/linalg/iteration.h"
#include "runtime/kernels/linalg/reflections.h"

namespace symtrace::rt {
namespace linalg {
namespace {

/// Divides by a power of two that leaves the greatest element near 1, and gives that power. It is
/// NaN if an element is not finite.
double normalize(Matrix x) {
  const int64_t count = x.rows * x.pitch;
  const double greatest = greatest_size(x.data, count);
  if (!(greatest < INFINITY)) {
    return NAN;
  }
  constexpr int64_t kExponent = 0x7ffLL << 52;
  const double scale = std::max(
      __builtin_bit_cast(double, __builtin_bit_cast(int64_t, greatest) & kExponent), 0x1p-1022);
  const double inverse = 1 / scale;
  for (int64_t at = 0; at < count; at += kWidth) {
    store_native(x.data + at, load_native(x.data + at) * inverse);
  }
  return scale;
}

double* take_row(Scratch& scratch, int64_t length) {
  return take_zeros(scratch, 1, length).data;
}

Matrix take_identity(Scratch& scratch, int64_t rows, int64_t columns) {
  const Matrix x = take_zeros(scratch, rows, columns);
  for (int64_t row = 0; row < smaller(rows, columns); ++row) {
    x[row][row] = 1;
  }
  return x;
}

void fill_with_nan(Matrix x) {
  std::fill_n(x.data, x.rows * x.columns, NAN);
}

/// Sorts `values`, and moves the rows of the matrices with them.
template <class Precedes, class... Matrices>
void sort_with_rows(double* values, int64_t count, Precedes precedes, Matrices... matrices) {
  Pace pace;
  for (int64_t at = 0; at < count; ++at, pace.step(count)) {
    const int64_t best = std::min_element(values + at, values + count, precedes) - values;
    if (best != at) {
      std::swap(values[at], values[best]);
      (std::swap_ranges(matrices[at], matrices[at] + matrices.columns, matrices[best]), ...);
    }
  }
}

/// The rows of `a`, which is symmetric, become the normals. One pass over the rest of it both ends
/// a step and begins the next.
Reflections tridiagonalize(const Workers& workers, Matrix a, Band band, Scratch& scratch) {
  const Reflections reflections = {a, scratch.take<double>(a.rows), 1};
  // What is still to be subtracted is v w' + w v'.
  const double* v = take_row(scratch, a.columns);
  double* w = take_row(scratch, a.columns);
  double* products = take_row(scratch, a.columns);
  for (int64_t step = 0; step < a.rows; ++step) {
    const auto update = [&](auto group) {
      group.pass(step, v + group.first, w, w, products + group.first);
      group.pass(step, w + group.first, v, a[step], products + group.first);
    };
    update(RowGroup<1>{a, step});
    band.diagonal[step] = a[step][step];
    if (step + 1 == a.rows) {
      break;
    }
    band.beside[step] = reflections.define(step, a[step]);
    for_row_groups(workers, a, step + 1, volume(2, 1, a.columns - step), update);
    v = a[step];
    products[step] = 0;
    const double coefficient = reflections.coefficients[step];
    const double along = coefficient / 2 * dot(products + step, v + step, a.columns - step);
    std::fill_n(w, step, 0);
    for (int64_t at = step; at < a.columns; ++at) {
      w[at] = coefficient * (products[at] - along * v[at]);
    }
  }
  return reflections;
}

void find_eigenvalues(const Workers& workers, Matrix given, double* values, Matrix result,
                      Scratch scratch) {
  const int64_t order = given.rows;
  const Matrix a = take_zeros(scratch, order, order);
  copy_transposed(a, given);
  for (int64_t row = 0; row < order; ++row) {
    std::copy_n(given[row], row, a[row]);
  }
  const double scale = normalize(a);
  const Band band = {values, scratch.take<double>(order), order};
  const Matrix vectors = take_identity(scratch, order, result.columns > 0 ? order : 0);
  const Reflections reflections = tridiagonalize(workers, a, band, scratch);
  Rotations rotations(workers, vectors, scratch);
  if (std::isnan(scale) || !diagonalize_symmetric(band, rotations)) {
    std::fill_n(values, order, NAN);
    return fill_with_nan(result);
  }
  sort_with_rows(
      values, order, [](double x, double y) { return x < y; }, vectors);
  std::transform(values, values + order, values, [&](double value) { return value * scale; });
  if (result.columns > 0 && order > 0) {
    reflections.apply(workers, {0, order - 1}, false, vectors);
    copy_transposed(result, vectors);
  }
}

struct Sides {
  Reflections along_rows;
  Reflections along_columns;
};

/// Leaves a band below the diagonal. `a` has no more rows than columns, and they become normals.
///
/// A step goes over the later rows once. On the way it adds them up, each times its element of the
/// step's column, from which the effect of that column's reflection follows.
Sides bidiagonalize(const Workers& workers, Matrix a, Band band, Scratch& scratch) {
  constexpr int64_t kRowsInSum = 64;  // whichever thread has them
  constexpr double kNegligible = 0x1p-400;
  const Sides sides = {{a, scratch.take<double>(a.rows), 0},
                       {take_zeros(scratch, a.rows, a.rows), scratch.take<double>(a.rows), 1}};
  const Matrix sums = take_zeros(scratch, ceil_div(a.rows, kRowsInSum), a.columns);
  // What is still to be subtracted is u y'.
  const double* u = take_row(scratch, a.rows);
  double* y = take_row(scratch, a.columns);
  for (int64_t step = 0; step < a.rows; ++step) {
    double unused = 0;
    RowGroup<1>{a, step}.pass(step, u + step, y, y, &unused);
    band.diagonal[step] = sides.along_rows.define(step, a[step]);
    const int64_t next = step + 1;
    if (next == a.rows) {
      break;
    }
    double* column = sides.along_columns.normals[step];
    const int64_t parts = ceil_div(a.rows - next, kRowsInSum);
    for_each_unit(workers, parts, volume(2, a.rows - next, a.columns - step), [&](int64_t part) {
      const int64_t first = next + part * kRowsInSum;
      std::fill(sums[part] + (step & -kWidth), sums[part] + a.columns, 0);
      visit_groups(a, first, smaller(first + kRowsInSum, a.rows),
                   [&]<int kRows>(RowGroup<kRows> group) {
                     double factors[kRows];
                     double weights[kRows];
                     group.pass(step, u + group.first, y, a[step], factors);
                     for (int i = 0; i < kRows; ++i) {
                       factors[i] *= sides.along_rows.coefficients[step];
                       const double element = a[group.first + i][step] - factors[i];
                       column[group.first + i] = fn::abs(element) < kNegligible ? 0 : element;
                       weights[i] = group.first + i == next ? 0 : column[group.first + i];
                     }
                     group.pass_into(step, factors, a[step], weights, sums[part]);
                   });
    });
    const double head = column[next];
    band.beside[step] = sides.along_columns.define(step, column);
    u = column;
    const double coefficient = sides.along_columns.coefficients[step];
    const double inverse = coefficient == 0 ? 0 : 1 / (head - band.beside[step]);
    for (int64_t at = next & -kWidth; at < a.columns; at += kWidth) {
      Doubles total{};
      for (int64_t part = 0; part < parts; ++part) {
        total += load_native(sums[part] + at);
      }
      store_native(y + at, (load_native(a[next] + at) + total * inverse) * coefficient);
    }
  }
  return sides;
}

void find_singular_values(const Workers& workers, Matrix given, Matrix left, double* values,
                          Matrix right, Scratch scratch) {
  const bool is_tall = given.rows > given.columns;
  const int64_t order = smaller(given.rows, given.columns);
  const int64_t length = larger(given.rows, given.columns);
  const Matrix a = take_zeros(scratch, order, length);
  (is_tall ? copy_transposed : copy)(a, given);
  const double scale = normalize(a);
  const Band band = {values, scratch.take<double>(order), order};
  const Sides sides = bidiagonalize(workers, a, band, scratch);

  // Each singular vector is a row of one of these.
  const int64_t wanted = is_tall ? left.columns : right.rows;
  const bool has_vectors = left.columns > 0 || right.rows > 0;
  const Matrix longer = take_identity(scratch, larger(order, wanted), has_vectors ? length : 0);
  const Matrix shorter = take_identity(scratch, order, has_vectors ? order : 0);
  Rotations of_longer(workers, longer.rows_from(0, order).columns_from(0, shorter.columns),
                      scratch);
  Rotations of_shorter(workers, shorter, scratch);
  if (std::isnan(scale) || !diagonalize_bidiagonal(band, of_longer, of_shorter)) {
    std::fill_n(values, order, NAN);
    fill_with_nan(left);
    return fill_with_nan(right);
  }
  for (int64_t at = 0; at < order; ++at) {
    for (int64_t column = 0; values[at] < 0 && column < shorter.columns; ++column) {
      shorter[at][column] *= -1;
    }
    values[at] = fn::abs(values[at]) * scale;
  }
  sort_with_rows(
      values, order, [](double x, double y) { return x > y; },
      longer.columns_from(0, shorter.columns), shorter);
  if (has_vectors) {
    sides.along_rows.apply(workers, {0, order}, false, longer);
    sides.along_columns.apply(workers, {0, larger(order - 1, 0)}, false, shorter);
    copy_transposed(left, is_tall ? longer : shorter);
    copy(right, is_tall ? shorter : longer);
  }
}

/// The iteration's steps wait for each other, so they cost far more than their arithmetic.
double work_of(Matrix shape) {
  const int64_t order = smaller(shape.rows, shape.columns);
  return 8 * volume(order, order, larger(shape.rows, shape.columns) + 64);
}

}  // namespace
}  // namespace linalg

using namespace linalg;

void routines::symmetric_eigen(const Workers& workers, const Arguments& arguments) {
  for_each_matrix(workers, arguments, work_of(matrix_of(arguments.operands[0], 0)),
                  [&](const Workers& team, int64_t index, Scratch scratch) {
                    find_eigenvalues(team, matrix_of(arguments.operands[0], index),
                                     vector_of<double>(arguments.results[0], index),
                                     matrix_of(arguments.results[1], index), scratch);
                  });
}

void routines::svd(const Workers& workers, const Arguments& arguments) {
  for_each_matrix(workers, arguments, work_of(matrix_of(arguments.operands[0], 0)),
                  [&](const Workers& team, int64_t index, Scratch scratch) {
                    find_singular_values(team, matrix_of(arguments.operands[0], index),
                                         matrix_of(arguments.results[0], index),
                                         vector_of<double>(arguments.results[1], index),
                                         matrix_of(arguments.results[2], index), scratch);
                  });
}

}  // namespace symtrace::rt
