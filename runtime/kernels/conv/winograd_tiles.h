// Where the tiles of Winograd's method lie, and which pixels each reads for a piece of the filter.
#pragma once

#include "runtime/common/strided.h"
#include "runtime/common/winograd.h"
#include "runtime/kernels/conv/conv.h"
#include "runtime/kernels/conv/inside.h"

namespace symtrace::rt {

/// The first result of a tile.
struct TilePlace {
  int64_t image;
  int64_t slice;
  int64_t top;
  int64_t left;
};

/// For the slices, the height and the width.
struct FilterPiece {
  /// Of its first tap in the image, for the result at 0.
  int64_t origin[3];
  int64_t taps[3];
};

/// The pixels that a tile reads for a piece. Those whose row or column has no bit count as zero.
struct TilePixels {
  const float* corner;
  uint32_t rows;
  uint32_t columns;
};

/// The results of a tile are a dilation apart, so along an axis that many tiles interleave.
class WinogradTiles {
 public:
  WinogradTiles(const ConvolutionArguments& arguments, int tile)
      : a(arguments),
        cut(tile, {a.slices.kernel, a.height.kernel, a.width.kernel},
            {a.slices.stride, a.height.stride, a.width.stride}),
        channels(a.channels / a.groups),
        pieces(cut.pieces()),
        depth(pieces * channels),
        row_step(a.height.stride * a.height.dilation * a.width.input * a.channels),
        column_step(a.width.stride * a.width.dilation * a.channels),
        grid{a.batch, a.slices.output, tiles_along(a.height, cut.axes[1].tile),
             tiles_along(a.width, tile)} {}

  TilePlace place_of(const Odometer<4>& tile) const {
    return {tile[0], tile[1], first_result(a.height, cut.axes[1].tile, tile[2]),
            first_result(a.width, cut.axes[2].tile, tile[3])};
  }

  FilterPiece piece_of(int64_t index) const {
    const ConvolutionAxis* const windows[] = {&a.slices, &a.height, &a.width};
    FilterPiece piece{};
    for (int axis = 2; axis >= 0; --axis) {
      const WinogradAxis& along = cut.axes[axis];
      const int64_t own = index % along.pieces();
      index /= along.pieces();
      piece.origin[axis] = along.first_tap(own) * windows[axis]->dilation - windows[axis]->padding;
      piece.taps[axis] = along.taps_of(own);
    }
    return piece;
  }

  /// A short piece leaves out the pixels that only its missing taps would meet. They lie in no
  /// window of the tile, and would add their rounding errors unseen.
  TilePixels pixels_of(const TilePlace& place, const FilterPiece& piece, int64_t group) const {
    const int64_t z = place.slice * a.slices.stride + piece.origin[0];
    const int64_t y = place.top * a.height.stride + piece.origin[1];
    const int64_t x = place.left * a.width.stride + piece.origin[2];
    const auto inside = [&](const ConvolutionAxis& window, int axis, int64_t start) {
      return inside_bits(start, window.stride * window.dilation,
                         cut.axes[axis].tile + piece.taps[axis] - 1, window.input);
    };
    const int64_t line = (place.image * a.slices.input + z) * a.height.input + y;
    return {static_cast<const float*>(a.image) + (line * a.width.input + x) * a.channels +
                group * channels,
            z >= 0 && z < a.slices.input ? inside(a.height, 1, y) : 0, inside(a.width, 2, x)};
  }

  const ConvolutionArguments& a;
  WinogradCut cut;
  int64_t channels;  // of a group
  int64_t pieces;
  int64_t depth;
  /// Between the pixels that a tile reads.
  int64_t row_step;
  int64_t column_step;
  /// How many tiles lie along the batch, the slices, the height and the width.
  int64_t grid[4];

 private:
  static int64_t tiles_along(const ConvolutionAxis& axis, int64_t tile) {
    const int64_t span = tile * axis.dilation;
    return axis.output / span * axis.dilation + smaller(axis.dilation, axis.output % span);
  }

  static int64_t first_result(const ConvolutionAxis& axis, int64_t tile, int64_t index) {
    return index * tile - (axis.dilation == 1 ? 0 : index % axis.dilation * (tile - 1));
  }
};

}  // namespace symtrace::rt
