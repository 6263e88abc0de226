// What a folder says of its flat step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

namespace symtrace::tasks::scheduling {

/// The number of a page, which has a part in each array of the cache.
using Page = uint32_t;

struct PageLayout {
  size_t bytes_of_page() const {
    return std::accumulate(page_bytes.begin(), page_bytes.end(), size_t{0});
  }
  size_t pages_for(size_t tokens) const {
    return tokens / page_tokens + (tokens % page_tokens != 0 ? 1 : 0);
  }

  size_t page_tokens;
  int64_t bits;
  /// Of each array.
  std::vector<size_t> page_bytes;
};

}  // namespace symtrace::tasks::scheduling
