// Lists the true elements of a mask eight at a time, with no branch on any of them.
#include "runtime/kernels/scatter/scan.h"
#include "runtime/simd/native.h"

namespace symtrace::rt {
namespace {

constexpr int64_t kGroup = 8;
constexpr uint64_t kEachByte = 0x0101010101010101;

/// For each byte, the positions of its set bits.
struct BitPositions {
  uint8_t of[256][kGroup] = {};

  constexpr BitPositions() {
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0, found = 0; bit < kGroup; ++bit) {
        if ((byte >> bit & 1) != 0) {
          of[byte][found++] = static_cast<uint8_t>(bit);
        }
      }
    }
  }
};

constexpr BitPositions kBitPositions;

/// Each byte is 1 if that element is true, and else 0.
uint64_t flags_at(const Bool* mask) {
  uint64_t bytes = 0;
  __builtin_memcpy(&bytes, mask, sizeof bytes);
  return (((bytes & 0x7f * kEachByte) + 0x7f * kEachByte) | bytes) >> 7U & kEachByte;
}

int64_t count_true(const Bool* mask, int64_t length) {
  using Bytes = VectorOf<uint8_t, sizeof(Floats)>::Type;
  constexpr int64_t kAtOnce = 16;
  constexpr int64_t kBlock = kAtOnce * sizeof(Bytes);
  int64_t count = 0;
  int64_t at = 0;
  for (; at + kBlock <= length; at += kBlock) {
    Bytes counts{};
    for (int64_t i = 0; i < kAtOnce; ++i) {
      counts -= __builtin_bit_cast(Bytes, load_native(reinterpret_cast<const int32_t*>(mask + at) +
                                                      i * kLanes)) != 0;
    }
    auto words = __builtin_bit_cast(Vector<int32_t>, counts);
    words += words >> 16;
    count += fold_lanes((words + (words >> 8)) & 0xff, [](auto a, auto b) { return a + b; });
  }
  for (; at < length; ++at) {
    count += static_cast<int64_t>(widen(mask[at]));
  }
  return count;
}

Native<int64_t> widened(const uint8_t* bytes) {
#if defined(SYMTRACE_GNU_AVX512) || defined(SYMTRACE_GNU_AVX2)
  using Wide = VectorOf<long long, kNativeLanes<int64_t>>::Type;  // NOLINT(google-runtime-int)
  VectorOf<int64_t, 2>::Type low{};
  __builtin_memcpy(&low, bytes, kNativeLanes<int64_t>);
  const auto narrow = __builtin_bit_cast(VectorOf<char, 16>::Type, low);
#if defined(SYMTRACE_GNU_AVX512)
  const Wide wide = __builtin_ia32_pmovzxbq512_mask(narrow, Wide{}, -1);
#else
  const Wide wide = __builtin_ia32_pmovzxbq256(narrow);
#endif
  return __builtin_bit_cast(Native<int64_t>, wide);
#else
  VectorOf<uint8_t, kNativeLanes<int64_t>>::Type narrow;
  __builtin_memcpy(&narrow, bytes, sizeof narrow);
  return __builtin_convertvector(narrow, Native<int64_t>);
#endif
}

/// Writes no more than `room` positions, and gives how many.
int64_t list_true(int64_t* to, int64_t room, const Bool* mask, Range range) {
  constexpr uint64_t kGathersBits = 0x0102040810204080;
  const int64_t end = range.first + range.count;
  int64_t found = 0;
  int64_t at = range.first;
  Native<int64_t> start = splat_native(at);
  for (; at + kGroup <= end && found + kGroup <= room; at += kGroup, start += kGroup) {
    const uint64_t flags = flags_at(mask + at);
    const uint8_t* places = kBitPositions.of[flags * kGathersBits >> 56U];
#pragma GCC unroll 4
    for (int64_t i = 0; i < kGroup; i += kNativeLanes<int64_t>) {
      store_native(to + found + i, start + widened(places + i));
    }
    found += static_cast<int64_t>(flags * kEachByte >> 56U);
  }
  while (at < end && found < room) {
    if (at + kGroup <= end && flags_at(mask + at) == 0) {
      at += kGroup;
      continue;
    }
    to[found] = at;
    found += static_cast<int64_t>(widen(mask[at++]));
  }
  return found;
}

}  // namespace

void true_positions(const Workers& workers, int64_t* result, int64_t count, const Bool* mask,
                    int64_t length) {
  constexpr int64_t kMostParts = 64;
  const int64_t parts = smaller(kMostParts, workers.useful(static_cast<double>(length)));
  int64_t starts[kMostParts + 1] = {};
  workers.run(parts, parts == 1 ? 0 : parts, [&](int64_t part, void* /*scratch*/) {
    const Range range = part_of(length, kGroup, parts, part);
    starts[part + 1] = count_true(mask + range.first, range.count);
  });
  for (int64_t part = 1; part < parts; ++part) {
    starts[part] = smaller(count, starts[part - 1] + starts[part]);
  }
  starts[parts] = count;
  workers.run(parts, parts, [&](int64_t part, void* /*scratch*/) {
    const int64_t room = starts[part + 1] - starts[part];
    int64_t* to = result + starts[part];
    for (int64_t at = list_true(to, room, mask, part_of(length, kGroup, parts, part)); at < room;
         ++at) {
      to[at] = 0;
    }
  });
}

}  // namespace symtrace::rt
