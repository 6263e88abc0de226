// The epilogue of two products in one, whose panels alternate, as gate and up projections do.
#pragma once

#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// Gives `inner` each block with the columns of one product. Its rows still hold both.
struct InPairs {
  Epilogue inner;

  Epilogue epilogue() const { return {apply, this, 2 * larger(inner.column_grain, kPanel)}; }
  static void apply(const void* erased, const Block& block) {
    const Epilogue& inner = static_cast<const InPairs*>(erased)->inner;
    inner.apply(inner.arguments, {block.data, block.stride, block.first_row, block.rows,
                                  block.first_column / 2, block.columns / 2});
  }
};

/// Where a row of such a block has `column` of product 0 or 1, counted from the block's first.
constexpr int64_t place_in_pairs(int64_t column, int64_t product) {
  return column + (column & -kPanel) + product * kPanel;
}

}  // namespace symtrace::rt
