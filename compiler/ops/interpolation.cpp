// Resizing, as a table for each axis. Positions are computed in the type and order that PyTorch
// uses, since a position that rounds the other way reads another element.
#include "compiler/ops/formulas.h"
#include "compiler/ops/resampling.h"

namespace symtrace {
namespace {

struct Resize {
  Tensor image;
  int axis;
  Expr count;
  std::optional<Expr> factor;
  bool align_corners;
  /// Whether PyTorch takes the kernel that ignores the factor if the size stays or doubles.
  Expr has_shortcuts = 0;
  bool is_in_fixed_point = false;

  Expr extent() const { return image.size(axis); }
  DType real_type() const {
    return image.dtype() == DType::F64 || is_in_fixed_point ? DType::F64 : DType::F32;
  }
  Tensor real(Expr value) const { return fill(*image.builder, value, real_type()); }
  Tensor destination() const { return convert(iota(*image.builder, count), real_type()); }

  /// Source elements for each destination element.
  Tensor scale() const {
    if (align_corners) {
      return real(extent() - 1) / real(max(count - 1, 1));
    }
    return factor ? real(true_div(1, *factor)) : real(extent()) / real(count);
  }

  Tensor centres() const {
    return align_corners ? scale() * destination() : scale() * (destination() + 0.5) - 0.5;
  }

