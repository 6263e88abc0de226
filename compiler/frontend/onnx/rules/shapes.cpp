// Sizes as tensors, and what reshapes, cuts, joins and pads.
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

/// Exporters write "to the end" as any very large number, and then no size can be proved below it.
constexpr int64_t kMeansTheEnd = 1 << 29;

Wires shape_of(Node& node) {
  const Shape shape =
      node.wire(0).kind == Wire::Kind::Tensor ? node.wire(0).tensor.shape() : node.tensor().shape();
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const int64_t given = node.integer(name, fallback);
    return static_cast<int>(
        std::clamp(given < 0 ? given + std::ssize(shape) : given, int64_t{0}, std::ssize(shape)));
  };
  const int start = bound("start", 0);
  return tensor_of(node.builder(), sublist(shape, start, std::max(bound("end", INT64_MAX), start)));
}

Wires squeeze(Node& node) {
  const Tensor x = node.tensor();
  Axes axes = axes_from(node.listed("axes", 1), x.rank());
  const bool takes_all = axes.empty();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr stays = node.builder().simplify(not_equal(x.size(axis), 1));
    if (takes_all && (stays.is_static() ? stays == 0 : !node.settle(stays))) {
      axes.push_back(axis);
    }
    node.require(contains(axes, axis) ? equal(x.size(axis), 1) : 1);
  }
  return remove_axes(x, axes);
}

Tensor unsqueezed(Tensor x, const Shape& given) {
  Axes axes = axes_from(given, x.rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int axis : axes) {
    shape.insert(shape.begin() + axis, 1);
  }
  return reshape(x, shape);
}

Wires flatten_at(Node& node) {
  const Shape shape = node.tensor().shape();
  const int rank = node.tensor().rank();
  const int axis = node.integer("axis", 1) == rank ? rank : node.axis("axis", rank, 1);
  return reshape(node.tensor(), {product(sublist(shape, 0, axis)), product(sublist(shape, axis))});
}

/// A size that data gives may be 1, and then leaves the tensor's own.
Wires expand(Node& node) {
  const Tensor x = node.tensor();
  Shape sizes = node.sizes(1);
  for (int back = 1; back <= std::min<int64_t>(x.rank(), std::ssize(sizes)); ++back) {
    Expr& size = sizes[sizes.size() - back];
    if (x.size(-back) != 1 && !size.is_static() &&
        !is_known_from_inputs(node.builder().trace(), size)) {
      node.require(either(equal(size, x.size(-back)), equal(size, 1)));
      size = 1;
    }
  }
  return broadcast_together(aligned({x, fill(node.builder(), 0, DType::B8, sizes)}))[0];
}

Wires join_along(Node& node) {
  Tensors pieces = node.tensors();
  const Tensor first = pieces.at(0);
  const int axis = node.axis("axis", first.rank());
  std::erase_if(pieces, [&](Tensor piece) { return piece.count() == 0 && piece.size(axis) == 0; });
  return pieces.empty() ? first : concat(pieces, axis);
}

Wires split_up(Node& node) {
  const Tensor x = node.tensor();
  const int axis = node.axis("axis", x.rank(), 0);
  Shape lengths = node.listed("split", 1);
  const auto count = static_cast<int64_t>(node.output_count());
  if (node.integer("num_outputs", count) != count ||
      (!lengths.empty() && std::ssize(lengths) != count)) {
    throw InvalidTrace("it has {}, but another number of parts", counted(count, "output"));
  }
  if (lengths.empty()) {
    node.require(node.has("num_outputs") ? 1 : equal(mod(x.size(axis), count), 0));
    lengths.assign(count, node.builder().simplify(ceil_div(x.size(axis), count)));
    lengths.back() = x.size(axis) - lengths[0] * (count - 1);
  }
  return invoke_each(node.builder(), "split_with_sizes",
                     {{"self", x}, {"split_sizes", numbers(lengths)}, {"dim", Expr(axis)}});
}

/// A start or an end, in a range where sums with it do not overflow.
Expr tamed(Builder& builder, Expr bound, Expr extent) {
  constexpr int64_t kBeyondAnySize = int64_t{1} << 60;
  if (!bound.is_static()) {
    const bool is_a_size =
        is_known_from_inputs(builder.trace(), bound) || builder.proves(less_equal(0, bound));
    return is_a_size || !bound.is_symbol() ? bound
                                           : min(max(bound, -kBeyondAnySize), kBeyondAnySize);
  }
  const int64_t given = std::clamp(*bound.constant(), -kBeyondAnySize, kBeyondAnySize);
  if (std::abs(given) < kMeansTheEnd || extent.is_static()) {
    return given;
  }
  builder.require(std::abs(given) == kBeyondAnySize ? 1 : less(extent, std::abs(given)));
  return given > 0 ? extent : -extent - 1;
}

