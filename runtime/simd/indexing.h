// Vectors of offsets, and the loads and stores of elements that are not consecutive.
#pragma once

#include "runtime/common/sizes.h"
#include "runtime/simd/arithmetic.h"
#include "runtime/simd/shuffle.h"

namespace symtrace::rt {

/// A condition on them has lanes of 0 or -1, of the same type.
using Offsets = Vector<int64_t>;

template <class T>
Vector<T> ramp(T first, T step) {
  return first + lane_indices<T>() * step;
}

inline Offsets negative_lanes(Offsets a) {
  return a >> 63;
}

inline Offsets zero_lanes(Offsets a) {
  return {__builtin_bit_cast(HalfVector<int64_t>, a.low == 0),
          __builtin_bit_cast(HalfVector<int64_t>, a.high == 0)};
}

/// As for scalars, it rounds down, and a divisor of 0 gives 0.
inline Offsets floor_div(Offsets a, Offsets b) {
  return fn::pair_by_pair(a, b, floor_div);
}

inline Offsets floor_div(Offsets a, int64_t b) {
  if (__builtin_constant_p(b) && b > 0 && (b & (b - 1)) == 0) {
    return a >> __builtin_ctzll(static_cast<uint64_t>(b));
  }
  if (__builtin_expect(b <= 0 || fn::exceeds_32_bits(a), 0)) {
    return floor_div(a, splat(b));
  }
  // Below zero, a // b is ~(~a // b). The half keeps each product clear of a whole number.
  const Vector<int32_t> narrow = from_halves<int32_t>(a);
  const Vector<int32_t> sign = narrow >> 31;
  const Vector<double> quotient =
      (to_halves<double>(narrow ^ sign) + 0.5) * (1 / static_cast<double>(b));
  return to_halves<int64_t>(from_halves<int32_t>(quotient) ^ sign);
}

template <class Divisor>
Offsets floor_mod(Offsets a, Divisor b) {
  return a - floor_div(a, b) * b;
}

/// Lane i is `from[offsets[i]]`. From `count` on, the offsets are not used and the lanes are 0.
template <class Storage, class Count = AllLanes>
Vector<Computed<Storage>> load_at(const Storage* from, Offsets offsets, Count count = {}) {
#if defined(SYMTRACE_AVX512) || defined(SYMTRACE_GNU_AVX2)
  if constexpr (sizeof(Storage) >= 4) {
    const masked::Address base{from};
    const auto half = [&](HalfVector<int64_t> some, int64_t live) {
      const auto at = __builtin_bit_cast(HalfVector<long long>, some);
#if defined(SYMTRACE_AVX512)
      const auto bits = static_cast<uint8_t>(masked::first_bits(live));
      if constexpr (sizeof(Storage) == 4) {
        return __builtin_ia32_gatherdiv16sf(HalfVector<float>{}, base, at, bits, 4);
      } else {
        return __builtin_ia32_gatherdiv8df(HalfVector<double>{}, base, at, bits, 8);
      }
#else
      if constexpr (sizeof(Storage) == 4) {
        const auto mask = __builtin_bit_cast(Floats, first_lanes(live));
        return __builtin_ia32_gatherdiv4sf256(HalfVector<float>{}, base, at,
                                              lanes_of<kLanes / 2, 0>(mask, mask), 4);
      } else {
        const auto mask = __builtin_bit_cast(HalfVector<double>, first_lanes(2 * live));
        return __builtin_ia32_gatherdiv4df(HalfVector<double>{}, base, at, mask, 8);
      }
#endif
    };
    const auto low = __builtin_bit_cast(HalfVector<Storage>, half(offsets.low, count));
    const auto high =
        __builtin_bit_cast(HalfVector<Storage>, half(offsets.high, count - kLanes / 2));
    if constexpr (sizeof(Storage) == 4) {
      return lanes_of<kLanes, 0>(low, high);
    } else {
      return {low, high};
    }
  }
#endif
  int64_t places[kLanes];
  store(places, offsets);
  return unpack_lanes<Storage>(from_lanes(
      count, [&](int lane) { return __builtin_bit_cast(Packed<Storage>, from[places[lane]]); }));
}

template <class Storage, class Count = AllLanes>
Vector<Computed<Storage>> load_strided(const Storage* from, int64_t stride, Count count = {}) {
  return load_at(from, ramp<int64_t>(0, stride), count);
}

/// The bits of each element of up to 4 bytes, in a lane of 4.
template <class Storage, class Count = AllLanes>
Vector<int32_t> load_bits(const Storage* from, Count count = {}) {
  return extend_lanes(load_register<Vector<Packed<Storage>>>(from, count));
}

/// `sofar` with the lanes that parts `kPart` and later hold. The last part ends with the last
/// element, so that nothing past it is read.
template <int kStride, int kPart, class Storage>
Vector<int32_t> merge_strided(const Storage* from, Vector<int32_t> sofar) {
  constexpr int kStart = kPart * kLanes - (kPart == kStride - 1 ? kStride - 1 : 0);
  const Vector<int32_t> merged = shuffle(sofar, load_bits(from + kStart), [](int lane) {
    const int place = lane * kStride;
    return place / kLanes == kPart ? kLanes + place - kStart
                                   : (kPart == 1 && place < kLanes ? place : lane);
  });
  if constexpr (kPart + 1 < kStride) {
    return merge_strided<kStride, kPart + 1>(from, merged);
  } else {
    return merged;
  }
}

/// For a stride of -2, -1, 2, 3 or 4, by loads and shuffles.
template <int kStride, class Storage, class Count = AllLanes>
Vector<Computed<Storage>> load_every(const Storage* from, Count count = {}) {
  if constexpr (!std::is_same_v<Count, AllLanes> || (sizeof(Storage) == 8 && kStride != -1)) {
    return load_strided(from, kStride, count);
  } else if constexpr (sizeof(Storage) == 8) {
    constexpr int kHalf = kLanes / 2;
    const auto [low, high] = load(from - (kLanes - 1));
    return {lanes_of<kHalf, kHalf - 1, -1>(high, high), lanes_of<kHalf, kHalf - 1, -1>(low, low)};
  } else {
    constexpr int kStep = kStride < 0 ? -kStride : kStride;
    const Storage* const first = kStride < 0 ? from - (kLanes - 1) * kStep : from;
    Vector<int32_t> bits = load_bits(first);
    if constexpr (kStep > 1) {
      bits = merge_strided<kStep, 1>(first, bits);
    }
    if constexpr (kStride < 0) {
      bits = lanes_of<kLanes, kLanes - 1, -1>(bits, bits);
    }
    if constexpr (sizeof(Storage) == 4) {
      return __builtin_bit_cast(Vector<Storage>, bits);
    } else {
      return unpack_lanes<Storage>(truncate_lanes<Packed<Storage>>(bits));
    }
  }
}

#if defined(SYMTRACE_AVX512)
/// Stores vector `kPart` of those that the elements are spread over, and the later ones.
template <int kStride, int kPart = 0>
void store_spread(float* to, Floats vector) {
  constexpr int kFirst = (kStride - kPart * kLanes % kStride) % kStride;
  constexpr uint32_t kEvery = kStride == 2 ? 0x5555 : (kStride == 3 ? 0x9249 : 0x1111);
  __builtin_ia32_storeups512_mask(
      masked::Address{to + kPart * kLanes},
      shuffle(vector, vector, [](int lane) { return (kPart * kLanes + lane) / kStride; }),
      static_cast<uint16_t>(kEvery << kFirst));
  if constexpr (kPart + 1 < kStride) {
    store_spread<kStride, kPart + 1>(to, vector);
  }
}
#endif

template <class Storage, class Count = AllLanes>
void store_strided(Storage* to, int64_t stride, Vector<Computed<Storage>> vector,
                   Count count = {}) {
  store_lanes(to, vector, count, [&](int lane) { return lane * stride; });
}

/// For those strides. It leaves the elements in between alone, which another thread may
/// be writing.
template <int kStride, class Storage, class Count = AllLanes>
void store_every(Storage* to, Vector<Computed<Storage>> vector, Count count = {}) {
#if defined(SYMTRACE_AVX512)
  if constexpr (kStride > 0 && sizeof(Storage) == 4 && std::is_same_v<Count, AllLanes>) {
    return store_spread<kStride>(reinterpret_cast<float*>(to), __builtin_bit_cast(Floats, vector));
  }
#endif
  store_strided(to, kStride, vector, count);
}

}  // namespace symtrace::rt
