// The exponential, and the hyperbolic functions.
#pragma once

#include "runtime/simd/math/algebraic.h"

namespace symtrace::rt::math {

/// ln 2 in two parts. The first has few bits, so that its multiples are exact.
template <class V>
inline constexpr Lane<V> kLn2High = by_type<V>(0.69314575F, 0.693147180559663);
template <class V>
inline constexpr Lane<V> kLn2Low = by_type<V>(1.4286068e-06F, 2.8235290563031577e-13);

inline constexpr double kLog2OfE = 1.4426950408889634;

/// exp is 0 below the first, and infinite well before the second.
template <class V>
inline constexpr Lane<V> kLeastExponent = by_type<V>(-104.5, -746);
template <class V>
inline constexpr Lane<V> kGreatestExponent = by_type<V>(90, 711);

/// For a whole n whose power is a normal number.
template <class V>
SYMTRACE_PIECE V power_of_two(V n) {
  return __builtin_bit_cast(V, bits_of(n + (kRounder<V> + kBias<V>)) << kFractionBits<V>);
}

/// x * 2^n, for a whole n of up to twice the range of exponents.
template <class V>
SYMTRACE_PIECE V scale(V x, V n) {
#if defined(SYMTRACE_GNU_AVX512)
  SYMTRACE_RETURN_X86(scalef, x, n)
#else
  // Two factors, so that the result may overflow or be subnormal while neither factor does.
  const Bits<V> both = bits_of(n + (kRounder<V> + 2 * kBias<V>));
  const Bits<V> half = both >> 1U;
  return x * __builtin_bit_cast(V, half << kFractionBits<V>) *
         __builtin_bit_cast(V, (both - half) << kFractionBits<V>);
#endif
}

/// x = n ln 2 + rest, with n whole and rest within ln 2 / 2 of 0.
template <class V>
struct Doublings {
  V n;
  V rest;
};

template <class V>
SYMTRACE_PIECE Doublings<V> doublings(V x) {
  const V n = fused(x, all<V>(kLog2OfE), all<V>(kRounder<V>)) - kRounder<V>;
  return {n, fused(n, all<V>(-kLn2Low<V>), fused(n, all<V>(-kLn2High<V>), x))};
}

/// (exp(r) - 1 - r) / r^2, for a `rest`.
template <class V>
SYMTRACE_PIECE V exp_tail(V r) {
  if constexpr (kIsSingle<V>) {
    return polynomial(r, 0.0013901297F, 0.008363162F, 0.041666854F, 0.16666578F, 0.5F);
  } else {
    return long_polynomial(r, 2.0889388682819266e-09, 2.5105212087968203e-08, 2.755734965055866e-07,
                           2.755725542168373e-06, 2.480158724562837e-05, 0.00019841269874793947,
                           0.0013888888888918041, 0.008333333333326146, 0.041666666666666616,
                           0.1666666666666667, 0.5);
  }
}

template <class V>
SYMTRACE_PIECE V small_exp(V r) {
  return fused(fused(exp_tail(r), r, all<V>(1)), r, all<V>(1));
}

template <class V>
SYMTRACE_PIECE V small_expm1(V r) {
  return fused(exp_tail(r), r * r, r);
}

template <class V>
SYMTRACE_PIECE V exp(V x) {
  const Doublings<V> split = doublings(clamp(x, kLeastExponent<V>, kGreatestExponent<V>));
  return scale(small_exp(split.rest), split.n);
}

/// Exact for a whole x.
template <class V>
SYMTRACE_PIECE V exp2(V x) {
  constexpr double kLn2 = 0.6931471805599453;
  x = clamp(x, by_type<V>(-151, -1076), by_type<V>(129, 1025));
  const V n = (x + kRounder<V>)-kRounder<V>;
  return scale(small_exp((x - n) * all<V>(kLn2)), n);
}

template <class V>
SYMTRACE_PIECE V exp_of_negative(V x) {
  constexpr Lane<V> kLeast = by_type<V>(-87, -708);
  const Doublings<V> split = doublings(x);
#if defined(SYMTRACE_GNU_AVX512)
  // Masked, since a subnormal costs a hundred cycles even if it is then dropped.
  if constexpr (kIsSingle<V>) {
    constexpr int kNotLess = 5;
    const auto kept = __builtin_ia32_cmpps512_mask(x, all<V>(kLeast), kNotLess, -1, kRoundByMode);
    return __builtin_ia32_scalefps512_mask(small_exp(split.rest), split.n, V{}, kept, kRoundByMode);
  }
#endif
  return x < kLeast ? V{} : small_exp(split.rest) * power_of_two(split.n);
}

/// For an x whose exponential is far from overflow and underflow.
template <class V>
SYMTRACE_PIECE V moderate_expm1(V x) {
  const Doublings<V> split = doublings(x);
  const V power = power_of_two(split.n);
  return fused(small_expm1(split.rest), power, power - 1);
}

/// From here on, exp(x) is too large for 1 to change it, and 1 too large for exp(-x) to.
inline constexpr float kDwarfs = 40;

template <class V>
SYMTRACE_PIECE V expm1(V x) {
  const Doublings<V> split = doublings(clamp(x, -kDwarfs, by_type<V>(89, 710)));
  // Half of the result, since 2^n overflows a little before the result does.
  const V power = power_of_two(split.n - 1);
  const V half = fused(small_expm1(split.rest), power, power - 0.5F);
  return size_of(x) < 0x1p-60F ? x : half + half;
}

/// exp(size) / 2, which is finite a little further than exp(size).
template <class V>
SYMTRACE_PIECE V half_exp(V size) {
  const Doublings<V> split = doublings(at_most(size, kGreatestExponent<V>));
  return scale(small_exp(split.rest), split.n - 1);
}

template <class V>
inline V cosh(V x) {
  const V half = half_exp(size_of(x));
  return half + 0.25F / half;
}

template <class V>
inline V sinh(V x) {
  const V size = size_of(x);
  const V grown = moderate_expm1(at_most(size, kDwarfs));
  const V result = size > kDwarfs ? half_exp(size) : (grown + grown / (grown + 1)) * 0.5F;
  return flip(result, sign_of(x));
}

template <class V>
SYMTRACE_PIECE V tanh(V x) {
  if constexpr (kIsSingle<V>) {
    // Past the end of the fit the quotient grows with x, so that the clamp makes it exactly 1.
    const V square = at_most(x * x, 9.02 * 9.02);
    const V top =
        polynomial(square, 1.3318903e-08F, 2.0583346e-05F, 0.003494026F, 0.13379711F, 1.0F);
    const V bottom =
        polynomial(square, 7.7619467e-07F, 0.00032830788F, 0.025871038F, 0.46713024F, 1.0F);
    return clamp(x * top / bottom, -1, 1);
  } else {
    const V grown = moderate_expm1(at_most(size_of(x + x), kDwarfs));
    return flip(grown / (grown + 2), sign_of(x));
  }
}

}  // namespace symtrace::rt::math
