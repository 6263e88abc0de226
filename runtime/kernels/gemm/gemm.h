// Matrix products.
#pragma once

#include "runtime/common/quantized.h"
#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// [batch..., rows, depth] times [batch..., depth, columns].
struct MatMulArguments {
  int batch_axes;
  int64_t batch[kMostBatchAxes];
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Strided left;
  Strided right;
  Epilogue epilogue;
  /// What the epilogue is to call the first row.
  int64_t first_row = 0;
  /// For a grouped product.
  const int64_t* ends = nullptr;
  int64_t groups = 0;
  /// For a thin product: whether it is the columns that are few, and not the rows.
  bool has_few_columns = false;
  /// Of a quantised right factor.
  Packing packing{};
};

/// The right factor is in panels of Storage: float, BFloat16, Float16, int8_t or double. The left
/// is f64 for the last, and else f32, bf16 or f16.
template <class Storage>
void packed_product(const Workers& workers, const MatMulArguments& arguments);
/// Both factors have any strides. T is double for f64, and float for the others.
template <class T>
void strided_product(const Workers& workers, const MatMulArguments& arguments);

using ProductKernel = void (*)(const Workers& workers, const MatMulArguments& arguments);
void for_each_group(const Workers& workers, const MatMulArguments& arguments, ProductKernel kernel,
                    int64_t column_step);

/// The right factor has `columns` for each group, and the rows up to `ends[g]` take those of group
/// g. The rows after the last end give zeros. If it is packed, `columns` is a multiple of kPanel.
template <class Storage>
void packed_groups(const Workers& workers, const MatMulArguments& arguments) {
  for_each_group(workers, arguments, packed_product<Storage>, arguments.depth);
}
template <class T>
void strided_groups(const Workers& workers, const MatMulArguments& arguments) {
  for_each_group(workers, arguments, strided_product<T>, arguments.right.strides[1]);
}

/// For at most kMostThin rows or columns. The other factor is read once, where it lies, and has a
/// stride of 1 along one of its two axes. Both hold Storage.
template <class Storage>
void thin_product(const Workers& workers, const MatMulArguments& arguments);
inline constexpr int64_t kMostThin = 4;
inline constexpr int64_t kThinLines = 2048;
inline constexpr int64_t kThinDepth = 4096;
inline constexpr int64_t kThinScratchElements = kMostThin * (2 * kThinLines + kThinDepth) + kPanel;

/// For many matrices with no side over kMostSmall. Both factors hold T.
template <class T>
void small_products(const Workers& workers, const MatMulArguments& arguments);
inline constexpr int64_t kMostSmall = 64;
inline constexpr int64_t kSmallScratchElements = 3 * kMostSmall * kMostSmall;

/// The largest block of a product that one task does. The left factor's share stays in L2.
inline constexpr int64_t kBlockRows = 144;
inline constexpr int64_t kBlockDepth = 384;
inline constexpr int64_t kBlockColumns = 512;
/// The most panels that a register tile spans on any target.
inline constexpr int64_t kMostPanels = 4;
/// Products of f64 need twice this.
inline constexpr int64_t kProductScratchBytes =
    4 * (kBlockRows * (2 * kBlockDepth + kPanel) + kBlockRows * (kBlockColumns + kPanel) +
         kMostPanels * kPanel * (kBlockDepth + kBlockRows));

}  // namespace symtrace::rt
