// Convolutions of channels-last images.
#pragma once

#include "runtime/kernels/gemm/gemm.h"

namespace symtrace::rt {

using ConvolutionAxis = gpu::WindowAxis;

/// A dense [batch, height, width, channels] image, and a matrix of weights with a row for each
/// (kernel row, kernel column, channel). The epilogue sees a row for each output pixel.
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
};

/// The weights are in panels of Storage, which is float, BFloat16 or Float16.
template <class Storage>
void patch_convolution(const Workers& workers, const ConvolutionArguments& arguments);

/// The same with one filter for each channel, and so a row of weights for each tap. It takes f32.
void depthwise_convolution(const Workers& workers, const ConvolutionArguments& arguments);

/// A depthwise convolution, with the one that fills its image and the 1 by 1 that reads its result.
/// Either may be null. They take turns on a few lines, so that what passes between them stays in
/// the cache. Its buffers are left holding nothing useful, and its epilogues must treat all rows
/// alike.
void separable_convolution(const Workers& workers, const ConvolutionArguments* before,
                           const ConvolutionArguments& depthwise,
                           const ConvolutionArguments* after);

/// A 3 by 3 convolution with stride 1, in tiles of kTile by kTile results, by Winograd's method.
/// The weights are packed, with a row for each channel of a group, and whole panels of filters for
/// each of the (kTile + 2)^2 transformed taps. It takes f32, and channels that fill whole panels.
template <int kTile>
void winograd_convolution(const Workers& workers, const ConvolutionArguments& arguments);

/// The transform evaluates polynomials at 0, at infinity, and at plus and minus these. For tiles of
/// 4 they lose about half as much to rounding as 1 and 2 do. Tiles of 2 use plus and minus 1.
inline constexpr double kWinogradPoints[] = {0.625, 1.5};
inline constexpr int64_t kWinogradTiles = 30;
inline constexpr int64_t kWinogradFilters = 64;
constexpr int64_t winograd_scratch_bytes(int64_t channels, int64_t tile) {
  return 4 *
         ((tile + 2) * (tile + 2) * (kWinogradTiles * (channels + kWinogradFilters) + 2 * kPanel) +
          tile * tile * kWinogradFilters);
}

}  // namespace symtrace::rt
