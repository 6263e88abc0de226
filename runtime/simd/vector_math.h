// The element functions of runtime/common/functions.h on vectors.
//
// Those that models spend time in have vector code, within a few units in the last place;
// scripts/fit_vector_math.py made their coefficients. The rest go lane by lane.
#pragma once

#include <initializer_list>

#include "runtime/simd/arithmetic.h"

namespace symtrace::rt::fn {

#define X(enumerator, name, arity, domain)                                        \
  template <Vectorial V, Vectorial... More>                                       \
  V name(V a, More... more) requires std::is_floating_point_v<LaneOf<V>> {        \
    for (int lane = 0; lane < static_cast<int>(sizeof a / sizeof a[0]); ++lane) { \
      a[lane] = name(a[lane], more[lane]...);                                     \
    }                                                                             \
    return a;                                                                     \
  }
SYMTRACE_LIBM_FUNCTIONS(X)
X(, remainder, , )
X(, power, , )
#undef X

namespace detail {

/// Horner's rule, highest power first.
template <class... Rest>
Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = splat(highest);
  ((sum = multiply_add(sum, x, splat(rest))), ...);
  return sum;
}

/// NaN stays NaN.
inline Floats clamp(Floats x, float low, float high) {
  x = low > x ? splat(low) : x;
  return high < x ? splat(high) : x;
}

inline constexpr float kLn2High = 0.693359375F;  // few bits, so that multiples of it are exact
inline constexpr float kLn2Low = -2.12194440e-4F;

/// exp(x) is mantissa * 2^n. The low bits of `biased` hold n + 127.
struct Exponential {
  Floats mantissa;
  Vector<uint32_t> biased;
};

inline Exponential split_exponential(Floats x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // adding it rounds to an integer
  const Floats shifted = multiply_add(x, splat(1.44269504F), splat(kRounder));
  const Floats n = shifted - kRounder;
  const Floats r = multiply_add(n, splat(-kLn2Low), multiply_add(n, splat(-kLn2High), x));
  return {polynomial(r, 1.39012868e-03F, 8.36314493e-03F, 4.16668534e-02F, 1.66665773e-01F, 0.5F,
                     1.0F, 1.0F),
          __builtin_bit_cast(Vector<uint32_t>, shifted)};
}

inline Floats power_of_two(Vector<uint32_t> biased) {
  return __builtin_bit_cast(Floats, biased << 23U);
}

/// An odd function that is `inside` up to `limit`, and exactly 1 from there on.
inline Floats saturate(Floats x, float limit, Floats inside) {
  using Bits = Vector<uint32_t>;
  const auto one =
      __builtin_bit_cast(Floats, (__builtin_bit_cast(Bits, x) & 0x80000000U) | 0x3f800000U);
  return abs(x) >= limit ? one : clamp(inside, -1, 1);
}

}  // namespace detail

inline Floats exp(Floats x) {
  const auto [mantissa, biased] = detail::split_exponential(detail::clamp(x, -104.5F, 89.0F));
  // Two factors, so that results may overflow or be subnormal while neither factor does.
  const Vector<uint32_t> twice_biased = (biased + 127) & 0x3ffU;
  const Vector<uint32_t> half = twice_biased >> 1U;
  return mantissa * detail::power_of_two(half) * detail::power_of_two(twice_biased - half);
}

/// For x <= 0, as in a softmax. Results too small to be normal become 0.
inline Floats exp_of_negative(Floats x) {
  const auto [mantissa, biased] = detail::split_exponential(x);
  return x < -87.0F ? Floats{} : mantissa * detail::power_of_two(biased);
}

inline Floats log(Floats x) {
  using Bits = Vector<int32_t>;
  constexpr int32_t kRootHalf = 0x3f3504f3;
  constexpr float kInfinity = __builtin_inff();
  // x = m * 2^n with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
  const Mask subnormal = x < 0x1p-126F;
  const Bits bits = __builtin_bit_cast(Bits, subnormal ? x * 0x1p24F : x) - kRootHalf;
  const auto n = __builtin_convertvector((bits >> 23) - (subnormal & 24), Floats);
  const auto m = __builtin_bit_cast(Floats, (bits & 0x7fffff) + kRootHalf);
  const Floats s = (m - 1.0F) / (m + 1.0F);
  const Floats series = s * detail::polynomial(s * s, 2.0F / 9, 2.0F / 7, 0.4F, 2.0F / 3, 2.0F);
  const Floats result =
      multiply_add(n, splat(detail::kLn2High), multiply_add(n, splat(detail::kLn2Low), series));
  const Floats special = x == 0.0F ? splat(-kInfinity) : (x < 0.0F ? splat(__builtin_nanf("")) : x);
  return ((x > 0.0F) & (x < kInfinity)) ? result : special;
}

