// Resizing, one axis at a time. Positions are computed in the type and order that PyTorch uses,
// since a position that rounds the other way reads another element.
#include "compiler/ops/formulas.h"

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

  Expr extent() const { return image.size(axis); }
  DType real_type() const { return image.dtype() == DType::F64 ? DType::F64 : DType::F32; }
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

  Tensor read(Tensor position) const {
    return gather(image, axis, {clamp(convert(position, DType::I64), 0, extent() - 1)});
  }

  Tensor weighted(Tensor position, Tensor weight) const {
    return widen(read(position)) * padded_to_rank(weight, image.rank() - axis);
  }
};

/// When shrinking, the filter widens to take in every source element.
template <int kRadius>
Tensor antialiased(const Resize& resize) {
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
  const int rank = resize.image.rank() + 1 - resize.axis;
  const Tensor terms = widen(resize.read(position)) *
                       padded_to_rank(where(equals(total, 0), 0, weights / total), rank);
  const Tensor filtered =
      remove_axes(sum(where(padded_to_rank(position < end, rank), terms, 0), {resize.axis + 1}),
                  {resize.axis + 1});
  // At the same size PyTorch copies, whatever the factor.
  return where(fill(builder, equal(resize.count, resize.extent()), DType::B8),
               widen(resize.read(resize.destination())), filtered);
}

Tensor nearest(const Resize& resize) {
  const double factor = resize.factor.value_or(1).number().value_or(0.5);
  if (factor == std::trunc(factor)) {
    return resize.read(floor(resize.destination() * resize.scale()));
  }
  const auto grows = [&](int times) {
    return fill(*resize.image.builder,
                both(resize.has_shortcuts, equal(resize.count, times * resize.extent())),
                DType::B8);
  };
  return resize.read(
      floor(resize.destination() * where(grows(1), 1, where(grows(2), 0.5, resize.scale()))));
}

Tensor nearest_exact(const Resize& resize) {
  return resize.read(floor((resize.destination() + 0.5) * resize.scale()));
}

Tensor linear(const Resize& resize) {
  // At the same size PyTorch copies, whatever the factor.
  const Tensor same = fill(*resize.image.builder, equal(resize.count, resize.extent()), DType::B8);
  const Tensor position = where(same, resize.destination(), maximum(resize.centres(), 0));
  const Tensor first = minimum(floor(position), resize.extent() - 1);
  const Tensor fraction = clamp(position - first, 0, 1);
  const Tensor near = resize.weighted(first, 1 - fraction);
  return near + resize.weighted(where(same, first, first + 1), fraction);
}

Tensor cubic(const Resize& resize) {
  constexpr double kSharpness = -0.75;
  const Tensor position = resize.centres();
  const Tensor first = minimum(floor(position), resize.extent() - 1);
  const Tensor fraction = clamp(position - first, 0, 1);
  std::optional<Tensor> total;
  for (int tap = -1; tap <= 2; ++tap) {
    const Tensor weight = cubic_filter(abs(fraction - tap), kSharpness);
    const Tensor term = resize.weighted(first + tap, weight);
    total = total ? *total + term : term;
  }
  return *total;
}

Rule resize_rule(Tensor (*method)(const Resize&), int spatial) {
  return [=](Invocation& call) {
    const Tensor x = call.tensor();
    if (x.rank() != spatial + 2 ||
        (!is_float(x.dtype()) && method != nearest && method != nearest_exact)) {
      throw Unsupported("resizing {} this way is not supported", to_string(x.type()));
    }
    const char* const factor_names[] = {"scales_d", "scales_h", "scales_w|scales"};
    std::vector<Resize> resizes;
    for (int axis = spatial - 1; axis >= 0; --axis) {
      Resize resize{x, axis + 2, 0, std::nullopt, call.flag("align_corners")};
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
    constexpr int kLargestWithShortcuts = 128;
    Tensor image = x;
    for (Resize resize : resizes) {
      resize.image = image;
      resize.has_shortcuts =
          spatial == 2 ? less_equal(resizes[0].count + resizes[1].count, kLargestWithShortcuts) : 0;
      image = method(resize);
    }
    return convert(image, x.dtype());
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
