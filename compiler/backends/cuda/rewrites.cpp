#include "compiler/backends/cuda/rewrites.h"

#include <algorithm>
#include <bit>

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

/// From here on one block takes longer than a second launch.
constexpr int64_t kLongReduction = 1 << 15;
constexpr int64_t kFewResults = 64;

/// Proofs decide where they can, since an example is often far smaller than what follows.
bool is_long_and_narrow(const Trace& trace, const Facts& facts, Expr elements, Expr results) {
  return facts.range(results).high <= kFewResults
             ? facts.range(elements).high >= kLongReduction
             : trace.estimate(elements) >= kLongReduction &&
                   modest_estimate(trace, results) <= kFewResults;
}

/// [outer, extent, inner] as [outer, parts, length, inner], filled up with what changes no result.
Tensor in_parts(Tensor x, Combiner how, int64_t most_parts) {
  Builder& builder = *x.builder;
  const Expr extent = x.size(1);
  for (int64_t parts = most_parts; parts > most_parts / 2; --parts) {
    if (known_divisor(extent) % parts == 0) {
      return reshape(x, {x.size(0), parts, floor_div(extent, parts), x.size(2)});
    }
  }
  const Expr length = ceil_div(extent, most_parts);
  const Tensor place =
      iota_along(builder, most_parts, 0, 2) * length + iota_along(builder, length, 1, 2);
  const Tensor pieces = gather(x, 1, {minimum(place, max(extent - 1, 0))});
  return how == Combiner::Max || how == Combiner::Min
             ? pieces
             : where(insert_axis(place, 2) < extent, pieces, how == Combiner::Sum ? 0 : 1);
}

std::optional<Tensor> in_two_stages(Builder& builder, const Operation& operation,
                                    const Tensors& operands) {
  constexpr int64_t kManyBlocks = 1024;
  constexpr int64_t kShortestPart = 512;
  const auto* whole = operation.as<prim::Reduce>();
  if (whole == nullptr || whole->axes.empty() || whole->how > Combiner::Min) {
    return std::nullopt;
  }
  const Tensor x = operands[0];
  Axes reduced = whole->axes;
  std::sort(reduced.begin(), reduced.end());
  Shape result = x.shape();
  std::for_each(reduced.begin(), reduced.end(), [&](int axis) { result[axis] = 1; });
  const Expr extent = product(permuted(x.shape(), reduced));
  const Trace& trace = builder.trace();
  if (!is_long_and_narrow(trace, builder.facts(), extent, product(result))) {
    return std::nullopt;
  }
  const auto results =
      static_cast<uint64_t>(std::clamp(trace.estimate(product(result)), 1.0, 256.0));
  int64_t parts = kManyBlocks / static_cast<int64_t>(std::bit_ceil(results));
  if (extent.is_static() || !product(result).is_static()) {
    parts =
        static_cast<int64_t>(std::clamp<double>(trace.estimate(extent) / kShortestPart, 2, parts));
  }
  // The reduced axes become one, where the last of them lies.
  Axes before = axis_range(0, reduced.back());
  std::erase_if(before, [&](int axis) { return std::ranges::count(reduced, axis) > 0; });
  const Axes after = axis_range(reduced.back() + 1, x.rank());
  const Tensor lines =
      reshape(permute(x, joined(joined(before, reduced), after)),
              {product(permuted(x.shape(), before)), extent, product(permuted(x.shape(), after))});
  const Tensor first = reduce(in_parts(lines, whole->how, parts), whole->how, {2});
  return reshape(reduce(first, whole->how, {1}), result);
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

Trace split_reductions(const Trace& trace) {
  return rewrite(trace, "split reductions", in_two_stages);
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
