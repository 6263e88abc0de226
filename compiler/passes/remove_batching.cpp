#include <algorithm>
#include <set>
#include <utility>

#include "compiler/ops/composites.h"
#include "compiler/passes/passes.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/routines.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// The extent of each level of vmap that a value varies over. Its leading axes are in this order.
using Levels = std::map<int, Expr>;

/// Moves `count` axes from `from` on, so that they start at `to`.
Tensor move_axes(Tensor x, int from, int count, int to) {
  Axes order = joined(axis_range(0, from), axis_range(from + count, x.rank()));
  const Axes moved = axis_range(from, from + count);
  order.insert(order.begin() + to, moved.begin(), moved.end());
  return permute(x, order);
}

/// The composites in which an operand that can have no batch axis varies over one.
std::set<const Operation*> unbatchable_composites(const Trace& trace) {
  std::unordered_map<Value, std::set<int>> batched;
  std::set<const Operation*> found;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    std::set<int> levels;
    for (size_t index = 0; index < operation.operands.size(); ++index) {
      if (const auto own = batched.find(operation.operands[index]); own != batched.end()) {
        levels.insert(own->second.begin(), own->second.end());
        if (operation.is<prim::Bag>() || (operation.is<prim::Spectrum>() && index > 0)) {
          found.insert(&operation);
        }
      }
    }
    if (const auto* enter = operation.as<prim::EnterBatch>()) {
      levels.insert(enter->level);
    } else if (const auto* leave = operation.as<prim::LeaveBatch>()) {
      levels.erase(leave->level);
    }
    for (size_t index = 0; index < operation.results.size() && !levels.empty(); ++index) {
      batched[operation.results[index]] = levels;
    }
  });
  return found;
}

class CompositeSplitter : public Rewriter {
 public:
  CompositeSplitter(const Trace& trace, std::set<const Operation*> chosen)
      : Rewriter(trace), chosen_(std::move(chosen)) {}

 private:
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    return chosen_.contains(&operation) ? decompose(operation, operands)
                                        : keep(operation, operands);
  }

  std::set<const Operation*> chosen_;
};

