// LSTM, GRU and plain recurrent layers, and their cells.
#include "compiler/ops/recurrent.h"

#include "compiler/ops/formulas.h"
#include "compiler/ops/packed_sequences.h"
#include "compiler/ops/regions.h"

namespace symtrace {
namespace {

/// The next hidden state, and for an LSTM the next cell state, from the two products.
using Cell = Tensors (*)(Tensor from_input, Tensor from_hidden, const Tensors& state);

Tensor gate(Tensor all, int index, int count) {
  const Expr width = floor_div(all.size(-1), count);
  return slice(all, all.rank() - 1, index * width, width);
}

// In half precision eager rounds after each of these, and promotes beside an f32 state.
Tensor plus(Tensor a, Tensor b) {
  return invoke("add", a, {{"other", b}});
}

Tensor times(Tensor a, Tensor b) {
  return invoke("mul", a, {{"other", b}});
}

Tensors lstm_cell(Tensor from_input, Tensor from_hidden, const Tensors& state) {
  const auto both = [&](int index, std::string_view activation) {
    return invoke(activation, plus(gate(from_input, index, 4), gate(from_hidden, index, 4)));
  };
  const Tensor cell =
      plus(times(both(1, "sigmoid"), state.at(1)), times(both(0, "sigmoid"), both(2, "tanh")));
  return {times(both(3, "sigmoid"), invoke("tanh", cell)), cell};
}

Tensors gru_cell(Tensor from_input, Tensor from_hidden, const Tensors& state) {
  const auto opened = [&](int index) {
    return invoke("sigmoid", plus(gate(from_input, index, 3), gate(from_hidden, index, 3)));
  };
  const Tensor candidate =
      invoke("tanh", plus(gate(from_input, 2, 3), times(opened(0), gate(from_hidden, 2, 3))));
  return {plus(times(invoke("sub", state[0], {{"other", candidate}}), opened(1)), candidate)};
}

Tensors tanh_cell(Tensor from_input, Tensor from_hidden, const Tensors& /*state*/) {
  return {invoke("tanh", plus(from_input, from_hidden))};
}

Tensors relu_cell(Tensor from_input, Tensor from_hidden, const Tensors& /*state*/) {
  return {invoke("relu", plus(from_input, from_hidden))};
}

struct Weights {
  Tensor input;
  Tensor hidden;
  Argument input_bias;
  Argument hidden_bias;
  std::optional<Tensor> projection;
};

/// The types that a layer computes in.
class Arithmetic {
 public:
  /// `is_fused` as for eager's LSTM layers, which keep their gates and their state in f32.
  Arithmetic(Invocation& call, bool is_fused) : call_(call), is_fused_(is_fused) {}

  Tensor linear(Tensor x, Tensor weight, const Argument& bias = {}) const {
    const DType dtype =
        weight.dtype() == DType::F64 ? DType::F64 : call_.product_type.value_or(weight.dtype());
    return kept(
        invoke("linear", convert(x, dtype),
               {{"weight", convert(weight, dtype)},
                {"bias", bias.is_none() ? bias : as_tensor(call_.builder(), bias, dtype)}}));
  }

  Tensors initial_state() const {
    Tensors state;
    for (const Argument& leaf : call_["hx"].leaves()) {
      state.push_back(kept(as_tensor(call_.builder(), leaf, result_type({leaf}))));
    }
    return state;
  }

 private:
  Tensor kept(Tensor x) const { return is_fused_ ? widen(x) : x; }

