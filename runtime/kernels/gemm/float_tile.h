// The block driver's tile for sums in f32 or f64, over the way in which it comes by its panels.
#pragma once

#include "runtime/kernels/gemm/blocked.h"
#include "runtime/kernels/micro/tile.h"

namespace symtrace::rt {

/// `arguments.left`, of any strides and any float type that T can hold.
template <class T>
LeftFactor<T> left_matrix(const MatMulArguments& arguments);

/// `packed_product`, with another left factor.
template <class Storage>
void blocked_product(const Workers& workers, const MatMulArguments& arguments,
                     LeftFactor<Sum<Storage>> left);

/// The depth is summed in groups, each from zero, which keeps the error of a long sum small.
struct SumGroups {
  explicit SumGroups(int64_t depth, int64_t grain = kPanel)
      : depth(depth), grain(grain), count(ceil_div(depth, kBlockDepth / grain * grain)) {}

  Range operator[](int64_t index) const { return part_of(depth, grain, count, index); }

  int64_t depth;
  int64_t grain;
  int64_t count;
};

/// Panels says how the right factor is stored:
///
///   Storage      the type in which `at(arguments, column, depth)` finds a panel, or void if
///                panels exist only as copies
///   copy(arguments, matrix, to, column, depth)   writes part of a panel as [depth, kPanel] of T
///   copy_scales(arguments, to, step, column, depth)   if the copy is of integers: writes a row of
///                scales for each group of the packing, and those groups are then what is summed
template <class T, class Panels>
class FloatTile {
 public:
  using Element = T;
  static constexpr int64_t kBand = 1;

  static Cutting cutting(const Product& product) {
    const int64_t rows = product.arguments.rows;
    return {kRows, kPanel, rows > kRows && !reads_second_cache(product.l1_bytes),
            streams(product.arguments, rows)};
  }

  FloatTile(const Product& product, const BlockTask& task, Scratch& memory)
      : arguments_(product.arguments),
        matrix_(task.matrix),
        rows_(task.rows.count),
        width_(TileShape<T>::panels_for(rows_)),
        groups_(arguments_.depth, kIsScaled ? arguments_.packing.group : kPanel),
        streams_(streams(arguments_, rows_)),
        deepest_(rows_ <= kRows ? kBlockDepth : deepest_slice(product.l1_bytes)),
        interleaves_(rows_ > kRows && task.columns.count > kColumnsThatRepayCopying &&
                     !reads_second_cache(product.l1_bytes) && can_interleave<T>(rows_)),
        copied_(memory.take<T>(streams_ ? 0 : width_ * kPanel * deepest_)),
        scales_(memory.take<float>(kIsScaled ? deepest_ / groups_.grain * width_ * kPanel : 0)),
        begun_(memory.take<T>(!kIsScaled && deepest_ < kBlockDepth ? rows_ * width_ * kPanel : 0)),
        interleaved_(memory.take<T>(interleaves_ ? rows_ * kBlockDepth : 0)) {}

  Walk walk() const {
    return {.depth = groups_.depth,
            .grain = groups_.grain,
            .parts = streams_ ? smaller(groups_.count, 1) : groups_.count,
            .unit = 1,
            .width = width_,
            .streams = streams_};
  }

  Rows<T> pack(Rows<T> left, Range depth) const {
    if (!interleaves_) {
      return left;
    }
    for_each_slice(depth.count, [&](Range slice) {
      interleave(interleaved_ + slice.first * rows_, left.data + slice.first, left.row_step, rows_,
                 slice.count);
    });
    return {interleaved_, 0};
  }

  void multiply(const Pass<T>& pass) const {
    if constexpr (kIsPacked) {
      if (streams_) {
        return stream(pass);
      }
    }
    for_each_slice(pass.depth.count, [&](Range slice) { multiply_slice(pass, slice); });
  }

  void release() const {}

 private:
  using Storage = typename Panels::Storage;
  static constexpr bool kIsPacked = !std::is_void_v<Storage>;
  static constexpr bool kIsScaled = requires { &Panels::copy_scales; };
  static constexpr int64_t kRows = TileShape<T>::kRows;
  static constexpr int64_t kColumnsThatRepayCopying = 4 * kPanel;
  static constexpr int64_t kMostTilesNearMemory = 5;

  /// One tile uses each weight once, so there is nothing to keep in a cache.
  static bool streams(const MatMulArguments& arguments, int64_t rows) {
    return kIsPacked && rows <= kRows && fits_left_buffer(rows, arguments.depth);
  }

