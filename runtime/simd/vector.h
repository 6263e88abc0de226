// Vectors, and their loads and stores of consecutive elements.
#pragma once

#include "runtime/simd/widths.h"

namespace symtrace::rt {
namespace masked {

/// The pointer that a builtin takes has another type in each compiler.
struct Address {
  const void* address;

  template <class T>
  operator T*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<T*>(const_cast<void*>(address));
  }
};

inline int64_t within_vector(int64_t count) {
  return count < 0 ? 0 : (count > kLanes ? kLanes : count);
}

/// A bit for each of the first `count` lanes.
inline uint16_t first_bits(int64_t count) {
  return static_cast<uint16_t>((1U << within_vector(count)) - 1);
}

/// The first `count` lanes of a vector that fits one register.
template <class V>
V load_first(const void* from, int64_t count) {
  using Lane = LaneOf<V>;
  [[maybe_unused]] const Address at{from};
#if defined(SYMTRACE_AVX512)
  const uint16_t bits = first_bits(count);
  if constexpr (sizeof(Lane) == 1) {
    return __builtin_bit_cast(V, __builtin_ia32_loaddquqi128_mask(at, Vector<char>{}, bits));
  } else if constexpr (sizeof(Lane) == 2) {
    return __builtin_bit_cast(V, __builtin_ia32_loaddquhi256_mask(at, Vector<int16_t>{}, bits));
  } else if constexpr (sizeof(Lane) == 4) {
    return __builtin_bit_cast(V, __builtin_ia32_loadups512_mask(at, Floats{}, bits));
  } else {
    return __builtin_bit_cast(V, __builtin_ia32_loadupd512_mask(at, HalfVector<double>{}, bits));
  }
#else
#if defined(SYMTRACE_AVX2)
  if constexpr (sizeof(Lane) >= 4) {
    const Mask words = first_lanes(within_vector(count) * int64_t{sizeof(Lane) / 4});
    return __builtin_bit_cast(V, __builtin_ia32_maskloadps256(at, words));
  }
#endif
  V vector{};
#pragma GCC unroll 16
  for (int lane = 0; lane < static_cast<int>(sizeof(V) / sizeof(Lane)); ++lane) {
    if (lane < count) {
      Lane value;
      __builtin_memcpy(&value, static_cast<const Lane*>(from) + lane, sizeof value);
      vector[lane] = value;
    }
  }
  return vector;
#endif
}

template <class V>
void store_first(void* to, V vector, int64_t count) {
  using Lane = LaneOf<V>;
  [[maybe_unused]] const Address at{to};
#if defined(SYMTRACE_AVX512)
  const uint16_t bits = first_bits(count);
  if constexpr (sizeof(Lane) == 1) {
    __builtin_ia32_storedquqi128_mask(at, __builtin_bit_cast(Vector<char>, vector), bits);
  } else if constexpr (sizeof(Lane) == 2) {
    __builtin_ia32_storedquhi256_mask(at, __builtin_bit_cast(Vector<int16_t>, vector), bits);
  } else if constexpr (sizeof(Lane) == 4) {
    __builtin_ia32_storeups512_mask(at, __builtin_bit_cast(Floats, vector), bits);
  } else {
    __builtin_ia32_storeupd512_mask(at, __builtin_bit_cast(HalfVector<double>, vector), bits);
  }
#else
#if defined(SYMTRACE_AVX2)
  if constexpr (sizeof(Lane) >= 4) {
    const Mask words = first_lanes(within_vector(count) * int64_t{sizeof(Lane) / 4});
    return __builtin_ia32_maskstoreps256(at, words, __builtin_bit_cast(Floats, vector));
  }
#endif
#pragma GCC unroll 16
  for (int lane = 0; lane < static_cast<int>(sizeof(V) / sizeof(Lane)); ++lane) {
    if (lane < count) {
      const Lane value = vector[lane];
      __builtin_memcpy(static_cast<Lane*>(to) + lane, &value, sizeof value);
    }
  }
#endif
}

}  // namespace masked

/// `count` lanes of a vector that fits one register. The rest are 0.
template <class V, class Count>
V load_register(const void* from, Count count) {
  if constexpr (std::is_same_v<Count, AllLanes>) {
    V vector;
    __builtin_memcpy(&vector, from, sizeof vector);
    return vector;
  } else {
    return masked::load_first<V>(from, count);
  }
}

template <class V, class Count>
void store_register(void* to, V vector, Count count) {
  if constexpr (std::is_same_v<Count, AllLanes>) {
    __builtin_memcpy(to, &vector, sizeof vector);
  } else {
    masked::store_first(to, vector, count);
  }
}

/// What `count` leaves for the second of two halves.
template <class Count>
auto in_high_half(Count count) {
  if constexpr (std::is_same_v<Count, AllLanes>) {
    return count;
  } else {
    return static_cast<int64_t>(count) - kLanes / 2;
  }
}

template <class Narrow, class Count = AllLanes>
Vector<int32_t> load_extended(const Narrow* from, Count count = {}) {
  return extend_lanes(load_register<Vector<Narrow>>(from, count));
}

/// Reads `count` consecutive elements and no further. The remaining lanes are 0. A count below 0 or
/// above kLanes means none or all.
template <class Storage, class Count = AllLanes>
Vector<Computed<Storage>> load(const Storage* from, Count count = {}) {
  if constexpr (sizeof(Storage) == 8) {
    return {load_register<HalfVector<Storage>>(from, count),
            load_register<HalfVector<Storage>>(from + kLanes / 2, in_high_half(count))};
  } else {
    return unpack_lanes<Storage>(load_register<Vector<Packed<Storage>>>(from, count));
  }
}

template <class Storage, class Count = AllLanes>
void store(Storage* to, Vector<Computed<Storage>> vector, Count count = {}) {
  if constexpr (sizeof(Storage) == 8) {
    store_register(to, vector.low, count);
    store_register(to + kLanes / 2, vector.high, in_high_half(count));
  } else {
    store_register(to, pack_lanes<Storage>(vector), count);
  }
}

/// Writes the first `count` lanes to `to[offset_of(lane)]`.
template <class Storage, class Count, class Function>
void store_lanes(Storage* to, Vector<Computed<Storage>> vector, Count count, Function offset_of) {
  Storage elements[kLanes];
  store(elements, vector);
  const int64_t live = count < kLanes ? count : kLanes;
#pragma GCC unroll 4
  for (int lane = 0; lane < live; ++lane) {
    to[offset_of(lane)] = elements[lane];
  }
}

}  // namespace symtrace::rt
