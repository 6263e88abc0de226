// Finds and redoes the tiles in which Winograd's method has gone wrong.
//
// Its rounding errors are in proportion to the greatest pixel of a tile, also in the results whose
// windows do not hold that pixel. And it subtracts infinities that the plain sum would only add.
#pragma once

#include "runtime/kernels/conv/conv.h"
#include "runtime/simd/loops.h"

namespace symtrace::rt {

/// So many filters are judged together. No thread's share of the filters divides them.
inline constexpr int64_t kJudgedFilters = 2 * kPanel;

/// The results of one tile, for at most kJudgedFilters filters.
struct WinogradTile {
  float* results;  // [tile, tile] pixels
  int64_t pixel_step;
  Range filters;
  /// How many of its rows and columns lie inside the output.
  int64_t rows;
  int64_t columns;
};

/// Whether all its results are finite, and no pixel's are dwarfed by another's. In a tile of 2, no
/// result depends on a pixel outside its window.
template <int kTile>
bool is_sound(const WinogradTile& tile) {
  constexpr float kWidestRatio = 64;
  constexpr float kInfinity = __builtin_inff();
  const auto size_of_pixel = [&](int64_t pixel) {
    Floats size{};
#pragma GCC unroll 8
    for (int64_t filter = 0; filter < kJudgedFilters; filter += kLanes) {
      size += fn::abs(load(tile.results + pixel * tile.pixel_step + filter));
    }
    return size;
  };
  Floats total{};
  Floats least = splat(kInfinity);
#pragma GCC unroll 16
  for (int pixel = 0; pixel < kTile * kTile; ++pixel) {
    const Floats size = size_of_pixel(pixel);
    total += size;
    least = size < least ? size : least;
  }
  const float floor = combine_lanes<Combiner::Sum>(total) / (kTile * kTile * kWidestRatio);
  if (kTile == 2 || !(floor < kInfinity)) {
    return floor < kInfinity;
  }
  if (combine_lanes<Combiner::Sum>(least) >= floor) {  // nearly always, and it is much cheaper
    return true;
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t column = 0; column < tile.columns; ++column) {
      if (combine_lanes<Combiner::Sum>(size_of_pixel(row * kTile + column)) < floor) {
        return false;
      }
    }
  }
  return true;
}

/// Computes the tile as a plain convolution. `image` is at the first channel of the group, and the
/// first window starts at (`top`, `left`), which may lie in the padding.
template <int kTile>
void redo_plainly(const ConvolutionArguments& arguments, const float* image, int64_t top,
                  int64_t left, const WinogradTile& tile);

}  // namespace symtrace::rt
