// What the prebuilt kernels read and write. They are built once for each instruction set, and no
// result depends on the number of threads.
#pragma once

#include "runtime/common/dtype.h"
#include "runtime/threads/workers.h"

namespace symtrace::rt {

/// A packed matrix of K rows and N columns is [ceil(N / kPanel), K, kPanel], padded with zeros.
/// The layout is the same for every instruction set.
inline constexpr int64_t kPanel = 16;

inline constexpr int kMostBatchAxes = 4;

struct Strided {
  const void* data;
  DType dtype;
  int64_t strides[kMostBatchAxes + 2];  // in elements, one for each axis
};

/// Part of a product, still in the cache. Rows count on through the batch.
struct Block {
  const void* data;  // of the result's compute type
  int64_t stride;
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
};

/// Generated code that applies the pointwise operations after a product, and stores the result.
struct Epilogue {
  void (*apply)(const void* arguments, const Block& block);
  const void* arguments;
  /// A product's blocks start at multiples of it. It is a power of two, and at most 128.
  int64_t column_grain = 1;
};

struct Range {
  int64_t first;
  int64_t count;
};

/// Part `index` of `parts` nearly equal parts of `extent`, cut at multiples of `grain`.
inline Range part_of(int64_t extent, int64_t grain, int64_t parts, int64_t index) {
  if (parts == 1) {
    return {0, extent};  // which saves small calls three divisions
  }
  const int64_t grains = ceil_div(extent, grain);
  const int64_t first = grains * index / parts * grain;
  return {first, smaller(extent, grains * (index + 1) / parts * grain) - first};
}

}  // namespace symtrace::rt
