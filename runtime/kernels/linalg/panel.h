// The narrow steps of LU and Cholesky.
#pragma once

#include "runtime/kernels/linalg/matrices.h"

namespace symtrace::rt::linalg {

/// A few columns of a matrix, from its diagonal down, as rows. In place they would be a cache line
/// apart, and often all in one set of the cache.
class Panel {
 public:
  Panel(const Workers& workers, Matrix a, Range range)
      : place_(
            a.rows_from(range.first, a.rows - range.first).columns_from(range.first, range.count)),
        columns_{Scratch::first_of(workers).rest<double>(), range.count, place_.rows,
                 round_up(place_.rows, 8) | 8} {
    for (int64_t column = 0; column < range.count; ++column) {  // a subnormal there would be slow
      store_native(columns_[column] + ((height() - 1) & -kWidth), Doubles{});
    }
    for_each_element([](const double& element, double& copy) { copy = element; });
  }

  double* operator[](int64_t column) const { return columns_[column]; }
  int64_t height() const { return place_.rows; }

  void put_back() const {
    for_each_element([](double& element, const double& copy) { element = copy; });
  }

  /// Divides column `step` under its diagonal. Then takes that, times `factor_of(column)`, from
  /// each later column.
  template <class Factor>
  void eliminate(int64_t step, double divisor, const Factor& factor_of) const {
    double* const source = columns_[step];
    const int64_t start = (step + 1) & -kWidth;
    const auto is_under = native_positions<int64_t>() + start > step;
    const auto update = [&](double* column, const auto& change) {
      for (int64_t at = start; at < height(); at += kWidth) {
        const Doubles old = load_native(column + at);
        const Doubles changed = change(old, at);
        store_native(column + at, at > start ? changed : (is_under ? changed : old));
      }
    };
    update(source, [&](Doubles old, int64_t /*at*/) { return old / divisor; });
    for (int64_t column = step + 1; column < columns_.rows; ++column) {
      const double factor = factor_of(column);
      update(columns_[column],
             [&](Doubles old, int64_t at) { return old - load_native(source + at) * factor; });
    }
  }

 private:
  template <class Visit>
  void for_each_element(const Visit& visit) const {
    const Matrix place = place_;
    const Matrix columns = columns_;
    for (int64_t row = 0; row < place.rows; ++row) {
      for (int64_t column = 0; column < place.columns; ++column) {
        visit(place[row][column], columns[column][row]);
      }
    }
  }

  Matrix place_;
  Matrix columns_;
};

}  // namespace symtrace::rt::linalg
