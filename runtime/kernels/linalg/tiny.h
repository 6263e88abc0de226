// LU, Cholesky and triangular systems of order 2 to 4, in scalars. A partial vector waits for the
// stores that it overlaps, which would be most of the time here.
#pragma once

#include "runtime/kernels/linalg/matrices.h"

namespace symtrace::rt::linalg {

template <int kOrder>
void substitute_tiny(const Triangle& a, Matrix x, Matrix given) {
  for (int64_t column = 0; column < x.columns; ++column) {
    double known[kOrder];
#pragma GCC unroll 4
    for (int done = 0; done < kOrder; ++done) {
      const int row = a.is_upper ? kOrder - 1 - done : done;
      double value = given[row][column];
#pragma GCC unroll 4
      for (int earlier = 0; earlier < done; ++earlier) {
        value -= a.elements[row][a.is_upper ? kOrder - 1 - earlier : earlier] * known[earlier];
      }
      x[row][column] = known[done] = a.has_unit_diagonal ? value : value / a.elements[row][row];
    }
  }
}

template <int kOrder>
void factor_tiny_lu(double* result, int64_t* swaps, const double* given) {
  double a[kOrder][kOrder];
  __builtin_memcpy(a, given, sizeof a);
#pragma GCC unroll 4
  for (int step = 0; step < kOrder; ++step) {
    int best = step;
    for (int row = step + 1; row < kOrder; ++row) {
      best = fn::abs(a[row][step]) > fn::abs(a[best][step]) ? row : best;
    }
    swaps[step] = best;
    std::swap(a[step], a[best]);
    const double pivot = a[step][step] != 0 ? a[step][step] : 1;
#pragma GCC unroll 4
    for (int row = step + 1; row < kOrder; ++row) {
      a[row][step] /= pivot;
#pragma GCC unroll 4
      for (int column = step + 1; column < kOrder; ++column) {
        a[row][column] -= a[row][step] * a[step][column];
      }
    }
  }
  for (int at = 0; at < kOrder * kOrder; ++at) {
    result[at] = a[at / kOrder][at % kOrder];
  }
}

template <int kOrder>
int32_t factor_tiny_cholesky(double* result, const double* given) {
  int32_t failed = 0;
#pragma GCC unroll 4
  for (int row = 0; row < kOrder; ++row) {
#pragma GCC unroll 4
    for (int column = 0; column < kOrder; ++column) {
      double value = given[row * kOrder + column];
      for (int earlier = 0; earlier < column && column <= row; ++earlier) {
        value -= result[row * kOrder + earlier] * result[column * kOrder + earlier];
      }
      if (column == row) {
        failed = failed == 0 && !(value > 0) ? row + 1 : failed;
        value = failed == 0 ? fn::sqrt(value) : value;
      } else if (column < row && failed == 0) {
        value /= result[column * kOrder + column];
      }
      result[row * kOrder + column] = value;
    }
  }
  return failed;
}

/// If the first operand is a batch of squares of the sizes of geometry, calls
/// `solve.operator()<order>(index)` for each, and gives true.
template <int kOrder = 4, class Solve>
bool for_each_tiny(const Workers& workers, const routines::Arguments& arguments,
                   const Solve& solve) {
  constexpr double kWork = 200;
  const reference::Tensor& first = arguments.operands[0];
  if (const Matrix shape = matrix_of(first, 0); shape.rows == kOrder && shape.columns == kOrder) {
    const int64_t count = element_count(first.shape, first.rank - 2);
    for_each_unit(workers, count, kWork * static_cast<double>(count),
                  [&](int64_t index) { solve.template operator()<kOrder>(index); });
    return true;
  }
  if constexpr (kOrder > 2) {
    return for_each_tiny<kOrder - 1>(workers, arguments, solve);
  }
  return false;
}

}  // namespace symtrace::rt::linalg
