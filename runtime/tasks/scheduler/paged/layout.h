// What a folder says of its flat step.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

namespace symtrace::tasks::scheduling {

/// The number of a page or of a state's slot, which has a part in each of some arrays.
using Page = uint32_t;

/// Of rotations that change once a text is longer than `length`.
struct Stretching {
  size_t length;
  /// Whether they go on changing with each further token, and not only once.
  bool is_gradual;
  /// Whether the whole text is read again when it passes the length.
  bool rereads;
};

struct TileLayout {
  size_t tokens;
  size_t width;
  /// Whether each token of a tile attends to all of it.
  bool is_seen_whole;
};

struct PageLayout {
  /// A model without attention still has pages, of no array. Their tokens take some memory.
  size_t bytes_of_page() const {
    const size_t bytes = std::accumulate(page_bytes.begin(), page_bytes.end(), size_t{0});
    return page_bytes.empty() && !states.empty() ? 8 * page_tokens : bytes;
  }
  size_t pages_for(size_t tokens) const {
    return tokens / page_tokens + (tokens % page_tokens != 0 ? 1 : 0);
  }
  size_t bytes_of_state() const {
    size_t bytes = 0;
    for (const std::vector<int64_t>& shape : states) {
      bytes += std::accumulate(shape.begin(), shape.end(), sizeof(float), std::multiplies());
    }
    return bytes;
  }

  size_t page_tokens;
  int64_t bits;
  /// Of each array.
  std::vector<size_t> page_bytes;

  /// Each of these adds inputs to the step, in this order.
  std::optional<Stretching> stretching{};
  std::optional<TileLayout> tiles{};
  /// The shape of each array of f32 that a text carries from one token to the next.
  std::vector<std::vector<int64_t>> states{};
  size_t adapted_products = 0;
};

}  // namespace symtrace::tasks::scheduling
