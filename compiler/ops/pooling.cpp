// Maximum, average and adaptive pooling.
#include "compiler/ops/formulas.h"
#include "compiler/ops/resampling.h"
#include "compiler/trace/meta.h"

namespace symtrace {
namespace {

/// Only ONNX pads the two ends differently.
Shape padding_after(Invocation& call, int spatial) {
  return call.per_axis("padding_after", spatial, call.per_axis("padding", spatial, {0}));
}

std::vector<WindowAxis> pooling_axes(Invocation& call, int spatial) {
  Builder& builder = call.builder();
  const Shape kernel = call.per_axis("kernel_size", spatial);
  const Shape stride = call.per_axis("stride", spatial, kernel);
  const Shape padding = call.per_axis("padding", spatial, {0});
  const Shape dilation = call.per_axis("dilation", spatial, {1});
  std::vector<WindowAxis> axes;
  for (int axis = 0; axis < spatial; ++axis) {
    const Expr extent = call.tensor().size(axis - spatial);
    const Expr padded = extent + padding[axis] + padding_after(call, spatial)[axis];
    Expr count = window_count(padded, kernel[axis], stride[axis], dilation[axis]);
    builder.require(less(0, extent));
    if (call.flag("ceil_mode")) {
      // The last window may hang over the end, but must start before the padding does.
      count = window_count(padded + stride[axis] - 1, kernel[axis], stride[axis], dilation[axis]);
      count = count - less_equal(extent + padding[axis], (count - 1) * stride[axis]);
    }
    builder.require(less(0, count));
    axes.push_back(
        {builder.simplify(count), kernel[axis], stride[axis], padding[axis], dilation[axis]});
  }
  return axes;
}

/// Window i of `count` spans floor(i * extent / count) up to ceil((i + 1) * extent / count).
struct AdaptiveAxis {
  AdaptiveAxis(Builder& builder, Expr extent, Expr count) {
    const Tensor window = iota_along(builder, count, 0, 2);
    const Expr widest = ceil_div(extent, max(count, 1)) + not_equal(mod(extent, max(count, 1)), 0);
    start = window * extent / count;
    end = ((window + 1) * extent + (count - 1)) / count;
    position = start + iota(builder, widest);
  }
  Tensor start;
  Tensor end;
  Tensor position;  // [count, widest]
};

Windows adaptive_windows(Invocation& call, Tensor image, int spatial) {
  Builder& builder = call.builder();
  const Shape counts = call.per_axis("output_size", spatial);
  Windows windows{.inside = fill(builder, 1, DType::B8),
                  .kernel_axes = axis_range(1 + spatial, 1 + 2 * spatial)};
  Tensors indices;
  for (int axis = 0; axis < spatial; ++axis) {
    builder.require(less(0, image.size(axis + 1)));
    const AdaptiveAxis window(builder, image.size(axis + 1), counts[axis]);
    const Shape shape = replaced(replaced(Shape(2 * spatial + 2, 1), axis + 1, counts[axis]),
                                 spatial + axis + 1, window.position.size(1));
    windows.positions.push_back(reshape(window.position, shape));
    windows.inside = windows.inside & reshape(window.position < window.end, shape);
    indices.push_back(reshape(window.position, sublist(shape, 1, -1)));
  }
  windows.elements = gather(image, 1, indices);
  return windows;
}

/// The spatial axes are the last, whether or not there is a batch.
Tensor as_image(Invocation& call, int spatial) {
  const Tensor x = call.tensor();
  if (x.rank() != spatial + 1 && x.rank() != spatial + 2) {
    throw InvalidTrace("{} is not an image of {} dimensions", to_string(x.type()), spatial);
  }
  return x;
}

/// A window may be far wider than the image, and then its end is never inside.
Taps sliding_taps(Builder& builder, const WindowAxis& window, Expr extent) {
  const Expr taps = builder.simplify(min(window.kernel, extent + window.padding));
  return {iota_along(builder, window.count, 0, 2) * window.stride - window.padding +
          iota(builder, taps) * window.dilation};
}

std::vector<Taps> pooling_taps(Invocation& call, Tensor x, int spatial) {
  Builder& builder = call.builder();
  std::vector<Taps> taps;
  if (!call.has("output_size")) {
    for (const WindowAxis& window : pooling_axes(call, spatial)) {
      taps.push_back(
          sliding_taps(builder, window, x.size(static_cast<int>(taps.size()) - spatial)));
    }
    return taps;
  }
  for (const Expr count : call.per_axis("output_size", spatial)) {
    const Expr extent = x.size(static_cast<int>(taps.size()) - spatial);
    builder.require(less(0, extent));
    const AdaptiveAxis window(builder, extent, count);
    taps.push_back({where(window.position < window.end, window.position, -1)});
  }
  return taps;
}

Tensor comparable(Tensor x) {
  return convert(x, is_float(x.dtype()) ? compute_type(x.dtype()) : DType::I64);
}

Tensor max_pool(Invocation& call, int spatial) {
  const Tensor x = as_image(call, spatial);
  const std::vector<Taps> taps = pooling_taps(call, x, spatial);
  const bool is_global =
      call.has("output_size") && call.per_axis("output_size", spatial) == Shape(spatial, 1);
  Tensor greatest =
      is_global ? reduce(comparable(x), Combiner::Max, axis_range(x.rank() - spatial, x.rank()))
                : resample(comparable(x), Combiner::Max, taps);
  if (x.dtype() == DType::I8 || x.dtype() == DType::I16 || x.dtype() == DType::I32) {
    // A window that holds only padding gives the type's least value.
    greatest = maximum(greatest, Expr(-(int64_t{1} << (8 * rt::size_of(x.dtype()) - 1))));
  }
  return convert(greatest, x.dtype());
}

Tensors max_pool_with_indices(Invocation& call, int spatial) {
  const Tensor values = max_pool(call, spatial);
  const auto find = [&](Tensor image) {
    const Windows windows = call.has("output_size")
                                ? adaptive_windows(call, image, spatial)
                                : sliding_windows(image, pooling_axes(call, spatial));
    const Tensor elements = comparable(windows.elements);
    const Expr least = is_float(image.dtype()) ? Expr::real(-INFINITY) : Expr(INT64_MIN);
    const Tensor greatest =
        reduce(where(windows.inside, elements, least), Combiner::Max, windows.kernel_axes);

    Tensor position = fill(call.builder(), 0, DType::I64);
    for (int axis = 0; axis < spatial; ++axis) {
      position = position * image.size(axis + 1) + windows.positions[axis];
    }
    // PyTorch reports the first of equal values, but the last NaN.
    const auto search = [&](Tensor found, Combiner how, Expr none) {
      return reduce(where(windows.inside & found, position, none), how, windows.kernel_axes);
    };
    const Tensor last_nan = search(is_nan(elements), Combiner::Max, -1);
    const Tensor index = where(is_nan(greatest), last_nan,
                               search(equals(elements, greatest), Combiner::Min, INT64_MAX));
    return Tensors{remove_axes(index, windows.kernel_axes)};
  };
  return {values, on_images(call.tensor(), spatial, find)[0]};
}

/// How many elements each window averages over, along the last axes.
Tensor window_sizes(Invocation& call, Tensor x, int spatial) {
  Builder& builder = call.builder();
  const std::vector<WindowAxis> axes = pooling_axes(call, spatial);
  const bool counts_padding = call.flag("count_include_pad", true);
  Tensor divisor = fill(builder, 1, x.dtype());
  for (int axis = 0; axis < spatial; ++axis) {
    const WindowAxis& window = axes[axis];
    const Expr after = padding_after(call, spatial)[axis];
    if (!call.flag("ceil_mode") && (counts_padding || (window.padding == 0 && after == 0))) {
      divisor = divisor * window.kernel;
      continue;
    }

    const Tensor start =
        iota_along(builder, window.count, axis, spatial) * window.stride - window.padding;
    const auto taps_before = [&](Expr position) {
      const Tensor ahead = position - start + (window.dilation - 1);
      return clamp(window.dilation == 1 ? ahead : ahead / window.dilation, 0, window.kernel);
    };
    const Tensor inside = taps_before(x.size(axis - spatial) + (counts_padding ? after : 0)) -
                          taps_before(counts_padding ? -window.padding : 0);
    divisor = divisor * convert(inside, x.dtype());
  }
  return divisor;
}

Tensor average_pool(Invocation& call, int spatial) {
  const Tensor x = widen(as_image(call, spatial));
  const Tensor total = resample(x, Combiner::Sum, pooling_taps(call, x, spatial));
  const Tensor sizes = window_sizes(call, x, spatial);
  return convert(
      call.has("divisor_override") ? total / call.scalar("divisor_override") : total / sizes,
      call.tensor().dtype());
}

/// Puts each of `values` where `indices` says in a plane of zeros.
Tensor spread_over(Tensor values, Tensor indices, const Shape& plane, Combiner how) {
  const Shape leading = sublist(values.shape(), 0, -static_cast<int>(plane.size()));
  const Shape flat = {product(leading),
                      product(sublist(values.shape(), -static_cast<int>(plane.size())))};
  const Tensor index = checked_indices(reshape(indices, flat), product(plane), false);
  const Tensor zeros = fill(*values.builder, 0, values.dtype(), {flat[0], product(plane)});
  return reshape(scatter(zeros, 0, coordinates_along(1, index), reshape(values, flat), how),
                 joined(leading, plane));
}

Tensor adaptive_average_pool(Invocation& call, int spatial) {
  const Shape counts = call.per_axis("output_size", spatial);
  const Tensor x = widen(as_image(call, spatial));
  const std::vector<Taps> taps = pooling_taps(call, x, spatial);
  const Axes axes = axis_range(x.rank() - spatial, x.rank());
  Axes whole;
  bool has_windows = false;
  Tensor sizes = fill(call.builder(), 1, x.dtype());
  for (int axis = 0; axis < spatial; ++axis) {
    const Expr extent = x.size(axes[axis]);
    if (counts[axis] == 1) {
      whole.push_back(axes[axis]);
    } else if (!call.builder().facts().proves_equal(counts[axis], extent)) {
      has_windows = true;
    }
    const AdaptiveAxis window(call.builder(), extent, counts[axis]);
    sizes = sizes *
            padded_to_rank(flatten(convert(window.end - window.start, x.dtype())), spatial - axis);
  }
  return convert(has_windows ? resample(x, Combiner::Sum, taps) / sizes : mean(x, whole),
                 call.tensor().dtype());
}

Rule pooling_rule(Tensor (*pool)(Invocation& call, int spatial), int spatial) {
  return [=](Invocation& call) { return pool(call, spatial); };
}

}  // namespace

void add_pooling(Registry& registry) {
  for (const int spatial : {1, 2, 3}) {
    registry.add(fmt::format("max_pool{}d", spatial), pooling_rule(max_pool, spatial));
    registry.add(fmt::format("max_pool{0}d_with_indices adaptive_max_pool{0}d", spatial),
                 [=](Invocation& call) { return max_pool_with_indices(call, spatial); });
    registry.add(fmt::format("avg_pool{}d", spatial), pooling_rule(average_pool, spatial));
    registry.add(fmt::format("adaptive_avg_pool{0}d _adaptive_avg_pool{0}d", spatial),
                 pooling_rule(adaptive_average_pool, spatial));
  }
  registry.add("max_unpool2d max_unpool3d", [](Invocation& call) {
    call.ignore("stride padding");
    return spread_over(call.tensor(), call.tensor("indices"), call.scalars("output_size"),
                       Combiner::Replace);
  });
  registry.add("max_pool2d_with_indices_backward", [](Invocation& call) {
    call.ignore("kernel_size stride padding dilation ceil_mode");
    return spread_over(call.tensor("grad_output"), call.tensor("indices"),
                       sublist(call.tensor().shape(), -2), Combiner::Sum);
  });
}

}  // namespace symtrace
