#include "runtime/kernels/gemm/blocked.h"

#include "runtime/common/strided.h"
#include "runtime/kernels/micro/tile.h"

namespace symtrace::rt {
namespace {

int64_t batch_offset(const MatMulArguments& arguments, const Strided& operand, int64_t matrix) {
  return Odometer<kMostBatchAxes>(arguments.batch, arguments.batch_axes, matrix)
      .offset(operand.strides);
}

struct Grid {
  int64_t rows;
  int64_t columns;
};

/// Blocks as large as the cache allows, unless more are needed to keep the threads evenly busy.
Grid choose_grid(const MatMulArguments& arguments, int64_t matrices, int64_t threads) {
  constexpr int64_t kLeastPerThread = 2;
  constexpr int64_t kEvenEnough = 16;
  Grid grid{ceil_div(arguments.rows, kBlockRows), ceil_div(arguments.columns, kBlockColumns)};
  while (threads > 1) {
    const int64_t tasks = matrices * grid.rows * grid.columns;
    const int64_t rows = arguments.rows / grid.rows;
    const int64_t columns = arguments.columns / grid.columns;
    // Each task copies its rows, so narrow ones cost more than a finer balance gains.
    const int64_t per_thread = columns < kBlockColumns && rows > kTileRows ? 1 : kLeastPerThread;
    if (tasks >= threads * (tasks % threads == 0 ? per_thread : kEvenEnough)) {
      break;
    }
    if (columns >= 2 * kPanel && columns >= rows) {
      ++grid.columns;
    } else if (rows >= 2 * kTileRows) {
      ++grid.rows;
    } else {
      break;
    }
  }
  return grid;
}

/// One task: a block of the result, over the whole depth.
class BlockProduct {
 public:
  BlockProduct(const MatMulArguments& arguments, int64_t matrix, Range rows, Range columns,
               void* scratch)
      : arguments_(arguments),
        matrix_(matrix),
        rows_(rows),
        columns_(columns),
        panels_(ceil_div(columns.count, kPanel)),
        // The extra panel keeps a tile's rows out of each other's cache sets.
        result_step_((panels_ + 1) * kPanel),
        right_buffer_(static_cast<float*>(scratch)),
        result_(right_buffer_ + kMostPanels * kPanel * kBlockDepth),
        interleaved_(result_ + rows.count * result_step_),
        left_buffer_(interleaved_ + rows.count * kBlockDepth) {}

  void run(LeftFactor left) const {
    // The sizes alone decide the blocks of the depth, and so the order of additions.
    // One tile uses each weight once, so there is nothing to keep in the cache, and a whole panel
    // is one stream.
    const bool streams =
        arguments_.rows <= kTileRows && arguments_.right_is_packed &&
        arguments_.rows * (arguments_.depth + 2 * kPanel) <= kBlockRows * kBlockDepth;
    const int64_t parts = streams ? 1 : larger(1, ceil_div(arguments_.depth, kBlockDepth));
    for (int64_t part = 0; part < parts; ++part) {
      const Range depth = part_of(arguments_.depth, kPanel, parts, part);
      const int64_t step = round_up(depth.count, kPanel) | kPanel;
      multiply_part(left.block(left.source, matrix_, rows_, depth, left_buffer_, step), depth);
    }
    const Block block{
        result_,     result_step_,   arguments_.first_row + matrix_ * arguments_.rows + rows_.first,
        rows_.count, columns_.first, columns_.count};
    arguments_.epilogue.apply(arguments_.epilogue.arguments, block);
  }

 private:
  void multiply_part(FloatRows left, Range depth) const {
    constexpr int64_t kPanelsThatRepayCopying = 5;
    const int64_t width = panels_for(rows_.count);
    const bool interleaves = rows_.count > kTileRows && panels_ >= kPanelsThatRepayCopying;
    if (interleaves) {
      interleave(interleaved_, left.data, left.row_step, rows_.count, depth.count);
      left.data = interleaved_;
    }
    for (int64_t panel = 0; panel < panels_; panel += width) {
      const int64_t panels = smaller(width, panels_ - panel);
      Strip strip{.left = left.data,
                  .left_row_step = left.row_step,
                  .left_depth_step = 1,
                  .right = right_buffer_,

                  .right_panel_step = depth.count * kPanel,
                  .result = result_ + panel * kPanel,
                  .result_row_step = result_step_,
                  .depth = depth.count,
                  .accumulate = depth.first > 0,
                  .upcoming = nullptr,
                  .is_interleaved = interleaves};
      // Narrow weights are widened in registers if one tile uses them, and else once for all the
      // tiles.
      if (arguments_.right_is_packed &&
          (arguments_.right.dtype == DType::F32 || rows_.count <= kTileRows)) {
        const auto weights = [&](int64_t offset) {
          return static_cast<const char*>(arguments_.right.data) +
                 offset * size_of(arguments_.right.dtype);
        };
        strip.right_dtype = arguments_.right.dtype;
        const int64_t next_depth = depth.first + depth.count;
        strip.right = weights(packed_offset(panel, depth.first));
        strip.right_panel_step = arguments_.depth * kPanel;
        // After this block's last strip, the next block's first is as good a guess as any.
        const bool wraps = panel + panels == panels_ && next_depth < arguments_.depth;
        strip.upcoming = weights(wraps ? packed_offset(0, next_depth)
                                       : packed_offset(panel + panels, depth.first));
      } else {
        for (int64_t index = 0; index < panels; ++index) {
          copy_panel(right_buffer_ + index * strip.right_panel_step, panel + index, depth);
        }
      }
      multiply(strip, rows_.count, panels);
    }
  }

