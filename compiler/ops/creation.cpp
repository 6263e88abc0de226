// New tensors, copies and changes of type.
#include <numbers>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// `zeros`, `new_zeros`, `zeros_like` and the rest. Without `value`, an argument gives it.
Rule filled_rule(std::optional<Expr> value) {
  return [=](Invocation& call) {
    const Argument filler = value ? Argument(*value) : call["fill_value"];
    const std::optional<Tensor> like = call.optional_tensor("self");
    const DType natural = value ? DType::F32 : result_type({filler});
    const Tensor element =
        as_stored(call.builder(), filler, call.dtype(like ? like->dtype() : natural));
    call.ignore("stride physical_layout");
    return broadcast_to(element, call.has("size") ? call.scalars("size") : call.tensor().shape());
  };
}

/// Where that depends on the call, it becomes a check.
void require_whole(Builder& builder, Expr number) {
  if (!number.is_real()) {
    return;
  }
  if (number.number() && std::trunc(*number.number()) != *number.number()) {
    throw Unsupported("a range of integers with a fractional start or step is not supported");
  }
  builder.require(equal(to_real(to_integer(ExprKind::Truncate, number)), number));
}

Argument arange(Invocation& call) {
  Builder& builder = call.builder();
  Expr start = call.scalar("start", 0);
  Expr end = call.scalar("end");
  Expr step = call.scalar("step", 1);
  const bool real = start.is_real() || end.is_real() || step.is_real();
  const DType dtype = call.dtype(real ? DType::F32 : DType::I64);
  if (!is_float(dtype)) {
    require_whole(builder, start);
    require_whole(builder, step);
  }
  builder.require(either(both(less(0, step), less_equal(start, end)),
                         both(less(step, 0), less_equal(end, start))));
  const Expr count =
      real ? to_integer(ExprKind::Ceil, true_div(end - start, step)) : ceil_div(end - start, step);
  const Tensor position =
      convert(iota(builder, builder.simplify(count)), real ? DType::F64 : DType::I64);
  const Tensor scaled = step == 1 ? position : position * step;
  return convert(start == 0 ? scaled : scaled + start, dtype);
}

Tensor evenly_spaced(Invocation& call) {
  const auto bound = [&](std::string_view name) {  // for integers, the ends become integers first
    return to_real(is_float(call.dtype(DType::F32))
                       ? call.scalar(name)
                       : to_integer(ExprKind::Truncate, call.scalar(name)));
  };
  const Expr start = bound("start");
  const Expr end = bound("end");
  const Expr steps = call.scalar("steps");
  const Expr step = true_div(end - start, max(steps - 1, 1));
  const Tensor index = iota(call.builder(), steps);
  const Tensor position = convert(index, DType::F64);
  // The second half counts back from the end, so that both ends are exact.
  return where(index < max(floor_div(steps, 2), 1), position * step + start,
               end - ((steps - 1) - position) * step);
}

Argument linspace(Invocation& call) {
  return convert(evenly_spaced(call), call.dtype(DType::F32));
}

/// a0 - a1 cos(x) + a2 cos(2x), over one period.
Rule window_rule(double first, double second, double third) {
  return [=](Invocation& call) {
    const Expr length = call.scalar("window_length");
    const Expr period = call.flag("periodic", true) ? length : length - 1;
    const Tensor angle =
        convert(iota(call.builder(), length), DType::F64) * (2 * std::numbers::pi) / max(period, 1);
    const Tensor value = call.scalar("alpha", Expr::real(first)) -
                         map(Function::Cos, {angle}) * call.scalar("beta", Expr::real(second)) +
                         map(Function::Cos, {angle * 2}) * third;
    return convert(where(fill(call.builder(), equal(length, 1), DType::B8), 1, value),
                   call.dtype(DType::F32));
  };
}

Rule triangle_indices_rule(bool lower) {
  return [=](Invocation& call) {
    const Shape shape = {call.scalar("row"), call.scalar("col")};
    const Expr offset = call.scalar("offset", 0);
    const auto staircase = [&](Expr steps) {  // 1 + 2 + ..., with no step wider than the matrix
      const Expr rising = min(max(steps, 0), shape[1]);
      return floor_div(rising * (rising + 1), 2) + (max(steps, 0) - rising) * shape[1];
    };
    const Expr edge = lower ? offset : offset - 1;
    const Expr below = staircase(shape[0] + edge) - staircase(edge);
    const Tensor mask = invoke(lower ? "tril" : "triu", fill(call.builder(), 1, DType::B8, shape),
                               {{"diagonal", offset}});
    const Tensors at = nonzero_coordinates(mask, lower ? below : product(shape) - below);
    return convert(concat({insert_axis(at[0], 0), insert_axis(at[1], 0)}, 0),
                   call.dtype(DType::I64));
  };
}

Argument eye(Invocation& call) {
  const Expr rows = call.scalar("n");
  const Tensor row = iota_along(call.builder(), rows, 0, 2);
  return convert(equals(row, iota(call.builder(), call.scalar("m", rows))), call.dtype(DType::F32));
}

Argument to(Invocation& call) {
  const Tensor x = call.tensor();
  const Tensor result =
      convert(x, call.has("other") ? call.tensor("other").dtype() : call.dtype(x.dtype()));
  return call.flag("copy") ? call.builder().emit(prim::Copy{}, {result}) : result;
}

Tensor overwritten(Invocation& call, const Argument& source) {
  const Tensor x = call.tensor();
  Tensor value = as_stored(call.builder(), source, x.dtype());
  return broadcast_to(remove_axes(value, axis_range(0, value.rank() - x.rank())), x.shape());
}

}  // namespace

void add_creation(Registry& registry) {
  // An uninitialised tensor holds zeros, so that results never depend on an earlier call.
  registry.add("zeros zeros_like new_zeros empty empty_like new_empty empty_strided empty_permuted",
               filled_rule(0));
  registry.add("ones ones_like new_ones", filled_rule(1));
  registry.add("full full_like new_full", filled_rule(std::nullopt));
  registry.add("scalar_tensor", [](Invocation& call) {
    return as_stored(call.builder(), call["s"], call.dtype(DType::F32));
  });
  registry.add("arange", arange);
  registry.add("linspace", linspace);
  registry.add("logspace", [](Invocation& call) {
    return convert(map(Function::Power, {to_real(call.scalar("base", 10)), evenly_spaced(call)}),
                   call.dtype(DType::F32));
  });
  registry.add("hann_window", window_rule(0.5, 0.5, 0));
  registry.add("hamming_window", window_rule(0.54, 0.46, 0));
  registry.add("blackman_window", window_rule(0.42, 0.5, 0.08));
  registry.add("tril_indices", triangle_indices_rule(true));
  registry.add("triu_indices", triangle_indices_rule(false));
  registry.add("eye", eye);

  registry.add("to type_as", to, Aliasing::IfLayoutAllows);
  registry.add("_to_copy", to);
  registry.add(
      "conj_physical", [](Invocation& call) { return call.tensor(); }, Aliasing::Always);
  registry.add("clone lift_fresh_copy _conj_physical",
               [](Invocation& call) { return call.tensor(); });
  registry.add("copy", [](Invocation& call) { return overwritten(call, call["src"]); });
  registry.add("fill", [](Invocation& call) { return overwritten(call, call["value"]); });
  registry.add("zero", [](Invocation& call) { return overwritten(call, Expr(0)); });
}

}  // namespace symtrace
