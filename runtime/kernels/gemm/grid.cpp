// The sizes of a product's blocks.
#include <unistd.h>

#include "runtime/kernels/gemm/blocked.h"

namespace symtrace::rt {

Grid::Grid(const Workers& workers, const MatMulArguments& arguments, int64_t column_grain,
           bool copies_rows, int64_t row_grain)
    : row_grain(row_grain),
      column_grain(column_grain),
      matrices(element_count(arguments.batch, arguments.batch_axes)),
      rows(ceil_div(arguments.rows, kBlockRows)),
      columns(ceil_div(arguments.columns, kBlockColumns)),
      // With few rows, the time goes into reading the right factor.
      threads(workers.useful(static_cast<double>(matrices * arguments.columns) *
                             static_cast<double>(arguments.depth) *
                             larger_real(static_cast<double>(arguments.rows) / 4, 1))) {
  constexpr int64_t kLeastPerThread = 2;
  constexpr int64_t kEvenEnough = 16;
  if (!copies_rows && threads > 1) {
    constexpr int64_t kStrip = kMostPanels * kPanel;
    this->column_grain = kStrip;
    columns =
        ceil_div(arguments.columns,
                 matrices * rows * arguments.columns >= kEvenEnough * threads * kStrip ? 2 * kStrip
                                                                                       : kStrip);
  }
  while (threads > 1 && matrices * rows * columns > 0) {
    const int64_t tasks = matrices * rows * columns;
    const int64_t height = arguments.rows / rows;
    const int64_t width = arguments.columns / columns;
    // Each task copies its rows, so narrow ones cost more than a finer balance gains.
    const int64_t per_thread = width < kBlockColumns && height > kTileRows ? 1 : kLeastPerThread;
    if (tasks >= threads * (tasks % threads == 0 ? per_thread : kEvenEnough)) {
      break;
    }
    if (width >= 2 * this->column_grain && width >= height) {
      ++columns;
    } else if (height >= 2 * row_grain) {
      ++rows;
    } else {
      break;
    }
  }
}

int64_t strip_bytes() {
  constexpr int64_t kLeastCache = 32 << 10;  // also for a system that does not say
  static int64_t known = 0;
  int64_t bytes = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (bytes == 0) {
    bytes = larger(sysconf(_SC_LEVEL1_DCACHE_SIZE), kLeastCache) / 4 * 3;
    __atomic_store_n(&known, bytes, __ATOMIC_RELAXED);
  }
  return bytes;
}

}  // namespace symtrace::rt