  int64_t packed_offset(int64_t panel, int64_t depth) const {
    return (columns_.first + panel * kPanel) * arguments_.depth + depth * kPanel;
  }

  void copy_panel(float* to, int64_t panel, Range depth) const {
    const Strided& right = arguments_.right;
    if (arguments_.right_is_packed) {
      widen_rows(to, 0, right, packed_offset(panel, depth.first), 0, 1, 1, depth.count * kPanel);
      return;
    }
    const int64_t* steps = right.strides + arguments_.batch_axes;
    const int64_t column = columns_.first + panel * kPanel;
    const int64_t columns = smaller(kPanel, arguments_.columns - column);
    if (columns < kPanel) {
      __builtin_memset(to, 0, static_cast<size_t>(depth.count * kPanel) * sizeof(float));
    }
    const int64_t offset =
        batch_offset(arguments_, right, matrix_) + depth.first * steps[0] + column * steps[1];
    widen_rows(to, kPanel, right, offset, steps[0], steps[1], depth.count, columns);
  }

  const MatMulArguments& arguments_;
  int64_t matrix_;
  Range rows_;
  Range columns_;
  int64_t panels_;
  int64_t result_step_;
  float* right_buffer_;
  float* result_;
  float* interleaved_;
  float* left_buffer_;
};

FloatRows matrix_block(const void* source, int64_t matrix, Range rows, Range depth, float* buffer,
                       int64_t step) {
  const auto& arguments = *static_cast<const MatMulArguments*>(source);
  const Strided& left = arguments.left;
  const int64_t* steps = left.strides + arguments.batch_axes;
  const int64_t offset =
      batch_offset(arguments, left, matrix) + rows.first * steps[0] + depth.first * steps[1];
  if (left.dtype == DType::F32 && steps[1] == 1) {
    return {static_cast<const float*>(left.data) + offset, steps[0]};
  }
  widen_rows(buffer, step, left, offset, steps[0], steps[1], rows.count, depth.count);
  return {buffer, step};
}

}  // namespace

void blocked_product(const Workers& workers, const MatMulArguments& arguments, LeftFactor left) {
  const int64_t matrices = element_count(arguments.batch, arguments.batch_axes);
  if (matrices == 0 || arguments.rows == 0 || arguments.columns == 0) {
    return;
  }
  // With few rows, the time goes into reading the right factor.
  const double work = static_cast<double>(matrices * arguments.columns) *
                      static_cast<double>(arguments.depth) *
                      larger_real(static_cast<double>(arguments.rows) / 4, 1);
  const int64_t threads = workers.useful(work);
  const Grid grid = choose_grid(arguments, matrices, threads);
  workers.run(threads, matrices * grid.rows * grid.columns, [&](int64_t task, void* scratch) {
    const int64_t band = task / grid.columns;
    const Range rows = part_of(arguments.rows, kTileRows, grid.rows, band % grid.rows);
    const Range columns = part_of(arguments.columns, kPanel, grid.columns, task % grid.columns);
    BlockProduct(arguments, band / grid.rows, rows, columns, scratch).run(left);
  });
}

void grouped_matmul(const Workers& workers, const MatMulArguments& arguments, const int64_t* ends,
                    int64_t groups) {
  const auto advanced = [](Strided operand, int64_t elements) {
    operand.data = static_cast<const char*>(operand.data) + elements * size_of(operand.dtype);
    return operand;
  };
  const int64_t column_step =
      arguments.right_is_packed ? arguments.depth : arguments.right.strides[1];
  MatMulArguments part = arguments;
  for (int64_t group = 0; group <= groups; ++group, part.first_row += part.rows) {
    const int64_t end = group < groups ? smaller(ends[group], arguments.rows) : arguments.rows;
    part.rows = larger(end - part.first_row, 0);
    part.depth = group < groups ? arguments.depth : 0;
    part.left = advanced(arguments.left, part.first_row * arguments.left.strides[0]);
    part.right = advanced(arguments.right, group % groups * arguments.columns * column_step);
    matmul(workers, part);
  }
}

void matmul(const Workers& workers, const MatMulArguments& arguments) {
  blocked_product(workers, arguments, {&arguments, matrix_block});
}

}  // namespace symtrace::rt
