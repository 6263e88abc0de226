// The right factor that a sequence has in a prim::PickedMatMul.
#pragma once

#include <cstdint>

namespace symtrace::rt {

/// Its elements lie from `first` on in a pool, as [panels, depth, kColumns].
struct Pick {
  static constexpr int64_t kColumns = 16;

  /// From three numbers. One that does not fit is empty.
  static Pick of(const int64_t* numbers, int64_t most_depth, int64_t most_columns,
                 int64_t pool_size) {
    const Pick pick{numbers[0], numbers[1], numbers[2]};
    const bool fits = pick.first >= 0 && pick.depth > 0 && pick.depth <= most_depth &&
                      pick.columns > 0 && pick.columns <= most_columns &&
                      pick.size() <= pool_size - pick.first;
    return fits ? pick : Pick{};
  }

  int64_t size() const { return (columns + kColumns - 1) / kColumns * kColumns * depth; }
  int64_t place_of(int64_t row, int64_t column) const {
    return first + (column / kColumns * depth + row) * kColumns + column % kColumns;
  }
  bool operator==(const Pick&) const = default;

  int64_t first = 0;
  int64_t depth = 0;
  int64_t columns = 0;
};

}  // namespace symtrace::rt
