// Pooling, resizing and padding: along each of a few axes, every element of the result combines a
// few elements of the image, which a table names.
#pragma once

#include "runtime/common/functions.h"
#include "runtime/kernels/operands.h"

namespace symtrace::rt {

struct ResampledAxis {
  int64_t extent = 1;
  int64_t count = 1;
  int64_t taps = 1;
  /// Each [count, taps]. Without positions, an element stays in its place.
  const int64_t* positions = nullptr;
  const float* weights = nullptr;
};

/// The image is dense [outer, extents..., inner]. The epilogue's columns are what the lanes run
/// along.
struct ResampleArguments {
  int64_t outer;
  ResampledAxis axes[3];
  int64_t inner;
  const float* image;
  Epilogue epilogue;
  /// Where the epilogue stores, if it only copies. A kernel may then write there itself.
  float* result = nullptr;
};

/// kHow is Sum, Max or Replace. The lanes run along the last resampled axis and `inner`.
template <Combiner kHow>
void resample_lines(const Workers& workers, const ResampleArguments& arguments);
/// The lanes run along `inner` alone.
template <Combiner kHow>
void resample_channels(const Workers& workers, const ResampleArguments& arguments);

/// The most columns that a task makes at a time, in each of the two.
inline constexpr int64_t kResampledColumns = 1024;
inline constexpr int64_t kResampledChannels = 128;
/// Both need this much, then room for a line of the image, and 16 bytes for each pair of taps of
/// the first two axes. The first also needs 20 bytes for each tap of each column.
inline constexpr int64_t kResampledResults = 4096;
inline constexpr int64_t kResampleScratchBytes =
    4 * (kResampledResults + 3 * kResampledColumns + 20 * kPanel);

}  // namespace symtrace::rt
