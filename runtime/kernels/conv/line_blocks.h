// Drives the convolutions that make no product: those whose tile is a few neighbouring pixels of a
// line, by one vector of filters at a time. They read the image where it lies.
#pragma once

#include "runtime/kernels/conv/conv.h"

namespace symtrace::rt {

/// Their sums, a line of seven weights and a pixel fit in sixteen registers.
inline constexpr int kTilePixels = 7;

/// A line of the image, and the line of the filter that meets it.
struct Line {
  const float* pixels;
  const float* weights;
};

struct LineTile {
  const ConvolutionArguments& a;
  /// Those that miss the padding.
  const Line* lines;
  int64_t line_count;
  int64_t left;  // where the first window starts
  Range filters;
  float* result;
  int64_t result_step;
  uint32_t* masks;  // room for one for each tap of a line
};

struct LineKernel {
  void (*sum)(const LineTile& tile);
  int64_t group_channels;
  /// Between the weights of neighbouring taps.
  int64_t tap_step;
};

LineKernel depthwise_kernel(const ConvolutionArguments& arguments);

void convolve_by_lines(const Workers& workers, const ConvolutionArguments& arguments,
                       LineKernel kernel);

/// Line i of the image, counting on through the slices and the batch, is in place
/// `(i - first) % places`.
struct LineRing {
  const float* data;
  int64_t first;
  int64_t places;
};

inline LineRing whole_image(const ConvolutionArguments& arguments) {
  return {static_cast<const float*>(arguments.image), 0, INT64_MAX};
}

/// Some lines of the result, on the calling thread. The epilogue sees the first of their pixels as
/// row `first_row`.
void convolve_band(const ConvolutionArguments& arguments, LineKernel kernel, const LineRing& image,
                   Range lines, int64_t first_row, void* scratch);

}  // namespace symtrace::rt