  Invocation& call_;
  bool is_fused_;
};

/// The last state, and then the outputs. The inputs' share of all the steps is one tall product.
Tensors run_direction(Cell cell, const Arithmetic& arithmetic, Tensor x, const Weights& weights,
                      const Tensors& initial, bool is_reversed,
                      const std::optional<PackedSteps>& packing) {
  const Tensor from_input = arithmetic.linear(x, weights.input, weights.input_bias);
  const auto step = [&](Expr time, const Tensors& state) {
    Tensors next = cell(pick(from_input, 0, time),
                        arithmetic.linear(state[0], weights.hidden, weights.hidden_bias), state);
    next[0] = weights.projection ? arithmetic.linear(next[0], *weights.projection) : next[0];
    return next;
  };
  return recur_over_time(x.size(0), initial, is_reversed,
                         packing ? std::optional(packing->is_present) : std::nullopt, step);
}

Rule layers_rule(Cell cell) {
  return [=](Invocation& call) {
    const Arithmetic arithmetic(call, cell == lstm_cell);
    const bool batch_first = call.flag("batch_first");
    const bool has_biases = call.flag("has_biases");
    const int directions = call.flag("bidirectional") ? 2 : 1;
    const int64_t layers = call.integer("num_layers");
    const Tensors parameters = call.tensors("params");
    const size_t each = parameters.size() / std::max<int64_t>(layers * directions, 1);
    const Tensors initial = arithmetic.initial_state();
    const Expr dropped = call.scalar("dropout", 0);
    const bool drops = call.flag("train");
    Tensor x = transpose(call.tensor("input|data"), 0, batch_first ? 1 : 0);
    const DType dtype = x.dtype();
    std::optional<PackedSteps> packing;
    if (call.has("batch_sizes")) {
      x = packing.emplace(call.tensor("batch_sizes"), initial.at(0).size(1), x.size(0)).padded(x);
    }
    std::vector<Tensors> finals(initial.size());
    for (int64_t layer = 0; layer < layers; ++layer) {
      x = layer > 0 && drops ? invoke("dropout", x, {{"p", dropped}}) : x;
      Tensors outputs;
      for (int direction = 0; direction < directions; ++direction) {
        const int64_t number = layer * directions + direction;
        const auto parameter = [&](size_t index) { return parameters.at(number * each + index); };
        const Weights weights{parameter(0), parameter(1), has_biases ? parameter(2) : Argument(),
                              has_biases ? parameter(3) : Argument(),
                              each % 2 == 1 ? std::optional(parameter(each - 1)) : std::nullopt};
        Tensors state;
        for (const Tensor part : initial) {
          call.builder().require(equal(part.size(1), x.size(1)));
          state.push_back(pick(part, 0, number));
        }
        state = run_direction(cell, arithmetic, x, weights, state, direction == 1, packing);
        for (size_t part = 0; part < finals.size(); ++part) {
          finals[part].push_back(insert_axis(state[part], 0));
        }
        outputs.push_back(state.back());
      }
      x = concat(outputs, 2);
    }
    Tensors results = {
        convert(packing ? packing->packed(x) : transpose(x, 0, batch_first ? 1 : 0), dtype)};
    for (const Tensors& parts : finals) {
      results.push_back(convert(concat(parts, 0), dtype));
    }
    return results;
  };
}

Rule cell_rule(Cell cell) {
  return [=](Invocation& call) -> Argument {
    const Arithmetic arithmetic(call, false);
    const Tensors state = arithmetic.initial_state();
    const Tensors next =
        cell(arithmetic.linear(call.tensor(), call.tensor("w_ih"), call["b_ih"]),
             arithmetic.linear(state[0], call.tensor("w_hh"), call["b_hh"]), state);
    return next.size() == 1 ? Argument(next[0]) : next;
  };
}

}  // namespace

Tensors recur_over_time(Expr steps, const Tensors& initial, bool is_reversed,
                        const std::optional<Tensor>& is_present,
                        const std::function<Tensors(Expr time, const Tensors& state)>& step) {
  const auto tensors_in = [](const Arguments& values) {
    Tensors tensors;
    for (const Argument& value : values) {
      tensors.push_back(*value.as<Tensor>());
    }
    return tensors;
  };
  const auto body = [&](Expr trip, const Arguments& now) {
    const Expr time = is_reversed ? steps - 1 - trip : trip;
    const Tensors state = tensors_in(now);
    Tensors next = step(time, state);
    for (size_t part = 0; part < next.size(); ++part) {
      next[part] = convert(next[part], state[part].dtype());
      if (is_present) {
        next[part] = where(insert_axis(pick(*is_present, 0, time), 1), next[part], state[part]);
      }
    }
    return joined(Arguments(next.begin(), next.end()), {next[0]});
  };
  Tensors results = tensors_in(
      emit_for(*initial.at(0).builder, steps, Arguments(initial.begin(), initial.end()), body));
  results.back() = is_reversed ? flip(results.back(), 0) : results.back();
  return results;
}

void add_recurrent(Registry& registry) {
  const std::pair<std::string, Cell> kinds[] = {
      {"lstm", lstm_cell}, {"gru", gru_cell}, {"rnn_tanh", tanh_cell}, {"rnn_relu", relu_cell}};
  for (const auto& [name, cell] : kinds) {
    registry.add(name, layers_rule(cell));
    registry.add(name + "_cell", cell_rule(cell));
  }
}

}  // namespace symtrace
