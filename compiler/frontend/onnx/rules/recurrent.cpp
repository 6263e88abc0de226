// LSTM, GRU and RNN, with their own orders of gates and choices of activations, and linear
// attention.
#include "compiler/ops/recurrent.h"
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

using Activate = std::function<Tensor(Tensor)>;

/// The weights and activations of one direction.
struct Direction {
  Tensor hidden;  // [gates * width, width]
  std::optional<Tensor> hidden_bias;
  std::optional<Tensor> peepholes;
  std::vector<Activate> activations;
  /// input_forget of an LSTM, or linear_before_reset of a GRU.
  bool has_option = false;
  bool is_quantized = false;

  Expr width() const { return hidden.size(1); }
  Tensor gates(Tensor all, int first, int count = 1) const {
    return slice(all, all.rank() - 1, first * width(), count * width());
  }
  Tensor from_hidden(Tensor state, int first, int count) const {
    return invoke(
        "linear", is_quantized ? through_bytes(state) : state,
        {{"weight", slice(hidden, 0, first * width(), count * width())},
         {"bias", hidden_bias ? Argument(gates(*hidden_bias, first, count)) : Argument()}});
  }
};

Tensors rnn_step(const Direction& own, Tensor from_input, const Tensors& state) {
  return {own.activations[0](from_input + own.from_hidden(state[0], 0, 1))};
}

Tensors gru_step(const Direction& own, Tensor from_input, const Tensors& state) {
  const Tensor all = own.from_hidden(state[0], 0, own.has_option ? 3 : 2);
  const Tensor update = own.activations[0](own.gates(from_input, 0) + own.gates(all, 0));
  const Tensor reset = own.activations[0](own.gates(from_input, 1) + own.gates(all, 1));
  const Tensor recalled =
      own.has_option ? reset * own.gates(all, 2) : own.from_hidden(reset * state[0], 2, 1);
  const Tensor candidate = own.activations[1](own.gates(from_input, 2) + recalled);
  return {(1 - update) * candidate + update * state[0]};
}

Tensors lstm_step(const Direction& own, Tensor from_input, const Tensors& state) {
  const Tensor all = own.from_hidden(state[0], 0, 4);
  const auto both = [&](int index) { return own.gates(from_input, index) + own.gates(all, index); };
  const auto opened = [&](int index, Tensor cell) {
    return own.activations[0](own.peepholes ? both(index) + own.gates(*own.peepholes, index) * cell
                                            : both(index));
  };
  const Tensor input = opened(0, state[1]);
  const Tensor kept = own.has_option ? 1 - input : opened(2, state[1]);
  const Tensor cell = kept * state[1] + input * own.activations[1](both(3));
  return {opened(1, cell) * own.activations[2](cell), cell};
}

struct LayerKind {
  Tensors (*step)(const Direction& own, Tensor from_input, const Tensors& state);
  std::vector<std::string> activations;
  size_t states = 1;
  std::string_view option;
  bool is_quantized = false;
};

/// For each direction in turn. The limit applies to the gates, and not to an LSTM's cell.
std::vector<Activate> activations_of(Node& node, const LayerKind& kind, int directions) {
  const std::vector<std::string> names = node.texts("activations");
  const std::vector<double> given[] = {node.reals("activation_alpha"),
                                       node.reals("activation_beta")};
  std::deque<double> alphas(given[0].begin(), given[0].end());
  std::deque<double> betas(given[1].begin(), given[1].end());
  const double limit = node.real("clip", INFINITY);
  std::vector<Activate> all;
  for (size_t index = 0; index < directions * kind.activations.size(); ++index) {
    const size_t role = index % kind.activations.size();
    const Activate plain =
        activation(names.empty() ? kind.activations[role] : names.at(index), alphas, betas);
    all.push_back(std::isinf(limit) || role == 2 ? plain : [=](Tensor x) {
      return plain(clamp(x, -limit, limit));
    });
  }
  return all;
}

/// Input 1 or 2 of one direction, as [gates * width, depth]. Integers are stored the other way
/// round.
Tensor matrix_of(Node& node, const LayerKind& kind, size_t input, int direction) {
  const auto own = [&](size_t index) { return pick(node.tensor(index), 0, direction); };
  ranked(node.tensor(input), 3);
  if (!kind.is_quantized) {
    return widen(own(input));
  }
  const size_t scale = 6 + 2 * input;
  return transpose(
      (convert(own(input), DType::F32) - convert(own(scale + 1), DType::F32)) * own(scale), 0, 1);
}

