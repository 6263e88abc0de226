// Convolutions of channels-last images.
#pragma once

#include "runtime/kernels/gemm/gemm.h"

namespace symtrace::rt {

using ConvolutionAxis = gpu::WindowAxis;

/// A dense [batch, slices, height, width, channels] image, and a matrix of weights with a row for
/// each tap and channel, in that order. The epilogue sees a row for each output pixel.
struct ConvolutionArguments {
  int64_t batch;
  ConvolutionAxis height;
  ConvolutionAxis width;
  int64_t channels;
  int64_t filters;
  const void* image;
  Strided weights;  // its dtype is the image's too
  Epilogue epilogue;
  /// Winograd's method takes these, each with whole panels of filters.
  int64_t groups = 1;
  /// Of quantised weights. `weights.dtype` is then the image's alone.
  Packing packing{};
  /// Only a volume has more than one.
  ConvolutionAxis slices{1, 1, 1, 1, 0, 1};
};

/// The weights are in panels of Storage, which is float, BFloat16 or Float16.
template <class Storage>
void patch_convolution(const Workers& workers, const ConvolutionArguments& arguments);

/// The same with one filter for each channel, and so a row of weights for each tap. It takes f32.
void depthwise_convolution(const Workers& workers, const ConvolutionArguments& arguments);
/// It needs so many floats, and so many bytes for each tap.
inline constexpr int64_t kDepthwiseBlock = 4096;
inline constexpr int64_t kDepthwiseScratchBytesPerTap = 2 * kAlignment;

/// A depthwise convolution, with the one that fills its image and the 1 by 1 that reads its result.
/// Either may be null. They take turns on a few lines, so that what passes between them stays in
/// the cache. Its buffers are left holding nothing useful, and the epilogues that fill them must
/// treat all rows alike, even those outside the buffer.
void separable_convolution(const Workers& workers, const ConvolutionArguments* before,
                           const ConvolutionArguments& depthwise,
                           const ConvolutionArguments* after);
/// What it needs on top of what the three do.
inline constexpr int64_t kSeparableScratchBytes = 3 << 19;

/// Winograd's method, with kTile results along each axis that runtime/common/winograd.h transforms.
/// The weights are packed, with a row for each piece and channel of a group, and whole panels of
/// filters for each point. It takes f32. With a tile of 2, all the pieces must be whole.
template <int kTile>
void winograd_convolution(const Workers& workers, const ConvolutionArguments& arguments);

/// The channels of a group are a multiple of this.
inline constexpr int64_t kWinogradChannelGrain = 4;
inline constexpr int64_t kWinogradTiles = 30;
inline constexpr int64_t kWinogradFilters = 64;
constexpr int64_t winograd_scratch_bytes(int64_t depth, int64_t tile, int64_t points) {
  return 4 * (points * (kWinogradTiles * (depth + kWinogradFilters) + 3 * kPanel) +
              kWinogradTiles * tile * kWinogradFilters);
}

}  // namespace symtrace::rt
