// The real functions of runtime/common/functions.h on one register of floats or of doubles.
//
// Each is within a few units in the last place, and follows C on NaN, infinities and signed zeros.
// No lane's result depends on another lane. scripts/fit_vector_math.py made the coefficients.
#pragma once

#include "runtime/simd/math/power.h"
#include "runtime/simd/math/special.h"
#include "runtime/simd/math/trigonometry.h"

namespace symtrace::rt::math {

template <class T>
concept Real = Scalar<T> && std::is_floating_point_v<T>;

template <Real T>
SYMTRACE_PIECE auto in_every_lane(T x) {
  return x - std::conditional_t<std::is_same_v<T, float>, Floats, Doubles>{};
}

}  // namespace symtrace::rt::math

namespace symtrace::rt::fn {

#define SYMTRACE_UNARY(name, definition) \
  template <math::Reals V>               \
  inline V name(V x) {                   \
    return math::definition(x);          \
  }
#define SYMTRACE_BINARY(name, definition) \
  template <math::Reals V>                \
  inline V name(V a, V b) {               \
    return math::definition(a, b);        \
  }

// These have one right answer, which the C library gives for scalars.
SYMTRACE_UNARY(sqrt, root)
SYMTRACE_UNARY(floor, whole<math::Rounding::Down>)
SYMTRACE_UNARY(ceil, whole<math::Rounding::Up>)
SYMTRACE_UNARY(trunc, whole<math::Rounding::TowardsZero>)
SYMTRACE_UNARY(rint, whole<math::Rounding::Nearest>)
SYMTRACE_UNARY(logb, logb)
SYMTRACE_BINARY(copysign, with_sign)
SYMTRACE_BINARY(nextafter, next_after)
SYMTRACE_BINARY(remainder, truncated_remainder)

/// For x <= 0, as in a softmax. Results too small to be normal become 0.
SYMTRACE_UNARY(exp_of_negative, exp_of_negative)

// A value must not depend on whether its loop was vectorised, so scalars take the same path.
#define X(name)                             \
  SYMTRACE_UNARY(name, name)                \
  template <math::Real T>                   \
  inline T name(T x) {                      \
    return name(math::in_every_lane(x))[0]; \
  }
// clang-format off
X(exp) X(exp2) X(expm1) X(log) X(log1p) X(log2) X(log10)
X(sin) X(cos) X(tan) X(asin) X(acos) X(atan)
X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh)
X(erf) X(erfc) X(lgamma)
// clang-format on
#undef X

#define X(name, definition)                                         \
  SYMTRACE_BINARY(name, definition)                                 \
  template <math::Real T>                                           \
  inline T name(T a, T b) {                                         \
    return name(math::in_every_lane(a), math::in_every_lane(b))[0]; \
  }
    // clang-format off
X(power, power) X(hypot, hypotenuse) X(atan2, atan2)
// clang-format on
#undef X
#undef SYMTRACE_BINARY
#undef SYMTRACE_UNARY

}  // namespace symtrace::rt::fn
