// Arithmetic, logic, activations and conversions.
#include <cfloat>

#include "compiler/frontend/onnx/rules.h"
#include "compiler/ops/bits.h"

namespace symtrace::from_onnx {
namespace {

using Parameters = std::array<double, 2>;

/// A function with up to two parameters, which its own operator has as attributes.
struct Activation {
  std::string_view name;
  std::vector<std::pair<const char*, double>> parameters;
  Tensor (*formula)(Tensor x, Parameters given);
};

Tensor hard_sigmoid(Tensor x, Parameters given) {
  return clamp(x * given[0] + given[1], 0, 1);
}

const std::vector<Activation>& activations() {
  static const std::vector<Activation> all = {
      {"Relu", {}, [](Tensor x, Parameters) { return invoke("relu", x); }},
      {"Tanh", {}, [](Tensor x, Parameters) { return invoke("tanh", x); }},
      {"Sigmoid", {}, [](Tensor x, Parameters) { return invoke("sigmoid", x); }},
      {"Softplus", {}, [](Tensor x, Parameters) { return invoke("softplus", x); }},
      {"Softsign", {}, [](Tensor x, Parameters) { return x / (1 + abs(x)); }},
      {"HardSigmoid", {{"alpha", 0.2}, {"beta", 0.5}}, hard_sigmoid},
      {"Affine",
       {{"alpha", 1}, {"beta", 0}},
       [](Tensor x, Parameters given) { return x * given[0] + given[1]; }},
      {"ScaledTanh",
       {{"alpha", 1}, {"beta", 1}},
       [](Tensor x, Parameters given) { return tanh(x * given[1]) * given[0]; }},
      {"LeakyRelu",
       {{"alpha", 0.01}},
       [](Tensor x, Parameters given) {
         return invoke("leaky_relu", x, {{"negative_slope", real(given[0])}});
       }},
      {"ThresholdedRelu",
       {{"alpha", 1}},
       [](Tensor x, Parameters given) { return where(x > given[0], x, 0); }},
      {"Elu",
       {{"alpha", 1}},
       [](Tensor x, Parameters given) {
         return invoke("elu", x, {{"alpha", real(given[0])}});
       }},
      {"Celu",
       {{"alpha", 1}},
       [](Tensor x, Parameters given) {
         return invoke("celu", x, {{"alpha", real(given[0])}});
       }},
      {"Selu",
       {{"alpha", 1.6732632423543772}, {"gamma", 1.0507009873554805}},
       [](Tensor x, Parameters given) {
         return invoke("elu", x, {{"alpha", real(given[0])}, {"scale", real(given[1])}});
       }},
      {"Shrink", {{"bias", 0}, {"lambd", 0.5}}, [](Tensor x, Parameters given) {
         return where(x < -given[1], x + given[0], where(x > given[1], x - given[0], 0));
       }}};
  return all;
}

/// Computed in floating point, and rounded once.
Rule rounded_once(const std::function<Tensor(Tensor x, Node& node)>& formula) {
  return [=](Node& node) {
    const DType dtype = node.tensor().dtype();
    return convert(
        formula(convert(node.tensor(), is_float(dtype) ? compute_type(dtype) : DType::F64), node),
        dtype);
  };
}

Tensor swish(Tensor x, double alpha) {
  return alpha == 1 ? invoke("silu", x) : x * sigmoid(x * alpha);
}

Tensor gelu(Tensor x, bool by_tanh) {
  return invoke("gelu", x, {{"approximate", by_tanh ? "tanh" : "none"}});
}

Tensor with_bias(Tensor x, Node& node) {
  return node.has(1) ? x + convert(node.tensor(1), x.dtype()) : x;
}

Rule variadic_rule(std::string_view name) {
  return [=](Node& node) {
    Tensor result = node.tensor();
    for (const Tensor next : node.tensors(1)) {
      result = binary(name, result, next);
    }
    return result;
  };
}

Wires divide(Node& node) {
  const Tensors both = aligned({node.tensor(0), node.tensor(1)});
  if (is_float(both[0].dtype())) {
    return binary("div", both[0], both[1]);
  }
  const std::optional<Shape> divisors = node.elements().known(both[1]);
  if (!divisors || both[1].count() == 1) {
    return invoke("div", both[0], {{"other", both[1]}, {"rounding_mode", "trunc"}});
  }
  for (const Expr divisor : *divisors) {
    node.require(not_equal(divisor, 0));
  }
  return both[0] / both[1];
}

/// The result has the type of the base, whatever that of the exponent.
Wires power(Node& node) {
  const Tensors both = aligned({node.tensor(0), node.tensor(1)});
  const DType own = both[0].dtype();
  const DType dtype = !is_float(own) && is_float(both[1].dtype()) ? DType::F64 : compute_type(own);
  const std::optional<double> number = filler_of(both[1]).value_or(Expr::symbol("any")).number();
  const Tensor base = broadcast_together({convert(both[0], dtype), both[1]})[0];
  const Argument exponent = number && is_float(dtype) ? real(*number) : convert(both[1], dtype);
  return convert(invoke("pow", base, {{"exponent", exponent}}), own);
}

Wires modulo(Node& node) {
  const bool truncates = node.flag("fmod");
  const Tensor result = binary(truncates ? "fmod" : "remainder", node.tensor(0), node.tensor(1));
  return truncates || !is_float(result.dtype()) ? result
                                                : binary("copysign", result, node.tensor(1));
}

Wires clip(Node& node) {
  Tensor x = node.tensor();
  for (const size_t input : {1, 2}) {
    const char* const name = input == 1 ? "min" : "max";
    if (node.has(input) || node.version() < 11) {
      x = binary(
          input == 1 ? "maximum" : "minimum", x,
          node.has(input)
              ? reshape(node.tensor(input), {})
              : fill(node.builder(), Expr::real(node.real(name, input == 1 ? -FLT_MAX : FLT_MAX)),
                     x.dtype()));
    }
  }
  return x;
}

Wires cast(Node& node, DType dtype) {
  node.ignore("saturate round_mode");  // they concern float8
  const Wire& x = node.wire(0);
  return convert(x.kind == Wire::Kind::Tensor ? x.tensor : x.plain(), dtype);
}

bool is_made_by(Tensor x, Function function) {
  return x.from<prim::Map>() != nullptr && x.from<prim::Map>()->function == function;
}

bool is_zero(Tensor x) {
  const Tensor distinct = x.from<prim::Broadcast>() != nullptr ? x.operand() : x;
  return filler_of(distinct.from<prim::Reshape>() != nullptr ? distinct.operand() : distinct)
             .value_or(1)
             .number() == 0;
}

/// PyTorch writes atan2(y, x) as Where(x < 0, Where(...), Atan(y / x)), which loses its 0 at the
/// origin. The spectrum of silence is rounding noise, and can be exactly that in any engine.
Wires choose(Node& node) {
  const Tensors all = aligned({node.tensor(0), node.tensor(1), node.tensor(2)});
  const Tensor chosen = where(all[0], all[1], all[2]);
  if (!is_made_by(all[0], Function::Less) || !is_made_by(all[1], Function::Where) ||
      !is_made_by(all[2], Function::Atan) || !is_made_by(all[2].operand(), Function::Divide) ||
      all[2].operand().operand(1) != all[0].operand() || !is_zero(all[0].operand(1))) {
    return chosen;
  }
  return where(equals(all[2].operand().operand(), 0) & equals(all[0].operand(), 0), 0, chosen);
}

Wires dropout(Node& node) {
  const Tensor x = node.tensor();
  node.ignore("ratio seed");
  const Expr ratio = node.has(1) ? node.scalar(1) : Expr::real(0.5);
  const Expr trains = node.has(2) ? is_true(node.scalar(2)) : 0;
  if (trains == 0) {
    return {x, fill(node.builder(), 1, node.version() < 10 ? x.dtype() : DType::B8, x.shape())};
  }
  return invoke_each(node.builder(), "native_dropout",
                     {{"input", x}, {"p", select(trains, ratio, Expr::real(0))}});
}

void add_activations(Rules& table) {
  for (const Activation& each : activations()) {
    table.add(each.name, rounded_once([&each](Tensor x, Node& node) {
                Parameters given{};
                for (size_t index = 0; index < each.parameters.size(); ++index) {
                  given[index] =
                      node.real(each.parameters[index].first, each.parameters[index].second);
                }
                return each.formula(x, given);
              }));
  }
  const auto add = [&](std::string_view names, Tensor (*formula)(Tensor x, Node & node)) {
    table.add(names, rounded_once(formula));
  };
  add("Gelu ms.Gelu",
      [](Tensor x, Node& node) { return gelu(x, node.choice("approximate", "none tanh") == 1); });
  add("ms.BiasGelu", [](Tensor x, Node& node) { return gelu(with_bias(x, node), false); });
  add("ms.FastGelu", [](Tensor x, Node& node) { return gelu(with_bias(x, node), true); });
  add("ms.QuickGelu", [](Tensor x, Node& node) { return swish(x, node.real("alpha", 1.702)); });
  add("Swish", [](Tensor x, Node& node) { return swish(x, node.real("alpha", 1)); });
  add("SwiGLU",
      [](Tensor x, Node& node) { return swish(x, node.real("alpha", 1)) * widen(node.tensor(1)); });
  add("GeGLU", [](Tensor x, Node& node) {
    return gelu(x, node.choice("approximate", "none tanh") == 1) * widen(node.tensor(1));
  });
  add("ml.Binarizer",
      [](Tensor x, Node& node) { return convert(x > node.real("threshold", 0), x.dtype()); });
  table.add("PRelu", [](Node& node) {
    const Tensor x = node.tensor();
    return where(widen(x) < 0, binary("mul", x, node.tensor(1)), x);
  });
}

}  // namespace

Tensors aligned(Tensors operands) {
  for (Tensor& x : operands) {
    for (const Tensor other : operands) {
      for (int back = 1; back <= std::min(x.rank(), other.rank()); ++back) {
        const Expr size = x.size(-back);
        const Expr extent = other.size(-back);
        Builder& builder = *x.builder;
        if (size.is_symbol() && extent.constant() > 1 && !builder.proves(not_equal(size, 1)) &&
            is_known_from_inputs(builder.trace(), size)) {
          builder.require(either(equal(size, extent), equal(size, 1)));
          x = gather(x, x.rank() - back, {minimum(iota(builder, extent), size - 1)});
        }
      }
    }
  }
  return operands;
}

Tensor binary(std::string_view name, Tensor a, Tensor b) {
  if (a.dtype() != b.dtype()) {
    throw InvalidTrace("its inputs are {} and {}", name_of(a.dtype()), name_of(b.dtype()));
  }
  const Tensors both = aligned({a, b});
  return invoke(name, both[0], {{"other", both[1]}});
}

std::function<Tensor(Tensor)> activation(const std::string& name, std::deque<double>& alphas,
                                         std::deque<double>& betas) {
  const auto found = std::ranges::find(activations(), lowercase(name),
                                       [](const Activation& each) { return lowercase(each.name); });
  if (found == activations().end()) {
    throw Unsupported("the activation '{}' is not supported", one_line(name));
  }
  Parameters given{};
  for (size_t index = 0; index < found->parameters.size(); ++index) {
    std::deque<double>& from = index == 0 ? alphas : betas;
    given[index] = from.empty() ? found->parameters[index].second : from.front();
    from.erase(from.begin(), from.begin() + !from.empty());
  }
  return [formula = found->formula, given](Tensor x) { return formula(x, given); };
}

void add_pointwise(Rules& table) {
  add_activations(table);
  for (const std::string& name : split(
           "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN "
           "Log Log1p Mish Neg Reciprocal Round Sin Sinh Sqrt Tan",
           ' ')) {
    table.add(name, [own = lowercase(name)](Node& node) { return invoke(own, node.tensor()); });
  }
  table.add("Sign", [](Node& node) {
    return where(is_nan(node.tensor()), node.tensor(), invoke("sign", node.tensor()));
  });
  table.add("Not", [](Node& node) { return invoke("logical_not", node.tensor()); });
  table.add("BitwiseNot", [](Node& node) { return invoke("bitwise_not", node.tensor()); });
  const std::pair<std::string_view, std::string_view> binaries[] = {{"Add", "add"},
                                                                    {"Sub", "sub"},
                                                                    {"Mul", "mul"},
                                                                    {"And", "logical_and"},
                                                                    {"Or", "logical_or"},
                                                                    {"Xor", "logical_xor"},
                                                                    {"Equal", "eq"},
                                                                    {"Less", "lt"},
                                                                    {"LessOrEqual", "le"},
                                                                    {"Greater", "gt"},
                                                                    {"GreaterOrEqual", "ge"},
                                                                    {"BitwiseAnd", "bitwise_and"},
                                                                    {"BitwiseOr", "bitwise_or"},
                                                                    {"BitwiseXor", "bitwise_xor"}};
  for (const auto& [name, own] : binaries) {
    table.add(name,
              [own = own](Node& node) { return binary(own, node.tensor(0), node.tensor(1)); });
  }
  table.add("Sum", variadic_rule("add"));
  table.add("Max", variadic_rule("maximum"));
  table.add("Min", variadic_rule("minimum"));
  table.add("Mean", [](Node& node) {
    return invoke("div", variadic_rule("add")(node)[0].tensor, {{"other", Expr(node.count())}});
  });
  table.add("Div", divide);
  table.add("Pow", power);
  table.add("Mod", modulo);
  table.add("BitShift", [](Node& node) {
    const bool is_left = node.choice("direction", "RIGHT LEFT") == 1;
    return binary(is_left ? "bitwise_left_shift" : "bitwise_right_shift", node.tensor(0),
                  node.tensor(1));
  });
  table.add("IsInf", [](Node& node) {
    const Tensor x = widen(node.tensor());
    const auto finds = [&](std::string_view name, double value) {
      return equals(x, value) & Expr(node.flag(name, true));
    };
    return finds("detect_positive", INFINITY) | finds("detect_negative", -INFINITY);
  });
  table.add("Where", choose);
  table.add("Clip", clip);
  table.add("Identity", [](Node& node) { return node.has(0) ? node.wire(0) : Wire(); });
  table.add("Dropout", dropout);
  table.add("Cast", [](Node& node) {
    node.positive("to");
    return cast(node, node.dtype("to", DType::F32));
  });
  table.add("CastLike", [](Node& node) { return cast(node, node.tensor(1).dtype()); });
  table.add("BitCast", [](Node& node) {
    const Tensor bits = reinterpreted(node.tensor(), node.dtype("to", node.tensor().dtype()));
    return reshape(bits, node.tensor().shape());
  });
}

}  // namespace symtrace::from_onnx
