// The drivers of quantised products, for a left factor that need not exist as a matrix.
#pragma once

#include "runtime/kernels/gemm/blocked.h"
#include "runtime/kernels/quantized/quantized.h"

namespace symtrace::rt {

/// `left` gives 32-bit words, whose bits it only copies.
void blocked_dot_product(const Workers& workers, const MatMulArguments& arguments,
                         LeftFactor<float> left, DotTile tile);
void dense_dot_product(const Workers& workers, const MatMulArguments& arguments, DotTile tile);
void patch_dot_product(const Workers& workers, const ConvolutionArguments& arguments, DotTile tile);

template <Dot kDot, int kBits>
void dot_product(const Workers& workers, const MatMulArguments& arguments) {
  const ProductKernel dense = [](const Workers& workers, const MatMulArguments& part) {
    dense_dot_product(workers, part, multiply_words<kDot, kBits>);
  };
  arguments.ends == nullptr
      ? dense(workers, arguments)
      : for_each_group(workers, arguments, dense, arguments.packing.panel_bytes() / kPanel);
}

template <Dot kDot, int kBits>
void dot_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  patch_dot_product(workers, arguments, multiply_words<kDot, kBits>);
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

/// The entry points of a tile, for the file that defines it.
#define SYMTRACE_DOT_KERNELS(dot, bits)                                              \
  template void multiply_words<Dot::dot, bits>(const DotStrip&, int64_t, int64_t);   \
  template void dot_product<Dot::dot, bits>(const Workers&, const MatMulArguments&); \
  template void dot_convolution<Dot::dot, bits>(const Workers&, const ConvolutionArguments&)

}  // namespace symtrace::rt
