// Logarithms, and the inverse hyperbolic functions.
#pragma once

#include "runtime/simd/math/exponential.h"

namespace symtrace::rt::math {

/// x = 2^n (1 + fraction), with the fraction in [-1/4, 1/2). Where log(x) is not finite, n is it.
template <class V>
struct Binade {
  V n;
  V fraction;
};

template <class V>
SYMTRACE_PIECE Binade<V> binade(V x) {
#if defined(SYMTRACE_GNU_AVX512)
  constexpr int kAroundOneOrNan = 0b1111;  // in [3/4, 3/2), and NaN for x < 0
  if constexpr (kIsSingle<V>) {
    const V mantissa = SYMTRACE_X86(getmant, ps, x, kAroundOneOrNan);
    return {SYMTRACE_X86(getexp, ps, x) - SYMTRACE_X86(getexp, ps, mantissa), mantissa - 1};
  } else {
    const V mantissa = SYMTRACE_X86(getmant, pd, x, kAroundOneOrNan);
    return {SYMTRACE_X86(getexp, pd, x) - SYMTRACE_X86(getexp, pd, mantissa), mantissa - 1};
  }
#else
  const Truths<V> is_subnormal = x < by_type<V>(0x1p-126, 0x1p-1022);
  const Bits<V> normal = bits_of(is_subnormal ? x * 0x1p64F : x);
  const Bits<V> one = bits_of(all<V>(1));
  const Bits<V> biased = (normal + (one - bits_of(all<V>(0.75)))) >> kFractionBits<V>;
  const V mantissa = __builtin_bit_cast(V, normal + one - (biased << kFractionBits<V>));
  const V offset = all<V>(kRounder<V> + kBias<V>);
  const V n = __builtin_bit_cast(V, biased | bits_of(all<V>(kRounder<V>))) -
              (is_subnormal ? offset + 64 : offset);
  const V otherwise = x == 0 ? all<V>(-kInfinity) : all<V>(kNan);
  return {x > 0 ? (x < kInfinity ? n : x) : otherwise, mantissa - 1};
#endif
}

/// For the fraction of a Binade.
template <class V>
SYMTRACE_PIECE V small_log1p(V f) {
  if constexpr (kIsSingle<V>) {
    return fused(long_polynomial(f, -0.048012305F, 0.1069117F, -0.13135038F, 0.14432336F,
                                 -0.16645911F, 0.1999375F, -0.25000203F, 0.33333394F, -0.5F),
                 f * f, f);
  } else {
    // It is 2 atanh(s), and 2s = f - sf keeps the division's error out of the leading term.
    const V s = f / (f + 2);
    const V square = s * s;
    const V tail = long_polynomial(square, 0.13604792890212306, 0.1321025173399051,
                                   0.1538884065557716, 0.1818173829180637, 0.22222223040086234,
                                   0.2857142856732401, 0.4000000000000784, 0.6666666666666666);
    return fused(s, fused(square, tail, -f), f);
  }
}

template <class V>
SYMTRACE_PIECE V log_of(Binade<V> x) {
  return fused(x.n, all<V>(kLn2High<V>), fused(x.n, all<V>(kLn2Low<V>), small_log1p(x.fraction)));
}

template <class V>
SYMTRACE_PIECE V log(V x) {
  return log_of(binade(x));
}

template <class V>
inline V log2(V x) {
  const Binade<V> split = binade(x);
  return fused(small_log1p(split.fraction), all<V>(kLog2OfE), split.n);
}

template <class V>
SYMTRACE_PIECE V log1p(V x) {
  // Only next to 1 does the rounding of the sum matter, and there x itself is the fraction.
  const Binade<V> split = binade(x + 1);
  return with_sign(log_of(Binade<V>{split.n, split.n == 0 ? x : split.fraction}), x);
}

template <class V>
inline V logb(V x) {
  const Binade<V> split = binade(size_of(x));
  return split.fraction < 0 ? split.n - 1 : split.n;
}

/// log1p(`moderate`), or log(2 * size) where the square of the size might overflow.
template <class V>
SYMTRACE_PIECE V log1p_or_twice(V moderate, V size) {
  const Truths<V> is_huge = size > 0x1p60F;
  return log1p(is_huge ? size : moderate) + (is_huge ? all<V>(1 / kLog2OfE) : V{});
}

template <class V>
inline V asinh(V x) {
  const V size = size_of(x);
  const V square = x * x;
  return flip(log1p_or_twice(size + square / (root(square + 1) + 1), size), sign_of(x));
}

template <class V>
inline V acosh(V x) {
  const V above = x - 1;
  return x < 1 ? all<V>(kNan) : log1p_or_twice(above + root(fused(above, above, above + above)), x);
}

template <class V>
inline V atanh(V x) {
  const V size = size_of(x);
  return flip(log1p((size + size) / (1 - size)) * 0.5F, sign_of(x));
}

}  // namespace symtrace::rt::math
