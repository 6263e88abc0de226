// Vectors as wide as the target's registers, in the compiler's vector extensions.
//
// <immintrin.h> would add most of a second to each model's compile, and would serve x86 alone.
#pragma once

#include "runtime/common/functions.h"

namespace symtrace::rt {

#if defined(SYMTRACE_LANES)  // lets tests run another target's widths on this one
inline constexpr int kLanes = SYMTRACE_LANES;
#elif defined(__AVX512F__)
inline constexpr int kLanes = 16;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8;
#else
inline constexpr int kLanes = 4;
#endif

#if !defined(__clang__) && !defined(SYMTRACE_LANES)
#if defined(__AVX512F__)
#define SYMTRACE_GNU_AVX512
#elif defined(__AVX2__)
#define SYMTRACE_GNU_AVX2
#endif
#endif

template <class T, int kCount = kLanes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from a dependent alias
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};

/// A lane of a vector of bools is 0 or -1.
template <int kCount>
struct VectorOf<bool, kCount> : VectorOf<int32_t, kCount> {};

/// Every vector has kLanes lanes, whatever its element type.
template <class T>
using Vector = typename VectorOf<T>::Type;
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

/// The vector whose first `count` lanes are `value_of(lane)`. The rest are 0.
template <class Count, class Function>
auto from_lanes(Count count, Function value_of) {
  using T = decltype(value_of(0));
  Vector<T> vector{};
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) {
      const T value = value_of(lane);
      vector[lane] = std::is_same_v<T, bool> ? -static_cast<LaneOf<Vector<T>>>(value) : value;
    }
  }
  return vector;
}

inline bool any(Mask mask) {
  const auto words = __builtin_bit_cast(VectorOf<int64_t, kLanes / 2>::Type, mask);
  int64_t all = 0;
#pragma GCC unroll 8
  for (int word = 0; word < kLanes / 2; ++word) {
    all |= words[word];
  }
  return all != 0;
}

inline Mask first_lanes(int64_t count) {
  return from_lanes(AllLanes(), [](int lane) { return lane; }) < static_cast<int32_t>(count);
}

/// g++ 12 would take the vector apart to convert it, where AVX has one instruction.
template <class Narrow>
Vector<int32_t> load_extended(const Narrow* from) {
  Vector<Narrow> narrow;
  __builtin_memcpy(&narrow, from, sizeof narrow);
#if defined(SYMTRACE_GNU_AVX2)
  if constexpr (sizeof(Narrow) == 1) {
    const VectorOf<int64_t, 2>::Type low = {__builtin_bit_cast(int64_t, narrow), 0};
    return __builtin_ia32_pmovsxbd256(__builtin_bit_cast(VectorOf<char, 16>::Type, low));
  } else {
    return __builtin_ia32_pmovsxwd256(narrow);
  }
#elif defined(SYMTRACE_GNU_AVX512)
  if constexpr (sizeof(Narrow) == 1) {
    return __builtin_ia32_pmovsxbd512_mask(__builtin_bit_cast(Vector<char>, narrow), Mask{}, -1);
  } else {
    return __builtin_ia32_pmovsxwd512_mask(narrow, Mask{}, -1);
  }
#else
  return __builtin_convertvector(narrow, Vector<int32_t>);
#endif
}

inline Floats load_halves(const Float16* from) {
#if defined(SYMTRACE_GNU_AVX2) && defined(__F16C__)
  Vector<int16_t> bits;
  __builtin_memcpy(&bits, from, sizeof bits);
  return __builtin_ia32_vcvtph2ps256(bits);
#elif defined(SYMTRACE_GNU_AVX512)
  constexpr int kCurrentRounding = 4;
  Vector<int16_t> bits;
  __builtin_memcpy(&bits, from, sizeof bits);
  return __builtin_ia32_vcvtph2ps512_mask(bits, Floats{}, -1, kCurrentRounding);
#else
  return from_lanes(AllLanes(), [&](int lane) { return widen(from[lane]); });
#endif
}

/// Reads `count` consecutive elements and no further. The remaining lanes are 0.
template <class Storage, class Count = AllLanes>
Vector<Computed<Storage>> load(const Storage* from, Count count = {}) {
  if constexpr (!std::is_same_v<Count, AllLanes>) {
    return from_lanes(count, [&](int lane) { return widen(from[lane]); });
  } else if constexpr (std::is_same_v<Storage, Float16>) {
    return load_halves(from);
  } else if constexpr (std::is_same_v<Storage, BFloat16>) {
    return __builtin_bit_cast(Floats, load_extended(reinterpret_cast<const int16_t*>(from)) << 16);
  } else if constexpr (std::is_same_v<Storage, Bool>) {
    return load_extended(reinterpret_cast<const int8_t*>(from)) != 0;
  } else {
    Vector<Storage> vector;
    __builtin_memcpy(&vector, from, sizeof vector);
    return vector;
  }
}

/// Writes the first `count` lanes to `to[offset_of(lane)]`.
template <class Storage, class Count, class Function>
void store_lanes(Storage* to, Vector<Computed<Storage>> vector, Count count, Function offset_of) {
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) {
      to[offset_of(lane)] = narrow<Storage>(static_cast<Computed<Storage>>(vector[lane]));
    }
  }
}

/// The bits of the nearest bf16, in the upper half of each lane.
inline Vector<uint32_t> round_to_bfloat16(Floats value) {
  const auto bits = __builtin_bit_cast(Vector<uint32_t>, value);
  const Vector<uint32_t> rounded = (bits + 0x7fffU + ((bits >> 16U) & 1U)) & 0xffff0000U;
  return value != value ? splat(0x7fc00000U) : rounded;
}

template <class Storage, class Count = AllLanes>
void store(Storage* to, Vector<Computed<Storage>> vector, Count count = {}) {
  if constexpr (!std::is_same_v<Count, AllLanes> || std::is_same_v<Storage, Float16>) {
    store_lanes(to, vector, count, [](int lane) { return lane; });
  } else if constexpr (std::is_same_v<Storage, BFloat16>) {
    store(reinterpret_cast<uint16_t*>(to),
          __builtin_convertvector(round_to_bfloat16(vector) >> 16U, Vector<uint16_t>));
  } else if constexpr (std::is_same_v<Storage, Bool>) {
    store(reinterpret_cast<uint8_t*>(to), __builtin_convertvector(vector & 1, Vector<uint8_t>));
  } else {
    __builtin_memcpy(to, &vector, sizeof vector);
  }
}

/// a*b + c, rounded once where the target can. Nothing else is contracted: a value that two loops
/// both compute must come out the same in each, or `x - max(x)` could be positive.
inline Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__clang__)
#pragma clang fp contract(on)
  return a * b + c;
#elif defined(SYMTRACE_LANES)
  return a * b + c;
#elif defined(__AVX512F__)
  constexpr int kCurrentRounding = 4;
  return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, kCurrentRounding);
#elif defined(__AVX2__)
  return __builtin_ia32_vfmaddps256(a, b, c);
#elif defined(__aarch64__)
  return __builtin_aarch64_fmav4sf(a, b, c);
#else
  return a * b + c;
#endif
}

}  // namespace symtrace::rt
