// The error functions, and the logarithm of the gamma function.
#pragma once

#include "runtime/simd/math/logarithm.h"
#include "runtime/simd/math/trigonometry.h"

namespace symtrace::rt::math {

/// For |x| <= 1/2.
template <class V>
SYMTRACE_PIECE V small_erf(V x) {
  if constexpr (kIsSingle<V>) {
    return fused(
        x, polynomial(x * x, 0.004693163F, -0.026744524F, 0.1128262F, -0.376126F, 0.12837917F), x);
  } else {
    return fused(
        x,
        long_polynomial(x * x, -1.457575102142709e-07, 1.636610969044856e-06,
                        -1.492276080184203e-05, 0.0001205528000245388, -0.0008548326418230165,
                        0.005223977621204701, -0.026866170644959553, 0.1128379167095477,
                        -0.3761263890318375, 0.1283791670955126),
        x);
  }
}

/// (x + 2) exp(x^2) erfc(x), as a function of t = (x - 2) / (x + 2).
template <class V>
SYMTRACE_PIECE V scaled_erfc(V t) {
  if constexpr (kIsSingle<V>) {
    return polynomial(t, 0.00021968379F, -0.0005963786F, -0.0009775978F, 0.0030918436F,
                      0.0065172072F, -0.021514427F, -0.036446165F, 0.27947247F, -0.68716055F,
                      1.0215827F);
  } else {
    return long_polynomial(t, -8.398698033306403e-08, 2.2438441380855282e-07,
                           1.6248989730273052e-07, -5.530133682704385e-07, -6.273088922885812e-07,
                           1.8360760594519145e-07, 1.9841491179632653e-06, 3.565281216145191e-06,
                           -1.1047633640989047e-06, -1.610049062855664e-05, -2.1703736375417364e-05,
                           3.4145596788851646e-05, 0.00014447219629311242, 3.437176478207541e-05,
                           -0.000663073664988572, -0.0008372960818289367, 0.0030906120689863014,
                           0.00647918506835487, -0.021510661889785253, -0.0364422315068879,
                           0.27947209255605826, -0.6871606844138105, 1.021582705242023);
  }
}

/// For x >= 1/2, and no further than where the result becomes 0.
template <class V>
SYMTRACE_PIECE V large_erfc(V x) {
  // The exponential would magnify the rounding of the square.
  const Pair<V> square = exact_product(x, x);
  const Doublings<V> split = doublings(-square.high);
  const V ratio = scaled_erfc((x - 2) / (x + 2)) / (x + 2);
  return scale(fused(small_expm1(split.rest - square.low), ratio, ratio), split.n);
}

template <class V>
inline V erfc(V x) {
  const V size = size_of(x);
  const V tail = large_erfc(at_most(size, by_type<V>(10.5, 27.5)));
  return size < 0.5F ? 1 - small_erf(x) : (x < 0 ? 2 - tail : tail);
}

template <class V>
SYMTRACE_PIECE V erf(V x) {
  if constexpr (kIsSingle<V>) {
    // Past the end of the fit the quotient grows with x, so that the clamp makes it exactly 1.
    const V square = at_most(x * x, 3.92 * 3.92);
    const V top = polynomial(square, 2.050057e-06F, 0.00028488564F, 0.0037657616F, 0.05274917F,
                             0.19040988F, 1.1283791F);
    const V bottom = polynomial(square, 3.809155e-05F, 0.0011625699F, 0.014969508F, 0.11411052F,
                                0.5020791F, 1.0F);
    return clamp(x * top / bottom, -1, 1);
  } else {
    const V size = size_of(x);
    return size < 0.5F ? small_erf(x) : flip(1 - large_erfc(at_most(size, 6)), sign_of(x));
  }
}

/// For Doubles that are not negative.
template <class V>
inline V positive_lgamma(V x) {
  constexpr int kStirlingFrom = 8;
  // Below that, gamma(z + 1) = z gamma(z) leads to a z in [1, 3].
  V z = x;
  V product = all<V>(1);
  for (int step = 3; step < kStirlingFrom; ++step) {
    const Truths<V> is_above = z > 3;
    z = is_above ? z - 1 : z;
    product = is_above ? product * z : product;
  }
  const V logarithm = log(((x < 1) | (x >= kStirlingFrom)) ? x : product);

  const V above_one = x < 1 ? x : z - 1;
  const V top = polynomial(above_one, 1.324907234156624e-06, 0.0006059656134185531,
                           0.019158049160294656, 0.19045246916470704, 0.8132220789389829,
                           1.6592457628978825, 1.5928636581075357, 0.5772156649015329);
  const V bottom = polynomial(above_one, 0.00015641858643487697, 0.008098835452148054,
                              0.12130151985814369, 0.7731095181967111, 2.4326755373512308,
                              3.9583168172065606, 3.1844510438636093, 1.0);
  const V near = above_one * (above_one - 1) * top / bottom + (x < 1 ? -logarithm : logarithm);

  constexpr double kConstant = 0.4189385332046727;  // (log(2 pi) - 1) / 2
  const V inverse = 1 / x;
  const V series = polynomial(inverse * inverse, -0.0016532314049891403, 0.0008373081270084087,
                              -0.0005952029330689095, 0.0007936506668383797, -0.002777777777609946,
                              0.0833333333333333);
  const V far = fused(x - 0.5, logarithm - 1, fused(series, inverse, all<V>(kConstant)));
  return x < kStirlingFrom ? near : far;
}

/// For Doubles that hold floats. A negative lane comes from gamma(x) gamma(-x) = -pi / (x sin pi
/// x).
template <class V>
inline V reflected_lgamma(V x) {
  constexpr double kPi = 3.141592653589793;
  const V mirrored = positive_lgamma(size_of(x));
  if (!reaches(-x, V{})) {
    return mirrored;
  }
  const V sine = sin((x - whole<Rounding::Nearest>(x)) * kPi);
  return x < 0 ? -log(size_of(x * sine) / kPi) - mirrored : mirrored;
}

/// The result has a zero next to every negative pole. The C library takes the lanes of floats that
/// are near one, and all negative doubles.
template <class V>
inline V lgamma(V x) {
  const auto exact = [](Lane<V> lane) { return static_cast<Lane<V>>(fn::lgamma(double{lane})); };
  if constexpr (kIsSingle<V>) {
    const V result = in_doubles([](auto wide) { return reflected_lgamma(wide); }, x);
    const V doubt = x > 0 ? -x : 0x1p-16F - size_of(result);
    return if_below(x < -0x1p23F ? -x : doubt, V{}, result, exact, x);
  } else {
    return if_below(-x, V{}, positive_lgamma(x), exact, x);
  }
}

}  // namespace symtrace::rt::math
