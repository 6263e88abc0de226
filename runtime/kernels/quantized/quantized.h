// Products and convolutions whose weights are quantised, and the rounding of their activations.
#pragma once

#include "runtime/common/extensions.h"
#include "runtime/kernels/conv/conv.h"

namespace symtrace::rt {

static_assert(Packing::kColumns == kPanel);

/// How a register tile multiplies. All that take integers give the same sums.
enum class Dot : uint8_t {
  Narrow,  // sums of 16 bits, for factors that keep to the Bounds, or weights of 4 or 5 bits
  Wide,    // widens both factors to 16 bits first
  Vnni,
  NeonDot,
  NeonI8mm,
  Bf16,
  Amx,  // any width of element, in tile registers
};

/// A product that is a few panels wide, over some whole groups.
struct DotStrip {
  /// Rows of Runs, or of bf16 in runs of 16.
  const void* left;
  int64_t left_row_bytes;
  const char* words;
  int64_t panel_bytes;
  /// For each panel, [groups, kPanel] of bf16 or f32. With no `scale_bytes`, integer sums stay i32.
  const char* scales;
  int64_t scales_panel_bytes;
  int64_t scale_bytes;
  void* result;
  int64_t result_row_step;
  int64_t result_panel_step = kPanel;
  int64_t runs;
  int64_t runs_in_group;
  bool accumulate;
  /// Whether one tile takes all the rows, so that what it fetches is soon wanted, and only once.
  bool streams;
  /// So many bytes for each panel, to fetch from memory meanwhile.
  struct Upcoming {
    const char* start;
    int64_t panel_bytes;
    int64_t bytes;
  } upcoming;
};

using DotTile = void (*)(const DotStrip& strip, int64_t rows, int64_t panels);
template <Dot kDot, int kBits>
void multiply_words(const DotStrip& strip, int64_t rows, int64_t panels);

/// The left factor is dense: Runs made for these weights, or bf16 of a depth that fills whole runs.
/// With `ends` it is grouped, as in `packed_groups`.
template <Dot kDot, int kBits>
void dot_product(const Workers& workers, const MatMulArguments& arguments);
/// The same for an image whose pixels are such rows.
template <Dot kDot, int kBits>
void dot_convolution(const Workers& workers, const ConvolutionArguments& arguments);

/// Both factors are matrices of i8, and the sums are i32. The left has a last stride of 1.
void multiply_byte_matrices(const Workers& workers, const MatMulArguments& arguments, DotTile tile);
template <Dot kDot, int kBits>
void byte_product(const Workers& workers, const MatMulArguments& arguments) {
  multiply_byte_matrices(workers, arguments, multiply_words<kDot, kBits>);
}

/// Widens the weights to f32, for a left factor of f32, bf16 or f16 with any strides.
template <int kBits>
void widened_product(const Workers& workers, const MatMulArguments& arguments);
/// The same for an image and weights of bf16.
void widened_convolution(const Workers& workers, const ConvolutionArguments& arguments);

struct QuantizeArguments {
  int64_t rows;
  int64_t depth;
  /// Its last stride is 1.
  Strided source;
  Rounding rounding;
  /// Dense, with the depth padded to whole groups.
  void* result;
};

/// Storage is float, BFloat16 or Float16, or int8_t for values that are integers already.
template <class Storage>
void quantize(const Workers& workers, const QuantizeArguments& arguments);
/// The same for part of the source, on this thread. The columns start at a group.
template <class Storage>
void quantize_block(const QuantizeArguments& arguments, Range rows, Range columns);

/// Follows a product's epilogue, and rounds each block that it has stored while that is in the
/// cache.
template <class Storage>
struct ThenQuantize {
  Epilogue first;
  QuantizeArguments arguments;

  Epilogue epilogue() const {
    return {apply, this, larger(first.column_grain, arguments.rounding.group)};
  }
  static void apply(const void* erased, const Block& block);
};

/// `run_loops` for a kernel whose units are the rows of the source.
template <class Storage>
void run_loops_then_quantize(const Workers& workers, LoopKernel kernel, const void* loop_arguments,
                             double work, const QuantizeArguments& arguments);

struct DequantizeArguments {
  Packing packing;
  bool rotates;
  int64_t columns;
  const void* weights;
  int64_t count;
  const int64_t* indices;
  float* result;  // [count, depth]
};

/// Reads columns of packed weights back, as an embedding that is tied to them needs.
void dequantize_columns(const Workers& workers, const DequantizeArguments& arguments);

}  // namespace symtrace::rt
