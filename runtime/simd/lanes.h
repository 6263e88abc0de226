// The types of vectors as wide as the target's registers, in the compiler's vector extensions.
//
// <immintrin.h> would add most of a second to each model's compile, and would serve x86 alone.
#pragma once

#include <utility>

#include "runtime/common/functions.h"

namespace symtrace::rt {

#if defined(SYMTRACE_LANES)  // lets tests run another target's widths on this one
inline constexpr int kLanes = SYMTRACE_LANES;
#elif defined(__AVX512F__)
#define SYMTRACE_AVX512
inline constexpr int kLanes = 16;
#elif defined(__AVX2__)
#define SYMTRACE_AVX2
inline constexpr int kLanes = 8;
#else
inline constexpr int kLanes = 4;
#endif

#if defined(SYMTRACE_AVX512) && !defined(__clang__)
#define SYMTRACE_GNU_AVX512
#elif defined(SYMTRACE_AVX2) && !defined(__clang__)
#define SYMTRACE_GNU_AVX2
#endif

/// Has an AVX-512 builtin round as the thread's mode says.
inline constexpr int kRoundByMode = 4;

template <class T, int kCount = kLanes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from a dependent alias
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};

/// A lane of a vector of bools is 0 or -1.
template <int kCount>
struct VectorOf<bool, kCount> : VectorOf<int32_t, kCount> {};

template <class T>
using HalfVector = typename VectorOf<T, kLanes / 2>::Type;

/// kLanes lanes of 8 bytes, in two registers. g++ 12 would compare and select the lanes of one
/// vector of that width one by one.
template <class T>
struct TwoHalves {
  HalfVector<T> low;
  HalfVector<T> high;

  T operator[](int64_t lane) const {
    return lane < kLanes / 2 ? low[lane % (kLanes / 2)] : high[lane % (kLanes / 2)];
  }
  friend TwoHalves operator-(TwoHalves a) { return {-a.low, -a.high}; }
  friend TwoHalves operator~(TwoHalves a) { return {~a.low, ~a.high}; }

#define SYMTRACE_OPERATOR(sign)                                   \
  friend TwoHalves operator sign(TwoHalves a, TwoHalves b) {      \
    return {a.low sign b.low, a.high sign b.high};                \
  }                                                               \
  friend TwoHalves operator sign(TwoHalves a, T b) {              \
    return {a.low sign b, a.high sign b};                         \
  }                                                               \
  friend TwoHalves operator sign(T a, TwoHalves b) {              \
    return {a sign b.low, a sign b.high};                         \
  }                                                               \
  friend TwoHalves& operator sign##=(TwoHalves& a, TwoHalves b) { \
    return a = a sign b;                                          \
  }
  SYMTRACE_OPERATOR(+)
  SYMTRACE_OPERATOR(-)
  SYMTRACE_OPERATOR(*)
  SYMTRACE_OPERATOR(/)
  SYMTRACE_OPERATOR(&)
  SYMTRACE_OPERATOR(|)
  SYMTRACE_OPERATOR(^)
  SYMTRACE_OPERATOR(<<)
  SYMTRACE_OPERATOR(>>)
#undef SYMTRACE_OPERATOR
};

/// Every vector has kLanes lanes, whatever its element type.
template <class T>
using Vector = std::conditional_t<sizeof(T) == 8, TwoHalves<T>, typename VectorOf<T>::Type>;
using Floats = Vector<float>;
using Mask = Vector<bool>;

template <class V>
concept Vectorial = !std::is_pointer_v<V> && requires(V vector) {
  vector[0];
};

template <Vectorial V>
using LaneOf = std::remove_cvref_t<decltype(V{}[0])>;

/// The lane count of a whole vector. The last vector of a loop has a plain integer instead.
using AllLanes = std::integral_constant<int64_t, kLanes>;

