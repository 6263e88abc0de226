// Changes the width of a vector's lanes. g++ 12 would take most of these vectors apart to convert
// them, where the processor has one instruction.
#pragma once

#include "runtime/simd/lanes.h"

namespace symtrace::rt {

/// Of 1, 2 or 4 bytes a lane. Unsigned lanes gain zeros, and signed ones their sign.
template <Vectorial V>
Vector<int32_t> extend_lanes(V narrow) {
  [[maybe_unused]] constexpr bool kSigned = std::is_signed_v<LaneOf<V>>;
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return __builtin_bit_cast(Vector<int32_t>, narrow);
#if defined(SYMTRACE_GNU_AVX512)
  } else if constexpr (sizeof(LaneOf<V>) == 1) {
    const auto bytes = __builtin_bit_cast(Vector<char>, narrow);
    return kSigned ? __builtin_ia32_pmovsxbd512_mask(bytes, Mask{}, -1)
                   : __builtin_ia32_pmovzxbd512_mask(bytes, Mask{}, -1);
  } else {
    const auto pairs = __builtin_bit_cast(Vector<int16_t>, narrow);
    return kSigned ? __builtin_ia32_pmovsxwd512_mask(pairs, Mask{}, -1)
                   : __builtin_ia32_pmovzxwd512_mask(pairs, Mask{}, -1);
#elif defined(SYMTRACE_GNU_AVX2)
  } else if constexpr (sizeof(LaneOf<V>) == 1) {
    const VectorOf<int64_t, 2>::Type low = {__builtin_bit_cast(int64_t, narrow), 0};
    const auto bytes = __builtin_bit_cast(VectorOf<char, 16>::Type, low);
    return kSigned ? __builtin_ia32_pmovsxbd256(bytes) : __builtin_ia32_pmovzxbd256(bytes);
  } else {
    const auto pairs = __builtin_bit_cast(Vector<int16_t>, narrow);
    return kSigned ? __builtin_ia32_pmovsxwd256(pairs) : __builtin_ia32_pmovzxwd256(pairs);
#else
  } else {
    return __builtin_convertvector(narrow, Vector<int32_t>);
#endif
  }
}

/// Keeps the low 1, 2 or 4 bytes of each lane.
template <class Narrow>
Vector<Narrow> truncate_lanes(Vector<int32_t> wide) {
#if defined(SYMTRACE_GNU_AVX512)
  if constexpr (sizeof(Narrow) == 1) {
    return __builtin_bit_cast(Vector<Narrow>,
                              __builtin_ia32_pmovdb512_mask(wide, Vector<char>{}, -1));
  }
#elif defined(SYMTRACE_GNU_AVX2)
  if constexpr (sizeof(Narrow) == 1) {
    const auto bytes = __builtin_bit_cast(typename VectorOf<Narrow, 4 * kLanes>::Type, wide);
    return lanes_of<kLanes, 0, 4>(bytes, bytes);
  }
#endif
  return __builtin_convertvector(wide, Vector<Narrow>);
}

/// From lanes of 4 bytes to lanes of 8: int32_t to either type, or float to double.
template <class Wide, Vectorial V>
TwoHalves<Wide> to_halves(V vector) {
  const auto convert = [](auto half) {
    [[maybe_unused]] constexpr bool kFromFloat = std::is_same_v<V, Floats>;
#if defined(SYMTRACE_GNU_AVX512)
    if constexpr (kFromFloat) {
      return __builtin_ia32_cvtps2pd512_mask(half, HalfVector<double>{}, -1, kRoundByMode);
    } else if constexpr (std::is_same_v<Wide, double>) {
      return __builtin_ia32_cvtdq2pd512_mask(half, HalfVector<double>{}, -1);
    } else {
      return __builtin_bit_cast(HalfVector<Wide>,
                                __builtin_ia32_pmovsxdq512_mask(half, HalfVector<long long>{}, -1));
    }
#elif defined(SYMTRACE_GNU_AVX2)
    if constexpr (kFromFloat) {
      return __builtin_ia32_cvtps2pd256(half);
    } else if constexpr (std::is_same_v<Wide, double>) {
      return __builtin_ia32_cvtdq2pd256(half);
    } else {
      return __builtin_bit_cast(HalfVector<Wide>, __builtin_ia32_pmovsxdq256(half));
    }
#else
    return __builtin_convertvector(half, HalfVector<Wide>);
#endif
  };
  return {convert(lanes_of<kLanes / 2, 0>(vector, vector)),
          convert(lanes_of<kLanes / 2, kLanes / 2>(vector, vector))};
}

