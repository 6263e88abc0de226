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

  /// `weights` are [kernel..., channels, groups, 1, filters], and the result is channels-last.
  Tensor convolve(Tensor weights, Expr groups) const {
    const int spatial = static_cast<int>(axes_.size());
    const Tensor all = concat(along(0, weights, {.groups = groups}), own_axis());
    Shape apart = sublist(all.shape(), 0, spatial + 2);
    Shape merged = {all.size(0)};
    Axes order = {0};
    for (int axis = 0; axis < spatial; ++axis) {
      apart.push_back(axes_[axis].stride);
      merged.push_back(all.size(axis + 1) * axes_[axis].stride);
      order = joined(std::move(order), {axis + 1, spatial + 2 + axis});
    }
    Tensor result = reshape(permute(reshape(all, joined(std::move(apart), {all.size(-1)})),
                                    joined(std::move(order), {spatial + 1, 2 * spatial + 2})),
                            joined(std::move(merged), {groups * all.size(-1)}));
    for (int axis = 0; axis < spatial; ++axis) {
      result =
          slice(result, axis + 1, mod(axes_[axis].crop, axes_[axis].stride), axes_[axis].length);
    }
    return result;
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

  int own_axis() const { return static_cast<int>(axes_.size()) + 3; }

  /// `weights` are [kernel..., channels, groups, outer, filters], with the phases of the axes
  /// before `axis` as the outer ones. Each piece is [batch, spatial..., groups, outer, own,
  /// filters], and together their own phases are those of the other axes, in order. They are joined
  /// only at the end, so that the result is copied once and not for each axis.
  Tensors along(int axis, Tensor weights, const prim::Convolution& geometry) const {
    if (axis == std::ssize(axes_)) {
      const Shape columns = {weights.size(-3), weights.size(-2), 1, weights.size(-1)};
      const Tensor result = builder_.emit(
          geometry,
          {image_, reshape(weights, joined(sublist(weights.shape(), 0, -3), {product(columns)}))});
      return {reshape(result, joined(sublist(result.shape(), 0, -1), columns))};
    }
    const std::vector<Phases>& kinds = axes_[axis].phases;
    std::vector<Tensors> parts;
    for (const Phases& phases : kinds) {
      parts.push_back(phases.taps != 0 ? with_phases(axis, phases, weights, geometry) : Tensors());
    }
    Expr inner = 1;
    for (int later = axis + 1; later < std::ssize(axes_); ++later) {
      inner = inner * axes_[later].stride;
    }
    const Tensor first = parts[0][0];  // phase 0 has tap 0
    Tensors pieces;
    for (size_t kind = 0; kind < kinds.size(); ++kind) {
      if (parts[kind].empty()) {
        const Shape shape = replaced(first.shape(), own_axis(), inner * kinds[kind].count);
        parts[kind] = {fill(builder_, 0, first.dtype(), shape)};
      }
      pieces = joined(std::move(pieces), parts[kind]);
    }
    return pieces;
  }

  /// Makes the last `count` of the outer phases the pieces' own.
  Tensors with_own_phases(Tensors pieces, Expr outer, int64_t count) const {
    constexpr int64_t kMostPieces = 16;
    if (count * std::ssize(pieces) > kMostPieces) {
      pieces = {concat(pieces, own_axis())};
    }
    const auto with = [](Tensor piece, const Shape& phases) {
      return reshape(piece,
                     joined(joined(sublist(piece.shape(), 0, -3), phases), {piece.size(-1)}));
    };
    if (pieces.size() == 1) {
      return {with(pieces[0], {outer, count * pieces[0].size(-2)})};
    }
    Tensors each;
    for (int64_t phase = 0; phase < count; ++phase) {
      for (const Tensor piece : pieces) {
        each.push_back(pick(with(piece, {outer, count, piece.size(-2)}), own_axis(), phase));
      }
    }
    return each;
  }

  /// As `along`, for some phases.
  Tensors with_phases(int axis, const Phases& phases, Tensor weights,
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
    Tensors pieces = along(axis + 1,
                           reshape(picked, joined(sublist(picked.shape(), 0, -3),
                                                  {columns[0] * columns[1], columns[2]})),
                           geometry);
    // Padding cannot go below zero.
    const Expr front = max(-before, 0);
    for (Tensor& piece : pieces) {
      piece = slice(piece, axis + 1, front, piece.size(axis + 1) - front - max(-after, 0));
    }
    return with_own_phases(std::move(pieces), columns[0], phases.count);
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
  for (const Expr taps : kernel) {
    image.builder->require(less(0, taps));
  }
  const Tensor by_group = reshape(
      weight, joined({groups, floor_div(weight.size(0), groups), 1, weight.size(1)}, kernel));
  return Transposer(image, kernel, geometry, crop, extra)
      .convolve(permute(by_group, joined(axis_range(4, by_group.rank()), {1, 0, 2, 3})), groups);
}

}  // namespace symtrace
