// Sums, extremes, running totals and losses.
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

/// `formula` keeps the axes. Integers go through f64 where it `needs_floats`.
Rule reduction_rule(Tensor (*formula)(Tensor x, const Axes& axes), bool needs_floats = false) {
  return [=](Node& node) {
    const Tensor x = node.tensor();
    const bool may_be_none = node.flag("noop_with_empty_axes");
    Shape given = node.listed("axes", 1);
    // ONNX Runtime lets an axis be named twice.
    Axes axes;
    for (const Expr each : given) {
      const int axis = axes_from({each}, x.rank())[0];
      axes = contains(axes, axis) ? axes : joined(axes, {axis});
    }
    axes = axes.empty() && !may_be_none ? axis_range(0, x.rank()) : axes;
    const Tensor wide = needs_floats && !is_float(x.dtype()) ? convert(x, DType::F64) : widen(x);
    const Tensor result = convert(formula(wide, axes), x.dtype());
    return node.flag("keepdims", true) ? result : remove_axes(result, axes);
  };
}

template <Combiner kHow>
Tensor combine(Tensor x, const Axes& axes) {
  return reduce(x, kHow, axes);
}

Tensor log_sum_exp(Tensor x, const Axes& axes) {
  return axes.empty() ? x : invoke("logsumexp", x, {{"dim", numbers(axes)}, {"keepdim", Expr(1)}});
}

Rule position_rule(std::string_view name) {
  return [=](Node& node) {
    const Tensor x = node.tensor();
    const int axis = node.axis("axis", x.rank(), 0);
    const bool takes_last = node.flag("select_last_index");
    const Tensor found =
        invoke(name, takes_last ? flip(x, axis) : x,
               {{"dim", Expr(axis)}, {"keepdim", Expr(node.flag("keepdims", true))}});
    return takes_last ? (x.size(axis) - 1) - found : found;
  };
}

Rule running_rule(Combiner how) {
  return [=](Node& node) {
    Tensor x = widen(node.tensor());
    const Expr given = node.has(1) ? node.size(1) : node.integer("axis", 0);
    const bool reverses = node.flag("reverse");
    const bool excludes = node.flag("exclusive");
    const auto along = [&](int axis) {
      Tensor totals = scan(reverses ? flip(x, axis) : x, how, axis);
      if (excludes) {
        totals = slice(pad(totals, axis, 1, 0, how == Combiner::Product), axis, 0, x.size(axis));
      }
      return reverses ? flip(totals, axis) : totals;
    };
    if (given.is_static()) {
      return convert(along(axes_from({given}, x.rank())[0]), node.tensor().dtype());
    }
    node.require(both(less_equal(-x.rank(), given), less(given, x.rank())));
    Tensor result = along(0);
    for (int axis = 1; axis < x.rank(); ++axis) {
      result = where(fill(node.builder(), equal(mod(given, x.rank()), axis), DType::B8),
                     along(axis), result);
    }
    return convert(result, node.tensor().dtype());
  };
}

Tensor likelihood_loss(Node& node, Tensor logarithms) {
  const int reduction = std::array{1, 0, 2}.at(node.choice("reduction", "mean none sum"));
  return invoke("nll_loss_nd", logarithms,
                {{"target", as_index(node.tensor(1))},
                 {"weight", node.argument(2)},
                 {"reduction", Expr(reduction)},
                 {"ignore_index", Expr(node.integer("ignore_index", INT32_MIN))}});
}

}  // namespace

void add_reductions(Rules& table) {
  table.add("ReduceSum", reduction_rule(sum));
  table.add("ReduceMean", reduction_rule(mean, true));
  table.add("ReduceProd", reduction_rule(combine<Combiner::Product>));
  table.add("ReduceMax", reduction_rule(combine<Combiner::Max>));
  table.add("ReduceMin", reduction_rule(combine<Combiner::Min>));
  table.add("ReduceL1",
            reduction_rule([](Tensor x, const Axes& axes) { return vector_norm(x, axes, 1); }));
  table.add(
      "ReduceL2",
      reduction_rule([](Tensor x, const Axes& axes) { return vector_norm(x, axes, 2); }, true));
  table.add("ReduceSumSquare",
            reduction_rule([](Tensor x, const Axes& axes) { return sum(x * x, axes); }));
  table.add("ReduceLogSum",
            reduction_rule([](Tensor x, const Axes& axes) { return log(sum(x, axes)); }, true));
  table.add("ReduceLogSumExp", reduction_rule(log_sum_exp, true));
  table.add("ArgMax", position_rule("argmax"));
  table.add("ArgMin", position_rule("argmin"));
  table.add("CumSum", running_rule(Combiner::Sum));
  table.add("CumProd", running_rule(Combiner::Product));
  table.add("LogCumSumExp", [](Node& node) {
    return invoke("logcumsumexp", node.tensor(),
                  {{"dim", Expr(node.axis("axis", node.tensor().rank(), 0))}});
  });
  table.add("NegativeLogLikelihoodLoss",
            [](Node& node) { return likelihood_loss(node, node.tensor()); });
  table.add("SoftmaxCrossEntropyLoss", [](Node& node) {
    const Tensor logarithms = invoke("log_softmax", node.tensor(), {{"dim", Expr(1)}});
    return Wires{likelihood_loss(node, logarithms), logarithms};
  });
}

}  // namespace symtrace::from_onnx