Tensor sliced(Tensor x, int axis, Expr start, Expr end, Expr step) {
  Builder& builder = *x.builder;
  const Expr extent = x.size(axis);
  const bool has_open_end = end == INT64_MAX || end == INT32_MAX;
  start = tamed(builder, start, extent);
  end = tamed(builder, end, extent);
  if (builder.proves(less(0, step))) {
    return invoke("slice", x,
                  {{"dim", Expr(axis)}, {"start", start}, {"end", end}, {"step", step}});
  }
  builder.require(not_equal(step, 0));
  step = min(max(step, -INT32_MAX), INT32_MAX);
  const Expr is_back = builder.simplify(less(step, 0));
  const auto inside = [&](Expr position, Expr least) {
    const Expr from_front = position + builder.simplify(less(position, 0)) * extent;
    return builder.simplify(min(max(from_front, least), extent - is_back));
  };
  const Expr first = inside(start, 0);
  // ONNX Runtime takes those two for "to the end" in either direction.
  const Expr last = has_open_end ? select(is_back, -1, extent) : inside(end, -is_back);
  const Expr span = select(is_back, first - last, last - first);
  const Expr count = builder.simplify(ceil_div(max(span, 0), max(abs(step), 1)));
  return gather(x, axis, {iota(builder, count) * step + first});
}

Wires slice_up(Node& node) {
  Tensor x = node.tensor();
  const Shape given = node.listed("axes", 3);
  // A bound may itself be a slice, whose length cannot be proved. It is then checked.
  const auto bounds = [&](std::string_view name, size_t input) {
    return node.has(input) && !node.tensor(input).count().is_static()
               ? node.elements().scalars(
                     reshape(as_index(node.tensor(input)), {max(given.size(), 1)}))
               : node.listed(name, input);
  };
  const Shape starts = bounds("starts", 1);
  const Shape ends = bounds("ends", 2);
  const Shape steps = node.has(4) ? node.sizes(4) : Shape(starts.size(), 1);
  const Axes axes =
      given.empty() ? axis_range(0, static_cast<int>(starts.size())) : axes_from(given, x.rank());
  for (size_t index = 0; index < axes.size(); ++index) {
    x = sliced(x, axes[index], starts.at(index), ends.at(index), steps.at(index));
  }
  return x;
}

/// An element for each position of the padded axis, however wide the padding.
Tensor padded_from_within(Tensor x, int axis, Expr before, Expr after, int mode) {
  Builder& builder = *x.builder;
  constexpr std::array kModes = {"", "reflect", "replicate", "circular"};
  const Expr extent = x.size(axis);
  const Expr widest = max(before, after);
  if (mode == 2 || (builder.proves(less_equal(0, min(before, after))) &&
                    !builder.proves(less_equal(extent, widest)))) {
    const Tensor last = move_axis(x, axis, x.rank() - 1);
    return move_axis(
        invoke("pad", last, {{"pad", numbers(Shape{before, after})}, {"mode", kModes.at(mode)}}),
        x.rank() - 1, axis);
  }
  const Expr front = max(-before, 0);
  const Expr kept = builder.simplify(extent - front - max(-after, 0));
  builder.require(less(0, kept));
  const Expr period = mode == 1 ? max(2 * (kept - 1), 1) : kept;
  const Tensor place = invoke("remainder", iota(builder, extent + before + after) - max(before, 0),
                              {{"other", period}});
  return gather(x, axis, {(mode == 1 ? minimum(place, period - place) : place) + front});
}

/// A negative amount crops, even what the other end adds.
Tensor padded_with(Tensor x, int axis, Expr before, Expr after, Expr value) {
  return slice(pad(x, axis, max(before, 0), max(after, 0), value), axis, max(-before, 0),
               x.size(axis) + before + after);
}

Wires pad_up(Node& node) {
  Tensor x = node.tensor();
  const int mode = node.choice("mode", "constant reflect edge wrap");
  const Shape amounts = node.listed("pads", 1);
  const Axes axes = node.has(3) ? axes_from(node.sizes(3), x.rank()) : axis_range(0, x.rank());
  const bool has_value = node.has(2) && node.tensor(2).count() != 0;
  const Expr value =
      has_value ? node.scalar(2) : (node.has("value") ? Expr::real(node.real("value", 0)) : 0);
  if (amounts.size() != 2 * axes.size()) {
    throw InvalidTrace("it has {} for {} axes", counted(amounts.size(), "amount"), axes.size());
  }
  for (size_t index = 0; index < axes.size(); ++index) {
    const Expr before = amounts[index];
    const Expr after = amounts[index + axes.size()];
    if (before != 0 || after != 0) {
      x = mode == 0 ? padded_with(x, axes[index], before, after, value)
                    : padded_from_within(x, axes[index], before, after, mode);
    }
  }
  return x;
}

