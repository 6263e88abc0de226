// Softmax and the norms.
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

Tensor hardmax(Tensor x, int axis) {
  const Tensor first = invoke("argmax", x, {{"dim", Expr(axis)}, {"keepdim", Expr(1)}});
  return convert(equals(positions_along(x, axis), first), x.dtype());
}

Rule softmax_rule(std::string_view name) {
  return [=](Node& node) {
    const Tensor x = node.tensor();
    return softmax_of(x, node.axis("axis", x.rank(), node.version() < 13 ? 1 : -1), node.version(),
                      name);
  };
}

Expr epsilon_of(Node& node, double fallback = 1e-5) {
  node.ignore("stash_type");  // the statistics always have at least 32 bits
  return Expr::real(node.real("epsilon", fallback));
}

Tensor scaled_and_shifted(Node& node, Tensor x, size_t scale, std::optional<size_t> shift) {
  x = x * convert(node.tensor(scale), x.dtype());
  return shift && node.has(*shift) ? x + convert(node.tensor(*shift), x.dtype()) : x;
}

/// The result, the mean and the reciprocal deviation.
Tensors layer_norm(Node& node, Tensor x, int axis, Expr epsilon, size_t scale) {
  Tensors results = invoke_each(node.builder(), "native_layer_norm",
                                {{"input", widen(x)},
                                 {"normalized_shape", numbers(sublist(x.shape(), axis))},
                                 {"eps", epsilon}});
  results[0] = scaled_and_shifted(node, results[0], scale, scale + 1);
  return results;
}

Tensor rms_norm(Node& node, Tensor x, int axis, Expr epsilon, size_t scale) {
  const Tensor unit =
      invoke("rms_norm", widen(x),
             {{"normalized_shape", numbers(sublist(x.shape(), axis))}, {"eps", epsilon}});
  return convert(scaled_and_shifted(node, unit, scale, {}), node.tensor(scale).dtype());
}

/// The last result is the sum that was normalised.
Rule skip_rule(bool is_simplified) {
  return [=](Node& node) {
    const DType dtype = node.tensor().dtype();
    const size_t bias = is_simplified ? 3 : 4;
    Tensor x = binary("add", widen(node.tensor()), widen(node.tensor(1)));
    x = node.has(bias) ? x + widen(node.tensor(bias)) : x;
    const Expr epsilon = epsilon_of(node, 1e-12);
    if (node.is_used(1) || node.is_used(2)) {
      throw Unsupported("its statistics are not supported");
    }
    const Tensor result =
        is_simplified ? rms_norm(node, x, -1, epsilon, 2) : layer_norm(node, x, -1, epsilon, 2)[0];
    return Wires{convert(result, dtype), Wire(), Wire(), convert(x, dtype)};
  };
}

/// Quantised parameters are followed by all their scales, and then by all their zero points.
Wires embed_and_normalize(Node& node, bool is_quantized) {
  const auto parameter = [&](size_t input) {
    return is_quantized ? dequantized(node, input, input + 6, input + 11, 0) : node.tensor(input);
  };
  const Tensor ids = ranked(node.tensor(), 2);
  const auto rows = [&](size_t table, Tensor indices) {
    return widen(
        invoke("embedding", indices, {{"weight", parameter(table)}, {"indices", indices}}));
  };
  Tensor x =
      rows(2, ids) +
      rows(3, node.has(8) && !is_quantized ? node.tensor(8) : iota(node.builder(), ids.size(1)));
  x = node.has(1) ? x + rows(4, node.tensor(1)) : x;
  node.ignore("mask_index_type");
  const Tensor lengths = node.has(7)
                             ? flatten(sum(convert(equals(node.tensor(7), 1), DType::I32), {1}))
                             : fill(node.builder(), 0, DType::I32, {ids.size(0)});
  const DType dtype = parameter(2).dtype();
  const Tensor result = invoke("layer_norm", x,
                               {{"normalized_shape", x.size(-1)},
                                {"weight", parameter(5)},
                                {"bias", parameter(6)},
                                {"eps", epsilon_of(node, 1e-12)}});
  return {convert(result, dtype), lengths, convert(x, dtype)};
}

Wires batch_norm(Node& node) {
  const Tensor x = ranked(node.tensor(), 1, rt::kMaxRank);
  const Tensor image = x.rank() == 1 ? insert_axis(x, 1) : x;
  const bool trains = node.flag("training_mode");
  const double momentum = node.real("momentum", 0.9);
  if (!node.flag("spatial", true)) {
    throw Unsupported("its attribute spatial=0 is not supported");
  }
  const Tensor result = invoke("batch_norm", image,
                               {{"weight", node.tensor(1)},
                                {"bias", node.tensor(2)},
                                {"running_mean", trains ? Argument() : node.tensor(3)},
                                {"running_var", trains ? Argument() : node.tensor(4)},
                                {"training", Expr(trains)},
                                {"eps", epsilon_of(node)}});
  Wires results = reshape(result, x.shape());
  const Argument others = numbers(joined({0}, axis_range(2, image.rank())));
  for (size_t input = 3; trains && input <= 4; ++input) {
    const Tensor running = node.tensor(input);
    const Tensor own = invoke(input == 3 ? "mean" : "var", widen(image),
                              {{"dim", others}, {"correction", Expr(0)}});
    results.emplace_back(
        convert(convert(running, own.dtype()) * momentum + own * (1 - momentum), running.dtype()));
  }
  return results;
}

