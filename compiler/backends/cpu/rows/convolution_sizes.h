// What the conditions and costs of all the CPU's convolutions are made of.
#pragma once

#include <cmath>

#include "compiler/backends/convolution_shape.h"
#include "compiler/backends/cpu/kernel_call.h"
#include "runtime/kernels/operands.h"

namespace symtrace {

/// One image's convolution, at the example's sizes. A batch that varies is often 1, so no cost is
/// spread over it.
struct ConvolutionSizes {
  explicit ConvolutionSizes(const Problem& p)
      : shape(p.trace, p.operation),
        lanes(p.lanes()),
        groups(p.estimate(shape.geometry.groups)),
        channels(p.estimate(shape.group_channels)),
        filters(p.estimate(shape.group_filters())),
        depth(p.estimate(shape.depth())),
        pixels(p.estimate(product(shape.output))),
        width(shape.spatial() == 0 ? 1 : p.estimate(shape.output.back())) {}

  double vectors(double elements) const { return std::ceil(elements / lanes); }
  double panel_vectors(double columns) const {
    return vectors(std::ceil(columns / rt::kPanel) * rt::kPanel);
  }

  ConvolutionShape shape;
  double lanes;
  double groups;
  double channels;
  double filters;
  double depth;
  double pixels;
  double width;
};

/// Weights come from memory, or from the last cache.
inline constexpr double kCyclesPerWeight = 0.5;
/// Of a multiply-add of vectors in a tile that is wide enough, and in one that is a vector wide.
inline double tile_cycles(double vectors) {
  return std::max(0.6 * vectors, 0.8);
}

inline Cost for_each_image(const Problem& problem, const ConvolutionSizes& sizes, double cycles) {
  return {arithmetic_of(problem), problem.estimate(sizes.shape.batch) * cycles};
}

inline Claim is_channels_last(const ConvolutionShape& shape) {
  return !shape.is_planar && shape.spatial() >= 1 && shape.spatial() <= 3
             ? Claim::yes()
             : Claim::no("it takes channels-last images of one to three dimensions");
}

inline Claim has_whole_panels(const ConvolutionShape& shape) {
  return shape.geometry.groups == 1 || mod(shape.group_filters(), rt::kPanel) == 0
             ? Claim::yes()
             : Claim::no("a group does not fill whole panels");
}

}  // namespace symtrace