Wires crop_or_pad_centre(Node& node) {
  Tensor x = node.tensor();
  const Shape sizes = node.sizes(1);
  const Axes axes =
      node.has("axes") ? axes_from(node.integers("axes"), x.rank()) : axis_range(0, x.rank());
  for (size_t index = 0; index < axes.size(); ++index) {
    const Expr growth = sizes.at(index) - x.size(axes[index]);
    const Expr before = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    x = padded_with(x, axes[index], before, growth - before, 0);
  }
  return x;
}

/// Between [batch, channels, height, width] and its blocks of pixels as more channels.
Rule blocks_rule(bool to_space) {
  return [=](Node& node) {
    const Tensor x = ranked(node.tensor(), 4);
    const Expr side = node.positive("blocksize");
    const Axes order =
        node.choice("mode", "DCR CRD") == 0 ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
    const auto divided = [&](int axis, Expr by) {
      node.require(equal(mod(x.size(axis), by), 0));
      return floor_div(x.size(axis), by);
    };
    const Expr channels = to_space ? divided(1, side * side) : x.size(1);
    const Expr rows = to_space ? x.size(2) : divided(2, side);
    const Expr columns = to_space ? x.size(3) : divided(3, side);
    const Shape apart = {x.size(0), channels, rows, side, columns, side};
    return to_space ? reshape(permute(reshape(x, permuted(apart, order)), inverse(order)),
                              {x.size(0), channels, rows * side, columns * side})
                    : reshape(permute(reshape(x, apart), order),
                              {x.size(0), channels * side * side, rows, columns});
  };
}

}  // namespace

Tensor tensor_of(Builder& builder, const Shape& scalars) {
  Tensors pieces;
  for (const Expr scalar : scalars) {
    pieces.push_back(fill(builder, scalar, DType::I64, {1}));
  }
  return pieces.empty() ? fill(builder, 0, DType::I64, {0}) : concat(pieces, 0);
}

Tensor reshaped(Tensor x, Shape sizes, bool copies_zeros) {
  Builder& builder = *x.builder;
  const Shape given = sizes;
  std::vector<size_t> open;
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    Expr& size = sizes[axis];
    if (copies_zeros && size == 0) {
      size = x.size(axis);
    } else if (copies_zeros && axis < x.rank() && size != x.size(axis) &&
               !builder.proves(not_equal(size, 0))) {
      // An input with no elements is refused, so that the sizes of all the others stay simple.
      const bool is_early = is_known_from_inputs(builder.trace(), size);
      builder.require(is_early ? not_equal(size, 0) : 1);
      size = is_early ? size : size + equal(size, 0) * x.size(axis);
    }
    if (!builder.proves(less_equal(0, given[axis]))) {
      open.push_back(axis);
    }
  }
  const bool has_open = std::ranges::find(given, -1) != given.end();
  for (const size_t axis : open) {
    // A size that is worked out from others is taken for a size. One that is given may be -1.
    if (given[axis] == -1 || has_open || !given[axis].is_symbol()) {
      builder.require(given[axis] == -1 ? 1 : less_equal(0, given[axis]));
      continue;
    }
    Expr rest = 1;
    for (size_t other = 0; other < sizes.size(); ++other) {
      rest = rest * (other == axis ? 1 : max(sizes[other], 1));
    }
    sizes[axis] = select(equal(given[axis], -1), floor_div(x.count(), rest), sizes[axis]);
  }
  return invoke("reshape", x, {{"shape", numbers(sizes)}});
}

void add_shapes(Rules& table) {
  table.add("Shape", shape_of);
  table.add("Size",
            [](Node& node) { return fill(node.builder(), node.tensor().count(), DType::I64); });
  table.add("Reshape", [](Node& node) {
    return reshaped(node.tensor(), node.sizes(1), !node.flag("allowzero"));
  });
  table.add("Squeeze", squeeze);
  table.add("Unsqueeze",
            [](Node& node) { return unsqueezed(node.tensor(), node.listed("axes", 1)); });
  table.add("Flatten", flatten_at);
  table.add("Transpose", [](Node& node) {
    const Tensor x = node.tensor();
    return node.has("perm") ? permute(x, axes_from(node.integers("perm"), x.rank()))
                            : invoke("t", x);
  });
  table.add("Expand", expand);
  table.add("Tile", [](Node& node) {
    return invoke("tile", node.tensor(), {{"dims", numbers(node.sizes(1))}});
  });
  table.add("Concat", join_along);
  table.add("Split", split_up);
  table.add("Slice", slice_up);
  table.add("Pad", pad_up);
  table.add("CenterCropPad", crop_or_pad_centre);
  table.add("DepthToSpace", blocks_rule(true));
  table.add("SpaceToDepth", blocks_rule(false));
  table.add("Trilu ms.Trilu", [](Node& node) {
    return invoke(node.flag("upper", true) ? "triu" : "tril", node.tensor(),
                  {{"diagonal", node.has(1) ? node.size(1) : 0}});
  });
}

}  // namespace symtrace::from_onnx
