#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

bool is_pointwise(const prim::Convolution& geometry, const Shape& weights) {
  const auto are_all = [](const Shape& sizes, int64_t value) {
    return std::ranges::all_of(sizes, [&](Expr size) { return size == value; });
  };
  return geometry.groups == 1 && are_all(sublist(weights, 0, -2), 1) &&
         are_all(geometry.strides, 1) && are_all(geometry.padding_before, 0) &&
         are_all(geometry.padding_after, 0);
}

/// Whether `planes`, which are [batch, channels, spatial...], come from so many fewer pixels that
/// convolving those repays adding up the results.
bool is_worth_moving(Tensor planes) {
  // Storing and adding one more element of the result takes as long as so many multiply-adds.
  constexpr double kLeastSaved = 32;
  const auto* resample = planes.from<prim::Resample>();
  if (resample == nullptr || resample->axis < 2 ||
      (resample->how != Combiner::Sum && resample->how != Combiner::Replace)) {
    return false;
  }
  const Trace& trace = planes.builder->trace();
  const double share =
      trace.estimate(planes.operand().count()) / std::max(trace.estimate(planes.count()), 1.0);
  return share <= 0.5 && (1 - share) * trace.estimate(planes.size(1)) >= kLeastSaved;
}

/// The runs of channels that `planes` is made of.
Tensors pieces_of(Tensor planes) {
  const auto* joining = planes.from<prim::Concat>();
  if (joining == nullptr || joining->axis != 1) {
    return {planes};
  }
  Tensors pieces;
  for (size_t index = 0; index < planes.producer()->operands.size(); ++index) {
    pieces.push_back(planes.operand(index));
  }
  return pieces;
}

std::optional<Tensor> split_convolution(const prim::Convolution& geometry, Tensor image,
                                        Tensor weights) {
  const int last = image.rank() - 1;
  const auto* permutation = image.from<prim::Permute>();
  if (image.dtype() != DType::F32 || !is_pointwise(geometry, weights.shape()) ||
      permutation == nullptr ||
      permutation->order != joined(joined(Axes{0}, axis_range(2, last + 1)), {1})) {
    return std::nullopt;
  }
  const Tensors pieces = pieces_of(image.operand());
  if (std::ranges::none_of(pieces, is_worth_moving)) {
    return std::nullopt;
  }
  Builder& builder = *image.builder;
  const auto convolve = [&](Tensor planes, Tensor own) {
    return move_axis(builder.emit(geometry, {move_axis(planes, 1, last), own}), last, 1);
  };
  std::optional<Tensor> total;
  const auto add = [&](Tensor term) { total = total ? *total + term : term; };
  Tensors others;
  Tensors their_weights;
  Expr channel = 0;
  for (const Tensor piece : pieces) {
    const Tensor own = slice(weights, last - 1, channel, piece.size(1));
    channel = channel + piece.size(1);
    if (!is_worth_moving(piece)) {
      others.push_back(piece);
      their_weights.push_back(own);
      continue;
    }
    const Primitive resample = piece.producer()->primitive;
    Tensors operands = {convolve(piece.operand(), own)};
    for (size_t index = 1; index < piece.producer()->operands.size(); ++index) {
      operands.push_back(piece.operand(index));
    }
    add(builder.emit(resample, operands));
  }
  if (!others.empty()) {
    add(convolve(concat(others, 1), concat(their_weights, last - 1)));
  }
  return move_axis(total.value(), 1, last);
}

}  // namespace

std::optional<Trace> convolve_before_enlarging(
    const Trace& trace, const std::function<bool(const Operation&)>& is_mine) {
  bool resamples = false;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    resamples = resamples || operation.is<prim::Resample>();
  });
  if (!resamples) {
    return std::nullopt;
  }
  return rewrite(trace, "convolve before enlarging",
                 [&](Builder& /*builder*/, const Operation& operation, const Tensors& operands) {
                   const auto* geometry = operation.as<prim::Convolution>();
                   return geometry != nullptr && is_mine(operation)
                              ? split_convolution(*geometry, operands[0], operands[1])
                              : std::nullopt;
                 });
}

}  // namespace symtrace
