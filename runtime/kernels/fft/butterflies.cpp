#include "runtime/kernels/fft/butterflies.h"

#include "runtime/kernels/fft/spectrum.h"

namespace symtrace::rt::fft {
namespace {

template <class Z>
[[gnu::always_inline]] inline void transform_four(Z& a, Z& b, Z& c, Z& d) {
  const Z even_sum = a + c;
  const Z even_difference = a - c;
  const Z odd_sum = b + d;
  const Z odd_difference = quarter_turn(b - d);
  a = even_sum + odd_sum;
  b = even_difference + odd_difference;
  c = even_sum - odd_sum;
  d = even_difference - odd_difference;
}

/// Writes the transform of `x` to every `span`-th element of `to`.
template <class T, int kRadix>
[[gnu::always_inline]] inline void even_butterfly(Lanes<T>* to, int64_t span, Lanes<T>* x) {
  if constexpr (kRadix == 4) {
    transform_four(x[0], x[1], x[2], x[3]);
#pragma GCC unroll 4
    for (int k = 0; k < kRadix; ++k) {
      to[k * span] = x[k];
    }
    return;
  } else if constexpr (kRadix == 8) {
    const auto eighth_turn = [](Lanes<T> z) {
      constexpr auto kHalfRoot = static_cast<T>(0.70710678118654752440);
      return Lanes<T>{(z.real + z.imaginary) * kHalfRoot, (z.imaginary - z.real) * kHalfRoot};
    };
    transform_four(x[0], x[2], x[4], x[6]);
    transform_four(x[1], x[3], x[5], x[7]);
    x[3] = eighth_turn(x[3]);
    x[5] = quarter_turn(x[5]);
    x[7] = quarter_turn(eighth_turn(x[7]));
  }
#pragma GCC unroll 4
  for (int64_t k = 0; k < kRadix / 2; ++k) {
    to[k * span] = x[2 * k] + x[2 * k + 1];
    to[(k + kRadix / 2) * span] = x[2 * k] - x[2 * k + 1];
  }
}

/// Elements k and radix - k meet conjugate roots, so their sum needs only the cosine, and their
/// difference only the sine.
template <class T>
[[gnu::always_inline]] inline void odd_butterfly(Lanes<T>* to, int64_t span, Lanes<T>* x, int radix,
                                                 const Complex<T>* roots) {
  const int half = radix / 2;
  Lanes<T> total = x[0];
#pragma GCC unroll 3
  for (int k = 1; k <= half; ++k) {
    const Lanes<T> sum = x[k] + x[radix - k];
    x[radix - k] = x[k] - x[radix - k];
    x[k] = sum;
    total = total + sum;
  }
  to[0] = total;
#pragma GCC unroll 3
  for (int q = 1; q <= half; ++q) {
    Lanes<T> even = x[0];
    Lanes<T> odd{};
    int power = 0;
#pragma GCC unroll 3
    for (int k = 1; k <= half; ++k) {
      power += power + q < radix ? q : q - radix;
      const Lanes<T> root = spread(roots[power]);
      even = {fused(x[k].real, root.real, even.real),
              fused(x[k].imaginary, root.real, even.imaginary)};
      odd = {fused(x[radix - k].real, root.imaginary, odd.real),
             fused(x[radix - k].imaginary, root.imaginary, odd.imaginary)};
    }
    to[q * span] = even - quarter_turn(odd);
    to[(radix - q) * span] = even + quarter_turn(odd);
  }
}

/// Joins each `radix` neighbouring transforms of length `span` into one. A `kRadix` of 0 stands for
/// any odd prime. Every `step`-th of `roots` is a root for the joined length.
template <class T, int kRadix>
void join(Lanes<T>* data, int64_t size, int given_radix, int64_t span, const Complex<T>* roots,
          int64_t step) {
  constexpr int kRoom = kRadix == 0 ? kLargestRadix : kRadix;
  constexpr bool kIsEven = kRadix != 0 && kRadix % 2 == 0;
  const int radix = kRadix == 0 ? given_radix : kRadix;
  Complex<T> own_roots[kRoom];
  for (int k = 0; k < radix && !kIsEven; ++k) {
    own_roots[k] = roots[k * span * step];
  }
  for (Lanes<T>* block = data; block < data + size; block += radix * span) {
    for (int64_t k = 0; k < span; ++k) {
      Lanes<T> x[kRoom];
#pragma GCC unroll 8
      for (int i = 0; i < radix; ++i) {
        x[i] = block[k + i * span];
      }
      if (k != 0) {
#pragma GCC unroll 8
        for (int i = 1; i < radix; ++i) {
          x[i] = x[i] * spread(roots[i * k * step]);
        }
      }
      if constexpr (kIsEven) {
        even_butterfly<T, kRadix>(block + k, span, x);
      } else {
        odd_butterfly<T>(block + k, span, x, radix, own_roots);
      }
    }
  }
}

}  // namespace

template <class T>
LaneTransform<T>::LaneTransform(int64_t length, Scratch& scratch)
    : length_(length), padded_(is_smooth(length) ? length : convolution_length(length)) {
  factorize();
  roots_ = Roots(padded_, scratch).table<T>(padded_, scratch);
  make_places(scratch);
  if (padded_ != length_) {
    chirp_ = make_chirp<T>(length_, scratch);
    make_filter(scratch);
  }
}

template <class T>
int64_t LaneTransform<T>::room_for(int64_t length) {
  return is_smooth(length) ? length : 2 * convolution_length(length);
}

template <class T>
void LaneTransform<T>::factorize() {
  int64_t rest = padded_;
  const auto take = [&](int radix) {
    radices_[levels_++] = radix;
    rest /= radix;
  };
  for (int twos = __builtin_ctzll(rest); twos > 0; twos = __builtin_ctzll(rest)) {
    take(twos == 1 ? 2 : (twos % 3 == 0 ? 8 : 4));
  }
  for (int radix = 3; radix <= rest; radix += 2) {
    while (rest % radix == 0) {
      take(radix);
    }
  }
}

/// Reverses the digits of each position.
template <class T>
void LaneTransform<T>::make_places(Scratch& scratch) {
  auto* places = scratch.take<int32_t>(padded_);
  places[0] = 0;
  int64_t known = 1;
  for (int level = 0; level < levels_; ++level) {
    const int64_t more = known * radices_[level];
    const auto weight = static_cast<int32_t>(padded_ / more);
    for (int64_t k = known; k < more; ++k) {
      places[k] = places[k - known] + weight;
    }
    known = more;
  }
  places_ = places;
}

template <class T>
void LaneTransform<T>::make_filter(Scratch& scratch) {
  auto* filter = scratch.take<Complex<T>>(padded_);
  auto* data = scratch.rest<Lanes<T>>();
  for (int64_t k = 0; k < padded_; ++k) {
    const int64_t distance = smaller(k, padded_ - k);
    data[places_[k]] = distance < length_ ? spread(conjugate(chirp_[distance])) : Lanes<T>{};
  }
  passes(data, padded_, 0);
  const auto size = static_cast<T>(padded_);
  for (int64_t k = 0; k < padded_; ++k) {
    filter[k] = {data[k].real[0] / size, data[k].imaginary[0] / size};
  }
  filter_ = filter;
}

template <class T>
void LaneTransform<T>::pass(Lanes<T>* data, int64_t size, int radix, int64_t span) const {
  const auto with = [&](auto* joiner) {
    joiner(data, size, radix, span, roots_, padded_ / (radix * span));
  };
  switch (radix) {
    case 2:
      return with(join<T, 2>);
    case 3:
      return with(join<T, 3>);
    case 4:
      return with(join<T, 4>);
    case 5:
      return with(join<T, 5>);
    case 8:
      return with(join<T, 8>);
    default:
      return with(join<T, 0>);
  }
}

/// Goes depth first until a part fits the first-level cache.
template <class T>
void LaneTransform<T>::passes(Lanes<T>* data, int64_t size, int level) const {
  constexpr int64_t kCached = 24576 / sizeof(Lanes<T>);
  if (size > kCached) {
    const int64_t span = size / radices_[level];
    for (int part = 0; part < radices_[level]; ++part) {
      passes(data + part * span, span, level + 1);
    }
    return pass(data, size, radices_[level], span);
  }
  int64_t span = 1;
  for (int inner = levels_ - 1; inner >= level; --inner) {
    pass(data, size, radices_[inner], span);
    span *= radices_[inner];
  }
}

template <class T>
void LaneTransform<T>::run(Lanes<T>* buffer) const {
  if (padded_ == length_) {
    return passes(buffer, length_, 0);
  }
  for (int64_t k = 0; k < padded_; ++k) {
    Lanes<T>& element = buffer[places_[k]];
    element = k < length_ ? element * spread(chirp_[k]) : Lanes<T>{};
  }
  passes(buffer, padded_, 0);
  Lanes<T>* product = buffer + padded_;  // between conjugates, a forward transform goes back
  for (int64_t k = 0; k < padded_; ++k) {
    product[places_[k]] = conjugate(buffer[k] * spread(filter_[k]));
  }
  passes(product, padded_, 0);
  for (int64_t k = 0; k < length_; ++k) {
    buffer[k] = conjugate(product[k]) * spread(chirp_[k]);
  }
}

template class LaneTransform<float>;
template class LaneTransform<double>;

}  // namespace symtrace::rt::fft
