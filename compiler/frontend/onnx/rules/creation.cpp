// Constants, ranges and random numbers.
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

Wires constant(Node& node) {
  for (const char* name :
       {"value", "sparse_value", "value_float", "value_floats", "value_int", "value_ints"}) {
    if (node.has(name)) {
      return node.constant(name);
    }
  }
  throw Unsupported("tensors of string are not supported");
}

Wires range(Node& node) {
  Builder& builder = node.builder();
  const DType dtype = node.tensor().dtype();
  node.ignore("stash_type");  // half precision is always computed in f32
  const auto whole_if_possible = [&](size_t input) {
    const Expr given = node.scalar(input);
    const double number = given.number().value_or(0.5);
    return given.is_real() && number == std::trunc(number) && std::abs(number) < INT32_MAX
               ? Expr(static_cast<int64_t>(number))
               : given;
  };
  const Expr start = whole_if_possible(0);
  const Expr span = whole_if_possible(1) - start;
  const Expr step = whole_if_possible(2);
  node.require(not_equal(step, 0));
  // ONNX subtracts in the operands' type.
  const Expr count =
      span.is_real() || step.is_real()
          ? to_integer(
                ExprKind::Ceil,
                true_div(
                    node.elements().scalars(binary("sub", node.tensor(1), node.tensor(0))).at(0),
                    step))
          : ceil_div(span, step);
  Tensor result = iota(builder, builder.simplify(max(count, 0)));
  result = convert(result, is_float(dtype) ? compute_type(dtype) : DType::I64);
  result = step == 1 ? result : result * step;
  return convert(start == 0 ? result : result + start, dtype);
}

/// The context's seed takes the place of the attribute.
Rule random_rule(bool is_normal, bool is_like) {
  return [=](Node& node) {
    node.ignore("seed");
    const Shape shape = is_like ? node.tensor().shape() : node.integers("shape");
    const DType dtype = node.dtype("dtype", is_like ? node.tensor().dtype() : DType::F32);
    const Tensor drawn = widen(invoke_each(node.builder(), is_normal ? "randn" : "rand",
                                           {{"size", numbers(shape)}, {"dtype", dtype}})[0]);
    const double low = node.real(is_normal ? "mean" : "low", 0);
    return convert(drawn * (is_normal ? node.real("scale", 1) : node.real("high", 1) - low) + low,
                   dtype);
  };
}

}  // namespace

void add_creation(Rules& table) {
  table.add("Constant", constant);
  table.add("ConstantOfShape", [](Node& node) {
    const Tensor value =
        node.has("value") ? node.constant("value").plain() : fill(node.builder(), 0, DType::F32);
    return fill(node.builder(), node.elements().scalars(value).at(0), value.dtype(), node.sizes(0));
  });
  table.add("Range ms.Range", range);
  table.add("EyeLike", [](Node& node) {
    const Tensor x = ranked(node.tensor(), 2);
    return convert(
        equals(positions_along(x, 1) - positions_along(x, 0), Expr(node.integer("k", 0))),
        node.dtype("dtype", x.dtype()));
  });
  table.add("RandomNormal", random_rule(true, false));
  table.add("RandomNormalLike", random_rule(true, true));
  table.add("RandomUniform", random_rule(false, false));
  table.add("RandomUniformLike", random_rule(false, true));
  table.add("Bernoulli", [](Node& node) {
    node.ignore("seed");
    return convert(invoke("bernoulli", node.tensor()), node.dtype("dtype", node.tensor().dtype()));
  });
  table.add("Multinomial", [](Node& node) {
    node.ignore("seed");
    const Tensor chances = invoke("softmax", widen(ranked(node.tensor(), 2)), {{"dim", Expr(1)}});
    return convert(
        invoke("multinomial", chances,
               {{"num_samples", Expr(node.positive("sample_size", 1))}, {"replacement", Expr(1)}}),
        node.dtype("dtype", DType::I32));
  });
}

}  // namespace symtrace::from_onnx
