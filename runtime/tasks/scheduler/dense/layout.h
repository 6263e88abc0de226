// What a folder says of its dense step.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "runtime/tasks/base/token.h"

namespace symtrace::tasks::scheduling {

struct DenseLayout {
  /// The bytes of one position of one text.
  size_t column_bytes() const {
    size_t bytes = 0;
    for (const auto& [heads, width] : arrays) {
      bytes += heads * width * sizeof(float);
    }
    return bytes;
  }

  /// The heads and the width of each array of the cache.
  std::vector<std::array<size_t, 2>> arrays;
  /// The model's positions, or SIZE_MAX.
  size_t context;
  /// Whether padding leaves a result as it is: that of the source, or without one of the prompt.
  bool pads;
  Token pad_id;
  bool has_encoder;
};

}  // namespace symtrace::tasks::scheduling
