// Softmax and the norms.
#include <cfloat>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// `formula` gets a tensor of rank 1 or more, in the compute type.
Rule softmax_rule(Tensor (*formula)(Tensor x, int axis)) {
  return [=](Invocation& call) {
    const DType dtype = call.flag("half_to_float") ? DType::F32 : call.dtype(call.tensor().dtype());
    const Tensor x = widen(convert(as_vector_if_scalar(call.tensor()), dtype));
    return reshape(convert(formula(x, call.axis("dim", x.rank())), dtype), call.tensor().shape());
  };
}

Tensor softmax(Tensor x, int axis) {
  return x.builder->emit(prim::Softmax{axis}, {x});
}

Tensor log_softmax(Tensor x, int axis) {
  const Tensor shifted = x - reduce(x, Combiner::Max, {axis});
  return shifted - log(sum(exp(shifted), {axis}));
}

Expr epsilon_of(Invocation& call) {
  call.ignore("cudnn_enable cudnn_enabled momentum");
  return to_real(call.scalar("eps", Expr::real(1e-5)));
}

/// A parameter in the type of `x`, and in `shape`.
Tensor parameter(Invocation& call, std::string_view name, Tensor x, const Shape& shape) {
  return reshape(convert(call.tensor(name), x.dtype()), shape);
}

/// Applies `weight` and `bias`, and rounds to the input's type.
Tensor affine(Invocation& call, Tensor x, const Shape& shape) {
  if (call.has("weight")) {
    x = x * parameter(call, "weight", x, shape);
  }
  if (call.has("bias")) {
    x = x + parameter(call, "bias", x, shape);
  }
  return convert(x, call.tensor().dtype());
}

Shape channel_shape(Tensor x) {
  return replaced(Shape(x.rank(), 1), 1, x.size(1));
}

Axes normalized_axes(Invocation& call, Tensor x) {
  const Shape shape = call.scalars("normalized_shape");
  const Axes axes = axis_range(x.rank() - static_cast<int>(shape.size()), x.rank());
  for (size_t index = 0; index < axes.size(); ++index) {
    call.builder().require(equal(x.size(axes[index]), shape[index]));
  }
  return axes;
}

/// The normalised tensor, then the mean and the reciprocal deviation that the `native_` forms give.
Tensors normalized(Invocation& call, Tensor x, const Axes& axes) {
  const Expr epsilon = epsilon_of(call);
  const Tensor centre = centre_of(x, axes);
  const Tensor scale = 1 / sqrt(mean((x - centre) * (x - centre), axes) + epsilon);
  const DType dtype = call.tensor().dtype();
  return {call.builder().emit(prim::Normalize{axes, epsilon}, {x}), convert(centre, dtype),
          convert(scale, dtype)};
}

Tensors layer_norm(Invocation& call) {
  const Tensor x = widen(call.tensor());
  Tensors results = normalized(call, x, normalized_axes(call, x));
  results[0] = affine(call, results[0], call.scalars("normalized_shape"));
  return results;
}

Tensors group_norm(Invocation& call, Expr groups) {
  const Tensor x = widen(call.tensor());
  call.ignore("N C HxW");
  call.builder().require(equal(mod(x.size(1), groups), 0));
  const Shape grouped = {x.size(0), groups, floor_div(x.size(1), groups),
                         product(sublist(x.shape(), 2))};
  const Tensors results = normalized(call, reshape(x, grouped), {2, 3});
  return {affine(call, reshape(results[0], x.shape()), channel_shape(x)),
          remove_axes(results[1], {2, 3}), remove_axes(results[2], {2, 3})};
}

Argument rms_norm(Invocation& call) {
  const Tensor x = widen(call.tensor());
  const Expr epsilon =
      call.scalar("eps", Expr::real(x.dtype() == DType::F64 ? DBL_EPSILON : FLT_EPSILON));
  return affine(call, x * (1 / sqrt(mean(x * x, normalized_axes(call, x)) + epsilon)),
                call.scalars("normalized_shape"));
}

/// With stored statistics it is one scale and one shift for each channel, and both fold.
Tensor stored_norm(Invocation& call) {
  const Tensor x = widen(call.tensor());
  const auto channel = [&](std::string_view name) {
    return parameter(call, name, x, channel_shape(x));
  };
  Tensor scale = 1 / sqrt(channel("running_var") + epsilon_of(call));
  scale = call.has("weight") ? scale * channel("weight") : scale;
  const Tensor offset = channel("running_mean") * scale;
  const Tensor shift = call.has("bias") ? channel("bias") - offset : -offset;
  return convert(x * scale + shift, call.tensor().dtype());
}

