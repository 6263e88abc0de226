// Convolutions, pooling and rounding for channels-last images of u8.
#pragma once

#include "runtime/common/byte_images.h"
#include "runtime/kernels/pool/resample.h"
#include "runtime/kernels/quantized/quantized.h"

namespace symtrace::rt {

/// An image that is being rounded to bytes, with a row for each pixel.
struct ByteResult {
  int64_t batch;
  int64_t pixels;  // of one image
  int64_t channels;
  /// As ByteTable describes it.
  const float* table;
  uint8_t* bytes;
  /// One for each image, or null if nothing reads them.
  int64_t* losses;
  /// What a convolution adds to its sums, or null.
  const uint8_t* other = nullptr;
};

struct ByteConvolutionArguments {
  int64_t batch;
  ConvolutionAxis slices;
  ConvolutionAxis height;
  ConvolutionAxis width;
  int64_t channels;
  int64_t filters;
  int64_t groups;
  const uint8_t* image;
  /// As compiler/trace/byte_filters.h describes them.
  const int8_t* weights;
  /// f32[batch, channels]: the bytes that fill the padding.
  Strided border;
  /// It gets the sums, as i32, unless `rounded` has a table.
  Epilogue epilogue{};
  ByteResult rounded{};
};

/// Dot::Narrow needs `has_small_sums`. A group's filters fill whole panels.
template <Dot kDot>
void byte_convolution(const Workers& workers, const ByteConvolutionArguments& arguments);
/// It finds the patches of up to so many pixels at a time.
inline constexpr int64_t kBytePatches = kBlockRows + 8;
/// For patches of so many runs, each of which spans so many bytes of the image.
constexpr int64_t byte_convolution_scratch(int64_t runs, int64_t span) {
  return 4 * kBlockRows * (kBlockColumns + kPanel) + 2 * kAlignment +
         kBytePatches * (runs * 8 + (runs + 1) * (span + kBytesInWord));
}

/// The same with one filter for each channel of a flat image.
template <Dot kDot>
void byte_depthwise(const Workers& workers, const ByteConvolutionArguments& arguments);
/// It makes pieces of a line in whole tiles of pixels, which read about so many words.
inline constexpr int64_t kDepthwiseTile = 7;
inline constexpr int64_t kDepthwiseWords = 4096;

/// The source is f32 [batch, pixels, channels]. It is dense, unless it has at most four channels.
void round_to_bytes(const Workers& workers, const Strided& source, const ByteResult& result,
                    bool notes_faint);

/// Follows an epilogue that leaves its f32 results in the block, and rounds those.
struct ThenRoundToBytes {
  Epilogue first;
  ByteResult result;

  /// It also clears the losses.
  Epilogue start() const;
};

struct FittingArguments {
  int64_t batch;
  int64_t pixels;
  int64_t channels;
  const float* source;
  const float* factors;
  uint8_t* bytes;
  /// For each image, its step and its byte for zero.
  float* ranges;
};

void fit_to_bytes(const Workers& workers, const FittingArguments& arguments);

/// As ResampleArguments, with at least kLeastResampledBytes in `inner`.
struct ByteResampleArguments {
  int64_t outer;
  ResampledAxis axes[3];
  int64_t inner;
  const uint8_t* image;
  uint8_t* result;
  /// Max or Replace.
  Combiner how;
};

/// The scratch holds a line of the image.
void resample_bytes(const Workers& workers, const ByteResampleArguments& arguments);

}  // namespace symtrace::rt
