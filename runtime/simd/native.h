// Vectors that fill one register whatever their element type, for kernels that work on one type.
#pragma once

#include "runtime/simd/shuffle.h"

namespace symtrace::rt {

/// For types of 4 and 8 bytes.
template <class T>
inline constexpr int kNativeLanes = kLanes * sizeof(float) / sizeof(T);

template <class T>
using Native = typename VectorOf<T, kNativeLanes<T>>::Type;

template <class T>
Native<T> splat_native(T value) {
  return value - Native<T>{};  // adding 0 would lose the sign of -0.0
}

template <class T>
Native<T> native_positions() {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Native<T>{kLane...};
  }
  (std::make_integer_sequence<int, kNativeLanes<T>>());
}

template <class T>
Native<T> load_native(const T* from) {
  Native<T> vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

/// Reads no more than `count` elements, which may be any number from 0 up. Other lanes are 0.
template <class T>
[[gnu::always_inline]] inline Native<T> load_native(const T* from, int64_t count) {
  if (count >= kNativeLanes<T>) {
    return load_native(from);
  }
  const int64_t words = count * (kLanes / kNativeLanes<T>);
  return __builtin_bit_cast(Native<T>, load(reinterpret_cast<const int32_t*>(from), words));
}

template <class T>
void store_native(T* to, Native<T> vector) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

template <class T>
[[gnu::always_inline]] inline void store_native(T* to, Native<T> vector, int64_t count) {
  if (count >= kNativeLanes<T>) {
    return store_native(to, vector);
  }
  const int64_t words = count * (kLanes / kNativeLanes<T>);
  store(reinterpret_cast<int32_t*>(to), __builtin_bit_cast(Vector<int32_t>, vector), words);
}

/// A bit for each 4 bytes of a comparison's result.
template <class V>
uint32_t word_bits(V comparison) {
  const auto mask = __builtin_bit_cast(Mask, comparison);
#if defined(__AVX512DQ__) && !defined(SYMTRACE_LANES)
  return __builtin_ia32_cvtd2mask512(mask);
#elif defined(__AVX2__) && !defined(__AVX512F__) && !defined(SYMTRACE_LANES)
  return __builtin_ia32_movmskps256(__builtin_bit_cast(Floats, mask));
#elif defined(__SSE2__) && !defined(__AVX2__) && !defined(SYMTRACE_LANES)
  return __builtin_ia32_movmskps(__builtin_bit_cast(Floats, mask));
#else
  const Mask weighted = mask & (1 << native_positions<int32_t>());
  uint32_t bits = 0;
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) {
    bits += weighted[lane];
  }
  return bits;
#endif
}

/// Combines all the lanes, as a tree.
template <class V, class Combine, int kStep = sizeof(V) / sizeof(LaneOf<V>) / 2>
LaneOf<V> fold_lanes(V vector, Combine combine) {
  vector = combine(vector, shuffle(vector, vector, [](int lane) { return lane ^ kStep; }));
  if constexpr (kStep == 1) {
    return vector[0];
  } else {
    return fold_lanes<V, Combine, kStep / 2>(vector, combine);
  }
}

}  // namespace symtrace::rt
