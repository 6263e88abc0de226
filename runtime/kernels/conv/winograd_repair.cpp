#include "runtime/kernels/conv/winograd_repair.h"

namespace symtrace::rt {
namespace {

/// A tap of a piece, from its transformed values at 0, a pair of points, and infinity.
template <int kTile, class AtPoint>
Floats plain_tap(int64_t tap, const AtPoint& at) {
  constexpr int kSide = winograd_side(kTile);
  constexpr double kNear = kWinogradPoints[0];
  constexpr double kFar = kWinogradPoints[1];
  constexpr auto kFirst = static_cast<float>(kTile == 2 ? -1 : kNear * kNear * kFar * kFar);
  constexpr auto kMiddle =
      static_cast<float>(kTile == 2 ? 1 : kNear * (kNear * kNear - kFar * kFar));
  if (tap == kSide - kTile) {
    return at(kSide - 1);
  }
  return tap == 0 ? at(0) * kFirst : (at(1) - at(2)) * kMiddle;
}

template <int kHigh, int kWide>
bool is_sound(const ConvolutionArguments& a, const TilePlace& place,
              const WinogradResults& results) {
  float total = 0;
  float least = __builtin_inff();
  for (int row = 0; row < kHigh; ++row) {
    for (int column = 0; column < kWide; ++column) {
      const float* pixel = results.data + row * results.row_step + column * results.column_step;
      Floats sizes{};
      for (int64_t filter = 0; filter < results.filters.count; filter += kLanes) {
        sizes += fn::abs(load(pixel + filter));
      }
      const float size = combine_lanes<Combiner::Sum>(sizes);
      const bool is_wanted = place.top + row * a.height.dilation < a.height.output &&
                             place.left + column * a.width.dilation < a.width.output;
      total += size;
      least = is_wanted && size < least ? size : least;
    }
  }
  return total < __builtin_inff() && least >= total * kLeastShare<kHigh, kWide>;
}

/// Adds what one piece gives to a vector of filters. `weights` are those of its first point.
template <int kHigh, int kWide>
void add_piece(const WinogradTiles& tiles, const FilterPiece& piece, const TilePixels& from,
               const float* weights, Floats (&sums)[kHigh * kWide]) {
  constexpr int kSide = winograd_side(kWide);
  constexpr int kPoints = winograd_side(kHigh) * kSide;
  const int64_t point_step = round_up(tiles.a.filters, kPanel) * tiles.depth;
  for (int64_t channel = 0; channel < tiles.channels; ++channel, weights += kPanel) {
    float pixels[kPoints];
    for (int at = 0; at < kPoints; ++at) {
      const int row = at / kSide;
      const int column = at % kSide;
      pixels[at] = ((from.rows >> row) & (from.columns >> column) & 1) != 0
                       ? from.corner[row * tiles.row_step + column * tiles.column_step + channel]
                       : 0;
    }
    for (int64_t down = 0; down < piece.taps[1]; ++down) {
      for (int64_t across = 0; across < piece.taps[2]; ++across) {
        const Floats weight = plain_tap<kHigh>(down, [&](int row) {
          return plain_tap<kWide>(across, [&](int column) {
            return load(weights + (row * kSide + column) * point_step);
          });
        });
        const float* window = pixels + down * kSide + across;
#pragma GCC unroll 25
        for (int at = 0; at < kHigh * kWide; ++at) {
          sums[at] = multiply_add(splat(window[at / kWide * kSide + at % kWide]), weight, sums[at]);
        }
      }
    }
  }
}

}  // namespace

template <int kHigh, int kWide>
void repair(const WinogradTiles& tiles, const TilePlace& place, int64_t group,
            const WinogradResults& results) {
  if (is_sound<kHigh, kWide>(tiles.a, place, results)) {
    return;
  }
  for (int64_t done = 0; done < results.filters.count; done += kLanes) {
    const int64_t filter = results.filters.first + done;
    const float* weights = static_cast<const float*>(tiles.a.weights.data) +
                           filter / kPanel * kPanel * tiles.depth + filter % kPanel;
    Floats sums[kHigh * kWide] = {};
    for (int64_t index = 0; index < tiles.pieces; ++index, weights += tiles.channels * kPanel) {
      const FilterPiece piece = tiles.piece_of(index);
      add_piece<kHigh, kWide>(tiles, piece, tiles.pixels_of(place, piece, group), weights, sums);
    }
    for (int at = 0; at < kHigh * kWide; ++at) {
      store(results.data + at / kWide * results.row_step + at % kWide * results.column_step + done,
            sums[at]);
    }
  }
}

template void repair<1, 2>(const WinogradTiles&, const TilePlace&, int64_t, const WinogradResults&);
template void repair<2, 2>(const WinogradTiles&, const TilePlace&, int64_t, const WinogradResults&);
template void repair<1, 4>(const WinogradTiles&, const TilePlace&, int64_t, const WinogradResults&);
template void repair<4, 4>(const WinogradTiles&, const TilePlace&, int64_t, const WinogradResults&);
template void repair<1, 5>(const WinogradTiles&, const TilePlace&, int64_t, const WinogradResults&);
template void repair<5, 5>(const WinogradTiles&, const TilePlace&, int64_t, const WinogradResults&);

}  // namespace symtrace::rt
