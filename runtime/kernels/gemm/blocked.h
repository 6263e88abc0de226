// The block driver: how every product by panels is cut into tasks, and how a task walks its block.
//
// What differs between f32, bf16, int8, int4 and AMX is the Tile, a class with these members:
//
//   Element                          of the left factor and the result: float, or double
//   kBand                            it writes whole bands of this many rows
//   static Cutting cutting(product)  what its tasks should look like
//   Tile(product, task, memory)      takes its buffers from `memory`
//   Walk walk()                      how this task takes the depth and the panels
//   Rows pack(rows, depth)           lays out a part of the left factor, or leaves it where it is
//   void multiply(pass)              sums one strip over one part, finishing each group
//   void release()                   after the last pass
//
// A tile sums in an order that depends on the depth alone. So rows, threads and caches decide the
// blocks, and change no bit of the result.
#pragma once

#include "runtime/common/strided.h"
#include "runtime/kernels/gemm/gemm.h"
#include "runtime/kernels/scratch.h"

namespace symtrace::rt {

template <class T>
struct Rows {
  const T* data;
  int64_t row_step;
};

/// The left factor, which need not exist as a matrix. Narrow elements travel as 32-bit words.
template <class T>
struct LeftFactor {
  const void* source;
  /// Gives a block: where it lies, or copied to `buffer` with rows `step` apart.
  Rows<T> (*block)(const void* source, int64_t matrix, Range rows, Range depth, T* buffer,
                   int64_t step);
  /// Whether `block` never copies.
  bool is_in_place = false;
};

/// What all tasks of a product share.
struct Product {
  const MatMulArguments& arguments;
  int64_t l1_bytes;
};

/// A block of the result, over the whole depth.
struct BlockTask {
  int64_t matrix;
  Range rows;
  Range columns;
};

/// What a tile asks of the tasks.
struct Cutting {
  int64_t row_grain;
  /// Kept to while there are enough tasks.
  int64_t column_grain;
  /// Whether each task copies its rows, so that narrow tasks cost more.
  bool packs_rows;
  /// Whether the rows are so few that the time goes into reading the weights.
  bool streams;
};

/// How a task takes the depth, in the tile's own unit, and the panels.
struct Walk {
  int64_t depth;
  /// Parts start at multiples of it.
  int64_t grain;
  int64_t parts;
  /// Elements of the left factor in a unit.
  int64_t unit;
  /// The panels of a strip.
  int64_t width;
  /// Whether a strip's panels lie far apart, so that each continues a long stream through memory.
  /// That needs the whole depth in one part.
  bool streams;
};

/// One strip of a block, over one part of the depth.
template <class T>
struct Pass {
  Rows<T> left;
  Range depth;
  /// The first of `panels`, which are `spacing` panels apart here and in the result.
  int64_t column;
  int64_t panels;
  int64_t spacing;
  T* result;
  int64_t result_step;
  /// Where the next pass starts, for fetching its weights meanwhile.
  int64_t next_column;
  int64_t next_depth;
};

/// How a product is cut into tasks: blocks as large as the cache allows, unless more are needed to
/// keep the threads evenly busy.
class Grid {
 public:
  Grid(const Workers& workers, const MatMulArguments& arguments, Cutting cutting);

  int64_t threads() const { return threads_; }
  int64_t tasks() const { return matrices_ * bands_ * strips_; }
  BlockTask task(int64_t index) const;

 private:
  void cut_for_streams();
  void cut_narrow();
  void cut_evenly();

  const MatMulArguments& arguments_;
  int64_t row_grain_;
  int64_t column_grain_;
  int64_t least_grain_;
  int64_t matrices_;
  int64_t bands_;
  int64_t strips_;
  int64_t threads_;
};

/// Whether the left buffer holds so many rows of `elements`.
inline bool fits_left_buffer(int64_t rows, int64_t elements) {
  return rows * (elements + 2 * kPanel) <= kBlockRows * kBlockDepth;
}

/// For what another core has just written. Its lines then come together, and not one by one.
inline void fetch_all(const void* start, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kAlignment) {
    __builtin_prefetch(static_cast<const char*>(start) + at);
  }
}

