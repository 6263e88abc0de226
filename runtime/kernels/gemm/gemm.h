// Matrix products.
#pragma once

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

/// The largest block of a product that one task does. The left factor's share stays in L2.
inline constexpr int64_t kBlockRows = 144;
inline constexpr int64_t kBlockDepth = 384;
inline constexpr int64_t kBlockColumns = 512;
/// The most panels that a register tile spans on any target.
inline constexpr int64_t kMostPanels = 4;
inline constexpr int64_t kProductScratchBytes =
    4 * (kBlockRows * (2 * kBlockDepth + kPanel) + kBlockRows * (kBlockColumns + kPanel) +
         kMostPanels * kPanel * kBlockDepth);

}  // namespace symtrace::rt
