// The left factor of a convolution of bytes: for each pixel, where each run of its patch starts.
//
// Nearly all lie in the image, so nothing is copied. Those in the padding share one copy of the
// border, and only one that crosses the image's edge gets a copy of its own.
#pragma once

#include "runtime/kernels/bytes/bytes.h"
#include "runtime/kernels/gemm/blocked.h"

namespace symtrace::rt {

struct PatchRuns {
  explicit PatchRuns(const ByteConvolutionArguments& given);

  /// A block of a LeftFactor whose source is PatchRuns. It is a table of pointers,
  /// [runs, kBytePatches], in which the rows past the last can be read too.
  static Rows<int32_t> block(const void* source, int64_t matrix, Range rows, Range depth,
                             int32_t* buffer, int64_t step);

  /// That of a 1 by 1 convolution has all its pixels in one line.
  ByteConvolutionArguments arguments;
  int64_t taps_in_run;
  int64_t runs;
  /// Of a run, for one group.
  int64_t words;
};

}  // namespace symtrace::rt
