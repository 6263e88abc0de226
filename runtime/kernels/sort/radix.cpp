// Sorts keys: few by counting for each those that come before it, and many digit by digit.
#include "runtime/kernels/sort/keys.h"

namespace symtrace::rt::sorting {
namespace {

template <class Key>
void take_spares(Row<Key>& row) {
  std::swap(row.keys, row.spare_keys);
  if (row.positions != nullptr) {
    std::swap(row.positions, row.spare_positions);
  }
}

/// Takes n squared steps, but they fill the lanes and none is a branch.
template <class Key>
void order_by_ranks(Row<Key>& row) {
  constexpr int64_t kWidth = kNativeLanes<Key>;
  const Key* keys = row.keys;
  const int64_t count = row.count;
  for (int64_t start = 0; start < count; start += kWidth) {
    const int64_t end = smaller(count, start + kWidth);
    const Native<Key> own = load_native(keys + start);
    Native<Key> ranks{};
#pragma GCC unroll 4
    for (int64_t other = 0; other < start; ++other) {
      ranks = keys[other] <= own ? ranks + 1 : ranks;
    }
    for (int64_t other = start; other < end; ++other) {
      const auto is_earlier = static_cast<Key>(other - start) < native_positions<Key>();
      ranks -= (keys[other] < own) | ((keys[other] == own) & is_earlier);
    }
#pragma GCC unroll 4
    for (int64_t other = end; other < count; ++other) {
      ranks = keys[other] < own ? ranks + 1 : ranks;
    }
    for (int64_t at = start; at < end; ++at) {
      row.spare_keys[ranks[at - start]] = keys[at];
      if (row.positions != nullptr) {
        row.spare_positions[ranks[at - start]] = row.positions[at];
      }
    }
  }
  take_spares(row);
}

/// Some neighbouring bits of a key's distance from the least.
template <class Key>
struct Digit {
  using Unsigned = std::make_unsigned_t<Key>;

  Key origin;
  int shift;
  int64_t buckets;

