// With a stride of s, position q * s + r of the result meets only the taps j for which
// j * dilation % s == r. So each phase r is a plain convolution with those taps, reversed, and no
// zero is multiplied. Phases with as many taps become the filters of one convolution, and a view
// interleaves them.
#include "compiler/ops/transposed_convolution.h"

#include <numeric>
#include <utility>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// Neighbouring phases of one axis. Phase i has the taps `first_tap + i + m * tap_step`, and tap m
/// reads `shift + m * dilation` positions back.
struct Phases {
  int64_t count;
  Expr taps;
  int64_t first_tap = 0;
  int64_t tap_step = 1;
  int64_t shift = 0;
  Expr dilation;
};

/// Nothing if the sizes are not constants, or the phases too unlike.
std::optional<std::vector<Phases>> phases_of(Expr kernel, Expr stride_size, Expr dilation_size) {
  constexpr int64_t kLargest = 1 << 16;
  constexpr size_t kMostKinds = 8;
  const int64_t stride = stride_size.constant().value_or(0);
  const int64_t dilation = dilation_size.constant().value_or(0);
  if (stride < 2 || dilation < 1 || std::max(stride, dilation) > kLargest || !kernel.is_static()) {
    return std::nullopt;
  }
  const int64_t common = std::gcd(stride, dilation);
  const int64_t step = stride / common;
  std::vector<Phases> each(stride, Phases{1, 0});
  for (int64_t tap = 0; tap < std::min(step, *kernel.constant()); ++tap) {
    each[tap * dilation % stride] = {1,    ceil_div(kernel - tap, step), tap,
                                     step, tap * dilation / stride,      dilation / common};
  }
  std::vector<Phases> kinds;
  for (const Phases& phase : each) {
    const bool continues =
        !kinds.empty() && kinds.back().taps == phase.taps &&
        (phase.taps == 0 || (kinds.back().shift == phase.shift &&
                             kinds.back().first_tap + kinds.back().count == phase.first_tap));
    if (continues) {
      ++kinds.back().count;
    } else {
      kinds.push_back(phase);
    }
  }
  return kinds.size() <= kMostKinds ? std::optional(kinds) : std::nullopt;
}

class Transposer {
 public:
  Transposer(Tensor image, const Shape& kernel, const prim::Convolution& given, const Shape& crop,
             const Shape& extra)
      : builder_(*image.builder), image_(image) {
    for (int axis = 0; axis < std::ssize(kernel); ++axis) {
      const Expr extent = image.size(axis + 1);
      const Expr reach = given.dilations[axis] * (kernel[axis] - 1);
      Expr stride = given.strides[axis];
      const Expr spread = (extent - 1) * stride + 1;
      const Expr length = spread + reach - 2 * crop[axis] + extra[axis];
      builder_.require(both(less(0, extent), less(0, length)));
      const auto phases = phases_of(kernel[axis], stride, given.dilations[axis]);
      if (!phases && stride != 1) {
        const Tensor zeros =
            fill(builder_, 0, image.dtype(), replaced(image_.shape(), axis + 1, spread));
        image_ =
            builder_.emit(prim::Update{axis + 1, 0, std::exchange(stride, 1)}, {zeros, image_});
      }
      axes_.push_back({phases.value_or(std::vector{Phases{
                           .count = 1, .taps = kernel[axis], .dilation = given.dilations[axis]}}),
                       stride, crop[axis], length,
                       floor_div(reach - crop[axis] + extra[axis], stride)});
    }
  }

  /// `weights` are [kernel..., channels, groups, phases, filters], with the phases of the axes
  /// before `axis`. The result is [batch, spatial..., groups, phases, filters], and is whole along
  /// the others.
  Tensor along(int axis, Tensor weights, const prim::Convolution& geometry) const {
    if (axis == std::ssize(axes_)) {
      const Shape columns = sublist(weights.shape(), -3);
      const Tensor result = builder_.emit(
          geometry,
          {image_, reshape(weights, joined(sublist(weights.shape(), 0, -3), {product(columns)}))});
      return reshape(result, joined(sublist(result.shape(), 0, -1), columns));
    }
    const Axis& sizes = axes_[axis];
    std::vector<std::optional<Tensor>> parts;
    std::optional<Tensor> any;
    for (const Phases& phases : sizes.phases) {
      parts.emplace_back();
      if (phases.taps != 0) {
        any = parts.back() = with_phases(axis, phases, weights, geometry);
      }
    }
    Tensors pieces;
    for (const std::optional<Tensor>& part : parts) {
      const Shape shape =
          replaced(any.value().shape(), axis + 2, sizes.phases[pieces.size()].count);
      pieces.push_back(part ? *part : fill(builder_, 0, any->dtype(), shape));
    }
    const Tensor all = concat(pieces, axis + 2);
    Shape merged = replaced(all.shape(), axis + 1, all.size(axis + 1) * sizes.stride);
    merged.erase(merged.begin() + axis + 2);
    return slice(reshape(all, merged), axis + 1, mod(sizes.crop, sizes.stride), sizes.length);
  }

 private:
  struct Axis {
    std::vector<Phases> phases;
    Expr stride;
    Expr crop;
    Expr length;
    /// How far the last whole stride of the result lies past the image.
    Expr overhang;
  };

  /// As `along`, for some phases, which follow the axis as one of their own.
  Tensor with_phases(int axis, const Phases& phases, Tensor weights,
                     prim::Convolution geometry) const {
    const Tensor taps =
        (phases.taps - 1 - iota_along(builder_, phases.taps, 0, 2)) * Expr(phases.tap_step) +
        iota(builder_, phases.count) + Expr(phases.first_tap);
    const Shape columns = {weights.size(-2), phases.count, weights.size(-1)};
    const Tensor picked = move_axis(gather(weights, axis, {taps}), axis + 1, weights.rank() - 1);
    const Expr before = phases.shift + phases.dilation * (phases.taps - 1) -
                        floor_div(axes_[axis].crop, axes_[axis].stride);
    const Expr after = axes_[axis].overhang - phases.shift;
    geometry.strides.emplace_back(1);
    geometry.dilations.push_back(phases.dilation);
    geometry.padding_before.push_back(max(before, 0));
    geometry.padding_after.push_back(max(after, 0));
    Tensor result = along(axis + 1,
                          reshape(picked, joined(sublist(picked.shape(), 0, -3),
                                                 {columns[0] * columns[1], columns[2]})),
                          geometry);
    // Padding cannot go below zero.
    const Expr front = max(-before, 0);
    result = slice(result, axis + 1, front, result.size(axis + 1) - front - max(-after, 0));
    result = reshape(result, joined(sublist(result.shape(), 0, -2), columns));
    return move_axis(result, result.rank() - 2, axis + 2);
  }

  Builder& builder_;
  Tensor image_;
  std::vector<Axis> axes_;
};

}  // namespace

Tensor transposed_convolution(Tensor image, Tensor weight, const prim::Convolution& geometry,
                              const Shape& crop, const Shape& extra) {
  const Shape kernel = sublist(weight.shape(), 2);
  const Expr groups = geometry.groups;
  const Tensor by_group = reshape(
      weight, joined({groups, floor_div(weight.size(0), groups), 1, weight.size(1)}, kernel));
  const Tensor result =
      Transposer(image, kernel, geometry, crop, extra)
          .along(0, permute(by_group, joined(axis_range(4, by_group.rank()), {1, 0, 2, 3})),
                 {.groups = groups});
  return reshape(result, joined(sublist(result.shape(), 0, -3), {groups * weight.size(1)}));
}

}  // namespace symtrace
