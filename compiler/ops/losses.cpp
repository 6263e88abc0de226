// Loss functions.
#include <numbers>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

enum class Reduction : uint8_t { None, Mean, Sum };

Tensor total(Tensor x) {
  return reshape(sum(x, axis_range(0, x.rank())), {});
}

/// Applies the argument `reduction`. A mean is over `weights` if there are any.
Tensor reduced(Invocation& call, Tensor loss, DType dtype, std::optional<Tensor> weights = {}) {
  const auto how = static_cast<Reduction>(call.integer("reduction", 1));
  if (how == Reduction::Mean) {
    return convert(weights ? total(loss) / total(*weights) : total(loss) / loss.count(), dtype);
  }
  return convert(how == Reduction::Sum ? total(loss) : loss, dtype);
}

using Loss = std::function<Tensor(Invocation& call, const Tensors& operands)>;

/// `names` are the arguments that `loss` gets, in the compute type of all of them.
Rule loss_rule(const std::string& names, const Loss& loss) {
  return [=](Invocation& call) {
    Arguments given;
    for (const std::string& name : split(names, ' ')) {
      given.push_back(call[name]);
    }
    const DType dtype = float_type(result_type(given));
    Tensors operands;
    for (const Argument& argument : given) {
      operands.push_back(as_operand(call.builder(), argument, dtype));
    }
    return reduced(call, loss(call, operands), dtype);
  };
}

Tensor weighted(Invocation& call, Tensor loss) {
  return call.has("weight") ? loss * convert(call.tensor("weight"), loss.dtype()) : loss;
}

Tensor binary_cross_entropy(Invocation& call, const Tensors& x) {
  constexpr int kLeastLogarithm = -100;
  for (const Tensor chance : {x[0], x[1]}) {
    expect_within((chance >= 0) & (chance <= 1), 1, 1, "a probability is not between 0 and 1");
  }
  return weighted(call, (x[1] - 1) * maximum(log1p(-x[0]), kLeastLogarithm) -
                            x[1] * maximum(log(x[0]), kLeastLogarithm));
}

Tensor cross_entropy_of_logits(Invocation& call, const Tensors& x) {
  Tensor logarithm = log_sigmoid(x[0]);
  if (call.has("pos_weight")) {
    logarithm = logarithm * ((convert(call.tensor("pos_weight"), x[0].dtype()) - 1) * x[1] + 1);
  }
  return weighted(call, (1 - x[1]) * x[0] - logarithm);
}

Tensor poisson(Invocation& call, const Tensors& x) {
  const Expr margin = call.scalar("eps");
  const Tensor loss =
      call.flag("log_input") ? exp(x[0]) - x[1] * x[0] : x[0] - x[1] * log(x[0] + margin);
  const Tensor stirling = x[1] * log(x[1]) - x[1] + 0.5 * log(x[1] * (2 * std::numbers::pi));
  return call.flag("full") ? loss + where(x[1] <= 1, 0, stirling) : loss;
}

Tensor cosine_embedding(Invocation& call, const Tensors& x) {
  constexpr double kLeastSquare = 1e-12;
  const Axes last = {x[0].rank() - 1};
  const auto dot = [&](Tensor a, Tensor b) { return remove_axes(sum(a * b, last), last); };
  const Tensor cosine =
      dot(x[0], x[1]) / sqrt((dot(x[0], x[0]) + kLeastSquare) * (dot(x[1], x[1]) + kLeastSquare));
  return where(equals(x[2], 1), 1 - cosine,
               where(equals(x[2], -1), maximum(cosine - call.scalar("margin", 0), 0), 0));
}

Tensor triplet_margin(Invocation& call, const Tensors& x) {
  const auto distance = [&](Tensor a, Tensor b) {
    return *invoke_all(call.builder(), "pairwise_distance",
                       {{"x1", a}, {"x2", b}, {"p", call["p"]}, {"eps", call["eps"]}})
                .as<Tensor>();
  };
  const Tensor negative = call.flag("swap") ? minimum(distance(x[0], x[2]), distance(x[1], x[2]))
                                            : distance(x[0], x[2]);
  return maximum(distance(x[0], x[1]) + call.scalar("margin", 1) - negative, 0);
}

/// The loss and the total weight, from log-probabilities whose classes lie along axis 1, or 0.
Tensors likelihood_loss(Invocation& call, Tensor logarithms, Expr smoothing) {
  const DType dtype = call.tensor().dtype();
  const int axis = logarithms.rank() == 1 ? 0 : 1;
  const Expr classes = logarithms.size(axis);
  const Tensor weights = call.has("weight")
                             ? convert(call.tensor("weight"), logarithms.dtype())
                             : fill(call.builder(), 1, logarithms.dtype(), {classes});
  const Tensor scaled =
      -logarithms * padded_to_rank(reshape(weights, {classes}), logarithms.rank() - axis);
  const auto over_classes = [&](Tensor x) { return remove_axes(sum(x, {axis}), {axis}); };
  const bool smooths = smoothing.number() != 0;
  const Expr ignored = call.scalar("ignore_index", -100);
  Tensor target = call.tensor("target");
  if (is_float(target.dtype())) {
    const Tensor shares = widen(target) * (1 - smoothing) + true_div(smoothing, classes);
    return {reduced(call, over_classes(scaled * shares), dtype)};
  }
  target = broadcast_to(as_index(axis == 0 ? reshape(target, {}) : target),
                        over_classes(scaled).shape());
  const Tensor counts = differs(target, ignored);
  const Tensor index = checked_indices(where(counts, target, 0), classes, false);
  Tensor loss = remove_axes(take_along(scaled, axis, insert_axis(index, axis)), {axis});
  loss =
      smooths ? loss * (1 - smoothing) + over_classes(scaled) * true_div(smoothing, classes) : loss;
  const Tensor used = where(counts, gather(weights, 0, {index}), 0);
  const bool is_unreduced = call.integer("reduction", 1) == 0 && axis == 1;
  return {reduced(call, where(counts, loss, 0), dtype, used),
          convert(total(used) * Expr(!is_unreduced), dtype)};
}

