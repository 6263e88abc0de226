// Finds a range of keys that holds some places of the order, by counting, without moving a key.
#include "runtime/kernels/sort/keys.h"

namespace symtrace::rt::sorting {
namespace {

template <class Key>
struct Bracket {
  Key low;
  Key high;
  int64_t below;  // how many keys are less than `low`
};

/// The keys are padded, and `limit` is less than the padding.
template <class Key>
int64_t count_up_to(const Key* keys, int64_t count, Key limit) {
  constexpr int64_t kWidth = kNativeLanes<Key>;
  Native<Key> totals[2] = {};
  const auto add = [&](Native<Key>& total, int64_t at) {
    total = load_native(keys + at) <= limit ? total + 1 : total;
  };
  int64_t at = 0;
  for (; at + kWidth < count; at += 2 * kWidth) {
    add(totals[0], at);
    add(totals[1], at + kWidth);
  }
  if (at < count) {
    add(totals[0], at);
  }
  return fold_lanes(totals[0] + totals[1], [](auto a, auto b) { return a + b; });
}

template <class Key>
int64_t count_up_to(const Workers& workers, const Row<Key>& row, Key limit) {
  constexpr int64_t kCheapness = 8;  // beside the other passes
  const int64_t parts = parts_for(workers, row.count / kCheapness);
  int64_t counts[kMostParts];
  for_each_part(workers, parts, row.count, [&](int64_t part, Range range) {
    counts[part] = count_up_to(row.keys + range.first, range.count, limit);
  });
  int64_t total = 0;
  for (int64_t part = 0; part < parts; ++part) {
    total += counts[part];
  }
  return total;
}

/// Halves the range that holds the last of the places, until few keys are in it.
template <class Key>
Bracket<Key> bisect(const Workers& workers, const Row<Key>& row, int64_t first, int64_t count) {
  using Unsigned = std::make_unsigned_t<Key>;
  const int64_t few = larger(kNativeLanes<Key>, row.count / 64);
  Bracket<Key> bracket = {row.low, row.high, 0};
  Key low = row.low;
  for (int64_t before = 0, through = row.count; through - before > few && low < bracket.high;) {
    const Unsigned width = static_cast<Unsigned>(bracket.high) - static_cast<Unsigned>(low);
    const Key middle = low + static_cast<Key>(width / 2);
    const int64_t found = count_up_to(workers, row, middle);
    if (found >= first + count) {
      bracket.high = middle;
      through = found;
      continue;
    }
    low = middle + 1;
    before = found;
    if (found <= first) {
      bracket = {low, bracket.high, found};
    }
  }
  return bracket;
}

/// Deals the keys into groups. If `count` of the groups' least keys are within a bound, so are the
/// least `count` of all, and seldom many more. That takes one pass.
template <class Key>
Bracket<Key> bound_least(const Workers& workers, const Row<Key>& row, int64_t count) {
  constexpr int64_t kWidth = kNativeLanes<Key>;
  constexpr int64_t kAtOnce = 4;
  Row<Key> least = row;
  least.keys = row.spare_keys;
  least.count = round_up(2 * count, kAtOnce * kWidth);
  const int64_t share = row.count / least.count * kAtOnce * kWidth;
  for (int64_t group = 0; group < least.count / (kAtOnce * kWidth); ++group) {
    const Key* keys = row.keys + group * share;
    Native<Key> minima[kAtOnce];
    __builtin_memcpy(minima, keys, sizeof minima);
    for (int64_t at = 0; at < share; at += kAtOnce * kWidth) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kAtOnce; ++i) {
        minima[i] = kLesser(minima[i], load_native(keys + at + i * kWidth));
      }
    }
    __builtin_memcpy(least.keys + group * kAtOnce * kWidth, minima, sizeof minima);
  }
  return {row.low, bisect(workers, least, 0, count).high, 0};
}

template <class Key>
void keep(Row<Key>& row, const Bracket<Key>& bracket) {
  using Unsigned = std::make_unsigned_t<Key>;
  constexpr int64_t kWidth = kNativeLanes<Key>;
  constexpr int kBitsPerKey = sizeof(Key) / 4;
  constexpr uint32_t kFirstBits = kBitsPerKey == 1 ? 0xffff : 0x5555;
  const auto low = static_cast<Unsigned>(bracket.low);
  const Unsigned width = static_cast<Unsigned>(bracket.high) - low;
  Key* keys = row.keys;
  Key* positions = row.positions;
  const int64_t count = row.count;
  int64_t kept = 0;
  for (int64_t start = 0; start < count; start += kWidth) {
    const auto inside = load_native(reinterpret_cast<const Unsigned*>(keys + start)) - low <= width;
    for (uint32_t bits = word_bits(inside) & kFirstBits; bits != 0; bits &= bits - 1) {
      const int64_t at = start + __builtin_ctz(bits) / kBitsPerKey;
      if (at >= count) {
        break;
      }
      if (positions != nullptr) {
        positions[kept] = row.is_untouched ? static_cast<Key>(at) : positions[at];
      }
      keys[kept++] = keys[at];
    }
  }
  row.count = kept;
  row.low = bracket.low;
  row.high = bracket.high;
  row.is_untouched = false;
  row.pad();
}

}  // namespace

template <class Key>
int64_t narrow_to(const Workers& workers, Row<Key>& row, int64_t first, int64_t count) {
  constexpr int64_t kLeastGroup = 16;
  int64_t dropped = 0;
  while (row.count > 2 * (count + kNativeLanes<Key>)&&row.low < row.high) {
    const int64_t before = row.count;
    const int64_t end = first - dropped + count;
    const Bracket<Key> bracket = kLeastGroup * (2 * end + 4 * kLanes) <= row.count
                                     ? bound_least(workers, row, end)
                                     : bisect(workers, row, first - dropped, count);
    keep(row, bracket);
    dropped += bracket.below;
    if (2 * row.count > before) {  // they tie
      break;
    }
  }
  return dropped;
}

template int64_t narrow_to(const Workers&, Row<int32_t>&, int64_t, int64_t);
template int64_t narrow_to(const Workers&, Row<int64_t>&, int64_t, int64_t);

}  // namespace symtrace::rt::sorting