template <class Tile, class T = typename Tile::Element>
void multiply_block(const Product& product, LeftFactor<T> left, const BlockTask& task,
                    void* scratch) {
  constexpr int64_t kPartsBetweenStops = 8;
  const MatMulArguments& arguments = product.arguments;
  fetch_all(arguments.epilogue.arguments, 2 * kAlignment);
  const int64_t matrix = task.matrix;
  const Range rows = task.rows;
  const Range columns = task.columns;
  const int64_t panels = ceil_div(columns.count, kPanel);
  // An odd number of panels keeps a tile's rows out of each other's cache sets.
  const int64_t result_step = (panels | 1) * kPanel;
  Scratch memory(scratch);
  T* const result = memory.take<T>(round_up(rows.count, Tile::kBand) * result_step);
  const Tile tile(product, task, memory);
  const Walk walk = tile.walk();
  const int64_t spread = walk.streams ? panels / walk.width : 0;
  for (int64_t part = 0; part < walk.parts; ++part) {
    if (part % kPartsBetweenStops == kPartsBetweenStops - 1) {
      stop_point();
    }
    const Range depth = part_of(walk.depth, walk.grain, walk.parts, part);
    const Range elements{depth.first * walk.unit, depth.count * walk.unit};
    const Rows<T> packed =
        tile.pack(left.block(left.source, matrix, rows, elements, memory.rest<T>(),
                             round_up(elements.count, kPanel) | kPanel),
                  depth);
    const auto pass = [&](int64_t panel, int64_t count, int64_t spacing) {
      // After this block's last strip, the next block's first is as good a guess as any.
      const bool wraps = panel + count == panels && part + 1 < walk.parts;
      tile.multiply({packed, depth, columns.first + panel * kPanel, count, spacing,
                     result + panel * kPanel, result_step,
                     columns.first + (wraps ? 0 : panel + count) * kPanel,
                     depth.first + (wraps ? depth.count : 0)});
    };
    for (int64_t panel = 0; panel < spread; ++panel) {
      pass(panel, walk.width, spread);
    }
    for (int64_t panel = spread * walk.width; panel < panels; panel += walk.width) {
      pass(panel, smaller(walk.width, panels - panel), 1);
    }
  }
  tile.release();
  if (walk.parts == 0) {
    __builtin_memset(result, 0, static_cast<size_t>(rows.count * result_step) * sizeof(T));
  }
  arguments.epilogue.apply(
      arguments.epilogue.arguments,
      {result, result_step, arguments.first_row + matrix * arguments.rows + rows.first, rows.count,
       columns.first, columns.count});
}

/// `arguments.left` is read only through `left`.
template <class Tile>
void multiply_blocks(const Workers& workers, const MatMulArguments& arguments,
                     LeftFactor<typename Tile::Element> left) {
  const Product product{arguments, workers.l1_bytes()};
  Cutting cutting = Tile::cutting(product);
  cutting.packs_rows = cutting.packs_rows || !left.is_in_place;
  const Grid grid(workers, arguments, cutting);
  workers.run(grid.threads(), grid.tasks(), [&](int64_t index, void* scratch) {
    fetch_all(&arguments, sizeof arguments);
    multiply_block<Tile>(product, left, grid.task(index), scratch);
  });
}

/// Where one of the batch's matrices starts.
inline int64_t batch_offset(const MatMulArguments& arguments, const Strided& operand,
                            int64_t matrix) {
  return Odometer<kMostBatchAxes>(arguments.batch, arguments.batch_axes, matrix)
      .offset(operand.strides);
}

}  // namespace symtrace::rt
