// Many small products. A task takes a run of them, and one call of the epilogue serves several.
#include "runtime/kernels/gemm/blocked.h"
#include "runtime/kernels/micro/copy.h"

namespace symtrace::rt {
namespace {

constexpr int kRowsAtOnce = 4;

/// Rows past the last repeat it, and land where the next matrix will.
template <class T>
[[gnu::always_inline]] inline void multiply_small(const MatMulArguments& a, const T* left,
                                                  Rows<T> right, T* result, int64_t result_step) {
  const int64_t* steps = a.left.strides + a.batch_axes;
  const int64_t rows = a.rows;
  const int64_t depth = a.depth;
  for (int64_t top = 0; top < rows; top += kRowsAtOnce) {
    const T* from[kRowsAtOnce];
#pragma GCC unroll 4
    for (int row = 0; row < kRowsAtOnce; ++row) {
      from[row] = left + smaller(top + row, rows - 1) * steps[0];
    }
    for (int64_t column = 0; column < a.columns; column += kLanes) {
      const int64_t lanes = a.columns - column;
      Vector<T> sums[kRowsAtOnce] = {};
      for (int64_t step = 0; step < depth; ++step) {
        const Vector<T> factor = load(right.data + step * right.row_step + column, lanes);
#pragma GCC unroll 4
        for (int row = 0; row < kRowsAtOnce; ++row) {
          sums[row] = multiply_add(splat(from[row][step * steps[1]]), factor, sums[row]);
        }
      }
#pragma GCC unroll 4
      for (int row = 0; row < kRowsAtOnce; ++row) {
        store(result + (top + row) * result_step + column, sums[row]);
      }
    }
  }
}

template <class T>
void multiply_run(const MatMulArguments& a, Range matrices, void* scratch) {
  const int64_t* steps = a.right.strides + a.batch_axes;
  const int64_t step = round_up(a.columns, kLanes);
  const int64_t at_once = kMostSmall * kMostSmall / (a.rows * step);
  T* const copied = static_cast<T*>(scratch);
  T* const results = copied + kMostSmall * kMostSmall;
  Odometer<kMostBatchAxes> at(a.batch, a.batch_axes, matrices.first);
  for (int64_t done = 0; done < matrices.count; done += at_once) {
    const int64_t count = smaller(at_once, matrices.count - done);
    for (int64_t index = 0; index < count; ++index, at.advance()) {
      const int64_t offset = at.offset(a.right.strides);
      Rows<T> right{static_cast<const T*>(a.right.data) + offset, steps[0]};
      if (steps[1] != 1) {
        widen_rows(copied, step, {a.right, offset, steps[0], steps[1], a.depth, a.columns});
        right = {copied, step};
      }
      multiply_small(a, static_cast<const T*>(a.left.data) + at.offset(a.left.strides), right,
                     results + index * a.rows * step, step);
    }
    a.epilogue.apply(a.epilogue.arguments, {results, step, (matrices.first + done) * a.rows,
                                            count * a.rows, 0, a.columns});
  }
}

}  // namespace

template <class T>
void small_products(const Workers& workers, const MatMulArguments& arguments) {
  constexpr int64_t kTasksPerThread = 4;
  const int64_t matrices = element_count(arguments.batch, arguments.batch_axes);
  if (arguments.rows == 0 || arguments.columns == 0) {
    return;
  }
  const double work =
      static_cast<double>(matrices) *
      static_cast<double>(arguments.rows * arguments.depth * round_up(arguments.columns, kLanes));
  const int64_t threads = workers.useful(work);
  const int64_t tasks = smaller(matrices, workers.briefly(threads * kTasksPerThread, work));
  workers.run(threads, tasks, [&](int64_t task, void* scratch) {
    multiply_run<T>(arguments, part_of(matrices, 1, tasks, task), scratch);
  });
}

template void small_products<float>(const Workers&, const MatMulArguments&);
template void small_products<double>(const Workers&, const MatMulArguments&);

}  // namespace symtrace::rt
