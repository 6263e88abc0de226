// Neighbours that pick the same factor are one packed product.
#include "runtime/kernels/gemm/picked.h"

#include "runtime/common/pages.h"
#include "runtime/common/picks.h"
#include "runtime/kernels/gemm/gemm.h"

namespace symtrace::rt {
namespace {

static_assert(Pick::kColumns == kPanel);

void store_block(const void* erased, const Block& block) {
  const auto& a = *static_cast<const PickedProductArguments*>(erased);
  for (int64_t row = 0; row < block.rows; ++row) {
    __builtin_memcpy(a.result + (block.first_row + row) * a.columns + block.first_column,
                     static_cast<const float*>(block.data) + row * block.stride,
                     block.columns * sizeof(float));
  }
}

void multiply(const Workers& workers, const PickedProductArguments& a, Range rows, Pick pick) {
  if (const int64_t rest = a.columns - pick.columns; rest > 0) {
    for_each_unit(workers, rows.count, static_cast<double>(rows.count * rest) / 4,
                  [&](int64_t row) {
                    __builtin_memset(a.result + (rows.first + row) * a.columns + pick.columns, 0,
                                     rest * sizeof(float));
                  });
  }
  if (pick.columns > 0) {
    packed_product<float>(workers,
                          {.batch_axes = 0,
                           .batch = {},
                           .rows = rows.count,
                           .depth = pick.depth,
                           .columns = pick.columns,
                           .left = {a.left + rows.first * a.depth, DType::F32, {a.depth, 1}},
                           .right = {a.pool + pick.first, DType::F32, {}},
                           .epilogue = {store_block, &a},
                           .first_row = rows.first});
  }
}

}  // namespace

void picked_product(const Workers& workers, const PickedProductArguments& a) {
  const auto pick_of = [&](int64_t sequence) {
    return Pick::of(a.picks + 3 * sequence, a.depth, a.columns, a.pool_size);
  };
  for (int64_t sequence = 0, first = 0; sequence < a.sequences; ++sequence) {
    const bool is_last = sequence + 1 == a.sequences;
    const int64_t end = is_last ? a.rows : clamped_index(a.starts[sequence + 1], a.rows + 1);
    if (end > first && (is_last || pick_of(sequence + 1) != pick_of(sequence))) {
      multiply(workers, a, {first, end - first}, pick_of(sequence));
      first = end;
    }
  }
}

}  // namespace symtrace::rt