template <Scalar T>
Vector<T> splat(T value) {
  if constexpr (std::is_same_v<T, bool>) {
    return Mask{} - static_cast<int32_t>(value);
  } else {
    return value - Vector<T>{};  // adding 0 would lose the sign of -0.0
  }
}

/// `kCount` lanes, of which lane i is lane `kFirst + i * kStep` of `a` followed by `b`.
template <int kCount, int kFirst, int kStep = 1, class V>
auto lanes_of(V a, V b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, (kFirst + kLane * kStep)...);
  }
  (std::make_integer_sequence<int, kCount>());
}

/// 0, 1, 2 and so on.
template <class T = int32_t>
Vector<T> lane_indices() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>)->Vector<T> {
    if constexpr (sizeof(T) == 8) {
      return {HalfVector<T>{kLane...}, HalfVector<T>{(kLane + kLanes / 2)...}};
    } else {
      return Vector<T>{kLane..., (kLane + kLanes / 2)...};
    }
  }
  (std::make_integer_sequence<int, kLanes / 2>());
}

/// The vector whose first `count` lanes are `value_of(lane)`. The rest are 0.
template <class Count, class Function>
auto from_lanes(Count count, Function value_of) {
  using T = decltype(value_of(0));
  Vector<T> vector{};
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) {
      const T value = value_of(lane);
      if constexpr (sizeof(T) == 8) {
        (lane < kLanes / 2 ? vector.low : vector.high)[lane % (kLanes / 2)] = value;
      } else {
        vector[lane] = std::is_same_v<T, bool> ? -static_cast<LaneOf<Vector<T>>>(value) : value;
      }
    }
  }
  return vector;
}

/// Whether any bit is set.
inline bool any(Mask mask) {
#if defined(SYMTRACE_GNU_AVX512)
  return __builtin_ia32_ptestmd512(mask, mask, -1) != 0;
#elif defined(SYMTRACE_GNU_AVX2)
  const auto words = __builtin_bit_cast(HalfVector<long long>, mask);
  return __builtin_ia32_ptestz256(words, words) == 0;
#else
  const auto words = __builtin_bit_cast(HalfVector<int64_t>, mask);
  int64_t all = 0;
#pragma GCC unroll 8
  for (int word = 0; word < kLanes / 2; ++word) {
    all |= words[word];
  }
  return all != 0;
#endif
}

inline Mask first_lanes(int64_t count) {
  return lane_indices() < static_cast<int32_t>(count);
}

/// a*b + c, rounded once where the target can. Nothing else is contracted: a value that two loops
/// both compute must come out the same in each, or `x - max(x)` could be positive.
inline Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__clang__)
#pragma clang fp contract(on)
  return a * b + c;
#elif defined(SYMTRACE_AVX512)
  return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, kRoundByMode);
#elif defined(SYMTRACE_AVX2)
  return __builtin_ia32_vfmaddps256(a, b, c);
#elif defined(__aarch64__) && !defined(SYMTRACE_LANES)
  return __builtin_aarch64_fmav4sf(a, b, c);
#else
  return a * b + c;
#endif
}

inline HalfVector<double> multiply_add(HalfVector<double> a, HalfVector<double> b,
                                       HalfVector<double> c) {
#if defined(__clang__)
#pragma clang fp contract(on)
  return a * b + c;
#elif defined(SYMTRACE_AVX512)
  return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, kRoundByMode);
#elif defined(SYMTRACE_AVX2)
  return __builtin_ia32_vfmaddpd256(a, b, c);
#elif defined(__aarch64__) && !defined(SYMTRACE_LANES)
  return __builtin_aarch64_fmav2df(a, b, c);
#else
  return a * b + c;
#endif
}

inline Vector<double> multiply_add(Vector<double> a, Vector<double> b, Vector<double> c) {
  return {multiply_add(a.low, b.low, c.low), multiply_add(a.high, b.high, c.high)};
}

}  // namespace symtrace::rt