/// From lanes of 8 bytes to float or int32_t, as a cast does.
template <class Narrow, class Wide>
Vector<Narrow> from_halves(TwoHalves<Wide> vector) {
  if constexpr (std::is_integral_v<Narrow> && std::is_integral_v<Wide>) {
    return lanes_of<kLanes, 0, 2>(__builtin_bit_cast(Vector<Narrow>, vector.low),
                                  __builtin_bit_cast(Vector<Narrow>, vector.high));
  } else {
    return lanes_of<kLanes, 0>(__builtin_convertvector(vector.low, HalfVector<Narrow>),
                               __builtin_convertvector(vector.high, HalfVector<Narrow>));
  }
}

/// The bits of the nearest bf16, in the upper half of each lane.
inline Vector<uint32_t> round_to_bfloat16(Floats value) {
  const auto bits = __builtin_bit_cast(Vector<uint32_t>, value);
  const Vector<uint32_t> rounded = (bits + 0x7fffU + ((bits >> 16U) & 1U)) & 0xffff0000U;
  return value != value ? splat(0x7fc00000U) : rounded;
}

/// The bits of the nearest f16. The portable form is that of `narrow`.
inline Vector<int16_t> round_to_float16(Floats value) {
#if defined(SYMTRACE_AVX512)
  return __builtin_ia32_vcvtps2ph512_mask(value, 0, Vector<int16_t>{}, -1);
#elif defined(SYMTRACE_AVX2) && defined(__F16C__)
  return __builtin_ia32_vcvtps2ph256(value, 0);
#else
  using Bits = Vector<int32_t>;
  const auto bits = __builtin_bit_cast(Bits, value);
  const Bits size = bits & 0x7fffffff;
  const Bits small = __builtin_bit_cast(Bits, __builtin_bit_cast(Floats, size) + 0.5F) - 0x3f000000;
  const Bits normal = (size - 0x38000000 + 0xfff + ((size >> 13) & 1)) >> 13;
  const Bits large = 0x7c00 | ((size > 0x7f800000) & 0x200);
  const Bits half = size < 0x38800000 ? small : (size < 0x47800000 ? normal : large);
  return truncate_lanes<int16_t>(((bits >> 16) & 0x8000) | half);
#endif
}

inline Floats widen_float16(Vector<int16_t> halves) {
#if defined(SYMTRACE_AVX512)
  return __builtin_ia32_vcvtph2ps512_mask(halves, Floats{}, -1, kRoundByMode);
#elif defined(SYMTRACE_GNU_AVX2) && defined(__F16C__)
  return __builtin_ia32_vcvtph2ps256(halves);
#else
  using Bits = Vector<int32_t>;
  const Bits bits = extend_lanes(halves);
  const Bits shifted = (bits & 0x7fff) << 13;
  const Floats small = __builtin_convertvector(bits & 0x3ff, Floats) * 0x1p-24F;
  const Bits normal = shifted >= 0x0f800000 ? shifted | 0x7f800000 : shifted + 0x38000000;
  const Bits size = shifted < 0x00800000 ? __builtin_bit_cast(Bits, small) : normal;
  return __builtin_bit_cast(Floats, (bits & INT32_MIN) | size);
#endif
}

/// The type of a lane that holds a stored element as it is.
template <class Storage>
using Packed = std::conditional_t<std::is_arithmetic_v<Storage>, Storage,
                                  std::conditional_t<sizeof(Storage) == 1, int8_t, int16_t>>;

/// `widen` for a vector.
template <class Storage>
Vector<Computed<Storage>> unpack_lanes(Vector<Packed<Storage>> stored) {
  if constexpr (std::is_same_v<Storage, Float16>) {
    return widen_float16(stored);
  } else if constexpr (std::is_same_v<Storage, BFloat16>) {
    return __builtin_bit_cast(Floats, __builtin_bit_cast(Vector<uint32_t>, extend_lanes(stored))
                                          << 16U);
  } else if constexpr (std::is_same_v<Storage, Bool>) {
    return extend_lanes(stored) != 0;
  } else {
    return stored;
  }
}

/// `narrow` for a vector.
template <class Storage>
Vector<Packed<Storage>> pack_lanes(Vector<Computed<Storage>> vector) {
  if constexpr (std::is_same_v<Storage, Float16>) {
    return round_to_float16(vector);
  } else if constexpr (std::is_same_v<Storage, BFloat16>) {
    return truncate_lanes<int16_t>(extend_lanes(round_to_bfloat16(vector) >> 16U));
  } else if constexpr (std::is_same_v<Storage, Bool>) {
    return truncate_lanes<int8_t>(vector & 1);
  } else {
    return vector;
  }
}

}  // namespace symtrace::rt
