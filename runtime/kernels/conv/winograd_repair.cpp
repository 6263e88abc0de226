#include "runtime/kernels/conv/winograd_repair.h"

namespace symtrace::rt {
namespace {

/// Tap `tap` of a filter of three, from its transformed values at 0, a pair of points, and
/// infinity.
template <int kTile, class AtPoint>
Floats plain_tap(int tap, const AtPoint& at) {
  constexpr double kNear = kWinogradPoints[0];
  constexpr double kFar = kWinogradPoints[1];
  constexpr auto kFirst = static_cast<float>(kTile == 2 ? -1 : kNear * kNear * kFar * kFar);
  constexpr auto kMiddle =
      static_cast<float>(kTile == 2 ? 1 : kNear * (kNear * kNear - kFar * kFar));
  return tap == 0 ? at(0) * kFirst : (tap == 1 ? (at(1) - at(2)) * kMiddle : at(kTile + 1));
}

}  // namespace

template <int kTile>
void redo_plainly(const ConvolutionArguments& arguments, const float* image, int64_t top,
                  int64_t left, const WinogradTile& tile) {
  constexpr int kSide = kTile + 2;
  const int64_t depth = arguments.channels / arguments.groups;
  const int64_t point_step = round_up(arguments.filters, kPanel) * depth;
  for (int64_t done = 0; done < tile.filters.count; done += kLanes) {
    const int64_t filter = tile.filters.first + done;
    const float* weights = static_cast<const float*>(arguments.weights.data) +
                           filter / kPanel * kPanel * depth + filter % kPanel;
    Floats sums[kTile * kTile] = {};
    for (int64_t channel = 0; channel < depth; ++channel, weights += kPanel) {
      float pixels[kSide * kSide];
      for (int at = 0; at < kSide * kSide; ++at) {
        const int64_t y = top + at / kSide;
        const int64_t x = left + at % kSide;
        const bool is_inside =
            y >= 0 && y < arguments.height.input && x >= 0 && x < arguments.width.input;
        pixels[at] =
            is_inside ? image[(y * arguments.width.input + x) * arguments.channels + channel] : 0;
      }
      for (int tap = 0; tap < 9; ++tap) {
        const Floats weight = plain_tap<kTile>(tap / 3, [&](int row) {
          return plain_tap<kTile>(tap % 3, [&](int column) {
            return load(weights + (row * kSide + column) * point_step);
          });
        });
        const float* window = pixels + tap / 3 * kSide + tap % 3;
#pragma GCC unroll 16
        for (int at = 0; at < kTile * kTile; ++at) {
          sums[at] = multiply_add(splat(window[at / kTile * kSide + at % kTile]), weight, sums[at]);
        }
      }
    }
    for (int at = 0; at < kTile * kTile; ++at) {
      store(tile.results + at * tile.pixel_step + done, sums[at]);
    }
  }
}

template void redo_plainly<2>(const ConvolutionArguments&, const float*, int64_t, int64_t,
                              const WinogradTile&);
template void redo_plainly<4>(const ConvolutionArguments&, const float*, int64_t, int64_t,
                              const WinogradTile&);

}  // namespace symtrace::rt
