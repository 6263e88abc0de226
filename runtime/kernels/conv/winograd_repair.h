// Finds and redoes the tiles in which Winograd's method has gone wrong.
//
// Its rounding errors are in proportion to the greatest pixel of a tile, also in the results whose
// windows do not hold that pixel. And it subtracts infinities that the plain sum would only add.
#pragma once

#include "runtime/kernels/conv/winograd_tiles.h"
#include "runtime/simd/loops.h"

namespace symtrace::rt {

/// So many filters are judged together. No thread's share of the filters divides them.
inline constexpr int64_t kJudgedFilters = 2 * kPanel;

/// The results of one tile, for at most kJudgedFilters filters.
struct WinogradResults {
  float* data;
  int64_t row_step;
  int64_t column_step;
  Range filters;
};

/// A tile is sound if its results are finite, and no pixel's sum to less than this share of all.
/// In a tile of 2, no result depends on a pixel outside its window.
template <int kHigh, int kWide>
inline constexpr float kLeastShare = kWide == 2 ? 0 : 1.0F / (kHigh * kWide * 64);

/// Sees the results as they are made, and clears nearly every sound tile at little cost.
template <int kHigh, int kWide>
class QuickJudge {
 public:
  void see(Floats result) {
    const Floats size = fn::abs(result);
    total_ += size;
    least_ = size < least_ ? size : least_;
  }

  /// Follows all the pixels of a vector of filters.
  void end_vector() {
    margin_ += least_ - total_ * kLeastShare<kHigh, kWide>;
    total_ = Floats{};
    least_ = splat(__builtin_inff());
  }

  bool is_surely_sound() const { return combine_lanes<Combiner::Sum>(margin_) >= 0; }

 private:
  Floats total_{};
  Floats least_ = splat(__builtin_inff());
  Floats margin_{};
};

/// Computes the tile as a plain convolution, unless it is sound.
template <int kHigh, int kWide>
void repair(const WinogradTiles& tiles, const TilePlace& place, int64_t group,
            const WinogradResults& results);

}  // namespace symtrace::rt