class BatchRemover : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    Levels levels;
    for (const Value read : operation.reads()) {
      levels.merge(Levels(levels_[read]));
    }
    if (const auto* enter = operation.as<prim::EnterBatch>()) {
      const int axis = static_cast<int>(levels.size()) + enter->axis;
      const auto added = levels.emplace(enter->level, operands[0].size(axis)).first;
      levels_[operation.results[0]] = levels;
      return {move_axis(operands[0], axis, static_cast<int>(std::distance(levels.begin(), added)))};
    }
    const auto* leave = operation.as<prim::LeaveBatch>();
    if (leave != nullptr) {
      levels.emplace(leave->level, leave->extent);
    } else if (levels.empty()) {
      return keep(operation, operands);
    }
    Tensors aligned;
    for (size_t index = 0; index < operands.size(); ++index) {
      aligned.push_back(align(operands[index], levels_[operation.operands[index]], levels));
    }
    if (leave != nullptr) {
      const auto position =
          static_cast<int>(std::distance(levels.begin(), levels.find(leave->level)));
      levels.erase(leave->level);
      levels_[operation.results[0]] = levels;
      return {move_axis(aligned[0], position, static_cast<int>(levels.size()) + leave->axis)};
    }
    for (const Value result : operation.results) {
      levels_[result] = levels;
    }
    Shape batch;
    for (const auto& [level, extent] : levels) {
      batch.push_back(extent);
    }
    return batched(operation, aligned, batch);
  }

  static Tensor align(Tensor x, const Levels& own, const Levels& wanted) {
    int axis = 0;
    for (const auto& [level, extent] : wanted) {
      if (!own.contains(level)) {
        x = insert_axis(x, axis);
        x = broadcast_to(x, replaced(x.shape(), axis, extent));
      }
      ++axis;
    }
    return x;
  }

  Tensors batched(const Operation& operation, Tensors operands, const Shape& batch) {
    const int depth = static_cast<int>(batch.size());
    if (operation.is<prim::Gather, prim::GatherView, prim::Scatter>()) {
      return {indexed(operation, operands, batch)};
    }
    if (operation.is<prim::Attention>() ||
        (operation.is<prim::Convolution>() && levels_[operation.operands[1]].empty())) {
      // These have a batch axis of their own to share.
      for (Tensor& operand : operands) {
        const Shape shape = operand.shape();
        operand = reshape(
            operand, joined({product(sublist(shape, 0, depth + 1))}, sublist(shape, depth + 1)));
      }
      if (operation.is<prim::Convolution>()) {
        operands[1] = lookup(operation.operands[1]);
      }
      const Shape& shape = source().type(operation.results[0]).shape;
      return {reshape(builder().emit(operation.primitive, operands), joined(batch, shape))};
    }
    if (operation.is<prim::Fourier, prim::Spectrum>()) {
      for (size_t index = 1; index < operands.size(); ++index) {
        operands[index] = lookup(operation.operands[index]);
      }
    }
    if (operation.is<prim::Search>() && operands[0].rank() == depth + 1) {
      const Tensor own = lookup(operation.operands[0]);
      const Shape shape = operands[1].shape();
      const Tensor rows = reshape(operands[1], joined(batch, {product(sublist(shape, depth))}));
      return {reshape(
          builder().emit(operation.primitive, {own.rank() == 1 ? own : operands[0], rows}), shape)};
    }
    if (const auto* resample = operation.as<prim::Resample>()) {  // no operator batches its tables
      return {builder().emit(prim::Resample{resample->axis + depth, resample->how},
                             joined({operands[0]}, lookup_all(sublist(operation.operands, 1))))};
    }
    if (const auto* external = operation.as<prim::External>()) {
      if (const auto routine = routine_of(operation); routine && takes_batches(*routine)) {
        return call_routine(*routine, operands, external->scalars);
      }
      Operation refused = operation;  // the compile fails on it later, unless it is dead
      refused.primitive = prim::External{.target = operation.origin->target,
                                         .sizes = external->sizes,
                                         .reason = "it is under vmap",
                                         .has_effects = external->has_effects};
      return keep(refused, operands);
    }
    if (operation.is<prim::Convolution, prim::Item, prim::TruePositions, prim::ReduceAlong,
                     prim::GroupedMatMul>() ||
        !operation.regions.empty()) {
      throw Unsupported("{} is not supported under vmap", operation.origin->describe());
    }
    // The rest treat leading axes as a batch, once their attributes allow for them.
    Primitive primitive = operation.primitive;
    for (const NamedField& named : fields_of(primitive)) {
      if (named.name == "axis") {
        *std::get<int*>(named.field) += depth;
      } else if (named.name == "shape") {
        Shape& shape = *std::get<Shape*>(named.field);
        shape = joined(batch, shape);
      } else if (Axes* const* axes = std::get_if<Axes*>(&named.field)) {
        std::for_each((*axes)->begin(), (*axes)->end(), [&](int& axis) { axis += depth; });
        **axes = joined(axis_range(0, named.name == "order" ? depth : 0), **axes);
      }
    }
    return builder().emit_all(primitive, operands);
  }

  /// Indexes the batch axes too, each with its own position.
  Tensor indexed(const Operation& operation, const Tensors& operands, const Shape& batch) {
    const int depth = static_cast<int>(batch.size());
    Primitive primitive = operation.primitive;
    const int axis = std::exchange(*std::get<int*>(fields_of(primitive)[0].field), 0);
    const bool scatters = operation.is<prim::Scatter>();
    const Tensors own = sublist(operands, scatters ? 2 : 1);
    const int count = static_cast<int>(own.size());
    const int added = own[0].rank() - depth;
    Tensors indices;
    for (int level = 0; level < depth; ++level) {
      indices.push_back(iota_along(builder(), batch[level], level, own[0].rank()));
    }
    Tensors all = {move_axes(operands[0], depth + axis, count, depth)};
    if (scatters) {
      all.push_back(move_axes(operands[1], depth + axis, added, depth));
    }
    const Tensor result =
        builder().emit(primitive, joined(all, broadcast_together(joined(indices, own))));
    return move_axes(result, depth, scatters ? count : added, depth + axis);
  }

  std::unordered_map<Value, Levels> levels_;
};

}  // namespace

Trace remove_batching(const Trace& trace) {
  if (auto chosen = unbatchable_composites(trace); !chosen.empty()) {
    return remove_batching(CompositeSplitter(trace, std::move(chosen)).run(trace.stage));
  }
  return BatchRemover(trace).run("remove batching");
}

}  // namespace symtrace
