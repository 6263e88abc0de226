#include "runtime/tasks/encoders/batches.h"

#include <algorithm>

namespace symtrace::tasks {

std::vector<size_t> batch_sizes(std::span<const size_t> lengths, BatchBounds bounds) {
  std::vector<size_t> sizes;
  while (!lengths.empty()) {
    const size_t longest = lengths.front();
    const size_t most =
        std::min({lengths.size(), bounds.texts, bounds.tokens / std::max<size_t>(longest, 1)});
    size_t size = 1;
    for (size_t padding = 0; size < most; ++size) {
      padding += longest - lengths[size];
      if (padding > bounds.padding) {
        break;
      }
    }
    sizes.push_back(size);
    lengths = lengths.subspan(size);
  }
  return sizes;
}

}  // namespace symtrace::tasks