  /// Whether tiles do as well to read both factors where they lie, in the second cache. That comes
  /// with a first cache of 48 KB: on Zen 5 it is a twelfth quicker than copying for the first. On
  /// Skylake, a strip that stays in the first is an eighth quicker.
  static bool reads_second_cache(int64_t l1_bytes) { return kLanes == 16 && l1_bytes > (32 << 10); }

  /// The first cache is to hold a strip, the rows of this tile, and those of the next. A few tiles
  /// wait for memory as much as for arithmetic, and overlap the two best if it holds three slices.
  int64_t deepest_slice(int64_t l1_bytes) const {
    const bool is_near_memory = std::is_same_v<Storage, T> && rows_ <= kMostTilesNearMemory * kRows;
    if (!is_near_memory && reads_second_cache(l1_bytes)) {
      return kBlockDepth;
    }
    const int64_t step =
        is_near_memory ? 3 * width_ * kPanel : (width_ * kPanel + 2 * kRows) * 16 / 15;
    const int64_t fitting = smaller(l1_bytes / (step * int64_t{sizeof(T)}), kBlockDepth);
    return larger(fitting / groups_.grain, 1) * groups_.grain;
  }

  template <class Visit>
  void for_each_slice(int64_t depth, const Visit& visit) const {
    const int64_t slices = depth <= deepest_ ? 1 : ceil_div(depth, deepest_);
    for (int64_t index = 0; index < slices; ++index) {
      visit(part_of(depth, groups_.grain, slices, index));
    }
  }

  /// Narrow weights are widened in registers. The tile fetches just ahead of itself.
  void stream(const Pass<T>& pass) const {
    constexpr int64_t kLead = 1 << 10;
    for (int64_t index = 0; index < groups_.count; ++index) {
      const Range group = groups_[index];
      const Storage* const right = Panels::at(arguments_, pass.column, group.first);
      rt::multiply<Layout::Strided>(
          Strip<Storage>{pass.left.data + group.first, pass.left.row_step, 1, right,
                         pass.spacing * groups_.depth * kPanel, pass.result, pass.result_step,
                         group.count, index > 0, right + kLead / sizeof(Storage),
                         pass.spacing * kPanel},
          rows_, pass.panels);
    }
  }

  /// A group that is too deep for the cache goes on from the sums that the slice before it left.
  void multiply_slice(const Pass<T>& pass, Range slice) const {
    const Range depth{pass.depth.first + slice.first, slice.count};
    const bool is_last = kIsScaled || slice.first + slice.count == pass.depth.count;
    Strip<T> strip{.left = pass.left.data + slice.first * (interleaves_ ? rows_ : 1),
                   .left_row_step = pass.left.row_step,
                   .left_depth_step = 1,
                   .right = copied_,
                   .right_panel_step = depth.count * kPanel,
                   .result = is_last ? pass.result : begun_,
                   .result_row_step = is_last ? pass.result_step : pass.panels * kPanel,
                   .depth = depth.count,
                   .accumulate = is_last && (kIsScaled ? depth : pass.depth).first > 0,
                   .upcoming = nullptr,
                   .begun = slice.first > 0 ? begun_ : nullptr};
    if constexpr (std::is_same_v<Storage, T>) {
      strip.right = Panels::at(arguments_, pass.column, depth.first);
      strip.right_panel_step = groups_.depth * kPanel;
      strip.upcoming = is_last ? Panels::at(arguments_, pass.next_column, pass.next_depth)
                               : strip.right + depth.count * kPanel;
    } else {
      for (int64_t panel = 0; panel < pass.panels; ++panel) {
        Panels::copy(arguments_, matrix_, copied_ + panel * depth.count * kPanel,
                     pass.column + panel * kPanel, depth);
      }
    }
    if constexpr (kIsScaled) {
      for (int64_t panel = 0; panel < pass.panels; ++panel) {
        Panels::copy_scales(arguments_, scales_ + panel * kPanel, pass.panels * kPanel,
                            pass.column + panel * kPanel, depth);
      }
      strip.scales = scales_;
      strip.group = groups_.grain;
      interleaves_ ? multiply_scaled<Layout::Interleaved>(strip, rows_, pass.panels)
                   : multiply_scaled<Layout::Strided>(strip, rows_, pass.panels);
    } else {
      interleaves_ ? rt::multiply<Layout::Interleaved>(strip, rows_, pass.panels)
                   : rt::multiply<Layout::Strided>(strip, rows_, pass.panels);
    }
  }

  const MatMulArguments& arguments_;
  int64_t matrix_;
  int64_t rows_;
  int64_t width_;
  SumGroups groups_;
  bool streams_;
  int64_t deepest_;
  bool interleaves_;
  T* copied_;
  float* scales_;
  T* begun_;
  T* interleaved_;
};

}  // namespace symtrace::rt
