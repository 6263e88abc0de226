// The drivers of quantised products, for a left factor that need not exist as a matrix.
#pragma once

#include "runtime/kernels/gemm/blocked.h"
#include "runtime/kernels/quantized/quantized.h"

namespace symtrace::rt {

/// How the tasks of a product are done.
struct DotBlocks {
  /// One block of the result, over the whole depth. `left` gives 32-bit words, whose bits it only
  /// copies.
  void (*multiply)(const MatMulArguments& arguments, LeftFactor<float> left, Range rows,
                   Range columns, void* scratch);
  int64_t row_grain = kTileRows;
  /// Even those of a dense left factor.
  bool copies_rows = false;
};

void multiply_dot_block(DotTile tile, const MatMulArguments& arguments, LeftFactor<float> left,
                        Range rows, Range columns, void* scratch);

template <Dot kDot, int kBits>
DotBlocks dot_blocks() {
  return {[](const MatMulArguments& arguments, LeftFactor<float> left, Range rows, Range columns,
             void* scratch) {
    multiply_dot_block(multiply_words<kDot, kBits>, arguments, left, rows, columns, scratch);
  }};
}
template <>
DotBlocks dot_blocks<Dot::Amx, 4>();
template <>
DotBlocks dot_blocks<Dot::Amx, 8>();
template <>
DotBlocks dot_blocks<Dot::Amx, 16>();

template <int kRows, int kVectors, class Body>
[[gnu::always_inline]] inline void for_each_sum(const Body& body) {
#pragma GCC unroll 64
  for (int index = 0; index < kRows * kVectors; ++index) {
    body(index / kVectors, index % kVectors);
  }
}

inline void finish_block(const MatMulArguments& arguments, const float* result, int64_t row_step,
                         Range rows, Range columns) {
  arguments.epilogue.apply(arguments.epilogue.arguments,
                           {result, row_step, arguments.first_row + rows.first, rows.count,
                            columns.first, columns.count});
}

void dense_dot_product(const Workers& workers, const MatMulArguments& arguments, DotBlocks blocks);
void patch_dot_product(const Workers& workers, const ConvolutionArguments& arguments,
                       DotBlocks blocks);

template <Dot kDot, int kBits>
void dot_product(const Workers& workers, const MatMulArguments& arguments) {
  const ProductKernel dense = [](const Workers& workers, const MatMulArguments& part) {
    dense_dot_product(workers, part, dot_blocks<kDot, kBits>());
  };
  arguments.ends == nullptr
      ? dense(workers, arguments)
      : for_each_group(workers, arguments, dense, arguments.packing.panel_bytes() / kPanel);
}

template <Dot kDot, int kBits>
void dot_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  patch_dot_product(workers, arguments, dot_blocks<kDot, kBits>());
}

/// A PanelReader.
template <int kBits>
void widen_panel(const MatMulArguments& arguments, float* to, int64_t column, Range depth);

inline const char* panel_at(const MatMulArguments& arguments, int64_t column) {
  return static_cast<const char*>(arguments.right.data) +
         column / kPanel * arguments.packing.panel_bytes();
}

/// A vector of a panel's scales, from scale `index` on.
inline Floats load_scales(const Packing& packing, const char* panel, int64_t index) {
  return packing.scale_bytes == sizeof(float)
             ? load(reinterpret_cast<const float*>(panel) + index)
             : load(reinterpret_cast<const BFloat16*>(panel) + index);
}

/// The entry points of a Dot, for the file that defines it.
#define SYMTRACE_DOT_DRIVERS(dot, bits)                                              \
  template void dot_product<Dot::dot, bits>(const Workers&, const MatMulArguments&); \
  template void dot_convolution<Dot::dot, bits>(const Workers&, const ConvolutionArguments&)
#define SYMTRACE_DOT_KERNELS(dot, bits)                                            \
  template void multiply_words<Dot::dot, bits>(const DotStrip&, int64_t, int64_t); \
  SYMTRACE_DOT_DRIVERS(dot, bits)

}  // namespace symtrace::rt
