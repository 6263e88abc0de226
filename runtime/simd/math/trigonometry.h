// The circular functions and their inverses.
#pragma once

#include "runtime/simd/math/algebraic.h"

namespace symtrace::rt::math {

inline constexpr double kPi = 3.141592653589793;

/// An angle as a count of quarter turns, which is in the low bits, and the functions of the rest.
template <class V>
struct Angle {
  Bits<V> quarters;
  V sine;
  V cosine;
};

/// Up to here, subtracting the parts of pi/2 is exact enough. The C library takes the lanes beyond.
template <class V>
inline constexpr Lane<V> kLargestAngle = kRoundsOnce ? by_type<V>(0x1p18, 0x1p40)
                                                     : by_type<V>(0x1p13, 0x1p22);

template <class V, class... Parts>
SYMTRACE_PIECE V subtract_multiple(V x, V count, Parts... parts) {
  ((x = fused(count, all<V>(-parts), x)), ...);
  return x;
}

/// x - count * pi/2. Where products are rounded, all but the last part are short, to be exact.
template <class V>
SYMTRACE_PIECE V subtract_quarters(V x, V count) {
  if constexpr (kRoundsOnce && kIsSingle<V>) {
    return subtract_multiple(x, count, 1.5707963F, 7.5497894e-08F, 5.3903025e-15F);
  } else if constexpr (kRoundsOnce) {
    return subtract_multiple(x, count, 1.5707963267948966, 6.123233995736765e-17,
                             1.0828566739219139e-32);
  } else if constexpr (kIsSingle<V>) {
    return subtract_multiple(x, count, 1.5703125F, 0.0004837513F, 7.5495336e-08F, 2.563344e-12F);
  } else {
    return subtract_multiple(x, count, 1.5707963267341256, 6.07710050359346e-11,
                             2.9127320548227e-20, 1.2706558760139876e-29);
  }
}

template <class V>
SYMTRACE_PIECE Angle<V> reduce_angle(V x) {
  const V shifted = fused(x, all<V>(2 / kPi), all<V>(kRounder<V>));
  const V r = subtract_quarters(x, shifted - kRounder<V>);
  const V square = r * r;
  if constexpr (kIsSingle<V>) {
    return {bits_of(shifted),
            r * polynomial(square, -0.000195646F, 0.008332634F, -0.16666664F, 1.0F),
            polynomial(square, 2.4524834e-05F, -0.0013888191F, 0.041666664F, -0.5F, 1.0F)};
  } else {
    return {bits_of(shifted),
            r * polynomial(square, 1.590529957985381e-10, -2.5050945289395268e-08,
                           2.7557315163637605e-06, -0.00019841269834857002, 0.008333333333329626,
                           -0.16666666666666663, 1.0),
            polynomial(square, -1.1374649635886519e-11, 2.0876030292398832e-09,
                       -2.75573166886728e-07, 2.4801587297586497e-05, -0.0013888888888886578,
                       0.041666666666666664, -0.5, 1.0)};
  }
}

/// The sine of the angle plus `kQuarters` quarter turns.
template <int kQuarters, class V>
SYMTRACE_PIECE V sine_of(Angle<V> angle) {
  const Bits<V> quarters = angle.quarters + kQuarters;
  const V value = (quarters & 1U) != 0 ? angle.cosine : angle.sine;
  return flip(value, (quarters << (8 * sizeof(Lane<V>) - 2)) & bits_of(-V{}));
}

template <class V>
SYMTRACE_PIECE V sin(V x) {
  const auto exact = [](Lane<V> lane) { return fn::sin(lane); };
  return if_below(size_of(x), all<V>(kLargestAngle<V>), sine_of<0>(reduce_angle(x)), exact, x);
}

template <class V>
SYMTRACE_PIECE V cos(V x) {
  const auto exact = [](Lane<V> lane) { return fn::cos(lane); };
  return if_below(size_of(x), all<V>(kLargestAngle<V>), sine_of<1>(reduce_angle(x)), exact, x);
}

template <class V>
inline V tan(V x) {
  const auto exact = [](Lane<V> lane) { return fn::tan(lane); };
  const Angle<V> angle = reduce_angle(x);
  const V result = sine_of<0>(angle) / sine_of<1>(angle);
  return if_below(size_of(x), all<V>(kLargestAngle<V>), result, exact, x);
}

/// For t in [0, 1]. Near 1, the odd and even powers would cancel if they were summed apart.
template <class V>
SYMTRACE_PIECE V small_atan(V t) {
  const V square = t * t;
  if constexpr (kIsSingle<V>) {
    return fused(polynomial(square, -0.0024235842F, 0.013656F, -0.036116015F, 0.06271222F,
                            -0.08666959F, 0.11036396F, -0.14278908F, 0.19999756F, -0.3333333F),
                 square * t, t);
  } else {
    return fused(
        polynomial(square, -1.205242222328883e-05, 0.00013908328580694373, -0.0007621294473623571,
                   0.0026523302664895813, -0.0066332196754178615, 0.012838256844470758,
                   -0.020326848522731845, 0.027640608801367275, -0.03379663535829658,
                   0.038749605683489376, -0.043090214306050735, 0.04752358065726082,
                   -0.05261328185136015, 0.058820857595699376, -0.06666637803851205,
                   0.0769230547679515, -0.09090908976825568, 0.1111111110749958,
                   -0.14285714285653517, 0.19999999999999593, -0.3333333333333333),
        square * t, t);
  }
}

template <class V>
SYMTRACE_PIECE V atan(V x) {
  const V size = size_of(x);
  const V angle = small_atan(at_most(size, 1) / at_least(size, 1));
  return flip(size > 1 ? all<V>(kPi / 2) - angle : angle, sign_of(x));
}

template <class V>
inline V atan2(V y, V x) {
  const V rise = size_of(y);
  const V run = size_of(x);
  const Truths<V> is_steep = rise > run;
  const V slope = (is_steep ? run : rise) / (is_steep ? rise : run);
  // Two zeros or two infinities have no quotient.
  const V shallow = small_atan(rise == run ? (rise == 0 ? V{} : all<V>(1)) : slope);
  const V acute = is_steep ? all<V>(kPi / 2) - shallow : shallow;
  return flip(has_sign(x) ? all<V>(kPi) - acute : acute, sign_of(y));
}

/// asin(size) up to 1/2, and beyond it acos(size) / 2, which is asin(sqrt((1 - size) / 2)).
template <class V>
SYMTRACE_PIECE V folded_asin(V size) {
  const V square = size > 0.5F ? (1 - size) * 0.5F : size * size;
  const V t = size > 0.5F ? root(square) : size;
  if constexpr (kIsSingle<V>) {
    return fused(
        polynomial(square, 0.038196336F, 0.026499338F, 0.045009907F, 0.074988134F, 0.16666673F),
        square * t, t);
  } else {
    return fused(long_polynomial(square, 0.028883245627378838, -0.015039429467628622,
                                 0.017523561588397185, 0.005411419323789208, 0.010333789647229268,
                                 0.011477451866518983, 0.013971393853046686, 0.017352380247425404,
                                 0.02237217348703144, 0.030381944124499724, 0.044642857146541925,
                                 0.07499999999998336, 0.16666666666666669),
                 square * t, t);
  }
}

template <class V>
inline V asin(V x) {
  const V size = size_of(x);
  const V angle = folded_asin(size);
  return flip(size > 0.5F ? all<V>(kPi / 2) - (angle + angle) : angle, sign_of(x));
}

template <class V>
inline V acos(V x) {
  const V size = size_of(x);
  const V angle = flip(folded_asin(size), sign_of(x));
  return size > 0.5F ? (x < 0 ? all<V>(kPi) : V{}) + (angle + angle) : all<V>(kPi / 2) - angle;
}

}  // namespace symtrace::rt::math
