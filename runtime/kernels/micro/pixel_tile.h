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

/// Of a strip with one filter, whose steps are the taps of [slices, height, width].
struct PixelLines {
  int64_t height;  // 3, 5 or 7
  int64_t width;
  int64_t lines;
  /// In the image and in the result. A tap's neighbour below reads the next line.
  int64_t line_step;
  int64_t vectors;  // of a line
};
inline constexpr int64_t kSlidingLines = 7;

/// One filter has none to share a load with, and most loads lie across two cache lines. So this
/// slides down the lines, and uses each load for a whole column of taps.
void slide_down(const PixelStrip& strip, const PixelLines& lines);

}  // namespace symtrace::rt
