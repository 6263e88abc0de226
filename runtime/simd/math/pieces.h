// What the vector maths is built from, on one register of floats or of doubles.
//
// All of the maths is templates, so that a model's compile pays only for the functions it uses.
#pragma once

#include "runtime/simd/widths.h"

#if defined(__SSE4_1__) && !defined(__AVX2__) && !defined(__clang__) && !defined(SYMTRACE_LANES)
#define SYMTRACE_GNU_SSE4
#endif

/// A piece of a function. A call would pass its operands and constants through memory.
#define SYMTRACE_PIECE [[gnu::always_inline]] inline

namespace symtrace::rt::math {

using Doubles = HalfVector<double>;

template <class V>
concept Reals = std::is_same_v<V, Floats> || std::is_same_v<V, Doubles>;

template <class V>
inline constexpr bool kIsSingle = std::is_same_v<V, Floats>;

template <class V>
using Lane = std::conditional_t<kIsSingle<V>, float, double>;

template <class V>
inline constexpr int kCount = kIsSingle<V> ? kLanes : kLanes / 2;

template <class V>
using Bits =
    typename VectorOf<std::conditional_t<kIsSingle<V>, uint32_t, uint64_t>, kCount<V>>::Type;

/// What a comparison gives.
template <class V>
using Truths = decltype(V{} < V{});

template <class V>
constexpr Lane<V> by_type(double for_float, double for_double) {
  return static_cast<Lane<V>>(kIsSingle<V> ? for_float : for_double);
}

template <class V>
inline constexpr int kFractionBits = kIsSingle<V> ? 23 : 52;

template <class V>
inline constexpr int kBias = kIsSingle<V> ? 127 : 1023;

/// Adding it rounds to an integer, and leaves that integer in the low bits.
template <class V>
inline constexpr Lane<V> kRounder = by_type<V>(0x1.8p23, 0x1.8p52);

inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kNan = __builtin_nanf("");

/// Whether `fused` is sure to round only once.
#if !defined(SYMTRACE_LANES) && (defined(__AVX2__) || defined(__aarch64__))
inline constexpr bool kRoundsOnce = true;
#else
inline constexpr bool kRoundsOnce = false;
#endif

template <class V>
SYMTRACE_PIECE V all(double value) {
  return static_cast<Lane<V>>(value) - V{};
}

template <class V>
SYMTRACE_PIECE Bits<V> bits_of(V x) {
  return __builtin_bit_cast(Bits<V>, x);
}

template <class V>
SYMTRACE_PIECE Bits<V> sign_of(V x) {
  return bits_of(x) & bits_of(-V{});
}

/// Negates the lanes in which `sign` has its top bit. It has no other.
template <class V>
SYMTRACE_PIECE V flip(V x, Bits<V> sign) {
  return __builtin_bit_cast(V, bits_of(x) ^ sign);
}

template <class V>
SYMTRACE_PIECE V size_of(V x) {
  return __builtin_bit_cast(V, bits_of(x) & ~bits_of(-V{}));
}

/// True of -0.0 too.
template <class V>
SYMTRACE_PIECE Truths<V> has_sign(V x) {
  return __builtin_bit_cast(Truths<V>, x) < 0;
}

/// A name for multiply_add that is short enough to nest.
template <class V>
SYMTRACE_PIECE V fused(V a, V b, V c) {
  return multiply_add(a, b, c);
}

/// Horner's rule, highest power first.
template <class V, class... Rest>
SYMTRACE_PIECE V polynomial(V x, double highest, Rest... rest) {
  V sum = all<V>(highest);
  ((sum = fused(sum, x, all<V>(rest))), ...);
  return sum;
}

/// Sums the odd and the even powers apart, which halves the chain of dependent instructions.
template <class V, class... Rest>
SYMTRACE_PIECE V long_polynomial(V x, double highest, double second, Rest... rest) {
  const V square = x * x;
  V higher = all<V>(highest);
  V lower = all<V>(second);
  V next;
  ((next = fused(higher, square, all<V>(rest)), higher = lower, lower = next), ...);
  return fused(higher, x, lower);
}

// x86 has an instruction for each of these, which g++ finds only when it is named.
#if defined(SYMTRACE_GNU_AVX512)
#define SYMTRACE_X86(name, type, ...) \
  __builtin_ia32_##name##type##512_mask(__VA_ARGS__, V{}, -1, kRoundByMode)
#elif defined(SYMTRACE_GNU_AVX2)
#define SYMTRACE_X86(name, type, ...) __builtin_ia32_##name##type##256(__VA_ARGS__)
#elif defined(SYMTRACE_GNU_SSE4)
#define SYMTRACE_X86(name, type, ...) __builtin_ia32_##name##type(__VA_ARGS__)
#endif

#if defined(SYMTRACE_X86)
#define SYMTRACE_RETURN_X86(name, ...)          \
  if constexpr (kIsSingle<V>) {                 \
    return SYMTRACE_X86(name, ps, __VA_ARGS__); \
  } else {                                      \
    return SYMTRACE_X86(name, pd, __VA_ARGS__); \
  }
#endif

/// NaN stays NaN.
template <class V>
SYMTRACE_PIECE V at_least(V x, double low) {
#if defined(SYMTRACE_X86)
  SYMTRACE_RETURN_X86(max, all<V>(low), x)
#else
  return all<V>(low) > x ? all<V>(low) : x;
#endif
}

template <class V>
SYMTRACE_PIECE V at_most(V x, double high) {
#if defined(SYMTRACE_X86)
  SYMTRACE_RETURN_X86(min, all<V>(high), x)
#else
  return all<V>(high) < x ? all<V>(high) : x;
#endif
}

template <class V>
SYMTRACE_PIECE V clamp(V x, double low, double high) {
  return at_most(at_least(x, low), high);
}

/// Whether some lane of `x` is NaN, or not below `limit`.
template <class V>
SYMTRACE_PIECE bool reaches(V x, V limit) {
  [[maybe_unused]] constexpr int kNotLess = 5;
#if defined(SYMTRACE_GNU_AVX512)
  if constexpr (kIsSingle<V>) {
    return __builtin_ia32_cmpps512_mask(x, limit, kNotLess, -1, kRoundByMode) != 0;
  } else {
    return __builtin_ia32_cmppd512_mask(x, limit, kNotLess, -1, kRoundByMode) != 0;
  }
#else
  return any(~__builtin_bit_cast(Mask, x < limit));
#endif
}

template <class V, class Function, class... Operands>
[[gnu::noinline, gnu::cold]] V mend_lanes(V result, V x, V limit, Function exact,
                                          Operands... operands) {
  for (int lane = 0; lane < kCount<V>; ++lane) {
    if (!(x[lane] < limit[lane])) {
      result[lane] = exact(operands[lane]...);
    }
  }
  return result;
}

/// `result` in the lanes where x < limit, and `exact` of the operands' lanes in the rare others.
template <class V, class Function, class... Operands>
SYMTRACE_PIECE V if_below(V x, V limit, V result, Function exact, Operands... operands) {
  return __builtin_expect(reaches(x, limit), 0) ? mend_lanes(result, x, limit, exact, operands...)
                                                : result;
}

/// Applies a function of Doubles to each half of some Floats.
template <class Function, class... Operands>
SYMTRACE_PIECE Floats in_doubles(Function function, Operands... operands) {
  return from_halves<float>(Vector<double>{function(to_halves<double>(operands).low...),
                                           function(to_halves<double>(operands).high...)});
}

/// A number with twice the precision: high + low.
template <class V>
struct Pair {
  V high;
  V low;
};

/// Exact if `larger` is 0 or has at least the exponent of `smaller`.
template <class V>
SYMTRACE_PIECE Pair<V> exact_sum(V larger, V smaller) {
  const V sum = larger + smaller;
  return {sum, (larger - sum) + smaller};
}

/// Two numbers with half the significant bits each, whose products are therefore exact.
template <class V>
SYMTRACE_PIECE Pair<V> short_parts(V x) {
  constexpr int kDropped = kFractionBits<V> / 2 + 1;
  const V high =
      __builtin_bit_cast(V, (bits_of(x) + (1U << (kDropped - 1))) >> kDropped << kDropped);
  return {high, x - high};
}

/// Exact unless it overflows or underflows.
template <class V>
SYMTRACE_PIECE Pair<V> exact_product(V a, V b) {
  const V product = a * b;
  if constexpr (kRoundsOnce) {
    return {product, fused(a, b, -product)};
  } else {
    const Pair<V> x = short_parts(a);
    const Pair<V> y = short_parts(b);
    return {product, (x.high * y.high - product) + x.high * y.low + x.low * y.high + x.low * y.low};
  }
}

}  // namespace symtrace::rt::math