  Tensor inside(Tensor position) const { return clamp(as_index(position), 0, extent() - 1); }
  /// At the same size PyTorch copies, whatever the factor.
  Tensor is_same() const { return fill(*image.builder, equal(count, extent()), DType::B8); }
};

/// When shrinking, the filter widens to take in every source element.
template <int kRadius>
Taps antialiased(const Resize& resize) {
  Builder& builder = *resize.image.builder;
  const Expr ratio =
      resize.align_corners
          ? true_div(resize.extent() - 1, max(resize.count - 1, 1))
          : (resize.factor ? true_div(1, *resize.factor) : true_div(resize.extent(), resize.count));
  const Expr taps = 2 * to_integer(ExprKind::Ceil, max(ratio, Expr::real(1)) * kRadius) + 1;
  const Tensor scale = resize.align_corners ? where(fill(builder, less(1, resize.count), DType::B8),
                                                    resize.scale(), 0)
                                            : resize.scale();
  const Tensor width = maximum(scale, 1);
  const Tensor centre = insert_axis(scale * (resize.destination() + 0.5), 1);
  const Tensor position =
      maximum(as_index(centre - width * kRadius + 0.5), 0) + iota(builder, taps);
  const Tensor end = minimum(as_index(centre + width * kRadius + 0.5), resize.extent());
  const Tensor distance = abs((convert(position, resize.real_type()) - centre + 0.5) / width);
  const Tensor used = (position < end) & (distance < kRadius);
  const Tensor weights = where(used, kRadius == 1 ? 1 - distance : cubic_filter(distance, -0.5), 0);
  const Tensor total = sum(weights, {1});
  const Tensor copied = where(iota(builder, taps) < 1, iota_along(builder, resize.count, 0, 2), -1);
  return {where(resize.is_same(), copied, where(position < end, position, -1)),
          where(resize.is_same(), 1, where(equals(total, 0), 0, weights / total))};
}

Taps nearest(const Resize& resize) {
  const double factor = resize.factor.value_or(1).number().value_or(0.5);
  if (factor == std::trunc(factor)) {
    return {resize.inside(floor(resize.destination() * resize.scale()))};
  }
  const auto grows = [&](int times) {
    return fill(*resize.image.builder,
                both(resize.has_shortcuts, equal(resize.count, times * resize.extent())),
                DType::B8);
  };
  return {resize.inside(
      floor(resize.destination() * where(grows(1), 1, where(grows(2), 0.5, resize.scale()))))};
}

Taps nearest_exact(const Resize& resize) {
  return {resize.inside(floor((resize.destination() + 0.5) * resize.scale()))};
}

Taps linear(const Resize& resize) {
  const Tensor position =
      insert_axis(where(resize.is_same(), resize.destination(), maximum(resize.centres(), 0)), 1);
  const Tensor first = minimum(floor(position), resize.extent() - 1);
  const Tensor fraction = clamp(position - first, 0, 1);
  const Tensor tap = iota(*first.builder, 2);
  return {resize.inside(as_index(first) + where(resize.is_same(), 0, tap)),
          where(tap < 1, 1 - fraction, fraction)};
}

Taps cubic(const Resize& resize) {
  constexpr double kSharpness = -0.75;
  const Tensor position = insert_axis(resize.centres(), 1);
  const Tensor first = minimum(floor(position), resize.extent() - 1);
  const Tensor fraction = clamp(position - first, 0, 1);
  const Tensor tap = iota(*first.builder, 4) - 1;
  return {resize.inside(as_index(first) + tap),
          cubic_filter(abs(fraction - convert(tap, resize.real_type())), kSharpness)};
}

/// Adds up the weights of the taps that the edge of the image has moved onto one pixel. Gives the
/// sum so far at each tap, and leaves only the last tap of each pixel with a position.
Taps merged_at_edges(const Taps& taps) {
  const Tensor tap = positions_along(taps.positions, 1);
  const Tensor is_same = equals(insert_axis(taps.positions, 1), insert_axis(taps.positions, 2));
  const Tensor is_earlier = insert_axis(tap, 1) <= insert_axis(tap, 2);
  const Tensor terms = where(is_same & is_earlier, insert_axis(*taps.weights, 1), 0);
  return {where(remove_axes(reduce(is_same & ~is_earlier, Combiner::Max, {2}), {2}), -1,
                taps.positions),
          remove_axes(sum(terms, {2}), {2})};
}

/// Eager resizes bytes an axis at a time, with weights of 16 bits, and rounds after each.
Tensor resize_bytes(Tensor x, const Resize& resize, Taps taps) {
  constexpr int kMostBits = 22;
  taps.weights = broadcast_to(*taps.weights, taps.positions.shape());
  taps = taps.positions.size(1).is_static() ? merged_at_edges(taps) : taps;
  const Tensor greatest = reduce(*taps.weights, Combiner::Max, {0, 1});
  const Tensor bits = clamp(
      map(Function::Ceil, {map(Function::Log2, {(INT16_MAX + 0.5) / greatest})}) - 1, 0, kMostBits);
  const Tensor unit = map(Function::Rint, {map(Function::Power, {2, bits})});
  const Tensor scaled = *taps.weights * unit;
  const Tensor whole =
      map(Function::Trunc, {scaled + where(scaled < 0, Operand(-0.5).beside(scaled), 0.5)});
  const Tensor own = where(positions_along(whole, 1) < 1, positions_along(whole, 0), -1);
  const Tensor total = x.builder->emit(
      prim::Resample{resize.axis, Combiner::Sum},
      {x, where(resize.is_same(), own, taps.positions), where(resize.is_same(), 1, whole / unit)});
  return clamp(floor(total + 0.5), 0, UINT8_MAX);
}

Rule resize_rule(Taps (*method)(const Resize&), int spatial) {
  return [=](Invocation& call) {
    const Tensor x = call.tensor();
    const bool blends = method != nearest && method != nearest_exact;
    const bool is_in_fixed_point = blends && spatial == 2 && x.dtype() == DType::U8;
    if (x.rank() != spatial + 2 || (!is_float(x.dtype()) && blends && !is_in_fixed_point)) {
      throw Unsupported("resizing {} this way is not supported", to_string(x.type()));
    }
    const char* const factor_names[] = {"scales_d", "scales_h", "scales_w|scales"};
    std::vector<Resize> resizes;
    for (int axis = spatial - 1; axis >= 0; --axis) {
      Resize resize{x, axis + 2, 0, std::nullopt, call.flag("align_corners"), 0, is_in_fixed_point};
      if (const char* name = factor_names[axis + 3 - spatial]; call.has(name)) {
        resize.factor = call.scalar(name);
      } else if (call.has("scale_factors")) {
        resize.factor = call.per_axis("scale_factors", spatial)[axis];
      }
      const double whole = resize.factor.value_or(0).number().value_or(0);
      if (call.has("output_size") || !resize.factor) {
        resize.count = call.per_axis("output_size", spatial)[axis];
      } else if (whole >= 1 && whole < INT32_MAX && whole == std::trunc(whole)) {
        resize.count = resize.extent() * static_cast<int64_t>(whole);
      } else {
        resize.count = to_integer(ExprKind::Truncate, resize.extent() * *resize.factor);
      }
      call.builder().require(both(less(0, resize.extent()), less(0, resize.count)));
      resizes.push_back(resize);
    }
    if (is_in_fixed_point) {
      Tensor image = convert(x, DType::F64);
      for (const Resize& resize : resizes) {
        image = resize_bytes(image, resize, method(resize));
      }
      return convert(image, DType::U8);
    }
    constexpr int kLargestWithShortcuts = 128;
    std::vector<Taps> taps;
    Tensors positions;
    for (Resize resize : resizes) {
      resize.has_shortcuts =
          spatial == 2 ? less_equal(resizes[0].count + resizes[1].count, kLargestWithShortcuts) : 0;
      positions.insert(positions.begin(), taps.insert(taps.begin(), method(resize))->positions);
    }
    return taps[0].weights ? convert(resample(widen(x), Combiner::Sum, taps), x.dtype())
                           : rearrange(x, 2, positions);
  };
}

}  // namespace

void add_interpolation(Registry& registry) {
  for (const int spatial : {1, 2, 3}) {
    registry.add(fmt::format("upsample_nearest{}d", spatial), resize_rule(nearest, spatial));
    registry.add(fmt::format("_upsample_nearest_exact{}d", spatial),
                 resize_rule(nearest_exact, spatial));
  }
  registry.add("upsample_linear1d", resize_rule(linear, 1));
  registry.add("upsample_bilinear2d", resize_rule(linear, 2));
  registry.add("upsample_trilinear3d", resize_rule(linear, 3));
  registry.add("upsample_bicubic2d", resize_rule(cubic, 2));
  registry.add("_upsample_bilinear2d_aa", resize_rule(antialiased<1>, 2));
  registry.add("_upsample_bicubic2d_aa", resize_rule(antialiased<2>, 2));
}

}  // namespace symtrace
