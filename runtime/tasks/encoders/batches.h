// Which inputs share a run of the library.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace symtrace::tasks {

struct BatchBounds {
  size_t texts;
  /// With the padding. One text that has more is a batch of its own.
  size_t tokens;
  /// Of tokens. Another run is cheaper than more than this.
  size_t padding;
};

/// How many of the texts, which come longest first, make up each batch.
std::vector<size_t> batch_sizes(std::span<const size_t> lengths, BatchBounds bounds);

/// For inputs that cannot be padded: how many at the start, up to `most`, have one size.
template <class Size>
size_t leading_equals(std::span<Size> sizes, size_t most) {
  size_t count = 1;
  while (count < most && count < sizes.size() && sizes[count] == sizes[0]) {
    ++count;
  }
  return count;
}

}  // namespace symtrace::tasks
