// The block driver's tile for factors that are 32-bit words of narrow elements.
#pragma once

#include "runtime/kernels/conv/patches.h"
#include "runtime/kernels/quantized/panels.h"

namespace symtrace::rt {

/// The tallest register tile. Only weights that stream past a few rows use one over kTileRows.
inline constexpr int64_t kMostStreamedRows = kLanes == 16 ? 8 : kTileRows;

/// How many panels a register tile of so many rows spans. Memory gives two long streams faster than
/// four short ones.
constexpr int64_t word_panels_for(int64_t rows, bool streams) {
  if (!streams && rows > kTileRows / 2 && rows <= kTileRows) {
    return panels_for(kTileRows);
  }
  return 2 * rows * kVectorsPerPanel <= kAccumulators * 2 / 3 ? 2 : 1;
}

/// Its unit of the depth is a run. The register tiles are in micro/dot_tile.h.
class WordTile {
 public:
  using Element = float;
  static constexpr int64_t kBand = 1;

  static Cutting cutting(const Product& product);

  /// `of_bytes` may be null, or else multiplies narrower weights that have been unpacked.
  WordTile(const Product& product, const BlockTask& task, Scratch& memory, DotTile of_words,
           DotTile of_bytes);

  Walk walk() const { return walk_; }
  Rows<float> pack(Rows<float> left, Range runs) const;
  void multiply(const Pass<float>& pass) const;
  static void release() {}

 private:
  const char* panel(int64_t column) const { return weights_ + column / kPanel * panel_bytes_; }
  int64_t widen_scales(const Pass<float>& pass) const;

  const char* weights_;
  int64_t panel_bytes_;
  int64_t words_offset_;
  int64_t scale_bytes_;
  int64_t bits_;
  int64_t run_bytes_;
  int64_t first_column_;
  int64_t rows_;
  bool unpacks_;
  DotTile tile_;
  Walk walk_;
  float* scales_;
  char* unpacked_;
};

template <Dot kDot, int kBits>
struct TileOf : WordTile {
  TileOf(const Product& product, const BlockTask& task, Scratch& memory)
      : WordTile(product, task, memory, multiply_words<kDot, kBits>, of_bytes()) {}

  /// NEON's dot product takes bytes as signed, which unpacked weights are not.
  static constexpr DotTile of_bytes() {
    if constexpr (kBits < 8 && kDot != Dot::NeonDot) {
      return multiply_words<kDot, 8>;
    }
    return nullptr;
  }
};

/// `arguments.left`, whose rows are dense.
LeftFactor<float> left_words(const MatMulArguments& arguments);

namespace amx {
/// `for_few_rows` is the product that VNNI has for those weights.
using WordProduct = void (*)(const Workers&, const MatMulArguments&, LeftFactor<float>);
void multiply_bytes(const Workers& workers, const MatMulArguments& arguments,
                    LeftFactor<float> left, WordProduct for_few_rows);
}  // namespace amx

template <Dot kDot, int kBits>
void multiply_by_words(const Workers& workers, const MatMulArguments& arguments,
                       LeftFactor<float> left) {
  if constexpr (kDot == Dot::Amx) {
    amx::multiply_bytes(workers, arguments, left, multiply_by_words<Dot::Vnni, kBits>);
  } else {
    multiply_blocks<TileOf<kDot, kBits>>(workers, arguments, left);
  }
}
template <>
void multiply_by_words<Dot::Amx, 16>(const Workers&, const MatMulArguments&, LeftFactor<float>);

template <Dot kDot, int kBits>
void dot_product(const Workers& workers, const MatMulArguments& arguments) {
  for_each_packed_group(workers, arguments, [](const Workers& each, const MatMulArguments& part) {
    multiply_by_words<kDot, kBits>(each, part, left_words(part));
  });
}

template <Dot kDot, int kBits>
void dot_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  const MatMulArguments product = product_of(arguments);
  ConvolutionArguments of_words = arguments;
  of_words.channels = arguments.channels * size_of(arguments.weights.dtype) / 4;
  const Patches patches{of_words, 0};
  multiply_by_words<kDot, kBits>(workers, product,
                                 is_pointwise(arguments.height) && is_pointwise(arguments.width)
                                     ? left_words(product)
                                     : LeftFactor<float>{&patches, patch_block<float>});
}

/// The entry points of a Dot, for the file that defines it.
#define SYMTRACE_DOT_PRODUCTS(dot, bits)                                             \
  template void dot_product<Dot::dot, bits>(const Workers&, const MatMulArguments&); \
  template void dot_convolution<Dot::dot, bits>(const Workers&, const ConvolutionArguments&)
#define SYMTRACE_DOT_KERNELS(dot, bits)                                            \
  template void multiply_words<Dot::dot, bits>(const DotStrip&, int64_t, int64_t); \
  SYMTRACE_DOT_PRODUCTS(dot, bits)
#define SYMTRACE_FOR_INTEGERS(DEFINE, dot) \
  DEFINE(dot, 4);                          \
  DEFINE(dot, 5);                          \
  DEFINE(dot, 6);                          \
  DEFINE(dot, 8)

}  // namespace symtrace::rt
