// Random geometries of convolutions, and the taps of a pixel by their definition.
#pragma once

#include <array>

#include "runtime/common/strided.h"
#include "tests/unit/kernels/buffers.h"

namespace symtrace::rt {

inline ConvolutionAxis axis_of(int64_t input, int64_t kernel, int64_t stride, int64_t padding,
                               int64_t dilation) {
  const int64_t span = dilation * (kernel - 1) + 1;
  input = larger(input, span - 2 * padding);
  return {input, (input + 2 * padding - span) / stride + 1, kernel, stride, padding, dilation};
}

inline ConvolutionAxis random_axis(std::mt19937& random, std::initializer_list<int64_t> inputs,
                                   std::initializer_list<int64_t> kernels = {1, 2, 3, 3}) {
  const std::array drawn{pick(random, inputs), pick(random, kernels), pick(random, {1, 1, 2, 3}),
                         pick(random, {0, 0, 1, 4}), pick(random, {1, 1, 2})};
  return std::apply(axis_of, drawn);
}

inline constexpr ConvolutionAxis kFlat{1, 1, 1, 1, 0, 1};

inline ConvolutionAxis random_slices(std::mt19937& random) {
  return random() % 4 == 0 ? random_axis(random, {1, 3}) : kFlat;
}

/// Calls `visit(tap, pixel of the image)` for an output pixel. A tap in the padding gets -1.
template <class Arguments, class Visit>
void for_each_tap(const Arguments& a, int64_t pixel, Visit visit) {
  const ConvolutionAxis axes[] = {a.slices, a.height, a.width};
  const int64_t outputs[] = {a.batch, a.slices.output, a.height.output, a.width.output};
  const int64_t kernel[] = {a.slices.kernel, a.height.kernel, a.width.kernel};
  const Odometer<4> at(outputs, 4, pixel);
  Odometer<3> tap(kernel, 3);
  for (int64_t index = 0; index < element_count(kernel, 3); ++index, tap.advance()) {
    int64_t from = at[0];
    bool is_inside = true;
    for (int axis = 0; axis < 3; ++axis) {
      const ConvolutionAxis& window = axes[axis];
      const int64_t place =
          at[axis + 1] * window.stride + tap[axis] * window.dilation - window.padding;
      is_inside = is_inside && place >= 0 && place < window.input;
      from = from * window.input + place;
    }
    visit(index, is_inside ? from : -1);
  }
}

}  // namespace symtrace::rt
