#include "compiler/backends/cpu/scatter_form.h"

#include <algorithm>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

template <class Primitive>
const Operation* made_by(const Trace& trace, Value value) {
  const Operation* producer = trace.producer(value);
  return producer != nullptr && producer->is<Primitive>() ? producer : nullptr;
}

std::optional<Expr> filler_of(const Trace& trace, Value value) {
  const Operation* fill = made_by<prim::Fill>(trace, value);
  return fill != nullptr ? std::optional(fill->as<prim::Fill>()->value) : std::nullopt;
}

/// The axis whose position each element of `index` is, if there is one.
std::optional<int> position_axis(const Trace& trace, Value index) {
  const Shape& whole = trace.type(index).shape;
  if (const Operation* broadcast = made_by<prim::Broadcast>(trace, index)) {
    index = broadcast->operands[0];
  }
  const Shape& shape = trace.type(index).shape;
  const Axes axes = significant_axes(shape);
  if (const Operation* reshape = made_by<prim::Reshape>(trace, index)) {
    index = reshape->operands[0];
  }
  return made_by<prim::Iota>(trace, index) != nullptr && axes.size() == 1 &&
                 shape[axes[0]] == whole[axes[0]]
             ? std::optional(axes[0])
             : std::nullopt;
}

/// Only then are the operands of the first at hand where the second runs.
bool are_planned_together(const Region& region, const Operation& a, const Operation& b) {
  int found = 0;
  for (const auto& operation : region.operations) {
    found += operation.get() == &a || operation.get() == &b ? 1 : 0;
    for (const Region& inner : operation->regions) {
      found += are_planned_together(inner, a, b) ? 2 : 0;
    }
  }
  return found == 2 && a.executor == b.executor;
}

/// Looks through `table[source] * weights`, the messages of a graph network.
void find_messages(const Trace& trace, const Operation& scatter, ScatterForm& form) {
  const auto nearby = [&](const Operation* operation) {
    return operation != nullptr && are_planned_together(trace.computation, *operation, scatter);
  };
  const DType dtype = trace.type(form.values).dtype;
  const Operation* product = made_by<prim::Map>(trace, form.values);
  if (scatter.as<prim::Scatter>()->how == Combiner::Sum && dtype <= DType::F32 && nearby(product) &&
      product->as<prim::Map>()->function == Function::Multiply) {
    for (const size_t side : {0, 1}) {
      const Operation* spread = made_by<prim::Broadcast>(trace, product->operands[side]);
      if (nearby(spread) && trace.type(form.values).rank() > 0 &&
          trace.type(spread->operands[0]).shape.back() == 1) {
        form.weights = product->operands[side];
        form.values = product->operands[1 - side];
        break;
      }
    }
  }
  const Operation* gather = made_by<prim::Gather>(trace, form.values);
  if (nearby(gather) && gather->as<prim::Gather>()->axis == 0 && gather->operands.size() == 2 &&
      trace.type(gather->operands[1]).rank() == 1) {
    form.values = gather->operands[0];
    form.source = gather->operands[1];
  }
}

}  // namespace

ScatterForm::ScatterForm(const Trace& trace, const Operation& scatter)
    : base_filler(filler_of(trace, scatter.operands[0])),
      values_filler(filler_of(trace, scatter.operands[1])),
      values(scatter.operands[1]) {
  const Shape& extents = trace.type(scatter.results[0]).shape;
  const Shape strides = dense_strides(extents);
  const int axis = scatter.as<prim::Scatter>()->axis;
  const int end = axis + static_cast<int>(scatter.operands.size()) - 2;
  const Shape& picks = trace.type(scatter.operands[2]).shape;
  result_strides =
      joined(joined(sublist(strides, 0, axis), Shape(picks.size(), 0)), sublist(strides, end));
  for (int indexed = axis; indexed < end; ++indexed) {
    const Value index = scatter.operands[2 + indexed - axis];
    const std::optional<int> along = position_axis(trace, index);
    if (along && result_strides[axis + *along] == 0 &&
        (picks[*along] == extents[indexed] ||
         prologue_facts(trace, false).proves(less_equal(picks[*along], extents[indexed])))) {
      result_strides[axis + *along] = strides[indexed];
    } else {
      indices.push_back({index, extents[indexed], strides[indexed]});
    }
  }
  find_messages(trace, scatter, *this);
}

}  // namespace symtrace
