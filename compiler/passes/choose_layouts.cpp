#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/trace/rewriter.h"

namespace symtrace {
namespace {

Tensor permute(Tensor x, const Axes& order) {
  return emit_simplified(*x.builder, prim::Permute{order}, {x});
}

/// Whether `x` comes from a convolution by a few steps that keep its layout.
bool is_image(Tensor x, int depth = 8) {
  const Operation* producer = x.producer();
  if (producer == nullptr || depth == 0) {
    return false;
  }
  if (!producer->is<prim::Map, prim::Convert, prim::Reshape, prim::Gather, prim::Slice,
                    prim::Concat, prim::Resample>()) {
    return producer->is<prim::Convolution, prim::PlanarConvolution, prim::QuantizedConvolution,
                        prim::ByteConvolution>();
  }
  return std::any_of(producer->operands.begin(), producer->operands.end(), [&](Value operand) {
    return is_image({x.builder, operand}, depth - 1);
  });
}

/// Whether `x` only interleaves planes, as after a transposed convolution. It must be copied
/// anyway, and that copy had better be in planes too.
bool interleaves_planes(Tensor x, bool has_moved = false) {
  const Operation* producer = x.producer();
  if (producer == nullptr ||
      !producer->is<prim::Reshape, prim::Permute, prim::Slice, prim::Concat>()) {
    return has_moved && x.from<prim::PlanarConvolution>() != nullptr;
  }
  return interleaves_planes(x.operand(), has_moved || producer->is<prim::Permute>());
}

/// The permutation to move past an operation: the one that all its operands have, or an image's.
std::optional<Axes> shared_order(const Tensors& operands) {
  std::optional<Axes> order;
  bool unanimous = true;
  for (const Tensor operand : operands) {
    const auto* permutation = operand.from<prim::Permute>();
    if (permutation == nullptr) {
      unanimous = unanimous && (operand.from<prim::Fill>() || operand.from<prim::Broadcast>());
      continue;
    }
    if (interleaves_planes(operand.operand())) {
      return std::nullopt;
    }
    if (is_image(operand.operand())) {
      return permutation->order;
    }
    unanimous = unanimous && order.value_or(permutation->order) == permutation->order;
    order = permutation->order;
  }
  return unanimous ? order : std::nullopt;
}

/// Possible if each group of axes that the reshape merges is in order in memory too.
std::optional<Tensor> reshape_first(Tensor x, const Shape& shape) {
  const Axes& order = x.from<prim::Permute>()->order;
  const Axes stored = significant_axes(x.operand().shape());
  const auto position = [&](int axis) {
    return std::find(stored.begin(), stored.end(), order[axis]) - stored.begin();
  };
  std::vector<AxisGroup> groups = reshape_groups(x.shape(), shape);
  for (const AxisGroup& group : groups) {
    const auto apart = [&](int a, int b) { return position(b) != position(a) + 1; };
    if (group.from.empty() ||
        std::adjacent_find(group.from.begin(), group.from.end(), apart) != group.from.end()) {
      return std::nullopt;
    }
  }
  std::sort(groups.begin(), groups.end(), [&](const AxisGroup& a, const AxisGroup& b) {
    return position(a.from[0]) < position(b.from[0]);
  });
  Axes layout = axis_range(0, static_cast<int>(shape.size()));
  auto slot = layout.begin();
  for (const AxisGroup& group : groups) {
    for (const int axis : group.to) {  // axes of size 1 stay where they are
      slot = std::find_if(slot, layout.end(), [&](int each) { return shape[each] != 1; });
      *slot++ = axis;
    }
  }
  return permute(emit_simplified(*x.builder, prim::Reshape{permuted(shape, layout)}, {x.operand()}),
                 inverse(layout));
}

bool keeps_together(const prim::Resample& resample, size_t operands, const Axes& order) {
  const int axes = static_cast<int>(operands - 1) / (resample.how == Combiner::Sum ? 2 : 1);
  const int first = order[resample.axis];
  return sublist(order, resample.axis, resample.axis + axes) == axis_range(first, first + axes);
}

std::optional<Tensor> sink_permutation(Builder& builder, const Operation& operation,
                                       Tensors operands) {
  if (operation.is<prim::Permute>()) {
    return emit_simplified(builder, operation.primitive, operands);
  }
  if (const auto* target = operation.as<prim::Reshape>()) {
    return operands[0].from<prim::Permute>() != nullptr ? reshape_first(operands[0], target->shape)
                                                        : std::nullopt;
  }
  const bool keeps_rank =
      operation.is<prim::Gather>() && operands.size() == 2 && operands[1].rank() == 1;
  const auto* resample = operation.as<prim::Resample>();
  if (!keeps_rank && resample == nullptr &&
      !operation
           .is<prim::Map, prim::Convert, prim::Slice, prim::Concat, prim::Update, prim::Reduce>()) {
    return std::nullopt;
  }
  const int data = keeps_rank || resample != nullptr ? 1 : static_cast<int>(operands.size());
  const std::optional<Axes> order = shared_order(sublist(operands, 0, data));
  if (!order || (resample != nullptr && !keeps_together(*resample, operands.size(), *order))) {
    return std::nullopt;
  }
  for (int index = 0; index < data; ++index) {
    operands[index] = permute(operands[index], inverse(*order));
  }
  Primitive primitive = operation.primitive;
  for (const NamedField& named : fields_of(primitive)) {
    if (int* const* axis = std::get_if<int*>(&named.field)) {
      **axis = (*order)[**axis];
    } else if (Axes* const* axes = std::get_if<Axes*>(&named.field)) {
      **axes = permuted(*order, **axes);
      std::sort((*axes)->begin(), (*axes)->end());
    }
  }
  return permute(builder.emit(primitive, operands), *order);
}

}  // namespace

Trace choose_layouts(const Trace& trace) {
  return rewrite(trace, "choose layouts", sink_permutation);
}

}  // namespace symtrace
