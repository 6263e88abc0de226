// The tuned kernels, built once for each instruction set. They read f32, bf16 or f16, and packed
// weights also as i8. They compute in f32. No result depends on the number of threads.
#pragma once

#include "runtime/common/dtype.h"
#include "runtime/model/workers.h"

namespace symtrace::rt {

/// A packed matrix of K rows and N columns is [ceil(N / kPanel), K, kPanel], padded with zeros.
/// The layout is the same for every instruction set.
inline constexpr int64_t kPanel = 16;

inline constexpr int kMostBatchAxes = 4;

struct Strided {
  const void* data;
  DType dtype;
  int64_t strides[kMostBatchAxes + 2];  // in elements, one for each axis
};

/// Part of a product, still in the cache. Rows count on through the batch.
struct Block {
  const float* data;
  int64_t stride;
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
};

/// Generated code that applies the pointwise operations after a product, and stores the result.
struct Epilogue {
  void (*apply)(const void* arguments, const Block& block);
  const void* arguments;
};

/// [batch..., rows, depth] times [batch..., depth, columns].
struct MatMulArguments {
  int batch_axes;
  int64_t batch[kMostBatchAxes];
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Strided left;
  Strided right;
  bool right_is_packed;
  Epilogue epilogue;
  /// What the epilogue is to call the first row.
  int64_t first_row = 0;
};

void matmul(const Workers& workers, const MatMulArguments& arguments);
/// The right factor has `columns` for each group, and the rows up to `ends[g]` take those of group
/// g. The rows after the last end give zeros. If it is packed, `columns` is a multiple of kPanel.
void grouped_matmul(const Workers& workers, const MatMulArguments& arguments, const int64_t* ends,
                    int64_t groups);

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
  bool weights_are_packed;
  Epilogue epilogue;
};

void convolution(const Workers& workers, const ConvolutionArguments& arguments);

/// The same with one filter for each channel, and so a row of weights for each tap. It takes f32.
void depthwise_convolution(const Workers& workers, const ConvolutionArguments& arguments);

/// A depthwise convolution, with the one that fills its image and the 1 by 1 that reads its result.
/// Either may be null. They take turns on a few lines, so that what passes between them stays in
/// the cache. Its buffers are left holding nothing useful, and its epilogues must treat all rows
/// alike.
void separable_convolution(const Workers& workers, const ConvolutionArguments* before,
                           const ConvolutionArguments& depthwise,
                           const ConvolutionArguments* after);

/// A 3 by 3 convolution with stride 1, in tiles of `tile` by `tile` results, by Winograd's method.
/// The weights are packed, with a row for each channel, and whole panels of filters for each of the
/// (tile + 2)^2 transformed taps. It takes f32, and channels that fill whole panels.
void winograd_convolution(const Workers& workers, const ConvolutionArguments& arguments,
                          int64_t tile);

/// The transform evaluates polynomials at 0, at infinity, and at plus and minus these. For tiles of
/// 4 they lose about half as much to rounding as 1 and 2 do. Tiles of 2 use plus and minus 1.
inline constexpr double kWinogradPoints[] = {0.625, 1.5};
inline constexpr int64_t kWinogradTiles = 30;
inline constexpr int64_t kWinogradFilters = 32;
constexpr int64_t winograd_scratch_bytes(int64_t channels, int64_t tile) {
  return 4 *
         ((tile + 2) * (tile + 2) * (kWinogradTiles * (channels + kWinogradFilters) + 2 * kPanel) +
          tile * tile * kWinogradFilters);
}

/// The largest block of a product that one task does. The left factor's share stays in L2.
inline constexpr int64_t kBlockRows = 144;
inline constexpr int64_t kBlockDepth = 384;
inline constexpr int64_t kBlockColumns = 512;
/// The most panels that a register tile spans on any target.
inline constexpr int64_t kMostPanels = 4;
inline constexpr int64_t kProductScratchBytes =
    4 * (kBlockRows * (2 * kBlockDepth + kPanel) + kBlockRows * (kBlockColumns + kPanel) +
         kMostPanels * kPanel * kBlockDepth);

/// Operands are [batch, heads, length, width]. The result is dense [batch, queries, heads, width].
struct AttentionArguments {
  int64_t batch;
  int64_t heads;
  int64_t key_heads;  // divides `heads`
  int64_t queries;
  int64_t keys;
  int64_t key_width;
  int64_t value_width;
  Strided query;
  Strided key;
  Strided value;
  Strided mask;  // [batch, heads, queries, keys], bool or added; absent if `data` is null
  bool causal;
  /// Whether to compute even the keys that a mask hides, so that a NaN among them spreads.
  bool is_strict;
  float scale;
  void* result;
};

/// A query that sees no key gives zeros, as in PyTorch.
void attention(const Workers& workers, const AttentionArguments& arguments);

inline constexpr int64_t kQueryBlock = 128;
inline constexpr int64_t kKeyBlock = 96;
/// Attention needs the first of these, and the second for each unit of key_width + value_width.
inline constexpr int64_t kAttentionScratchBytes =
    4 * (kKeyBlock * (kMostPanels + 2) * kPanel + 2 * kQueryBlock);
inline constexpr int64_t kAttentionScratchBytesPerWidth = 4 * (kQueryBlock + 2 * kKeyBlock);

}  // namespace symtrace::rt