Wires layer(Node& node, const LayerKind& kind) {
  Builder& builder = node.builder();
  const int is_batch_first = node.flag("layout") ? 1 : 0;
  const auto by_time = [&](size_t input) {
    return transpose(widen(ranked(node.tensor(input), 3)), 0, is_batch_first);
  };
  const Tensor x = by_time(0);
  const int way = node.choice("direction", "forward reverse bidirectional");
  const int directions = way == 2 ? 2 : 1;
  const std::vector<Activate> activations = activations_of(node, kind, directions);
  const Expr width = matrix_of(node, kind, 2, 0).size(1);
  node.ignore("hidden_size");  // the weights say it
  std::optional<Tensor> is_present;
  if (node.has(4)) {
    expect_within(node.tensor(4), 0, x.size(0), "length of a sequence");
    is_present =
        iota_along(builder, x.size(0), 0, 2) < reshape(as_index(node.tensor(4)), {1, x.size(1)});
  }
  std::vector<Tensors> results(1 + kind.states);
  for (int direction = 0; direction < directions; ++direction) {
    const auto own = [&](size_t input) {
      return node.has(input) ? std::optional(pick(widen(node.tensor(input)), 0, direction))
                             : std::nullopt;
    };
    const Tensor matrix = matrix_of(node, kind, 1, direction);
    const Expr rows = matrix.size(0);
    const auto half = [&](int which) {
      return own(3) ? std::optional(slice(*own(3), 0, which * rows, rows)) : std::nullopt;
    };
    const Direction weights{
        matrix_of(node, kind, 2, direction),
        half(1),
        kind.states == 2 ? own(7) : std::nullopt,
        sublist(activations, direction * static_cast<int>(kind.activations.size())),
        !kind.option.empty() && node.flag(kind.option),
        kind.is_quantized};
    Tensors state;
    for (size_t input = 5; input < 5 + kind.states; ++input) {
      state.push_back(node.has(input) ? pick(by_time(input), 0, direction)
                                      : fill(builder, 0, x.dtype(), {x.size(1), width}));
      node.require(
          both(equal(state.back().size(0), x.size(1)), equal(state.back().size(1), width)));
    }
    const Tensor from_input =
        invoke("linear", kind.is_quantized ? through_bytes(x) : x,
               {{"weight", matrix}, {"bias", half(0) ? Argument(*half(0)) : Argument()}});
    state = recur_over_time(x.size(0), state, way == 1 || direction == 1, is_present,
                            [&](Expr time, const Tensors& now) {
                              return kind.step(weights, pick(from_input, 0, time), now);
                            });
    results[0].push_back(insert_axis(
        is_present ? where(insert_axis(*is_present, 2), state.back(), 0) : state.back(), 1));
    for (size_t part = 0; part < kind.states; ++part) {
      const Tensor last =
          is_present ? where(insert_axis(node.tensor(4), 1) > 0, state[part], 0) : state[part];
      results[1 + part].push_back(insert_axis(last, is_batch_first));
    }
  }
  const DType dtype = node.tensor().dtype();
  Wires outputs = convert(move_axis(concat(results[0], 1), 2, is_batch_first == 1 ? 0 : 2), dtype);
  for (const Tensors& parts : sublist(results, 1)) {
    outputs.emplace_back(convert(concat(parts, is_batch_first), dtype));
  }
  return outputs;
}

Wires linear_attention(Node& node) {
  const int rule = node.choice("update_rule", "gated_delta gated delta linear");
  node.ignore("chunk_size");  // only a hint
  const Expr key_heads = node.positive("kv_num_heads");
  const Expr query_heads = node.positive("q_num_heads");
  const Expr heads = node.integer("v_num_heads", 0) == 0 ? key_heads : node.positive("v_num_heads");
  const Expr wide = max(heads, query_heads);
  // Each is [time, batch, heads, width], with `wanted` heads.
  const auto by_head = [&](size_t input, Expr own, Expr wanted) {
    const Tensor x = transpose(convert(ranked(node.tensor(input), 3), DType::F32), 0, 1);
    return repeated(reshaped(x, {0, 0, own, floor_div(x.size(2), own)}, true), 2,
                    floor_div(wanted, own), true);
  };
  const Tensor queries = by_head(0, query_heads, wide);
  const Tensor keys = by_head(1, key_heads, heads);
  const Tensor values = by_head(2, heads, heads);
  const Shape shape = {keys.size(1), heads, keys.size(3), values.size(3)};
  const Tensor initial = node.has(3) ? reshape(convert(node.tensor(3), DType::F32), shape)
                                     : fill(node.builder(), 0, DType::F32, shape);
  const auto decays = rule <= 1 ? std::optional(exp(by_head(4, heads, heads))) : std::nullopt;
  const auto rates =
      rule % 2 == 0 ? std::optional(by_head(5, node.tensor(5).size(-1), heads)) : std::nullopt;
  const Shape row_shape = {shape[0], wide * shape[3]};
  const auto step = [&](Expr time, const Tensors& now) {
    const auto column = [&](Tensor x) { return insert_axis(pick(x, 0, time), 3); };
    Tensor state = decays ? now[1] * column(*decays) : now[1];
    Tensor value = insert_axis(pick(values, 0, time), 2);
    value = rates ? (value - sum(state * column(keys), {2})) * column(*rates) : value;
    state = state + column(keys) * value;
    return Tensors{
        reshape(sum(repeated(state, 1, floor_div(wide, heads), true) * column(queries), {2}),
                row_shape),
        state};
  };
  const Tensors results = recur_over_time(
      keys.size(0), {fill(node.builder(), 0, DType::F32, row_shape), initial}, false, {}, step);
  const double scale = node.real("scale", 0);
  const Tensor rows =
      results[2] * (scale != 0 ? Expr::real(scale) : true_div(1, sqrt(keys.size(3))));
  return {convert(transpose(rows, 0, 1), node.tensor().dtype()),
          convert(results[1], node.tensor(node.has(3) ? 3 : 0).dtype())};
}

}  // namespace

void add_recurrent(Rules& table) {
  table.add("RNN", [](Node& node) { return layer(node, {rnn_step, {"Tanh"}}); });
  table.add("GRU", [](Node& node) {
    return layer(node, {gru_step, {"Sigmoid", "Tanh"}, 1, "linear_before_reset"});
  });
  for (const bool is_quantized : {false, true}) {
    table.add(is_quantized ? "ms.DynamicQuantizeLSTM" : "LSTM", [=](Node& node) {
      return layer(node, {lstm_step, {"Sigmoid", "Tanh", "Tanh"}, 2, "input_forget", is_quantized});
    });
  }
  table.add("LinearAttention", linear_attention);
}

}  // namespace symtrace::from_onnx
