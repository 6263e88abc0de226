#include "runtime/kernels/gemm/blocked.h"

#include "runtime/kernels/micro/copy.h"

namespace symtrace::rt {
namespace {

/// One task: a block of the result, over the whole depth.
template <class Storage, bool kIsPacked>
class BlockProduct {
 public:
  using T = Sum<Storage>;
  static constexpr int64_t kRows = TileShape<T>::kRows;

  BlockProduct(const MatMulArguments& arguments, int64_t matrix, Range rows, Range columns,
               PanelReader<T> read_panel, void* scratch)
      : arguments_(arguments),
        read_panel_(read_panel),
        matrix_(matrix),
        rows_(rows),
        columns_(columns),
        panels_(ceil_div(columns.count, kPanel)),
        // The extra panel keeps a tile's rows out of each other's cache sets.
        result_step_((panels_ + 1) * kPanel),
        right_buffer_(static_cast<T*>(scratch)),
        result_(right_buffer_ + kMostPanels * kPanel * kBlockDepth),
        interleaved_(result_ + rows.count * result_step_),
        left_buffer_(interleaved_ + rows.count * kBlockDepth) {}

  void run(LeftFactor<T> left) const {
    const int64_t parts = depth_parts<T>(arguments_);
    const bool is_one_tile =
        rows_.count <= kRows &&
        rows_.count * (arguments_.depth + 2 * kPanel) <= kBlockRows * kBlockDepth;
    kIsPacked&& is_one_tile ? stream_panels(left, parts) : multiply_parts(left, parts);
    const Block block{
        result_,     result_step_,   arguments_.first_row + matrix_ * arguments_.rows + rows_.first,
        rows_.count, columns_.first, columns_.count};
    arguments_.epilogue.apply(arguments_.epilogue.arguments, block);
  }

 private:
  Rows<T> left_block(LeftFactor<T> left, Range depth) const {
    return left.block(left.source, matrix_, rows_, depth, left_buffer_,
                      round_up(depth.count, kPanel) | kPanel);
  }

  /// One tile uses each weight once, so there is nothing to keep in the cache, and a whole panel is
  /// one stream.
  void stream_panels(LeftFactor<T> left, int64_t parts) const {
    const Rows<T> whole = left_block(left, {0, arguments_.depth});
    for (int64_t panel = 0; panel < panels_; panel += width()) {
      for (int64_t part = 0; part < parts; ++part) {
        const Range depth = part_of(arguments_.depth, kPanel, parts, part);
        multiply_strip({whole.data + depth.first, whole.row_step}, depth, panel, false);
      }
    }
  }

  void multiply_parts(LeftFactor<T> left, int64_t parts) const {
    constexpr int64_t kPartsBetweenStops = 8;
    constexpr int64_t kPanelsThatRepayCopying = 5;
    const bool interleaves = rows_.count > kRows && panels_ >= kPanelsThatRepayCopying &&
                             !streams_from_second_cache() && can_interleave<T>(rows_.count);
    for (int64_t part = 0; part < parts; ++part) {
      if (part % kPartsBetweenStops == kPartsBetweenStops - 1) {
        stop_point();
      }
      const Range depth = part_of(arguments_.depth, kPanel, parts, part);
      Rows<T> block = left_block(left, depth);
      if (interleaves) {
        interleave(interleaved_, block.data, block.row_step, rows_.count, depth.count);
        block.data = interleaved_;
      }
      for (int64_t panel = 0; panel < panels_; panel += width()) {
        multiply_strip(block, depth, panel, interleaves);
      }
    }
  }

  int64_t width() const { return TileShape<T>::panels_for(rows_.count); }

  void multiply_strip(Rows<T> left, Range depth, int64_t panel, bool is_interleaved) const {
    constexpr int64_t kLead = 1 << 10;
    const int64_t panels = smaller(width(), panels_ - panel);
    const auto strip_of = [&]<class Right>(const Right* right, int64_t panel_step,
                                           const Right* upcoming) {
      return Strip<Right>{left.data,    left.row_step, 1,
                          right,        panel_step,    result_ + panel * kPanel,
                          result_step_, depth.count,   depth.first > 0,
                          upcoming};
    };
    const auto multiply_wide = [&](const Strip<T>& strip) {
      is_interleaved ? multiply<Layout::Interleaved>(strip, rows_.count, panels)
                     : multiply<Layout::Strided>(strip, rows_.count, panels);
    };
    if constexpr (kIsPacked) {
      // After this block's last strip, the next block's first is as good a guess as any.
      const int64_t next_depth = depth.first + depth.count;
      const bool wraps = panel + panels == panels_ && next_depth < arguments_.depth;
      const Storage* const next =
          wraps ? packed(0, next_depth) : packed(panel + panels, depth.first);
      // A single tile fetches just ahead of itself, which keeps to as few streams as it reads.
      const Strip<Storage> strip = strip_of(
          packed(panel, depth.first), arguments_.depth * kPanel,
          rows_.count <= kRows ? packed(panel, depth.first) + kLead / sizeof(Storage) : next);
      // Narrow weights are widened in registers if one tile uses them, and else once for all.
      if constexpr (std::is_same_v<Storage, T>) {
        return multiply_wide(strip);
      } else if (rows_.count <= kRows) {
        return multiply<Layout::Strided>(strip, rows_.count, panels);
      }
    }
    for (int64_t index = 0; index < panels; ++index) {
      copy_panel(right_buffer_ + index * depth.count * kPanel, panel + index, depth);
    }
    multiply_wide(strip_of(static_cast<const T*>(right_buffer_), depth.count * kPanel,
                           static_cast<const T*>(nullptr)));
  }

