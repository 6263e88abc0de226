// Reflections, and the QR factorisation, which works on the transpose so that a column is a row.
#include "runtime/kernels/linalg/reflections.h"

namespace symtrace::rt {
namespace linalg {
namespace {

/// Writes `count` elements of `x`, times `factor`, to `to`.
void multiply(double* to, const double* x, int64_t count, double factor) {
  for (int64_t at = 0, rest = count; rest > 0; at += kWidth, rest -= kWidth) {
    store_native(to + at, load_native(x + at, rest) * factor, rest);
  }
}

void factor_qr(const Workers& workers, Matrix a, Matrix result, double* coefficients,
               Scratch scratch) {
  constexpr int64_t kAtOnce = 8;
  const int64_t steps = smaller(a.rows, a.columns);
  const Matrix columns = take_zeros(scratch, a.columns, a.rows);
  const Reflections reflections = {take_zeros(scratch, steps, a.rows), coefficients, 0};
  copy_transposed(columns, a);
  for (int64_t first = 0; first < steps; first += kAtOnce) {
    const int64_t end = smaller(first + kAtOnce, steps);
    for (int64_t step = first; step < end; ++step) {
      reflections.apply(workers, {first, step - first}, true, columns.rows_from(step, 1));
      columns[step][step] = reflections.define(step, columns[step]);
      std::copy(reflections.normals[step] + step + 1, reflections.normals[step] + a.rows,
                columns[step] + step + 1);
    }
    reflections.apply(workers, {first, end - first}, true, columns.rows_from(end, a.columns - end));
  }
  copy_transposed(result, columns);
}

}  // namespace

Matrix take_zeros(Scratch& scratch, int64_t rows, int64_t columns) {
  // An odd number of cache lines keeps the same column of many rows out of one set of the cache.
  const int64_t pitch = round_up(columns, 8) | 8;
  double* data = scratch.take<double>(rows * pitch);
  __builtin_memset(data, 0, rows * pitch * sizeof(double));
  return {data, rows, columns, pitch};
}

double dot(const double* a, const double* b, int64_t count) {
  Doubles sums{};
  for (int64_t at = 0, rest = count; rest > 0; at += kWidth, rest -= kWidth) {
    sums = multiply_add(load_native(a + at, rest), load_native(b + at, rest), sums);
  }
  return fold_lanes(sums, [](auto x, auto y) { return x + y; });
}

double Reflections::define(int64_t index, const double* x) const {
  const int64_t place = index + shift;
  const int64_t count = normals.columns - place - 1;
  double* const normal = normals[index];
  const double* tail = x + place + 1;
  double head = x[place];
  double squares = dot(tail, tail, count);
  const bool is_done = squares == 0 && greatest_size(tail, count) == 0;
  double scale = 1;
  if (const double total = head * head + squares;
      !is_done && !(total > 0x1p-900 && total < 0x1p900)) {
    // The squares, or the elements themselves, would lose digits.
    scale = total < 1 ? 0x1p600 : 0x1p-600;
    multiply(normal + place + 1, tail, count, scale);
    tail = normal + place + 1;
    head *= scale;
    squares = dot(tail, tail, count);
  }
  const double mirrored = is_done ? head : -fn::copysign(fn::sqrt(head * head + squares), head);
  coefficients[index] = is_done ? 0 : (mirrored - head) / mirrored;
  multiply(normal + place + 1, tail, count, is_done ? 0 : 1 / (head - mirrored));
  std::fill_n(normal, place, 0);
  normal[place] = 1;
  return mirrored / scale;
}

void Reflections::apply(const Workers& workers, Range range, bool in_order, Matrix x) const {
  if (range.count == 0) {
    return;
  }
  const double work = volume(1, range.count, x.columns - range.first);
  for_row_groups(workers, x, 0, work, [&]<int kRows>(RowGroup<kRows> group) {
    const auto index_of = [&](int64_t turn) {
      turn = std::clamp<int64_t>(turn, 0, range.count - 1);
      return range.first + (in_order ? turn : range.count - 1 - turn);
    };
    // A pass ends one reflection, and begins the next.
    double factors[kRows] = {};
    for (int64_t turn = 0; turn <= range.count; ++turn) {
      const int64_t last = index_of(turn - 1);
      const int64_t next = index_of(turn);
      group.pass(smaller(last, next) + shift, factors, normals[last], normals[next], factors);
      for (double& factor : factors) {
        factor *= coefficients[next];
      }
    }
  });
}

}  // namespace linalg

using namespace linalg;

void routines::qr(const Workers& workers, const Arguments& arguments) {
  const Matrix shape = matrix_of(arguments.operands[0], 0);
  for_each_matrix(workers, arguments,
                  4 * volume(shape.rows, shape.columns, smaller(shape.rows, shape.columns)),
                  [&](const Workers& team, int64_t index, Scratch scratch) {
                    factor_qr(team, matrix_of(arguments.operands[0], index),
                              matrix_of(arguments.results[0], index),
                              vector_of<double>(arguments.results[1], index), scratch);
                  });
}

void routines::reflect(const Workers& workers, const Arguments& arguments) {
  const Matrix shape = matrix_of(arguments.results[0], 0);
  const reference::Tensor& given = arguments.operands[1];
  const int64_t count = smaller(given.shape[given.rank - 1],
                                smaller(shape.rows, matrix_of(arguments.operands[0], 0).columns));
  const auto solve = [&](const Workers& team, int64_t index, Scratch scratch) {
    const Reflections reflections = {take_zeros(scratch, count, shape.rows),
                                     vector_of<double>(given, index), 0};
    copy_transposed(reflections.normals, matrix_of(arguments.operands[0], index));
    for (int64_t step = 0; step < count; ++step) {
      std::fill_n(reflections.normals[step], step, 0);
      reflections.normals[step][step] = 1;
    }
    const Matrix columns = take_zeros(scratch, shape.columns, shape.rows);
    copy_transposed(columns, matrix_of(arguments.operands[2], index));
    reflections.apply(team, {0, count}, arguments.scalars[0] != 0, columns);
    copy_transposed(matrix_of(arguments.results[0], index), columns);
  };
  for_each_matrix(workers, arguments, 4 * volume(shape.rows, shape.columns, count), solve);
}

}  // namespace symtrace::rt
