// LSTM, GRU and plain recurrent layers, and their cells.
#include "compiler/ops/formulas.h"
#include "compiler/ops/regions.h"

namespace symtrace {
namespace {

/// The next hidden state, and for an LSTM the next cell state, from the two products.
using Cell = Tensors (*)(Tensor from_input, Tensor from_hidden, const Tensors& state);

Tensor gate(Tensor all, int index, int count) {
  const Expr width = floor_div(all.size(-1), count);
  return slice(all, all.rank() - 1, index * width, width);
}

Tensors lstm_cell(Tensor from_input, Tensor from_hidden, const Tensors& state) {
  const auto both = [&](int index) {
    return gate(from_input, index, 4) + gate(from_hidden, index, 4);
  };
  const Tensor cell = sigmoid(both(1)) * state.at(1) + sigmoid(both(0)) * tanh(both(2));
  return {sigmoid(both(3)) * tanh(cell), cell};
}

Tensors gru_cell(Tensor from_input, Tensor from_hidden, const Tensors& state) {
  const auto opened = [&](int index) {
    return sigmoid(gate(from_input, index, 3) + gate(from_hidden, index, 3));
  };
  const Tensor candidate = tanh(gate(from_input, 2, 3) + opened(0) * gate(from_hidden, 2, 3));
  return {(state[0] - candidate) * opened(1) + candidate};
}

Tensors tanh_cell(Tensor from_input, Tensor from_hidden, const Tensors& /*state*/) {
  return {tanh(from_input + from_hidden)};
}

Tensors relu_cell(Tensor from_input, Tensor from_hidden, const Tensors& /*state*/) {
  return {maximum(from_input + from_hidden, 0)};
}

struct Weights {
  Tensor input;
  Tensor hidden;
  Argument input_bias;
  Argument hidden_bias;
  std::optional<Tensor> projection;
};

Tensor linear(Tensor x, Tensor weight, const Argument& bias = {}) {
  return widen(invoke("linear", convert(x, weight.dtype()), {{"weight", weight}, {"bias", bias}}));
}

Tensors initial_state(Invocation& call) {
  Tensors state;
  for (const Argument& leaf : call["hx"].leaves()) {
    state.push_back(widen(as_tensor(call.builder(), leaf, call.tensor().dtype())));
  }
  return state;
}

/// The last state, and then the outputs. The inputs' share of all the steps is one tall product.
Tensors run_direction(Cell cell, Tensor x, const Weights& weights, const Tensors& initial,
                      bool is_reversed) {
  const Tensor from_input = linear(x, weights.input, weights.input_bias);
  const Expr steps = x.size(0);
  const auto step = [&](Expr trip, const Arguments& now) {
    Tensors state;
    for (const Argument& part : now) {
      state.push_back(*part.as<Tensor>());
    }
    state = cell(pick(from_input, 0, is_reversed ? steps - 1 - trip : trip),
                 linear(state[0], weights.hidden, weights.hidden_bias), state);
    state[0] = weights.projection ? linear(state[0], *weights.projection) : state[0];
    return joined(Arguments(state.begin(), state.end()), {state[0]});
  };
  Tensors results;
  for (const Argument& result :
       emit_for(*x.builder, steps, Arguments(initial.begin(), initial.end()), step)) {
    results.push_back(*result.as<Tensor>());
  }
  results.back() = is_reversed ? flip(results.back(), 0) : results.back();
  return results;
}

Rule layers_rule(Cell cell) {
  return [=](Invocation& call) {
    if (call.has("batch_sizes")) {
      throw Unsupported("packed sequences are not supported; pad them");
    }
    const bool batch_first = call.flag("batch_first");
    const bool has_biases = call.flag("has_biases");
    const int directions = call.flag("bidirectional") ? 2 : 1;
    const int64_t layers = call.integer("num_layers");
    const Tensors parameters = call.tensors("params");
    const size_t each = parameters.size() / std::max<int64_t>(layers * directions, 1);
    const Tensors initial = initial_state(call);
    const Expr dropped = call.scalar("dropout", 0);
    const bool drops = call.flag("train");
    Tensor x = transpose(call.tensor(), 0, batch_first ? 1 : 0);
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
        state = run_direction(cell, x, weights, state, direction == 1);
        for (size_t part = 0; part < finals.size(); ++part) {
          finals[part].push_back(insert_axis(state[part], 0));
        }
        outputs.push_back(state.back());
      }
      x = concat(outputs, 2);
    }
    const DType dtype = call.tensor().dtype();
    Tensors results = {convert(transpose(x, 0, batch_first ? 1 : 0), dtype)};
    for (const Tensors& parts : finals) {
      results.push_back(convert(concat(parts, 0), dtype));
    }
    return results;
  };
}

Rule cell_rule(Cell cell) {
  return [=](Invocation& call) -> Argument {
    const Tensors state = initial_state(call);
    Tensors next = cell(linear(call.tensor(), call.tensor("w_ih"), call["b_ih"]),
                        linear(state[0], call.tensor("w_hh"), call["b_hh"]), state);
    for (Tensor& part : next) {
      part = convert(part, call.tensor().dtype());
    }
    return next.size() == 1 ? Argument(next[0]) : next;
  };
}

}  // namespace

void add_recurrent(Registry& registry) {
  const std::pair<std::string, Cell> kinds[] = {
      {"lstm", lstm_cell}, {"gru", gru_cell}, {"rnn_tanh", tanh_cell}, {"rnn_relu", relu_cell}};
  for (const auto& [name, cell] : kinds) {
    registry.add(name, layers_rule(cell));
    registry.add(name + "_cell", cell_rule(cell));
  }
}

}  // namespace symtrace