Tensor group_norm(Node& node, Tensor x, Expr groups) {
  const auto by_channel = [&](Tensor parameter) {  // set 18 has one for each group
    return repeated(ranked(parameter, 1), 0, floor_div(x.size(1), max(parameter.size(0), 1)), true);
  };
  return invoke("group_norm", x,
                {{"num_groups", groups},
                 {"weight", by_channel(node.tensor(1))},
                 {"bias", by_channel(node.tensor(2))},
                 {"eps", epsilon_of(node)}});
}

Wires local_response_norm(Node& node) {
  const Tensor x = widen(node.tensor());
  const int64_t size = node.positive("size");
  const Tensor squares = pad(x * x, 1, (size - 1) / 2, size / 2);
  const Tensor windows =
      invoke("unfold", squares, {{"dimension", Expr(1)}, {"size", Expr(size)}, {"step", Expr(1)}});
  const Tensor total = remove_axes(sum(windows, {x.rank()}), {x.rank()});
  const Tensor base =
      total * (node.real("alpha", 1e-4) / static_cast<double>(size)) + node.real("bias", 1);
  return convert(x * pow(base, -node.real("beta", 0.75)), node.tensor().dtype());
}

}  // namespace

Tensor softmax_of(Tensor x, int axis, int64_t version, std::string_view name) {
  // Older sets take all the axes from there on as one.
  const Tensor rows = version < 13 ? invoke("flatten", x, {{"start_dim", Expr(axis)}}) : x;
  return reshape(
      name == "hardmax" ? hardmax(rows, axis) : invoke(name, rows, {{"dim", Expr(axis)}}),
      x.shape());
}

void add_norms(Rules& table) {
  table.add("Softmax", softmax_rule("softmax"));
  table.add("LogSoftmax", softmax_rule("log_softmax"));
  table.add("Hardmax", softmax_rule("hardmax"));
  table.add("LayerNormalization", [](Node& node) {
    const Tensor x = node.tensor();
    const Tensors results =
        layer_norm(node, x, node.axis("axis", x.rank(), -1), epsilon_of(node), 1);
    return Wires{convert(results[0], x.dtype()), convert(results[1], DType::F32),
                 convert(results[2], DType::F32)};
  });
  table.add("RMSNormalization SimplifiedLayerNormalization ms.SimplifiedLayerNormalization",
            [](Node& node) {
              return rms_norm(node, node.tensor(), node.axis("axis", node.tensor().rank(), -1),
                              epsilon_of(node), 1);
            });
  table.add("ms.SkipLayerNormalization", skip_rule(false));
  table.add("ms.SkipSimplifiedLayerNormalization", skip_rule(true));
  table.add("ms.EmbedLayerNormalization",
            [](Node& node) { return embed_and_normalize(node, false); });
  table.add("ms.QEmbedLayerNormalization",
            [](Node& node) { return embed_and_normalize(node, true); });
  table.add("BatchNormalization", batch_norm);
  table.add("InstanceNormalization", [](Node& node) {
    return invoke("instance_norm", ranked(node.tensor(), 3, rt::kMaxRank),
                  {{"weight", node.tensor(1)},
                   {"bias", node.tensor(2)},
                   {"use_input_stats", Expr(1)},
                   {"eps", epsilon_of(node)}});
  });
  table.add("GroupNormalization", [](Node& node) {
    return group_norm(node, node.tensor(), node.positive("num_groups"));
  });
  table.add("ms.GroupNorm", [](Node& node) {
    const bool is_last = node.flag("channels_last", true);
    const Tensor x = ranked(node.tensor(), 4);
    Tensor result = group_norm(node, is_last ? to_channels_first(x) : x, node.positive("groups"));
    result = node.flag("activation") ? invoke("silu", result) : result;
    return is_last ? to_channels_last(result) : result;
  });
  table.add("LRN", local_response_norm);
  table.add("LpNormalization", [](Node& node) {
    const Tensor x = widen(node.tensor());
    const Tensor norm = vector_norm(x, {node.axis("axis", x.rank(), -1)},
                                    static_cast<double>(node.positive("p", 2)));
    return convert(where(equals(norm, 0), 0, x / norm), node.tensor().dtype());
  });
  table.add("MeanVarianceNormalization", [](Node& node) {
    const Tensor x = widen(node.tensor());
    const Axes axes =
        axes_from(node.has("axes") ? node.integers("axes") : Shape{0, 2, 3}, x.rank());
    const Tensor centred = x - centre_of(x, axes);
    return convert(centred / (sqrt(mean(centred * centred, axes)) + epsilon_of(node, 1e-9)),
                   node.tensor().dtype());
  });
}

}  // namespace symtrace::from_onnx
