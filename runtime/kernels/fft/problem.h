// Reduces every kind of transform to a forward complex one, with factors before and after it.
#pragma once

#include "runtime/kernels/fft/bundles.h"
#include "runtime/kernels/fft/spectrum.h"

namespace symtrace::rt::fft {

/// The input or the result. A negative factor on the odd components takes the conjugate.
template <class T>
struct Side {
  Components components;
  const T* window;
  T factors[2];  // of even and of odd components

  T factor(int64_t index) const {
    return factors[index & 1] * (window != nullptr ? window[index >> components.is_complex] : 1);
  }

  const T* all_factors(Scratch& scratch) const {
    T* all = scratch.take<T>(components.count);
    for (int64_t index = 0; index < components.count; ++index) {
      all[index] = factor(index);
    }
    return all;
  }
};

template <class T>
struct Problem : SpectrumArguments<T> {
  explicit Problem(const SpectrumArguments<T>& arguments);

  /// Where signal number `index` starts, in the input and in the result.
  void locate(int64_t index, int64_t& in_input, int64_t& in_result) const;
  /// What a position along the last axis adds to the start in the input.
  int64_t along_last_axis(int64_t position) const {
    const int64_t start = this->starts == nullptr
                              ? position
                              : larger(0, smaller(this->starts[position], this->last_start));
    return start * this->axes[this->axis_count - 1].input_stride;
  }
  /// Roughly, in simple operations.
  double work() const {
    return 2.0 * (64 - __builtin_clzll(points)) * static_cast<double>(points * signals);
  }

  /// Whether neighbours in a real signal are taken as one complex number, which halves the work.
  bool is_packed;
  int64_t points;  // the length of the complex transform
  int64_t signals = 1;
  Side<T> in;
  Side<T> out;
};

/// Takes the signals one at a time, and fills the lanes from within each.
template <class T>
void transform_long_signals(const Workers& workers, const Problem<T>& problem);

}  // namespace symtrace::rt::fft
