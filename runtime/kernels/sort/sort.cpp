// Turns elements into keys, has those ordered, and writes the results.
#include "runtime/kernels/sort/sort.h"

#include "runtime/kernels/sort/keys.h"

namespace symtrace::rt {
namespace sorting {
namespace {

template <class Storage>
using KeyOf = std::conditional_t<sizeof(Storage) == 8, int64_t, int32_t>;

template <class Storage>
constexpr bool kIsFloat = std::is_floating_point_v<Computed<Storage>>;

template <class Key>
struct Summary {
  Key low;
  Key high;
  /// Whether the keys say what the elements were. Those of -0.0 and of NaN do not.
  bool is_exact;
};

/// The bits of floats of the compute type, or else the values.
template <class Storage, class Count>
Native<KeyOf<Storage>> element_bits(const Storage* from, Count count) {
  using Key = KeyOf<Storage>;
  if constexpr (sizeof(Storage) >= 4) {
    return load_native(reinterpret_cast<const Key*>(from), count);
  } else if constexpr (kIsFloat<Storage>) {
    return __builtin_bit_cast(Native<Key>, load(from, count));
  } else if constexpr (std::is_same_v<Storage, Bool>) {
    return -load(from, count);
  } else {
    return __builtin_convertvector(load(from, count), Native<Key>);
  }
}

/// Writes whole vectors. `flip` has all its bits set for a descending order.
template <class Storage, class Key = KeyOf<Storage>>
Summary<Key> encode(Key* keys, const Storage* from, int64_t count, Key flip) {
  using Limits = std::numeric_limits<Key>;
  constexpr int64_t kWidth = kNativeLanes<Key>;
  Native<Key> low = splat_native(Limits::max());
  Native<Key> high = splat_native(Limits::min());
  Native<Key> least_bits{};
  const auto keys_at = [&](int64_t at, auto lanes) {
    Native<Key> key = element_bits(from + at, lanes);
    if constexpr (kIsFloat<Storage>) {
      constexpr auto kInfinity = __builtin_bit_cast(Key, Computed<Storage>{__builtin_inff()});
      const Native<Key> magnitude = key & Limits::max();
      least_bits = kLesser(least_bits, key);
      key = key < 0 ? -magnitude : magnitude;
      key = magnitude > kInfinity ? splat_native(Limits::max()) : key;
    }
    store_native(keys + at, key ^ flip);
    return key ^ flip;
  };
  int64_t at = 0;
  for (; at + kWidth <= count; at += kWidth) {
    const Native<Key> key = keys_at(at, AllLanes());
    low = kLesser(low, key);
    high = kGreater(high, key);
  }
  if (at < count) {
    Native<Key> key = keys_at(at, count - at);
    key = native_positions<Key>() < static_cast<Key>(count - at) ? key : splat_native(key[0]);
    low = kLesser(low, key);
    high = kGreater(high, key);
  }
  Summary<Key> summary = {fold_lanes(low, kLesser), fold_lanes(high, kGreater), true};
  if constexpr (kIsFloat<Storage>) {
    summary.is_exact = word_bits(least_bits == Limits::min()) == 0 &&
                       ((flip != 0 ? summary.low : summary.high) ^ flip) != Limits::max();
  }
  return summary;
}

/// For a row so long that its positions need wider keys than its elements do.
template <class Storage>
Summary<int64_t> encode_wide(int64_t* keys, const Storage* from, int64_t count, int64_t flip) {
  constexpr int64_t kAtOnce = 256;
  for (int64_t start = 0; start < count; start += kAtOnce) {
    int32_t narrow_keys[kAtOnce];
    const int64_t size = smaller(kAtOnce, count - start);
    encode(narrow_keys, from + start, size, static_cast<int32_t>(flip));
    for (int64_t at = 0; at < size; ++at) {
      keys[start + at] = narrow_keys[at];
    }
  }
  return {INT32_MIN, INT32_MAX, false};
}

template <class Storage, class Key>
void decode(Storage* to, const Key* keys, int64_t count, Key flip) {
  using Own = KeyOf<Storage>;
  const auto bits_of = [&](auto key) {
    key ^= flip;
    return kIsFloat<Storage> ? (key < 0 ? -key | std::numeric_limits<Own>::min() : key) : key;
  };
  if constexpr (sizeof(Storage) == sizeof(Key)) {
    for (int64_t at = 0; at < count; at += kNativeLanes<Key>) {
      store_native(reinterpret_cast<Key*>(to + at), bits_of(load_native(keys + at)), count - at);
    }
  } else {
    for (int64_t at = 0; at < count; ++at) {
      const auto bits = static_cast<Own>(bits_of(keys[at]));
      if constexpr (kIsFloat<Storage>) {
        to[at] = narrow<Storage>(__builtin_bit_cast(float, bits));
      } else {
        to[at] = narrow<Storage>(static_cast<Computed<Storage>>(bits));
      }
    }
  }
}

template <class Key>
Row<Key> make_row(const Workers& workers, Scratch scratch, int64_t length) {
  // An odd offset keeps the same place of two arrays out of the same set of the cache.
  const auto array = [&] { return scratch.take<Key>(length + 5 * kLanes); };
  return {.keys = array(),
          .positions = array(),
          .spare_keys = array(),
          .spare_positions = array(),
          .counters = scratch.take<Key>(parts_for(workers, length) * kMostBuckets),
          .count = length,
          .low = std::numeric_limits<Key>::max(),
          .high = std::numeric_limits<Key>::min(),
          .is_untouched = true};
}

/// Fills the keys and their bounds, and says whether they are exact.
template <class Storage, class Key>
bool read_row(const Workers& workers, Row<Key>& row, const Storage* input, Key flip) {
  const int64_t parts = parts_for(workers, row.count);
  Summary<Key> summaries[kMostParts];
  for_each_part(workers, parts, row.count, [&](int64_t part, Range range) {
    if constexpr (std::is_same_v<Key, KeyOf<Storage>>) {
      summaries[part] = encode(row.keys + range.first, input + range.first, range.count, flip);
    } else {
      summaries[part] = encode_wide(row.keys + range.first, input + range.first, range.count, flip);
    }
  });
  row.pad();
  bool is_exact = true;
  for (int64_t part = 0; part < parts; ++part) {
    row.low = kLesser(row.low, summaries[part].low);
    row.high = kGreater(row.high, summaries[part].high);
    is_exact = is_exact && summaries[part].is_exact;
  }
  return is_exact;
}

template <class Storage, class Key>
void sort_row(const Workers& workers, Row<Key> row, const SortArguments<Storage>& arguments,
              int64_t index) {
  const Storage* input = arguments.input + index * arguments.length;
  const Key flip = arguments.descending ? -1 : 0;
  const bool is_exact = read_row(workers, row, input, flip);
  if (is_exact && arguments.positions == nullptr) {
    row.positions = nullptr;
  }
  const int64_t count = arguments.count;
  const int64_t first = arguments.first - narrow_to(workers, row, arguments.first, count);
  order(workers, row);
  for_each_part(workers, parts_for(workers, count), count, [&](int64_t /*part*/, Range range) {
    const int64_t from = first + range.first;
    const int64_t to = index * count + range.first;
    if (arguments.values != nullptr && is_exact) {
      decode(arguments.values + to, row.keys + from, range.count, flip);
    } else if (Storage* values = arguments.values) {
      for (int64_t at = 0; at < range.count; ++at) {
        values[to + at] = input[row.positions[from + at]];
      }
    }
    if (int64_t* positions = arguments.positions) {
      const Key* found = row.positions + from;
      for (int64_t at = 0; at < range.count; ++at) {
        positions[to + at] = found[at];
      }
    }
  });
}

template <class Storage, class Key>
void sort_rows(const Workers& workers, const SortArguments<Storage>& arguments) {
  const int64_t length = arguments.length;
  const double work_of_row = 200 + static_cast<double>(2 * length + 16 * arguments.count);
  // Rows that would leave some threads idle are shared by all, if they are long enough.
  const int64_t shared = parts_for(workers, length) > 1 ? arguments.rows % workers.count() : 0;
  const int64_t unshared = arguments.rows - shared;
  for_each_range(workers, unshared, work_of_row * static_cast<double>(unshared),
                 [&](Range rows, void* own) {
                   const Workers alone = workers.alone(own);
                   const Row<Key> row = make_row<Key>(alone, Scratch(own), length);
                   for (int64_t index = rows.first; index < rows.first + rows.count; ++index) {
                     sort_row(alone, row, arguments, index);
                   }
                 });
  for (int64_t index = unshared; index < arguments.rows; ++index) {
    sort_row(workers, make_row<Key>(workers, Scratch::first_of(workers), length), arguments, index);
  }
}

/// For rows too short to fill a vector well.
template <class Storage, class Key = KeyOf<Storage>>
void sort_in_lanes(const Workers& workers, const SortArguments<Storage> arguments) {
  constexpr int64_t kWidth = kNativeLanes<Key>;
  const int64_t length = arguments.length;
  const int64_t count = arguments.count;
  const double work = 8 * static_cast<double>(arguments.rows * length);
  for_each_range(workers, ceil_div(arguments.rows, kWidth), work, [&](Range range, void* /*own*/) {
    Key keys[kLongestInLanes * kWidth] = {};
    Native<Key> found[kLongestInLanes];
    for (int64_t row = range.first * kWidth; row < (range.first + range.count) * kWidth;
         row += kWidth) {
      const int64_t lanes = smaller(kWidth, arguments.rows - row);
      const Storage* input = arguments.input + row * length;
      encode<Storage, Key>(keys, input, lanes * length, arguments.descending ? -1 : 0);
      order_in_lanes(found, keys, length, arguments.first, count);
      for (int64_t lane = 0, to = row * count; lane < lanes; ++lane) {
        for (int64_t place = 0; place < count; ++place, ++to) {
          if (arguments.values != nullptr) {
            arguments.values[to] = input[lane * length + found[place][lane]];
          }
          if (arguments.positions != nullptr) {
            arguments.positions[to] = found[place][lane];
          }
        }
      }
    }
  });
}

}  // namespace
}  // namespace sorting

template <class Storage>
void sort(const Workers& workers, const SortArguments<Storage>& arguments) {
  if (arguments.count == 0) {
    return;
  }
  if (arguments.length <= sorting::kLongestInLanes && arguments.rows > 1) {
    return sorting::sort_in_lanes(workers, arguments);
  }
  if (arguments.length > SortScratch::kLongestNarrow) {
    return sorting::sort_rows<Storage, int64_t>(workers, arguments);
  }
  sorting::sort_rows<Storage, sorting::KeyOf<Storage>>(workers, arguments);
}

#define X(enumerator, name, storage, code) \
  template void sort(const Workers&, const SortArguments<storage>&);
SYMTRACE_DTYPES(X)
#undef X

}  // namespace symtrace::rt