/// Moves a running statistic towards that of this batch, and gives its new value.
Tensor moved_towards(Invocation& call, std::string_view name, Tensor batch, bool writes) {
  const Tensor running = call.tensor(name);
  const Expr momentum = call.scalar("momentum");
  const Tensor average = reshape(mean(batch, {0}), running.shape());
  const Tensor blended = convert(
      convert(running, batch.dtype()) * (1 - momentum) + average * momentum, running.dtype());
  const Tensor moved =
      where(fill(call.builder(), equal(call.tensor().count(), 0), DType::B8), running, blended);
  if (writes) {
    call.builder().emit_all(prim::Write{}, {running, moved});
  }
  return moved;
}

/// The result, the batch's mean and reciprocal deviation, and then the new running statistics.
Tensors running_norm(Invocation& call, bool per_instance, bool always_trains = false,
                     bool writes = true) {
  if (call.tensor().shape() == Shape{0}) {  // PyTorch lets an empty vector through
    call.ignore("weight bias running_mean running_var training momentum eps cudnn_enabled");
    return Tensors(3, call.tensor());
  }
  if (!always_trains && !call.flag(per_instance ? "use_input_stats" : "training")) {
    const Tensor unused = fill(call.builder(), 0, call.tensor("running_mean").dtype(), {0});
    return {stored_norm(call), unused, unused, call.tensor("running_mean"),
            call.tensor("running_var")};
  }
  const Tensor x = widen(call.tensor());
  const Axes axes = joined(per_instance ? Axes() : Axes{0}, axis_range(2, x.rank()));
  const Tensors own = normalized(call, x, axes);
  Tensors results = {affine(call, own[0], channel_shape(x)), flatten(own[1]), flatten(own[2])};
  const Expr count = product(permuted(x.shape(), axes));
  if (!count.is_static()) {  // torch.nn.functional refuses this, and the export has lost its check
    call.builder().require(not_equal(count, 1));
  }
  if (call.has("running_mean")) {
    const Tensor centre = centre_of(x, axes);
    const Tensor variance = sum((x - centre) * (x - centre), axes) / (count - 1);
    results.push_back(moved_towards(call, "running_mean", centre, writes));
    results.push_back(moved_towards(call, "running_var", variance, writes));
  }
  return results;
}

Argument weight_norm(Invocation& call) {
  const Tensor direction = widen(call.tensor("v"));
  Axes axes = axis_range(0, direction.rank());
  std::erase(axes, call.integer("dim", 0) == -1 ? -1 : call.axis("dim", direction.rank(), 0));
  const Tensor length = sqrt(sum(direction * direction, axes));
  return convert(direction * (widen(call.tensor("g")) / length), call.tensor("v").dtype());
}

}  // namespace

void add_normalization(Registry& registry) {
  registry.add("softmax _softmax special_softmax", softmax_rule(softmax));
  registry.add("log_softmax _log_softmax special_log_softmax", softmax_rule(log_softmax));
  registry.add("_safe_softmax", softmax_rule(safe_softmax));
  registry.add("layer_norm", [](Invocation& call) { return layer_norm(call)[0]; });
  registry.add("native_layer_norm", layer_norm);
  registry.add("group_norm",
               [](Invocation& call) { return group_norm(call, call.scalar("num_groups"))[0]; });
  registry.add("native_group_norm",
               [](Invocation& call) { return group_norm(call, call.scalar("group")); });
  registry.add("rms_norm", rms_norm);
  registry.add("batch_norm", [](Invocation& call) { return running_norm(call, false)[0]; });
  registry.add("cudnn_batch_norm", [](Invocation& call) {
    call.add("momentum", Number{call.scalar("exponential_average_factor")});
    call.add("eps", Number{call.scalar("epsilon")});
    return Tensors{running_norm(call, false)[0]};
  });
  registry.add("instance_norm", [](Invocation& call) { return running_norm(call, true)[0]; });
  registry.add("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training",
               [](Invocation& call) { return sublist(running_norm(call, false), 0, 3); });
  registry.add("_native_batch_norm_legit_functional",
               [](Invocation& call) { return running_norm(call, false, false, false); });
  registry.add("_batch_norm_with_update", [](Invocation& call) {
    return joined(sublist(running_norm(call, false, true), 0, 3),
                  {fill(call.builder(), 0, DType::U8, {0})});
  });
  registry.add("_softmax_backward_data", [](Invocation& call) {
    const Tensor output = widen(as_vector_if_scalar(call.tensor("output")));
    const Tensor gradient = widen(call.tensor("grad_output"));
    const Tensor result =
        output * (gradient - sum(gradient * output, {call.axis("dim", output.rank())}));
    return reshape(convert(result, call.get<DType>("input_dtype")), call.tensor("output").shape());
  });
  registry.add("_weight_norm", weight_norm);
}

}  // namespace symtrace