  const Storage* packed(int64_t panel, int64_t depth) const {
    return static_cast<const Storage*>(arguments_.right.data) +
           (columns_.first + panel * kPanel) * arguments_.depth + depth * kPanel;
  }

  void copy_panel(T* to, int64_t panel, Range depth) const {
    if constexpr (kIsPacked) {
      const Storage* from = packed(panel, depth.first);
      for (int64_t at = 0; at < depth.count * kPanel; at += kLanes) {
        store(to + at, load_floats(from + at));
      }
    } else if (read_panel_ != nullptr) {
      read_panel_(arguments_, to, columns_.first + panel * kPanel, depth);
    } else {
      const Strided& right = arguments_.right;
      const int64_t* steps = right.strides + arguments_.batch_axes;
      const int64_t column = columns_.first + panel * kPanel;
      const int64_t columns = smaller(kPanel, arguments_.columns - column);
      if (columns < kPanel) {
        __builtin_memset(to, 0, static_cast<size_t>(depth.count * kPanel) * sizeof(T));
      }
      const int64_t offset =
          batch_offset(arguments_, right, matrix_) + depth.first * steps[0] + column * steps[1];
      widen_rows(to, kPanel, {right, offset, steps[0], steps[1], depth.count, columns});
    }
  }

  const MatMulArguments& arguments_;
  PanelReader<T> read_panel_;
  int64_t matrix_;
  Range rows_;
  Range columns_;
  int64_t panels_;
  int64_t result_step_;
  T* right_buffer_;
  T* result_;
  T* interleaved_;
  T* left_buffer_;
};

template <class T>
bool is_dense_along_depth(const MatMulArguments& arguments) {
  return size_of(arguments.left.dtype) == sizeof(T) &&
         arguments.left.strides[arguments.batch_axes + 1] == 1;
}

}  // namespace

template <class T>
Rows<T> matrix_block(const void* source, int64_t matrix, Range rows, Range depth, T* buffer,
                     int64_t step) {
  const auto& arguments = *static_cast<const MatMulArguments*>(source);
  const Strided& left = arguments.left;
  const int64_t* steps = left.strides + arguments.batch_axes;
  const int64_t offset =
      batch_offset(arguments, left, matrix) + rows.first * steps[0] + depth.first * steps[1];
  if (is_dense_along_depth<T>(arguments)) {
    return {static_cast<const T*>(left.data) + offset, steps[0]};
  }
  widen_rows(buffer, step, {left, offset, steps[0], steps[1], rows.count, depth.count});
  return {buffer, step};
}

template <class Storage, bool kIsPacked>
void blocked_product(const Workers& workers, const MatMulArguments& arguments,
                     LeftFactor<Sum<Storage>> left, PanelReader<Sum<Storage>> read_panel) {
  const bool is_in_place =
      left.block == matrix_block<Sum<Storage>> && is_dense_along_depth<Sum<Storage>>(arguments);
  const bool interleaves = arguments.rows > kTileRows && !streams_from_second_cache();
  Grid(workers, arguments, kPanel, !is_in_place || interleaves)
      .run(workers, arguments, [&](int64_t matrix, Range rows, Range columns, void* scratch) {
        BlockProduct<Storage, kIsPacked>(arguments, matrix, rows, columns, read_panel, scratch)
            .run(left);
      });
}

template <class Storage>
void packed_product(const Workers& workers, const MatMulArguments& arguments) {
  blocked_product<Storage, true>(workers, arguments, {&arguments, matrix_block<Sum<Storage>>});
}

template <class T>
void strided_product(const Workers& workers, const MatMulArguments& arguments) {
  blocked_product<T, false>(workers, arguments, {&arguments, matrix_block<T>});
}

void for_each_group(const Workers& workers, const MatMulArguments& arguments, ProductKernel kernel,
                    int64_t column_step) {
  const auto advanced = [](Strided operand, int64_t elements) {
    operand.data = static_cast<const char*>(operand.data) + elements * size_of(operand.dtype);
    return operand;
  };
  const int64_t groups = arguments.groups;
  MatMulArguments part = arguments;
  for (int64_t group = 0; group <= groups; ++group, part.first_row += part.rows) {
    const int64_t end =
        group < groups ? smaller(arguments.ends[group], arguments.rows) : arguments.rows;
    part.rows = larger(end - part.first_row, 0);
    part.depth = group < groups ? arguments.depth : 0;
    part.left = advanced(arguments.left, part.first_row * arguments.left.strides[0]);
    part.right = advanced(arguments.right, group % groups * arguments.columns * column_step);
    kernel(workers, part);
  }
}

#define SYMTRACE_PACKED(Storage)                                                 \
  template void packed_product<Storage>(const Workers&, const MatMulArguments&); \
  template void blocked_product<Storage, true>(                                  \
      const Workers&, const MatMulArguments&, LeftFactor<Sum<Storage>>, PanelReader<Sum<Storage>>)
SYMTRACE_PACKED(float);
SYMTRACE_PACKED(BFloat16);
SYMTRACE_PACKED(Float16);
SYMTRACE_PACKED(int8_t);
SYMTRACE_PACKED(double);
#undef SYMTRACE_PACKED
template void blocked_product<float, false>(const Workers&, const MatMulArguments&,
                                            LeftFactor<float>, PanelReader<float>);
template Rows<float> matrix_block(const void*, int64_t, Range, Range, float*, int64_t);
template void strided_product<float>(const Workers&, const MatMulArguments&);
template void strided_product<double>(const Workers&, const MatMulArguments&);

}  // namespace symtrace::rt
