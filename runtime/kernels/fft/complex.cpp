#include "runtime/kernels/fft/complex.h"

namespace symtrace::rt::fft {
namespace {

/// Takes out whole quarter turns first, which makes those exact and keeps the angle small.
Complex<double> root_of_unity(int64_t k, int64_t n) {
  constexpr double kQuarterTurn = 1.57079632679489661923;
  const int64_t quarters = (4 * k + n / 2) / n;
  const double angle =
      kQuarterTurn * static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
  Complex<double> root = {__builtin_cos(angle), -__builtin_sin(angle)};
  for (int64_t turn = 0; turn < quarters; ++turn) {
    root = quarter_turn(root);
  }
  return root;
}

}  // namespace

Roots::Roots(int64_t n, Scratch& scratch) : shift_((63 - __builtin_clzll(n)) / 2) {
  const auto every = [&](int64_t step, int64_t count) {
    auto* roots = scratch.take<Complex<double>>(count);
    for (int64_t k = 0; k < count; ++k) {
      roots[k] = root_of_unity(k * step, n);
    }
    return roots;
  };
  const int64_t step = int64_t{1} << shift_;
  fine_ = every(1, step);
  coarse_ = every(step, ceil_div(n, step));
}

int64_t convolution_length(int64_t length) {
  for (int64_t power = 1;; power *= 2) {
    for (int64_t factor = 4; factor <= 6; ++factor) {
      if (factor * power >= 2 * length - 1) {
        return factor * power;
      }
    }
  }
}

}  // namespace symtrace::rt::fft
