// Convolution with the lanes along the pixels, which takes any groups, strides and dilations, up to
// three dimensions, and images of either layout.
#pragma once

#include "runtime/kernels/conv/conv.h"

namespace symtrace::rt {

struct DirectArguments {
  int64_t batch;
  /// Depth, height and width.
  ConvolutionAxis axes[3];
  int64_t groups;
  /// Of one group.
  int64_t channels;
  int64_t filters;
  /// [batch, channel, depth, height, width]
  Strided image;
  /// Dense [taps, channels, groups * filters], of the image's type.
  const void* weights;
  /// If so, the epilogue sees a row for each filter of each image, and a column for each pixel. If
  /// not, it sees a row for each pixel. Blocks start at a whole panel only for channels-last
  /// images with one group.
  bool is_planar;
  Epilogue epilogue;
};

template <class Storage>
void direct_convolution(const Workers& workers, const DirectArguments& arguments);

/// A task's share of the image and of the result, in floats. Together they stay in L2.
inline constexpr int64_t kDirectImage = 64 << 10;
inline constexpr int64_t kDirectResult = 40 << 10;
inline constexpr int64_t kDirectPixels = 4096;
inline constexpr int64_t kDirectFilters = 128;
/// The products that a tile sums before it adds them to the result, unless one channel has more.
inline constexpr int64_t kDirectDepth = 512;
/// It needs the first of these, and the second for each tap.
inline constexpr int64_t kDirectScratchBytes =
    4 * (kDirectImage + kDirectResult + 2 * kDirectPixels + 9 * kDirectDepth + 8 * kPanel);
inline constexpr int64_t kDirectScratchBytesPerTap = 4 * (1 + 8 + 1);

}  // namespace symtrace::rt
