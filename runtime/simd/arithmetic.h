// The element functions of runtime/common/functions.h on vectors, but for those of <math.h>.
#pragma once

#include "runtime/simd/vector.h"

namespace symtrace::rt::fn {

template <class V>
concept IntegerVector = Vectorial<V> && std::is_integral_v<LaneOf<V>>;

#define SYMTRACE_COMPARISON(name, sign)                                            \
  template <Vectorial V>                                                           \
  Mask name(V a, V b) {                                                            \
    if constexpr (sizeof(LaneOf<V>) == 8) {                                        \
      return lanes_of<kLanes, 0, 2>(__builtin_bit_cast(Mask, a.low sign b.low),    \
                                    __builtin_bit_cast(Mask, a.high sign b.high)); \
    } else {                                                                       \
      return extend_lanes(a sign b);                                               \
    }                                                                              \
  }
SYMTRACE_COMPARISON(equal, ==)
SYMTRACE_COMPARISON(not_equal, !=)
SYMTRACE_COMPARISON(less, <)
SYMTRACE_COMPARISON(less_equal, <=)
#undef SYMTRACE_COMPARISON

/// Takes the bits of `a` where those of `chosen` are set.
template <class Bits, class V>
V blend_bits(Bits chosen, V a, V b) {
  return __builtin_bit_cast(
      V, (chosen & __builtin_bit_cast(Bits, a)) | (~chosen & __builtin_bit_cast(Bits, b)));
}

template <Vectorial V>
V where(Mask condition, V a, V b) {
  if constexpr (sizeof(LaneOf<V>) == 8) {
    const Vector<int64_t> chosen = to_halves<int64_t>(condition);
    return {blend_bits(chosen.low, a.low, b.low), blend_bits(chosen.high, a.high, b.high)};
  } else if constexpr (sizeof(LaneOf<V>) == 4) {
    return blend_bits(condition, a, b);
  } else {
    return blend_bits(truncate_lanes<LaneOf<V>>(condition), a, b);
  }
}

template <class T>
TwoHalves<T> maximum(TwoHalves<T> a, TwoHalves<T> b) {
  return {maximum(a.low, b.low), maximum(a.high, b.high)};
}

template <class T>
TwoHalves<T> minimum(TwoHalves<T> a, TwoHalves<T> b) {
  return {minimum(a.low, b.low), minimum(a.high, b.high)};
}

template <Combiner kHow, class T>
TwoHalves<T> combine(TwoHalves<T> total, TwoHalves<T> next) {
  return {combine<kHow>(total.low, next.low), combine<kHow>(total.high, next.high)};
}

template <Vectorial V>
V abs(V a) {
  if constexpr (std::is_class_v<V>) {
    return {abs(a.low), abs(a.high)};
  } else if constexpr (std::is_floating_point_v<LaneOf<V>>) {
    using Bits = decltype(a < a);
    return __builtin_bit_cast(V, __builtin_bit_cast(Bits, a) & ~__builtin_bit_cast(Bits, -V{}));
  } else {
    return a > 0 ? a : -a;
  }
}

/// x86 cannot multiply bytes, and g++ would take the vector apart.
template <IntegerVector V>
V multiply(V a, V b) requires(sizeof(LaneOf<V>) == 1) {
  return truncate_lanes<LaneOf<V>>(extend_lanes(a) * extend_lanes(b));
}

/// From float or double to int32_t or int64_t. What does not fit gives the least integer.
template <class Integer, Vectorial V>
Vector<Integer> whole_part(V a) {
  constexpr Integer kLeast = std::numeric_limits<Integer>::min();
  if constexpr (sizeof(Integer) == 8 && std::is_same_v<V, Floats>) {
#if !defined(SYMTRACE_AVX512)  // nothing else on x86 converts a vector to 64 bits
    if (!any(~less(abs(a), splat(0x1p31F)))) {
      return to_halves<Integer>(__builtin_convertvector(a, Vector<int32_t>));
    }
#endif
    return whole_part<Integer>(to_halves<double>(a));
  } else {
    const V least = splat(static_cast<LaneOf<V>>(kLeast));
    const V fitting = where(less(abs(a), -least), a, least);
    if constexpr (std::is_same_v<V, Floats>) {
      return __builtin_convertvector(fitting, Vector<Integer>);
    } else if constexpr (sizeof(Integer) == 4) {
      return from_halves<Integer>(fitting);
    } else {
      return {__builtin_convertvector(fitting.low, HalfVector<Integer>),
              __builtin_convertvector(fitting.high, HalfVector<Integer>)};
    }
  }
}

template <class Storage, Vectorial V>
Vector<Computed<Storage>> convert(V a) {
  using From = LaneOf<V>;
  if constexpr (std::is_same_v<Storage, From>) {
    return a;
  } else if constexpr (std::is_same_v<Storage, Bool>) {
    return not_equal(a, V{});
  } else if constexpr (std::is_same_v<Storage, BFloat16>) {
    return __builtin_bit_cast(Floats, round_to_bfloat16(convert<float>(a)));
  } else if constexpr (std::is_same_v<Storage, Float16>) {
    return widen_float16(round_to_float16(convert<float>(a)));
  } else if constexpr (sizeof(From) < 4) {
    return convert<Storage>(extend_lanes(a));
  } else if constexpr (std::is_integral_v<Storage> && std::is_floating_point_v<From>) {
    // A float that is too large for 32 bits has a low byte of 0, as the least integer has.
    constexpr bool kWide =
        sizeof(Storage) == 8 || (std::is_unsigned_v<Storage> && sizeof(From) == 8);
    return convert<Storage>(whole_part<std::conditional_t<kWide, int64_t, int32_t>>(a));
  } else if constexpr (sizeof(Storage) < 4) {
    return truncate_lanes<Storage>(convert<int32_t>(a));
  } else if constexpr (sizeof(Storage) == 4 && sizeof(From) == 4) {
    return __builtin_convertvector(a, Vector<Storage>);
  } else if constexpr (sizeof(Storage) == 4) {
    return from_halves<Storage>(a);
  } else if constexpr (sizeof(From) == 4) {
    return to_halves<Storage>(a);
  } else {
    return {__builtin_convertvector(a.low, HalfVector<Storage>),
            __builtin_convertvector(a.high, HalfVector<Storage>)};
  }
}

inline Vector<int64_t> random_bits(Vector<int64_t> seed, Vector<int64_t> counter) {
  return convert<int64_t>(split_mix(convert<uint64_t>(seed), convert<uint64_t>(counter)));
}

/// A function of two scalars on each pair of lanes, in a loop: these are too rare to unroll.
template <IntegerVector V>
V pair_by_pair(V a, V b, LaneOf<V> (*function)(LaneOf<V>, LaneOf<V>)) {
  LaneOf<V> left[kLanes];
  LaneOf<V> right[kLanes];
  store(left, a);
  store(right, b);
  for (int lane = 0; lane < kLanes; ++lane) {
    left[lane] = function(left[lane], right[lane]);
  }
  return load(left);
}

/// Whether any lane is outside the range of int32_t.
inline bool exceeds_32_bits(Vector<int64_t> a) {
  const Vector<uint64_t> excess = (convert<uint64_t>(a) + 0x80000000U) >> 32U;
  return any(__builtin_bit_cast(Mask, excess.low | excess.high));
}

template <Vectorial V>
V divide(V a, V b) {
  using T = LaneOf<V>;
  if constexpr (std::is_floating_point_v<T>) {
    return a / b;
  } else {
    if constexpr (sizeof(T) == 8) {
      if (exceeds_32_bits(a) || exceeds_32_bits(b)) {
        return pair_by_pair(a, b, divide<T>);
      }
    }
    // No quotient of 32-bit integers is near enough to a whole number to be rounded to it.
    const Vector<int32_t> divisor = convert<int32_t>(b);
    const Mask is_odd_one = (divisor == 0) | (divisor == -1);
    const Vector<double> quotient = to_halves<double>(convert<int32_t>(a)) /
                                    to_halves<double>(where(is_odd_one, splat(1), divisor));
    return where(is_odd_one, a * b, convert<T>(from_halves<int32_t>(quotient)));
  }
}

template <IntegerVector V>
V remainder(V a, V b) {
  return a - divide(a, b) * b;
}

template <IntegerVector V>
V power(V base, V exponent) {
  return pair_by_pair(base, exponent, power<LaneOf<V>>);
}

template <IntegerVector V>
V gcd(V a, V b) {
  return pair_by_pair(a, b, gcd<LaneOf<V>>);
}

template <IntegerVector V>
V shift_left(V a, V b) {
  constexpr LaneOf<V> kLast = 8 * sizeof(LaneOf<V>) - 1;
  return where(equal(b & kLast, b), a << (b & kLast), V{});
}

template <IntegerVector V>
V shift_right(V a, V b) {
  constexpr LaneOf<V> kLast = 8 * sizeof(LaneOf<V>) - 1;
  return where(equal(b & kLast, b), a >> (b & kLast),
               std::is_signed_v<LaneOf<V>> ? a >> kLast : V{});
}

}  // namespace symtrace::rt::fn
