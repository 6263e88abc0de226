// The register tile of direct convolution: a few filters by a few vectors of neighbouring pixels.
#pragma once

#include "runtime/kernels/micro/tile.h"

namespace symtrace::rt {

inline constexpr int64_t kTileFilters = kAccumulators / 3;

struct PixelStrip {
  /// Step k of the depth reads the pixels from `image + offsets[k]` on.
  const float* image;
  const int32_t* offsets;
  const float* weights;  // [depth, kTileFilters]
  int64_t depth;
  float* result;  // [filters, result_step]
  int64_t result_step;
  bool accumulate;
};

/// For at most kTileFilters filters.
void multiply_pixels(const PixelStrip& strip, int64_t filters, int64_t vectors);

}  // namespace symtrace::rt
