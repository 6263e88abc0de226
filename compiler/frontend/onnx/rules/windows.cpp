// Convolutions and pooling.
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

enum class AutoPadding : uint8_t { None, Valid, SameUpper, SameLower };

struct Geometry {
  Geometry(Node& node, int spatial)
      : strides(node.integers("strides", spatial, 1)),
        dilations(node.integers("dilations", spatial, 1)),
        automatic(static_cast<AutoPadding>(
            node.choice("auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER"))) {
    const Shape pads = node.integers("pads", 2 * spatial, 0);
    before = automatic == AutoPadding::None ? sublist(pads, 0, spatial) : Shape(spatial, 0);
    after = automatic == AutoPadding::None ? sublist(pads, spatial) : Shape(spatial, 0);
    for (const Expr step : joined(strides, dilations)) {
      node.require(less(0, step));
    }
  }

  bool keeps_size() const { return automatic >= AutoPadding::SameUpper; }
  Expr reach(int axis, Expr kernel) const { return (kernel - 1) * dilations[axis] + 1; }

  void share(int axis, Expr total) {
    const Expr less_half = floor_div(total, 2);
    before[axis] = automatic == AutoPadding::SameUpper ? less_half : total - less_half;
    after[axis] = total - before[axis];
  }

  /// For windows that slide over `image`.
  NamedArguments arguments(Tensor image, const Shape& kernel) {
    for (int axis = 0; keeps_size() && axis < std::ssize(kernel); ++axis) {
      const Expr extent = image.size(axis + 2);
      const Expr last = (ceil_div(extent, strides[axis]) - 1) * strides[axis];
      share(axis, image.builder->simplify(max(last + reach(axis, kernel[axis]) - extent, 0)));
    }
    return {{"stride", numbers(strides)},
            {"dilation", numbers(dilations)},
            {"padding", numbers(before)},
            {"padding_after", numbers(after)}};
  }

  Shape strides;
  Shape dilations;
  AutoPadding automatic;
  Shape before;
  Shape after;
};

/// The weight says what the attribute would.
Shape kernel_of(Node& node, Tensor image, Tensor weight) {
  node.ignore("kernel_shape");
  return sublist(ranked(weight, ranked(image, 3, rt::kMaxRank).rank()).shape(), 2);
}

Tensor with_channel_bias(Node& node, Tensor image) {
  return node.has(2) ? image + padded_to_rank(widen(ranked(node.tensor(2), 1)), image.rank() - 1)
                     : image;
}

Tensor plain_convolution(Node& node) {
  return with_channel_bias(node, convolved(node, node.tensor(0), node.tensor(1)));
}

Wires fused_convolution(Node& node) {
  Tensor result = plain_convolution(node);
  result = node.has(3) ? result + widen(node.tensor(3)) : result;
  const std::vector<double> given = node.reals("activation_params");
  const std::string name = node.text("activation");
  std::deque<double> alphas(given.begin(), given.begin() + !given.empty());
  std::deque<double> betas(given.begin() + !given.empty(), given.end());
  if (!name.empty()) {
    result = name == "Clip" ? clamp(result, given.at(0), given.at(1))
                            : activation(name, alphas, betas)(result);
  }
  return convert(result, node.tensor().dtype());
}

Wires transposed_convolution(Node& node) {
  const Tensor x = node.tensor();
  const Shape kernel = kernel_of(node, x, node.tensor(1));
  const int spatial = x.rank() - 2;
  Geometry geometry(node, spatial);
  Shape extra = node.integers("output_padding", spatial, 0);
  const Shape wanted = node.integers("output_shape");
  for (int axis = 0; axis < spatial; ++axis) {
    const Expr spread = x.size(axis + 2) * geometry.strides[axis];
    if (!wanted.empty() || geometry.keeps_size()) {
      const Expr whole =
          spread - geometry.strides[axis] + geometry.reach(axis, kernel[axis]) + extra[axis];
      const Expr excess =
          whole - (wanted.empty() ? spread : wanted.at(wanted.size() - spatial + axis));
      geometry.share(axis, node.builder().simplify(max(excess, 0)));
      extra[axis] = extra[axis] + (wanted.empty() ? 0 : node.builder().simplify(max(-excess, 0)));
    }
    extra[axis] = extra[axis] + geometry.before[axis] - geometry.after[axis];
  }
  return invoke("conv_transpose2d", x,
                {{"weight", node.tensor(1)},
                 {"bias", node.argument(2)},
                 {"stride", numbers(geometry.strides)},
                 {"dilation", numbers(geometry.dilations)},
                 {"padding", numbers(geometry.before)},
                 {"output_padding", numbers(extra)},
                 {"groups", Expr(node.positive("group", 1))}});
}

Wires causal_convolution(Node& node) {
  const Tensor x = ranked(node.tensor(), 3);
  const Tensor weight = ranked(node.tensor(1), 3);
  const Expr dilation = node.positive("dilation", 1);
  const Expr history = (weight.size(2) - 1) * dilation;
  const Tensor all = node.has(3) ? concat({node.tensor(3), x}, 2) : pad(x, 2, history, 0);
  node.require(equal(all.size(2), x.size(2) + history));
  const Tensor result = invoke("conv1d", all,
                               {{"weight", weight},
                                {"bias", node.argument(2)},
                                {"dilation", dilation},
                                {"groups", x.size(1)}});
  return {node.choice("activation", "none silu swish") == 0 ? result : invoke("silu", result),
          slice(all, 2, x.size(2), history)};
}

