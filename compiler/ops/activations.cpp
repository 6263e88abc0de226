// Activation functions.
#include <numbers>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

Tensor gelu(Tensor x, Invocation& call) {
  if (call.text("approximate", "none") == "tanh") {
    const Tensor inner = (x + 0.044715 * (x * x * x)) * std::sqrt(2 / std::numbers::pi);
    return 0.5 * x * (1 + tanh(inner));
  }
  return 0.5 * x * (1 + map(Function::Erf, {x * (std::numbers::sqrt2 / 2)}));
}

Tensor elu(Tensor x, Expr alpha, Expr scale, Expr input_scale) {
  return where(x > 0, x * scale, map(Function::Expm1, {x * input_scale}) * (alpha * scale));
}

Tensor softplus(Tensor x, Invocation& call) {
  const Expr beta = call.scalar("beta", 1);
  return where(x * beta > call.scalar("threshold", 20), x, log1p(exp(x * beta)) / beta);
}

/// tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2). That is 1 long before n overflows.
Tensor mish(Tensor x) {
  const Tensor e = exp(x);
  const Tensor n = e * (e + 2);
  return where(x > 20, x, x * (n / (n + 2)));
}

Tensor prelu(Tensor x, Invocation& call) {
  const Tensor weight = widen(call.tensor("weight"));
  const Shape shape = x.rank() < 2 ? Shape() : replaced(Shape(x.rank(), 1), 1, weight.count());
  return where(x > 0, x, x * reshape(weight, shape));
}

Tensor glu(Tensor x, Invocation& call) {
  const int axis = call.axis("dim", x.rank(), -1);
  const Expr half = floor_div(x.size(axis), 2);
  call.builder().require(equal(mod(x.size(axis), 2), 0));
  return slice(x, axis, 0, half) * sigmoid(slice(x, axis, half, half));
}

/// The argument `lambd`, which eager rounds to the tensor's type.
Tensor shrinkage(Invocation& call) {
  return widen(fill(call.builder(), call.scalar("lambd", Expr::real(0.5)), call.tensor().dtype()));
}

}  // namespace

void add_activations(Registry& registry) {
  registry.add("relu", unary_rule([](Tensor x, Invocation&) { return where(x < 0, 0, x); }));
  registry.add("relu6", unary_rule([](Tensor x, Invocation&) { return clamp(x, 0, 6); }));
  registry.add("hardtanh", unary_rule([](Tensor x, Invocation& call) {
                 return clamp(x, call.scalar("min_val", -1), call.scalar("max_val", 1));
               }));
  registry.add("threshold", unary_rule([](Tensor x, Invocation& call) {
                 return where(x <= call.scalar("threshold"), call.scalar("value"), x);
               }));
  registry.add("leaky_relu", float_rule([](Tensor x, Invocation& call) {
                 return where(x > 0, x, x * call.scalar("negative_slope", Expr::real(0.01)));
               }));
  registry.add("prelu", float_rule(prelu));
  registry.add("gelu", float_rule(gelu));
  registry.add("glu", float_rule(glu));
  registry.add("sigmoid special_expit", float_rule(sigmoid));
  registry.add("silu", float_rule(+[](Tensor x) { return x / (1 + exp(-x)); }));
  registry.add("mish", float_rule(mish));
  registry.add("softplus", float_rule(softplus));
  registry.add("log_sigmoid", float_rule(log_sigmoid));
  registry.add("hardsigmoid", float_rule(+[](Tensor x) { return clamp(x + 3, 0, 6) / 6; }));
  registry.add("hardswish", float_rule(+[](Tensor x) { return x * clamp(x + 3, 0, 6) / 6; }));
  registry.add("elu", float_rule([](Tensor x, Invocation& call) {
                 return elu(x, call.scalar("alpha", 1), call.scalar("scale", 1),
                            call.scalar("input_scale", 1));
               }));
  registry.add("celu", float_rule([](Tensor x, Invocation& call) {
                 return elu(x, call.scalar("alpha", 1), 1, true_div(1, call.scalar("alpha", 1)));
               }));
  registry.add("selu", float_rule(+[](Tensor x) {
                 return elu(x, Expr::real(1.6732632423543772), Expr::real(1.0507009873554805), 1);
               }));
  registry.add("hardshrink", float_rule([](Tensor x, Invocation& call) {
                 return where(abs(x) <= shrinkage(call), 0, x);
               }));
  registry.add("softshrink", float_rule([](Tensor x, Invocation& call) {
                 return x - clamp(x, -shrinkage(call), shrinkage(call));
               }));
  registry.add("rrelu", float_rule([](Tensor x, Invocation& call) {
                 const Expr low = call.scalar("lower", true_div(1, 8));
                 const Expr range = call.scalar("upper", true_div(1, 3)) - low;
                 const Tensor share = call.flag("training")
                                          ? uniform(call.builder(), x.shape(), x.dtype())
                                          : Operand(0.5).beside(x);
                 return where(x > 0, x, x * (share * range + low));
               }));
}

}  // namespace symtrace
