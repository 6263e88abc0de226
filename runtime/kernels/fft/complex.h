// Complex numbers, one at a time and one in each lane, and the roots of unity.
#pragma once

#include "runtime/kernels/scratch.h"
#include "runtime/simd/native.h"

namespace symtrace::rt::fft {

template <class Part>
struct Complex {
  Part real;
  Part imaginary;
};

template <class T>
using Lanes = Complex<Native<T>>;

template <class Part>
[[gnu::always_inline]] inline Part fused(Part a, Part b, Part c) {
  if constexpr (Vectorial<Part>) {
    return multiply_add(a, b, c);
  } else {
    return a * b + c;
  }
}

template <class Part>
[[gnu::always_inline]] inline Complex<Part> operator+(Complex<Part> a, Complex<Part> b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}

template <class Part>
[[gnu::always_inline]] inline Complex<Part> operator-(Complex<Part> a, Complex<Part> b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}

template <class Part>
[[gnu::always_inline]] inline Complex<Part> operator*(Complex<Part> a, Complex<Part> b) {
  return {fused(a.real, b.real, -(a.imaginary * b.imaginary)),
          fused(a.real, b.imaginary, a.imaginary * b.real)};
}

template <class Part>
[[gnu::always_inline]] inline Complex<Part> conjugate(Complex<Part> a) {
  return {a.real, -a.imaginary};
}

/// Times -i.
template <class Part>
[[gnu::always_inline]] inline Complex<Part> quarter_turn(Complex<Part> a) {
  return {a.imaginary, -a.real};
}

template <class T>
[[gnu::always_inline]] inline Lanes<T> spread(Complex<T> a) {
  return {splat_native(a.real), splat_native(a.imaginary)};
}

/// Up to `count` neighbouring complex numbers, one for each lane.
template <class T>
[[gnu::always_inline]] inline Lanes<T> load_pairs(const T* from, int64_t count) {
  constexpr int kWidth = kNativeLanes<T>;
  const Native<T> low = load_native(from, 2 * count);
  const Native<T> high =
      2 * count > kWidth ? load_native(from + kWidth, 2 * count - kWidth) : Native<T>{};
  return {shuffle(low, high, [](int i) { return 2 * i; }),
          shuffle(low, high, [](int i) { return 2 * i + 1; })};
}

template <class T>
[[gnu::always_inline]] inline void store_pairs(T* to, Lanes<T> z, int64_t count) {
  constexpr int kWidth = kNativeLanes<T>;
  const auto low = [](int i) { return i / 2 + i % 2 * kWidth; };
  const auto high = [](int i) { return (i + kWidth) / 2 + i % 2 * kWidth; };
  store_native(to, shuffle(z.real, z.imaginary, low), 2 * count);
  if (2 * count > kWidth) {
    store_native(to + kWidth, shuffle(z.real, z.imaginary, high), 2 * count - kWidth);
  }
}

/// With a real signal's neighbours taken as complex numbers, turns elements k and n/2 - k of their
/// spectrum into twice those of the signal's own. `root` is the k-th of n. On conjugates it goes
/// the other way.
template <class Part>
[[gnu::always_inline]] inline void untangle(Complex<Part>& low, Complex<Part>& high,
                                            Complex<Part> root) {
  const Complex<Part> even = low + conjugate(high);
  const Complex<Part> odd = quarter_turn(low - conjugate(high)) * root;
  low = even + odd;
  high = {even.real - odd.real, odd.imaginary - even.imaginary};
}

/// exp(-2 pi i k / n) for k below n, as a product from two tables of about sqrt(n) entries.
class Roots {
 public:
  Roots() = default;
  Roots(int64_t n, Scratch& scratch);

  template <class T>
  Complex<T> at(int64_t k) const {
    const Complex<double> root = coarse_[k >> shift_] * fine_[k & ((int64_t{1} << shift_) - 1)];
    return {static_cast<T>(root.real), static_cast<T>(root.imaginary)};
  }

  /// Roots 0, `step`, 2 `step`..., of which the lanes from `count` on are left 0.
  template <class T>
  Lanes<T> lanes(int64_t step, int64_t count) const {
    Lanes<T> result{};
    for (int lane = 0; lane < smaller(count, kNativeLanes<T>); ++lane) {
      const Complex<T> root = at<T>(lane * step);
      result.real[lane] = root.real;
      result.imaginary[lane] = root.imaginary;
    }
    return result;
  }

  /// The first `count`.
  template <class T>
  const Complex<T>* table(int64_t count, Scratch& scratch) const {
    auto* roots = scratch.take<Complex<T>>(count);
    for (int64_t k = 0; k < count; ++k) {
      roots[k] = at<T>(k);
    }
    return roots;
  }

 private:
  int shift_ = 0;
  const Complex<double>* coarse_ = nullptr;
  const Complex<double>* fine_ = nullptr;
};

/// Bluestein's method makes a transform of any length from a convolution with this chirp,
/// exp(-pi i k^2 / length).
template <class T>
const Complex<T>* make_chirp(int64_t length, Scratch& scratch) {
  auto* chirp = scratch.take<Complex<T>>(length);
  Scratch temporary = scratch;
  const Roots roots(2 * length, temporary);
  for (int64_t k = 0, square = 0; k < length; ++k) {
    chirp[k] = roots.at<T>(square);
    square += 2 * k + 1;
    square -= square >= 2 * length ? 2 * length : 0;
  }
  return chirp;
}

/// A length with small factors for that convolution. It is below 8/3 of `length`.
int64_t convolution_length(int64_t length);

}  // namespace symtrace::rt::fft