/// [samples, classes]
Tensor as_batch(Tensor x) {
  return reshape(x, joined(Shape(std::max(2 - x.rank(), 0), 1), x.shape()));
}

Argument multi_margin(Invocation& call) {
  const Tensor x = as_batch(widen(call.tensor()));
  const Tensor target =
      checked_indices(reshape(call.tensor("target"), {x.size(0), 1}), x.size(1), false);
  const Tensor excess = maximum(x - take_along(x, 1, target) + call.scalar("margin", 1), 0);
  Tensor loss = mean(where(equals(positions_along(x, 1), target), 0,
                           constant(call, "p", 1) == 1 ? excess : excess * excess),
                     {1});
  loss = call.has("weight")
             ? loss * gather(reshape(widen(call.tensor("weight")), {x.size(1)}), 0, {target})
             : loss;
  return reduced(call, reshape(loss, call.tensor("target").shape()), call.tensor().dtype());
}

/// The labels of a sample end at its first negative one.
Argument multilabel_margin(Invocation& call) {
  const Tensor x = as_batch(widen(call.tensor()));
  const Tensor labels = reshape(as_index(call.tensor("target")), x.shape());
  expect_within(labels, -1, x.size(1) - 1, "label");
  const Tensor counts = scan(labels, Combiner::Min, 1) >= 0;
  const Tensor is_label =
      reduce(equals(insert_axis(where(counts, labels, -1), 2), iota(call.builder(), x.size(1))),
             Combiner::Max, {1});
  const Tensor excess =
      maximum(1 - insert_axis(take_along(x, 1, labels), 2) + insert_axis(x, 1), 0);
  const Tensor loss = sum(where(insert_axis(counts, 2) & ~is_label, excess, 0), {1, 2}) / x.size(1);
  return reduced(call, reshape(loss, call.tensor().rank() == 2 ? Shape{x.size(0)} : Shape()),
                 call.tensor().dtype());
}

}  // namespace

void add_losses(Registry& registry) {
  const auto add = [&](std::string_view name, const Loss& loss) {
    registry.add(name, loss_rule("self|input target", loss));
  };
  add("l1_loss", [](Invocation&, const Tensors& x) { return abs(x[0] - x[1]); });
  add("mse_loss", [](Invocation&, const Tensors& x) { return (x[0] - x[1]) * (x[0] - x[1]); });
  add("smooth_l1_loss", [](Invocation& call, const Tensors& x) {
    const Expr knee = call.scalar("beta", 1);
    const Tensor gap = abs(x[0] - x[1]);
    return where(gap < knee, 0.5 * gap * gap / knee, gap - true_div(knee, 2));
  });
  add("huber_loss", [](Invocation& call, const Tensors& x) {
    const Expr knee = call.scalar("delta", 1);
    const Tensor gap = abs(x[0] - x[1]);
    return where(gap < knee, 0.5 * gap * gap, (gap - true_div(knee, 2)) * knee);
  });
  add("soft_margin_loss", [](Invocation&, const Tensors& x) { return log1p(exp(-x[0] * x[1])); });
  add("kl_div", [](Invocation& call, const Tensors& x) {
    return call.flag("log_target") ? exp(x[1]) * (x[1] - x[0])
                                   : invoke("xlogy", x[1], {{"other", x[1]}}) - x[1] * x[0];
  });
  add("hinge_embedding_loss", [](Invocation& call, const Tensors& x) {
    return where(equals(x[1], 1), 0, maximum(call.scalar("margin", 1) - x[0], 0)) +
           where(equals(x[1], -1), 0, x[0]);
  });
  add("binary_cross_entropy", binary_cross_entropy);
  add("binary_cross_entropy_with_logits", cross_entropy_of_logits);
  add("poisson_nll_loss", poisson);
  registry.add("margin_ranking_loss",
               loss_rule("input1 input2 target", [](Invocation& call, const Tensors& x) {
                 return maximum(-x[2] * (x[0] - x[1]) + call.scalar("margin", 0), 0);
               }));
  registry.add("cosine_embedding_loss", loss_rule("input1 input2 target", cosine_embedding));
  registry.add("triplet_margin_loss", loss_rule("anchor positive negative", triplet_margin));
  registry.add("nll_loss nll_loss2d nll_loss_nd",
               [](Invocation& call) { return likelihood_loss(call, widen(call.tensor()), 0)[0]; });
  registry.add("nll_loss_forward nll_loss2d_forward",
               [](Invocation& call) { return likelihood_loss(call, widen(call.tensor()), 0); });
  registry.add("cross_entropy_loss", [](Invocation& call) {
    const Tensor logarithms =
        invoke("log_softmax", widen(call.tensor()), {{"dim", Expr(call.tensor().rank() > 1)}});
    return likelihood_loss(call, logarithms, call.scalar("label_smoothing", 0))[0];
  });
  registry.add("multi_margin_loss", multi_margin);
  registry.add("multilabel_margin_loss", multilabel_margin);
}

}  // namespace symtrace
