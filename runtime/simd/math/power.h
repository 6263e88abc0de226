// Powers and log10. They work in extra precision, so that a result that is a number comes out as
// that number: pow(3, 2) is 9, and log10(1000) is 3.
#pragma once

#include "runtime/simd/math/logarithm.h"

namespace symtrace::rt::math {

/// log(x) to about 64 bits, for Doubles. Where it is not finite, neither part means anything.
template <class V>
SYMTRACE_PIECE Pair<V> long_log(Binade<V> x) {
  // log(1 + f) = 2s + 2/3 s^3 + s^5 tail(s^2), where s = f / (2 + f).
  constexpr double kTwoThirds[] = {0.6666666666666666, 3.700743415417188e-17};
  const Pair<V> divisor = exact_sum(all<V>(2), x.fraction);
  const V inverse = 1 / divisor.high;
  const V s = x.fraction * inverse;
  const Pair<V> back = exact_product(s, divisor.high);
  const V s_low = ((x.fraction - back.high) - back.low - s * divisor.low) * inverse;

  const Pair<V> square = exact_product(s, s);
  const Pair<V> cube = exact_product(square.high, s);
  const V tail =
      long_polynomial(square.high, 0.11252670922250536, 0.1039243409183286, 0.11770206714872362,
                      0.13333202462260516, 0.15384617207564416, 0.18181818167581995,
                      0.22222222222277843, 0.28571428571428487, 0.4);
  const Pair<V> factor =
      exact_sum(all<V>(kTwoThirds[0]), fused(square.high, tail, all<V>(kTwoThirds[1])));
  const Pair<V> rest = exact_product(cube.high, factor.high);
  const V rest_low =
      fused(fused(square.low, s, cube.low), factor.high, fused(cube.high, factor.low, rest.low));
  const V slope = 2 * fused(square.high, square.high + 1, all<V>(1));  // of 2 atanh, at s

  const Pair<V> first = exact_sum(x.n * kLn2High<V>, s + s);
  const Pair<V> second = exact_sum(first.high, rest.high);
  const V low =
      fused(x.n, all<V>(kLn2Low<V>), fused(s_low, slope, rest_low) + first.low + second.low);
  return exact_sum(second.high, low);
}

template <class V>
inline V log10(V x) {
  static constexpr double kFactor[] = {0.4342944819032518, 1.098319650216765e-17};
  if constexpr (kIsSingle<V>) {
    return in_doubles([](auto wide) { return log(wide) * kFactor[0]; }, x);
  } else {
    const Binade<V> split = binade(x);
    const Pair<V> natural = long_log(split);
    const Pair<V> product = exact_product(natural.high, all<V>(kFactor[0]));
    const V low = product.low + natural.low * kFactor[0] + natural.high * kFactor[1];
    return size_of(split.n) < kInfinity ? product.high + low : split.n;
  }
}

/// The power of a Binade of floats, from Doubles that hold its parts and the exponent.
struct ShortPower {
  template <class V>
  SYMTRACE_PIECE V operator()(V n, V fraction, V y) const {
    const V s = fraction / (fraction + 2);
    const V logarithm =
        fused(s,
              polynomial(s * s, 0.34837322425853906, 0.4112078548847162, 0.5770923075056217,
                         0.9617966220336145, 2.8853900818356992),
              n);
    const V exponent = clamp(logarithm * y, -200, 200);
    const V shifted = exponent + (kRounder<V> + kBias<V>);
    const V rest = exponent - (shifted - (kRounder<V> + kBias<V>));
    return long_polynomial(rest, 0.00015403506755794742, 0.0013390734857741922,
                           0.009618237509745432, 0.055503574350332915, 0.24022649794923692,
                           0.6931471879262263, 1.0) *
           __builtin_bit_cast(V, bits_of(shifted) << kFractionBits<V>);
  }
};

/// size^y, for size >= 0. It is NaN for 1^infinity, 0^0 and infinity^0.
template <class V>
SYMTRACE_PIECE V power_of_size(V size, V y) {
  const Binade<V> split = binade(size);
  if constexpr (kIsSingle<V>) {
    return in_doubles(ShortPower(), split.n, split.fraction, y);
  } else {
    const Pair<V> logarithm = long_log(split);
    const V high = size_of(split.n) < kInfinity ? logarithm.high : split.n;
    // Beyond 2^70, any base but 1 gives 0 or infinity.
    const V factor = clamp(y, -0x1p70, 0x1p70);
    const Pair<V> product = exact_product(high, factor);
    const V exponent = clamp(product.high, kLeastExponent<V>, kGreatestExponent<V>);
    const V low = exponent == product.high ? fused(logarithm.low, factor, product.low) : V{};

    const V n = doublings(exponent).n;
    const V r_high = fused(n, all<V>(-kLn2High<V>), exponent);
    const V r_low = fused(n, all<V>(-kLn2Low<V>), low);
    const V r = r_high + r_low;
    const Pair<V> leading = exact_sum(all<V>(1), r_high);
    return scale(leading.high + fused(exp_tail(r), r * r, leading.low + r_low), n);
  }
}

template <class V>
SYMTRACE_PIECE V power(V x, V y) {
  const V size = size_of(x);
  const V plain = power_of_size(size, y);
  const V half = y * 0.5F;
  const Truths<V> is_whole = whole<Rounding::Nearest>(y) == y;
  const V odd_or_even = whole<Rounding::Nearest>(half) == half ? plain : flip(plain, sign_of(x));
  const V fractional = (x > -kInfinity ? x : size) < 0 ? all<V>(kNan) : plain;
  const V result = is_whole ? odd_or_even : fractional;
  const V base = size_of(y) == kInfinity ? size : x;
  return (y == 0 ? all<V>(1) : base) == 1 ? all<V>(1) : result;
}

}  // namespace symtrace::rt::math