inline Floats erf(Floats x) {
  const Floats square = x * x;
  const Floats top = detail::polynomial(square, 2.05008149e-06F, 2.84883534e-04F, 3.76565171e-03F,
                                        5.27488322e-02F, 1.90407268e-01F, 1.12837915e+00F);
  const Floats bottom = detail::polynomial(square, 3.80916976e-05F, 1.16254396e-03F,
                                           1.49692868e-02F, 1.14109445e-01F, 5.02076788e-01F, 1.0F);
  return detail::saturate(x, 3.92F, x * top / bottom);
}

inline Floats tanh(Floats x) {
  const Floats square = x * x;
  const Floats top = detail::polynomial(square, 1.33190855e-08F, 2.05834927e-05F, 3.49403532e-03F,
                                        1.33797186e-01F, 1.0F);
  const Floats bottom = detail::polynomial(square, 7.76202548e-07F, 3.28309404e-04F,
                                           2.58710762e-02F, 4.67130338e-01F, 1.0F);
  return detail::saturate(x, 9.02F, x * top / bottom);
}

namespace detail {

/// sin(x + `quarters` * pi/2). The angle is reduced with pi/2 in four parts, which is exact enough
/// up to `kLargest`; the C library takes the lanes beyond.
template <int kQuarters>
Floats sine(Floats x) {
  constexpr float kLargest = 8192;
  constexpr float kRounder = 0x1.8p23F;
  const Floats shifted = multiply_add(x, splat(0.636619772F), splat(kRounder));
  const Floats turns = shifted - kRounder;
  Floats r = x;
  for (const float part : {1.5703125F, 4.83751297e-4F, 7.54953362e-8F, 2.56334407e-12F}) {
    r = multiply_add(turns, splat(-part), r);
  }
  const Floats square = r * r;
  const Floats odd =
      r * polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F);
  const Floats even =
      polynomial(square, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  const Mask quadrant = __builtin_bit_cast(Mask, shifted) + kQuarters;
  const Floats size = (quadrant & 1) != 0 ? even : odd;
  Floats result = (quadrant & 2) != 0 ? -size : size;
  result = kQuarters == 0 ? (x == 0.0F ? x : result) : result;
  const Mask is_large = abs(x) > kLargest;
  for (int lane = 0; __builtin_expect(any(is_large), 0) && lane < kLanes; ++lane) {
    if (is_large[lane] != 0) {
      result[lane] = kQuarters == 0 ? __builtin_sinf(x[lane]) : __builtin_cosf(x[lane]);
    }
  }
  return result;
}

}  // namespace detail

inline Floats sin(Floats x) {
  return detail::sine<0>(x);
}

inline Floats cos(Floats x) {
  return detail::sine<1>(x);
}

// A value must not depend on whether its loop was vectorised, so scalars take the same path.
#define SYMTRACE_THROUGH_VECTOR(name) \
  inline float name(float x) {        \
    return name(splat(x))[0];         \
  }
SYMTRACE_THROUGH_VECTOR(exp)
SYMTRACE_THROUGH_VECTOR(log)
SYMTRACE_THROUGH_VECTOR(erf)
SYMTRACE_THROUGH_VECTOR(sin)
SYMTRACE_THROUGH_VECTOR(cos)
SYMTRACE_THROUGH_VECTOR(tanh)
#undef SYMTRACE_THROUGH_VECTOR

// These come last, since they find only the overloads that are declared before them.
#define X(enumerator, name, arity, domain)                         \
  template <class... More>                                         \
  Vector<double> name(Vector<double> a, More... more) {            \
    return {name(a.low, more.low...), name(a.high, more.high...)}; \
  }
SYMTRACE_LIBM_FUNCTIONS(X)
X(, remainder, , )
X(, power, , )
#undef X

}  // namespace symtrace::rt::fn
