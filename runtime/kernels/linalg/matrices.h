// What the factorisations share: views of matrices of f64, and the loop over a batch of them.
//
// These kernels are the routines of runtime/routines/routines.h that need the target's vectors.
#pragma once

#include "runtime/kernels/scratch.h"
#include "runtime/reference/access.h"
#include "runtime/routines/routines.h"
#include "runtime/simd/native.h"

namespace symtrace::rt::linalg {

using Doubles = Native<double>;
inline constexpr int64_t kWidth = kNativeLanes<double>;

struct Matrix {
  double* data;
  int64_t rows;
  int64_t columns;
  int64_t pitch;  // from one row to the next

  double* operator[](int64_t row) const { return data + row * pitch; }
  Matrix rows_from(int64_t first, int64_t count) const {
    return {data + first * pitch, count, columns, pitch};
  }
  Matrix columns_from(int64_t first, int64_t count) const {
    return {data + first, rows, count, pitch};
  }
};

struct Triangle {
  Matrix elements;
  bool is_upper;
  bool has_unit_diagonal;

  Triangle part(int64_t first, int64_t count) const {
    return {elements.rows_from(first, count).columns_from(first, count), is_upper,
            has_unit_diagonal};
  }
};

/// Matrix `index` of a batch.
inline Matrix matrix_of(const reference::Tensor& x, int64_t index) {
  const int64_t rows = x.shape[x.rank - 2];
  const int64_t columns = x.shape[x.rank - 1];
  return {reference::elements<double>(x) + index * rows * columns, rows, columns, columns};
}

template <class T>
T* vector_of(const reference::Tensor& x, int64_t index) {
  return reference::elements<T>(x) + index * x.shape[x.rank - 1];
}

/// As much of `from` as fits.
void copy(Matrix to, Matrix from);
void copy_transposed(Matrix to, Matrix from);

/// NaN if any element is.
double greatest_size(const double* x, int64_t count);

/// Calls `solve(workers, index, scratch)` for each matrix of the first operand, which is `work` for
/// each. Matrices that would leave some threads idle are shared by all, if they are large enough.
template <class Solve>
void for_each_matrix(const Workers& workers, const routines::Arguments& arguments, double work,
                     const Solve& solve) {
  constexpr double kWorkOfCall = 200;
  constexpr double kLeastShared = 1 << 21;
  const reference::Tensor& first = arguments.operands[0];
  const int64_t count = element_count(first.shape, first.rank - 2);
  const int64_t unshared = count - (work < kLeastShared ? 0 : count % workers.count());
  for_each_range(workers, unshared, (work + kWorkOfCall) * static_cast<double>(unshared),
                 [&](Range range, void* own) {
                   for (int64_t index = range.first; index < range.first + range.count; ++index) {
                     solve(workers.alone(own), index, Scratch(own));
                   }
                 });
  for (int64_t index = unshared; index < count; ++index) {
    solve(workers, index, Scratch::first_of(workers));
  }
}

inline double volume(int64_t a, int64_t b, int64_t c) {
  return static_cast<double>(a) * static_cast<double>(b) * static_cast<double>(c);
}

}  // namespace symtrace::rt::linalg
