// The blocked, threaded matrix product behind products and convolutions.
#pragma once

#include "runtime/common/strided.h"
#include "runtime/kernels/micro/tile.h"

namespace symtrace::rt {

template <class T>
struct Rows {
  const T* data;
  int64_t row_step;
};

/// The left factor, which need not exist as a matrix.
template <class T>
struct LeftFactor {
  const void* source;
  /// Gives a block: where it lies, or copied to `buffer` with rows `step` apart.
  Rows<T> (*block)(const void* source, int64_t matrix, Range rows, Range depth, T* buffer,
                   int64_t step);
};

/// The block of `arguments.left`, where `source` is the MatMulArguments.
template <class T>
Rows<T> matrix_block(const void* source, int64_t matrix, Range rows, Range depth, T* buffer,
                     int64_t step);

/// Writes part of the right factor's panel that starts at `column`, as [depth, kPanel].
template <class T>
using PanelReader = void (*)(const MatMulArguments& arguments, T* to, int64_t column, Range depth);

/// `arguments.left` is not read. Unless it is packed, the right factor is copied a strip at a time,
/// and Storage is the type that it is copied to.
template <class Storage, bool kIsPacked>
void blocked_product(const Workers& workers, const MatMulArguments& arguments,
                     LeftFactor<Sum<Storage>> left, PanelReader<Sum<Storage>> read_panel = nullptr);

/// How a product is cut into tasks: blocks as large as the cache allows, unless more are needed to
/// keep the threads evenly busy. Tasks that do not copy their rows lose nothing by being narrow.
struct Grid {
  Grid(const Workers& workers, const MatMulArguments& arguments, int64_t column_grain,
       bool copies_rows = true, int64_t row_grain = kTileRows);

  /// Calls `task(matrix, rows, columns, scratch)` for each block.
  template <class Task>
  void run(const Workers& workers, const MatMulArguments& arguments, const Task& task) const {
    workers.run(threads, matrices * rows * columns, [&](int64_t index, void* scratch) {
      const int64_t band = index / columns;
      task(band / rows, part_of(arguments.rows, row_grain, rows, band % rows),
           part_of(arguments.columns, column_grain, columns, index % columns), scratch);
    });
  }

  int64_t row_grain;
  int64_t column_grain;
  int64_t matrices;
  int64_t rows;
  int64_t columns;
  int64_t threads;
};

/// What a strip of the right factor may take of the first cache. With AVX-512 on Skylake, one that
/// stays there is an eighth quicker than one in the second.
int64_t strip_bytes();
/// Whether tiles do as well to read both factors where they lie, in the second cache. That comes
/// with a first cache of 48 KB: on Zen 5 it is a twelfth quicker than copying for the first.
inline bool streams_from_second_cache() {
  return kLanes == 16 && strip_bytes() > (32 << 10);
}

/// Into how many parts the depth is cut, so that a strip stays in the cache. Each is summed from
/// zero. The rows have no say in it, so a row has the same bits alone as among any others.
template <class T>
int64_t depth_parts(const MatMulArguments& arguments) {
  const int64_t panels = smaller(TileShape<T>::panels_for(TileShape<T>::kRows),
                                 larger(1, ceil_div(arguments.columns, kPanel)));
  const int64_t in_cache = strip_bytes() / (panels * kPanel * int64_t{sizeof(T)});
  const int64_t most = streams_from_second_cache() ? kBlockDepth : smaller(kBlockDepth, in_cache);
  return larger(1, ceil_div(arguments.depth, most));
}

/// Where one of the batch's matrices starts.
inline int64_t batch_offset(const MatMulArguments& arguments, const Strided& operand,
                            int64_t matrix) {
  return Odometer<kMostBatchAxes>(arguments.batch, arguments.batch_axes, matrix)
      .offset(operand.strides);
}

}  // namespace symtrace::rt
