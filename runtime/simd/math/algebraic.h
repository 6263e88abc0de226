// Roots, rounding, remainders and signs. All but hypot give exactly what the C library gives.
#pragma once

#include "runtime/simd/math/pieces.h"

namespace symtrace::rt::math {

/// For the functions that compilers turn back into one instruction.
template <class V, class Function>
SYMTRACE_PIECE V each_lane(V x, Function function) {
#pragma GCC unroll 16
  for (int lane = 0; lane < kCount<V>; ++lane) {
    x[lane] = function(x[lane]);
  }
  return x;
}

template <class V>
SYMTRACE_PIECE V root(V x) {
#if defined(SYMTRACE_X86)
  SYMTRACE_RETURN_X86(sqrt, x)
#else
  return each_lane(x, [](Lane<V> lane) { return fn::sqrt(lane); });
#endif
}

/// Numbered as x86 numbers them.
enum class Rounding : uint8_t { Nearest, Down, Up, TowardsZero };

template <Rounding kHow, class V>
SYMTRACE_PIECE V whole(V x) {
  [[maybe_unused]] constexpr int kQuietly = static_cast<int>(kHow) + 8;
#if defined(SYMTRACE_GNU_AVX512)
  if constexpr (kIsSingle<V>) {
    return __builtin_ia32_rndscaleps_mask(x, kQuietly, V{}, -1, kRoundByMode);
  } else {
    return __builtin_ia32_rndscalepd_mask(x, kQuietly, V{}, -1, kRoundByMode);
  }
#elif defined(SYMTRACE_X86)
  SYMTRACE_RETURN_X86(round, x, kQuietly)
#else
  return each_lane(x, [](Lane<V> lane) {
    return kHow == Rounding::Nearest ? fn::rint(lane)
           : kHow == Rounding::Down  ? fn::floor(lane)
           : kHow == Rounding::Up    ? fn::ceil(lane)
                                     : fn::trunc(lane);
  });
#endif
}

template <class V>
SYMTRACE_PIECE V with_sign(V size, V sign) {
  return flip(size_of(size), sign_of(sign));
}

template <class V>
inline V next_after(V from, V to) {
  const Bits<V> bits = bits_of(from);
  const V away = __builtin_bit_cast(V, bits + 1);
  const V next = has_sign(flip(to - from, sign_of(from))) ? __builtin_bit_cast(V, bits - 1) : away;
  const V moved = from == 0 ? __builtin_bit_cast(V, sign_of(to) + 1) : next;
  return from == to ? to : (((from < to) | (to < from)) ? moved : from + to);
}

template <class V>
inline V hypotenuse(V x, V y) {
  // Scaled by a power of two, so that the larger square neither overflows nor underflows.
  constexpr Lane<V> kLarge = by_type<V>(0x1p40, 0x1p400);
  constexpr Lane<V> kStep = by_type<V>(0x1p90, 0x1p700);
  const V sum = size_of(x) + size_of(y);
  const V up = all<V>(kStep);
  const V down = all<V>(1 / kStep);
  const V factor = sum > kLarge ? down : (sum < 1 / kLarge ? up : all<V>(1));
  const V inverse = sum > kLarge ? up : (sum < 1 / kLarge ? down : all<V>(1));
  const V a = x * factor;
  const V b = y * factor;
  const V result = root(fused(a, a, b * b)) * inverse;
  return ((size_of(x) == kInfinity) | (size_of(y) == kInfinity)) ? all<V>(kInfinity) : result;
}

/// The C library takes the lanes whose quotient is too large to be exact, or is not a number.
template <class V>
inline V truncated_remainder(V x, V y) {
  const V a = size_of(x);
  const V b = size_of(y);
  const V quotient = whole<Rounding::TowardsZero>(a / b);  // right, or one too many
  const Pair<V> taken = exact_product(quotient, b);
  const V rest = (a - taken.high) - taken.low;
  const V result = with_sign(rest < 0 ? rest + b : rest, x);
  const V doubt = quotient + (rest - rest);  // NaN if anything overflowed
  return if_below(
      doubt, all<V>(kRounder<V> / 2), result,
      [](Lane<V> left, Lane<V> right) { return fn::remainder<Lane<V>>(left, right); }, x, y);
}

}  // namespace symtrace::rt::math
