// Orders a row of integer keys, which is what every element type is turned into.
#pragma once

#include <limits>

#include "runtime/kernels/scratch.h"
#include "runtime/simd/native.h"

namespace symtrace::rt::sorting {

/// Each array has room for a vector more than the row. Positions have the type of the keys.
template <class Key>
struct Row {
  Key* keys;
  Key* positions;  // null if they are not needed
  Key* spare_keys;
  Key* spare_positions;
  Key* counters;  // kMostBuckets for each part
  int64_t count;
  /// No key lies outside these.
  Key low;
  Key high;
  /// Whether the positions are still 0, 1, 2..., and have not been written.
  bool is_untouched;

  /// Lets a loop read whole vectors.
  void pad() const { store_native(keys + count, splat_native(std::numeric_limits<Key>::max())); }
};

inline constexpr int kMostDigitBits = 11;
inline constexpr int64_t kMostBuckets = 1 << kMostDigitBits;
inline constexpr int64_t kMostParts = 64;

/// How many threads share a pass over one row.
inline int64_t parts_for(const Workers& workers, int64_t count) {
  constexpr int64_t kLeastPart = 16384;
  return larger(1, smaller(smaller(workers.count(), kMostParts), count / kLeastPart));
}

/// Calls `task(part, range)` for each of the parts, which are cut between vectors.
template <class Task>
void for_each_part(const Workers& workers, int64_t parts, int64_t count, const Task& task) {
  workers.run(parts, parts, [&](int64_t part, void* /*scratch*/) {
    task(part, parts == 1 ? Range{0, count} : part_of(count, kLanes, parts, part));
  });
}

inline constexpr auto kLesser = [](auto a, auto b) { return b < a ? b : a; };
inline constexpr auto kGreater = [](auto a, auto b) { return b > a ? b : a; };

/// Drops most of the keys that are not among `count` places from `first` on, and keeps the rest
/// as they lie. Gives how many of those dropped come before these places.
template <class Key>
int64_t narrow_to(const Workers& workers, Row<Key>& row, int64_t first, int64_t count);

/// Stable. The result may be in what were the spare arrays, which then change places.
template <class Key>
void order(const Workers& workers, Row<Key>& row);

inline constexpr int64_t kLongestInLanes = 32;

/// Takes a dense row of `length` keys for each lane. Gives the positions at `count` places of each
/// row's order, from `first` on.
template <class Key>
void order_in_lanes(Native<Key>* positions, const Key* keys, int64_t length, int64_t first,
                    int64_t count);

}  // namespace symtrace::rt::sorting
