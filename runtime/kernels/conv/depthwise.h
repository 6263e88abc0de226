// Depthwise convolution of some lines of a result, on the calling thread.
#pragma once

#include "runtime/kernels/conv/conv.h"

namespace symtrace::rt {

/// Line i of the image, counting on through the slices and the batch, is in place
/// `(i - first) % places`.
struct LineRing {
  const float* data;
  int64_t first;
  int64_t places;
};

/// `lines` count on likewise. The epilogue sees the first of their pixels as row `first_row`.
void convolve_depthwise(const ConvolutionArguments& arguments, const LineRing& image, Range lines,
                        int64_t first_row, void* scratch);

inline LineRing whole_image(const ConvolutionArguments& arguments) {
  return {static_cast<const float*>(arguments.image), 0, INT64_MAX};
}

}  // namespace symtrace::rt
