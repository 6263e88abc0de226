// How direct convolution cuts its work, and how a block's part of the image lies once it is copied.
//
// The copy has its padding written out and its strides split into planes, so that each tap reads
// neighbouring pixels from neighbouring places. The lines of a block are then treated as one long
// line, at the cost of computing the few pixels between them.
#pragma once

#include "runtime/kernels/conv/direct.h"
#include "runtime/simd/vector.h"

namespace symtrace::rt {

/// One axis of the copy, for `count` positions of the result. Position i of a plane holds element
/// `(first + i) * stride - padding + origin(plane)` of the image.
struct CopiedAxis {
  CopiedAxis() = default;
  CopiedAxis(const ConvolutionAxis& window, int64_t count) : window(window), count(count) {
    const int64_t reach = (window.kernel - 1) * window.dilation;
    planes = smaller(window.stride, reach + 1);
    span = count + reach / window.stride;
    // With a wide dilation the taps share too little.
    is_by_tap = static_cast<double>(window.kernel * count) <=
                static_cast<double>(planes) * static_cast<double>(span);
    if (is_by_tap) {
      planes = window.kernel;
      span = count;
    }
  }

  int64_t origin(int64_t plane) const { return is_by_tap ? plane * window.dilation : plane; }
  int64_t plane_of(int64_t tap) const {
    return is_by_tap ? tap : tap * window.dilation % window.stride;
  }
  int64_t shift_of(int64_t tap) const {
    return is_by_tap ? 0 : tap * window.dilation / window.stride;
  }

  ConvolutionAxis window{};
  int64_t count = 0;
  int64_t planes = 0;
  int64_t span = 0;
  bool is_by_tap = false;
};

/// A block is one slice of the depth, some lines or part of one, and the filters of some groups or
/// some of one group's. Only `slides` and `channels` decide the order of additions, and only the
/// sizes decide them.
struct DirectBlocks {
  DirectBlocks(const DirectArguments& a, int64_t threads);

  int64_t tasks() const {
    int64_t all = 1;
    for (const int64_t count : grid) {
      all *= count;
    }
    return all;
  }
  /// Of a block's pixels, with those between its lines.
  int64_t vectors(int64_t lines, int64_t width) const {
    return ceil_div((lines - 1) * line_step + width, kLanes);
  }

  /// Whether the tile is `slide_down`, which adds in an order of its own.
  bool slides;
  int64_t taps;
  /// How many a block takes at a time.
  int64_t channels;
  int64_t groups;
  int64_t filters;
  CopiedAxis axes[3];
  /// In the copy, and the last in the result.
  int64_t line_step = 0;
  int64_t plane_step = 0;
  int64_t channel_step = 0;
  int64_t filter_step = 0;
  /// How many blocks lie along the batch, the depth, the height, the width, the groups and the
  /// filters.
  int64_t grid[6] = {};

 private:
  /// Gives whether the block fits the scratch memory.
  bool lay_out(const DirectArguments& a, int64_t lines, int64_t width);
};

}  // namespace symtrace::rt