  int64_t of(Key key) const {
    return (static_cast<Unsigned>(key) - static_cast<Unsigned>(origin)) >> shift & (buckets - 1);
  }
};

template <class Key>
void count_digits(Key* counters, const Key* keys, int64_t count, Digit<Key> digit) {
  __builtin_memset(counters, 0, digit.buckets * sizeof(Key));
#pragma GCC unroll 4
  for (int64_t at = 0; at < count; ++at) {
    ++counters[digit.of(keys[at])];
  }
}

template <bool kHasPositions, class Key>
void deal(const Row<Key> row, Key* next, Range range, Digit<Key> digit) {
#pragma GCC unroll 4
  for (int64_t at = range.first; at < range.first + range.count; ++at) {
    const Key key = row.keys[at];
    const Key place = next[digit.of(key)]++;
    row.spare_keys[place] = key;
    if constexpr (kHasPositions) {
      row.spare_positions[place] = row.positions[at];
    }
  }
}

template <class Key>
void order_by_digit(const Workers& workers, Row<Key>& row, Digit<Key> digit) {
  const int64_t parts = parts_for(workers, row.count);
  Key* counters = row.counters;
  for_each_part(workers, parts, row.count, [&](int64_t part, Range range) {
    count_digits(counters + part * kMostBuckets, row.keys + range.first, range.count, digit);
  });
  Key total = 0;
  for (int64_t bucket = 0; bucket < digit.buckets && parts == 1; ++bucket) {
    total += std::exchange(counters[bucket], total);
  }
  for (int64_t bucket = 0; bucket < digit.buckets && parts > 1; ++bucket) {
    for (int64_t part = 0; part < parts; ++part) {
      total += std::exchange(counters[part * kMostBuckets + bucket], total);
    }
  }
  for_each_part(workers, parts, row.count, [&](int64_t part, Range range) {
    const auto dealer = row.positions != nullptr ? deal<true, Key> : deal<false, Key>;
    dealer(row, counters + part * kMostBuckets, range, digit);
  });
  take_spares(row);
}

/// Where there are no positions and few distinct keys, it is enough to count each.
template <class Key>
void order_by_counts(const Row<Key> row, Digit<Key> digit) {
  count_digits(row.spare_keys, row.keys, row.count, digit);
  Key* to = row.keys;
  for (int64_t bucket = 0; bucket < digit.buckets; ++bucket) {
    const auto key = splat_native<Key>(digit.origin + (static_cast<Key>(bucket) << digit.shift));
    const int64_t count = row.spare_keys[bucket];
    store_native(to, key);
    for (int64_t at = kNativeLanes<Key>; at < count; at += kNativeLanes<Key>) {
      store_native(to + at, key);
    }
    to += count;
  }
}

/// How many of the last bits are the same in all the keys, as in floats that were once narrower.
template <class Key>
int common_low_bits(const Row<Key>& row) {
  constexpr int64_t kWidth = kNativeLanes<Key>;
  const Key first = row.keys[0];
  Native<Key> differences = load_native(row.keys + row.count - kWidth) ^ first;
  for (int64_t at = 0; at + kWidth <= row.count && word_bits((differences & 1) != 0) == 0;
       at += kWidth) {
    differences |= load_native(row.keys + at) ^ first;
  }
  const Key all = fold_lanes(differences, [](auto a, auto b) { return a | b; });
  return all == 0 ? 64 : __builtin_ctzll(all);
}

template <class Key>
void order_by_digits(const Workers& workers, Row<Key>& row) {
  using Unsigned = std::make_unsigned_t<Key>;
  const int skipped = common_low_bits(row);
  if (skipped == 64) {
    return;
  }
  // The origin must end in the bits that all the keys do.
  const Unsigned slack = static_cast<Unsigned>(row.keys[0]) - static_cast<Unsigned>(row.low);
  const Key origin = row.low + static_cast<Key>(slack & ((Unsigned{1} << skipped) - 1));
  const Unsigned range = static_cast<Unsigned>(row.high) - static_cast<Unsigned>(origin);
  const int bits = 64 - __builtin_clzll(range) - skipped;
  const int count_bits = 63 - __builtin_clzll(row.count);
  if (row.positions == nullptr && bits <= count_bits) {
    return order_by_counts(row, {origin, skipped, int64_t{1} << bits});
  }
  const int64_t passes = ceil_div(bits, smaller(kMostDigitBits, larger(count_bits, 8)));
  const auto width = static_cast<int>(ceil_div(bits, passes));
  for (int done = 0; done < bits; done += width) {
    order_by_digit(workers, row, {origin, skipped + done, int64_t{1} << width});
  }
}

}  // namespace

template <class Key>
void order(const Workers& workers, Row<Key>& row) {
  constexpr int64_t kMostRanked = 24 * kLanes;
  if (row.is_untouched && row.positions != nullptr) {
    for (int64_t at = 0; at < row.count; at += kNativeLanes<Key>) {
      store_native(row.positions + at, native_positions<Key>() + static_cast<Key>(at));
    }
  }
  row.is_untouched = false;
  if (row.count <= kMostRanked) {
    order_by_ranks(row);
  } else {
    order_by_digits(workers, row);
  }
}

template <class Key>
void order_in_lanes(Native<Key>* positions, const Key* keys, int64_t length, int64_t first,
                    int64_t count) {
  Native<Key> columns[kLongestInLanes];
  Native<Key> ranks[kLongestInLanes];
  for (int64_t at = 0; at < length; ++at) {
    Native<Key> own;
#pragma GCC unroll 16
    for (int lane = 0; lane < kNativeLanes<Key>; ++lane) {
      own[lane] = keys[lane * length + at];
    }
    Native<Key> rank = splat_native(static_cast<Key>(at - first));
    for (int64_t earlier = 0; earlier < at; ++earlier) {
      const Native<Key> overtakes = own < columns[earlier];  // 0 or -1
      rank += overtakes;
      ranks[earlier] -= overtakes;
    }
    columns[at] = own;
    ranks[at] = rank;
  }
  for (Key place = 0; place < count; ++place) {
    Native<Key> found{};
    for (Key at = 1; at < length; ++at) {
      found = ranks[at] == place ? splat_native(at) : found;
    }
    positions[place] = found;
  }
}

template void order_in_lanes(Native<int32_t>*, const int32_t*, int64_t, int64_t, int64_t);
template void order_in_lanes(Native<int64_t>*, const int64_t*, int64_t, int64_t, int64_t);
template void order(const Workers&, Row<int32_t>&);
template void order(const Workers&, Row<int64_t>&);

}  // namespace symtrace::rt::sorting
