// How elements are stored and computed with, on the host and on a GPU alike.
#pragma once

#include <cstdint>

namespace symtrace::rt {

inline constexpr int kMaxRank = 16;

/// A negative index counts from the end. One out of range, which a check refuses, is kept inside.
inline int64_t wrapped_index(int64_t index, int64_t extent) {
  const int64_t wrapped = index < 0 ? index + extent : index;
  const int64_t from_start = wrapped < 0 ? 0 : wrapped;
  return from_start < extent ? from_start : extent - 1;
}

// These three are stored in one type, and computed with in another.
struct BFloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};
struct Bool {
  uint8_t byte;
};

/// A stored element as the value that is computed with.
template <class T>
T widen(T stored) {
  return stored;
}

inline bool widen(Bool stored) {
  return stored.byte != 0;
}

inline float widen(BFloat16 stored) {
  return __builtin_bit_cast(float, uint32_t{stored.bits} << 16U);
}

inline float widen(Float16 stored) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(stored.bits));
  return wide;
#else
  const uint32_t sign = (stored.bits & 0x8000U) << 16U;
  const uint32_t shifted = (stored.bits & 0x7fffU) << 13U;
  // No subnormal float takes part, since the caller may have those flushed to zero.
  const float subnormal = static_cast<float>(stored.bits & 0x3ffU) * 0x1p-24F;
  const uint32_t normal = shifted >= 0x0f800000U ? shifted | 0x7f800000U : shifted + 0x38000000U;
  const uint32_t magnitude =
      shifted < 0x00800000U ? __builtin_bit_cast(uint32_t, subnormal) : normal;
  return __builtin_bit_cast(float, sign | magnitude);
#endif
}

template <class Storage>
using Computed = decltype(widen(Storage{}));

/// The inverse of `widen`. It rounds to nearest, ties to even.
template <class Storage>
Storage narrow(Computed<Storage> value) {
  return Storage{value};
}

template <>
inline BFloat16 narrow<BFloat16>(float value) {
#ifdef __CUDA_ARCH__
  BFloat16 stored;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(stored.bits) : "f"(value));
  return stored;
#else
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t rounded = (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
  return {static_cast<uint16_t>(value != value ? 0x7fc0U : rounded)};
#endif
}

template <>
inline Float16 narrow<Float16>(float value) {
#ifdef __CUDA_ARCH__
  Float16 stored;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored.bits) : "f"(value));
  return stored;
#else
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  uint32_t half = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  if (magnitude < 0x38800000U) {
    // Beside 0.5 a float has the spacing of the subnormals, so the addition does the rounding.
    half = __builtin_bit_cast(uint32_t, __builtin_fabsf(value) + 0.5F) - 0x3f000000U;
  } else if (magnitude < 0x47800000U) {
    half = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
  }
  return {static_cast<uint16_t>(((bits >> 16U) & 0x8000U) | half)};
#endif
}

}  // namespace symtrace::rt