/// `name` has "{}" for the number of spatial axes.
Tensors pooled(Node& node, Tensor x, fmt::format_string<int> name,
               const NamedArguments& more = {}) {
  if (x.rank() > 5) {
    throw Unsupported("pooling over more than 3 dimensions is not supported");
  }
  const int spatial = ranked(x, 3, 5).rank() - 2;
  const Shape kernel = node.integers("kernel_shape", spatial, std::nullopt);
  Geometry geometry(node, spatial);
  const bool rounds_up = node.flag("ceil_mode") && !geometry.keeps_size();
  return invoke_each(
      node.builder(), fmt::format(name, int{spatial}),
      joined(joined(geometry.arguments(x, kernel), more),
             {{"self", x}, {"kernel_size", numbers(kernel)}, {"ceil_mode", Expr(rounds_up)}}));
}

/// Its indices count through the whole tensor.
Wires max_pool(Node& node) {
  const Tensor x = node.tensor();
  const bool by_columns = node.flag("storage_order");
  if (!node.is_used(1)) {
    return pooled(node, x, "max_pool{}d");
  }
  const Tensors both = pooled(node, x, "max_pool{}d_with_indices");
  Tensor index = both[1];
  if (by_columns) {
    index = Operand(0).beside(index);
    for (int axis = x.rank() - 1; axis >= 2; --axis) {
      const Tensor row = both[1] / product(sublist(x.shape(), axis + 1));
      index = index * x.size(axis) + map(Function::Remainder, {row, x.size(axis)});
    }
  }
  const Tensor plane = positions_along(x, 0) * x.size(1) + positions_along(x, 1);
  return {both[0], plane * product(sublist(x.shape(), 2)) + index};
}

Wires max_unpool(Node& node) {
  const Tensor x = ranked(node.tensor(), 3, rt::kMaxRank);
  const Shape kernel = node.integers("kernel_shape", x.rank() - 2, std::nullopt);
  const Geometry geometry(node, x.rank() - 2);
  Shape shape = x.shape();
  for (int axis = 0; axis < std::ssize(kernel); ++axis) {
    shape[axis + 2] = (shape[axis + 2] - 1) * geometry.strides[axis] + kernel[axis] -
                      geometry.before[axis] - geometry.after[axis];
  }
  shape = node.has(2) ? node.sizes(2) : shape;
  return invoke("put", fill(node.builder(), 0, x.dtype(), shape),
                {{"index", node.tensor(1)}, {"source", x}});
}

Rule global_rule(Tensor (*formula)(Node& node, Tensor x, const Axes& axes)) {
  return [=](Node& node) {
    const Tensor x = ranked(node.tensor(), 2, rt::kMaxRank);
    return convert(formula(node, widen(x), axis_range(2, x.rank())), x.dtype());
  };
}

}  // namespace

Tensor convolved(Node& node, Tensor image, Tensor weight) {
  const Shape kernel = kernel_of(node, image, weight);
  return widen(invoke("conv2d", image,
                      joined(Geometry(node, image.rank() - 2).arguments(image, kernel),
                             {{"weight", weight}, {"groups", Expr(node.positive("group", 1))}})));
}

Tensor averaged_in_windows(Node& node, Tensor image) {
  return pooled(node, image, "avg_pool{}d",
                {{"count_include_pad", Expr(node.flag("count_include_pad"))}})[0];
}

void add_windows(Rules& table) {
  table.add("Conv",
            [](Node& node) { return convert(plain_convolution(node), node.tensor().dtype()); });
  table.add("ms.FusedConv", fused_convolution);
  table.add("ConvTranspose", transposed_convolution);
  table.add("CausalConvWithState", causal_convolution);
  table.add("MaxPool", max_pool);
  table.add("MaxUnpool", max_unpool);
  table.add("AveragePool", [](Node& node) { return averaged_in_windows(node, node.tensor()); });
  table.add("LpPool", [](Node& node) {
    const auto raised = [](Tensor x, double power) {
      return invoke("pow", x, {{"exponent", real(power)}});
    };
    const auto order = static_cast<double>(node.positive("p", 2));
    const Tensor total = pooled(node, raised(abs(widen(node.tensor())), order), "avg_pool{}d",
                                {{"divisor_override", Expr(1)}})[0];
    return convert(raised(total, 1 / order), node.tensor().dtype());
  });
  table.add("GlobalAveragePool",
            global_rule([](Node&, Tensor x, const Axes& axes) { return mean(x, axes); }));
  table.add("GlobalMaxPool", global_rule([](Node&, Tensor x, const Axes& axes) {
              return reduce(x, Combiner::Max, axes);
            }));
  table.add("GlobalLpPool", global_rule([](Node& node, Tensor x, const Axes& axes) {
              return vector_norm(x, axes, static_cast<double>(node.positive("p", 2)));
            }));
}

}  // namespace symtrace::from_onnx
