#include "compiler/backends/cpu/rows/winograd.h"

#include <algorithm>

#include "compiler/backends/cpu/rows/convolution_sizes.h"
#include "compiler/support/text.h"
#include "compiler/trace/winograd.h"
#include "runtime/kernels/conv/conv.h"

namespace symtrace {
namespace {

std::optional<rt::WinogradCut> cut_of(const ConvolutionShape& shape, int tile) {
  return winograd_cut(tile, shape.kernel, shape.geometry.strides);
}

Claim fits_winograd(const ConvolutionShape& shape, int tile) {
  const std::optional<rt::WinogradCut> cut = cut_of(shape, tile);
  if (shape.is_planar || !cut || cut->axes[2].kernel <= cut->axes[2].stride) {
    return Claim::no("it takes channels-last images, and windows that overlap along the width");
  }
  if (tile == 2 && std::ranges::any_of(cut->axes, [](const rt::WinogradAxis& axis) {
        return axis.pieces() * axis.taps() != axis.kernel;
      })) {
    return Claim::no("it takes filters that fall into pieces of three taps");
  }
  if (shape.group_channels.constant().value_or(0) < 1 ||
      mod(shape.group_channels, rt::kWinogradChannelGrain) != 0) {
    return Claim::no(
        fmt::format("it takes channels in multiples of {}", rt::kWinogradChannelGrain));
  }
  return has_whole_panels(shape);
}

/// How many tiles cover one image.
double winograd_tiles(const Problem& problem, const ConvolutionShape& shape,
                      const rt::WinogradCut& cut) {
  double tiles = 1;
  for (int axis = 0; axis < shape.spatial(); ++axis) {
    const double output = problem.estimate(shape.output[axis]);
    const double dilation = problem.estimate(shape.geometry.dilations[axis]);
    const double span = dilation * cut.axes[axis + 3 - shape.spatial()].tile;
    tiles *= std::floor(output / span) * dilation + std::min(dilation, std::fmod(output, span));
  }
  return tiles;
}

}  // namespace

Claim winograd_conditions(const Problem& problem, int tile) {
  constexpr int64_t kMostForLargeTiles = 256 * 256;
  constexpr int64_t kMostForEachTile = 36 * 1024;
  constexpr double kMostGrowth = 9;
  constexpr double kFewWeights = 1 << 19;
  const ConvolutionShape shape(problem.trace, problem.operation);
  if (Claim claim = fits_winograd(shape, tile);
      claim.refusal || problem.operation.is<prim::Winograd>()) {
    return claim;
  }
  if (problem.tuning.precision.is_strict) {
    return Claim::no("--strict-math forbids it");
  }
  const rt::WinogradCut cut = *cut_of(shape, tile);
  if (tile > 2 && cut.is_square() &&
      problem.estimate(shape.group_channels * shape.group_filters()) > kMostForLargeTiles) {
    return Claim::no("in so wide a layer it would lose too much to rounding");
  }
  const double weights = problem.estimate(shape.depth() * shape.filters);
  if (problem.estimate(cut.points() * cut.pieces() * shape.group_channels * shape.filters) >
      std::max(kMostGrowth * weights, kFewWeights)) {
    return Claim::no("the transformed weights would be too large");
  }
  return problem.estimate(cut.points() * cut.pieces() * shape.group_channels) > kMostForEachTile
             ? Claim::no("its scratch memory would outgrow the cache")
             : Claim::yes();
}

Cost winograd_cost(const Problem& problem, int tile) {
  constexpr double kCyclesPerPiece = 16;
  const ConvolutionSizes s(problem);
  const rt::WinogradCut cut = *cut_of(s.shape, tile);
  const auto points = static_cast<double>(cut.points());
  const auto pieces = static_cast<double>(cut.pieces());
  const double per_vector = cut.is_square() && tile > 2 ? 7 : 5;
  const double transforms =
      per_vector * (pieces * s.vectors(s.channels) + 0.7 * s.vectors(s.filters));
  const double depth = pieces * s.channels;
  const double product = 1.1 * depth * tile_cycles(s.panel_vectors(s.filters));
  const double per_tile = points * (transforms + product) + kCyclesPerPiece * (pieces + 1);
  return for_each_image(problem, s,
                        s.groups * (winograd_tiles(problem, s.shape, cut) * per_tile +
                                    kCyclesPerWeight * points * depth * s.filters));
}

Expr winograd_scratch(const Problem& problem, int tile) {
  const ConvolutionShape shape(problem.trace, problem.operation);
  const rt::WinogradCut cut = *cut_of(shape, tile);
  return rt::winograd_scratch_bytes(cut.pieces() * *shape.group_channels.constant(), tile,
                                    cut.points());
}

}  // namespace symtrace
