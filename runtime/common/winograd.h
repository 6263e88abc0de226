// How Winograd's method cuts a filter of any size into the short pieces that it can transform.
//
// The taps of a piece are a stride apart, and the results of a tile a dilation apart. So whatever
// those are, a piece reads evenly spaced pixels, and meets them as a plain short filter would. The
// pieces of a filter are then summed as if they were more channels.
#pragma once

#include "runtime/common/sizes.h"

namespace symtrace::rt {

/// The transform evaluates polynomials at 0, at infinity, and at plus and minus these. For tiles of
/// 4 they lose about half as much to rounding as 1 and 2 do. Tiles of 2 use plus and minus 1.
inline constexpr double kWinogradPoints[] = {0.625, 1.5};

/// How many pixels along an axis a tile of 1, 2, 4 or 5 results reads, and so how many points it
/// has.
constexpr int winograd_side(int tile) {
  return tile == 1 ? 1 : (tile == 2 ? 4 : 6);
}

struct WinogradAxis {
  int64_t kernel;
  int64_t stride;
  /// 1 along an axis that is not transformed.
  int tile;

  int64_t side() const { return winograd_side(tile); }
  /// Of a whole piece. The last ones may have fewer.
  int64_t taps() const { return side() - tile + 1; }
  int64_t pieces() const {
    return kernel / (taps() * stride) * stride + smaller(stride, kernel % (taps() * stride));
  }
  int64_t first_tap(int64_t piece) const {
    return piece / stride * taps() * stride + piece % stride;
  }
  int64_t taps_of(int64_t piece) const {
    return smaller(taps(), ceil_div(kernel - first_tap(piece), stride));
  }
};

/// Of the slices, the height and the width. The width is transformed, and so is the height if its
/// windows overlap. Pieces and points are each in row-major order.
struct WinogradCut {
  WinogradCut(int tile, const int64_t (&kernel)[3], const int64_t (&strides)[3])
      : axes{{kernel[0], strides[0], 1},
             {kernel[1], strides[1], kernel[1] > strides[1] ? tile : 1},
             {kernel[2], strides[2], tile}} {}

  bool is_square() const { return axes[1].tile != 1; }
  int64_t points() const { return axes[1].side() * axes[2].side(); }
  int64_t pieces() const { return axes[0].pieces() * axes[1].pieces() * axes[2].pieces(); }

  WinogradAxis axes[3];
};

}  // namespace symtrace::rt
