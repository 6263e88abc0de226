#include "compiler/backends/cuda/rewrites.h"

#include <algorithm>

#include "compiler/loops/long_reductions.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// Whether computing an element that is then not chosen costs no more than a load.
bool is_cheap(const Trace& trace, Value value) {
  const Operation* producer = trace.producer(value);
  if (producer == nullptr ||
      !producer->is<prim::Map, prim::Convert, prim::Reduce, prim::Gather>()) {
    return true;
  }
  return (producer->is<prim::Convert>() ||
          producer->primitive == Primitive(prim::Map{Function::Negate})) &&
         is_cheap(trace, producer->operands[0]);
}

Tensor chosen_from(const Tensors& pieces, int axis, Expr extent) {
  Builder& builder = *pieces[0].builder;
  const Tensor position = iota(builder, extent);
  const Shape along = joined({extent}, Shape(pieces[0].rank() - axis - 1, 1));
  std::optional<Tensor> result;
  Expr start = 0;
  for (const Tensor piece : pieces) {
    const Tensor own =
        widen(gather(piece, axis, {clamp(position - start, 0, piece.size(axis) - 1)}));
    result = result ? where(reshape(position, along) < start, *result, own) : own;
    start = start + piece.size(axis);
  }
  return convert(*result, pieces[0].dtype());
}

}  // namespace

Trace inline_concatenations(const Trace& trace) {
  constexpr size_t kMostPieces = 3;
  std::set<Value> kept = constant_values(trace);
  const std::vector<Value> returned = trace.returned();
  kept.insert(returned.begin(), returned.end());
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (!operation.is<prim::Map, prim::Convert>()) {
      const std::vector<Value> reads = operation.reads();
      kept.insert(reads.begin(), reads.end());
    }
    for (const Region& region : operation.regions) {
      kept.insert(region.results.begin(), region.results.end());
    }
  });
  const auto rule = [&](Builder& /*builder*/, const Operation& operation,
                        const Tensors& pieces) -> std::optional<Tensor> {
    const auto* concat = operation.as<prim::Concat>();
    const auto suits = [&](Value piece) {
      return trace.type(piece).shape[concat->axis].constant() > 0 && is_cheap(trace, piece);
    };
    if (concat == nullptr || kept.contains(operation.results[0]) || pieces.size() > kMostPieces ||
        !std::all_of(operation.operands.begin(), operation.operands.end(), suits)) {
      return std::nullopt;
    }
    return chosen_from(pieces, concat->axis, trace.type(operation.results[0]).shape[concat->axis]);
  };
  return rewrite(trace, "inline concatenations", rule);
}

std::set<Value> stages_to_store(const Assignment& assignment) {
  const Trace& trace = assignment.trace;
  std::set<Value> stored;
  std::set<Value> totals;  // and what is worked out from them, before it is spread
  for (const Operation* operation : assignment.operations) {
    const auto is_total = [&](Value value) { return totals.contains(value); };
    const Operation* first =
        operation->is<prim::Reduce>() ? trace.producer(operation->operands[0]) : nullptr;
    if (first != nullptr && first->is<prim::Reduce>()) {
      const Value result = operation->results[0];
      if (is_long_and_narrow(trace, assignment.facts, trace.type(first->operands[0]).count(),
                             trace.type(result).count())) {
        stored.insert(first->results[0]);
        totals.insert(result);
      }
    } else if (operation->is<prim::Broadcast>() && is_total(operation->operands[0])) {
      stored.insert(operation->operands[0]);
    } else if (operation->is<prim::Map, prim::Convert, prim::Reshape, prim::Permute>() &&
               std::any_of(operation->operands.begin(), operation->operands.end(), is_total)) {
      totals.insert(operation->results[0]);
    }
  }
  return stored;
}

}  // namespace symtrace
