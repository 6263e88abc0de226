#include "compiler/backends/cuda/layers.h"

#include <algorithm>

#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// [columns, depth] as its transpose. Folding stops at an Unpack, so that is how it is stored.
Tensor seen_transposed(Tensor rows) {
  return rows.builder->emit(prim::Unpack{rows.size(0)}, {reshape(rows, joined(rows.shape(), {1}))});
}

/// The last axis first, and the others as one.
Tensor by_column(Tensor factor) {
  const Shape matrix = {factor.size(-1), product(sublist(factor.shape(), 0, -1))};
  const Axes order = joined({factor.rank() - 1}, axis_range(0, factor.rank() - 1));
  const auto* earlier = factor.from<prim::Permute>();
  return reshape(earlier != nullptr ? permute(factor.operand(), permuted(earlier->order, order))
                                    : permute(factor, order),
                 matrix);
}

class LayerPlanner : public Rewriter {
 public:
  LayerPlanner(const Trace& trace, const std::function<bool(const Operation&)>& is_mine,
               bool rounds_convolutions)
      : Rewriter(trace),
        constants_(constant_values(trace)),
        rounds_convolutions_(rounds_convolutions) {
    std::vector<const Operation*> operations;
    const std::vector<Value> returned = trace.returned();
    std::set<Value> needed(returned.begin(), returned.end());
    for_each_operation(trace.computation, [&](const Operation& operation) {
      operations.push_back(&operation);
      for (const Region& region : operation.regions) {
        needed.insert(region.results.begin(), region.results.end());
      }
    });
    const LayerFinder finder(trace, operations, needed);
    for (const Operation* operation : operations) {
      if (operation->is<prim::Convolution>() &&
          (rounds_convolutions || constants_.contains(operation->operands[1])) &&
          is_mine(*operation)) {
        convolutions_.insert(operation);
      } else if (has_constant_matrix(*operation) && is_mine(*operation)) {
        Layer layer = finder.after(*operation, true);
        layer = layer.bias && !constants_.contains(*layer.bias) ? finder.after(*operation, false)
                                                                : layer;
        auto& group = groups_[{operation->operands[0], layer.bias.has_value(),
                               trace.type(layer.result).dtype}];
        group.push_back(layer);
        group_of_[layer.result] = &group;
      }
    }
  }

 private:
  bool has_constant_matrix(const Operation& operation) const {
    return operation.is<prim::MatMul>() && source().type(operation.operands[1]).rank() == 2 &&
           constants_.contains(operation.operands[1]) &&
           !constants_.contains(operation.operands[0]);
  }

  void begin() override { builder().share_repeats(); }

  /// A later layer's weights are needed before the pass has reached them.
  Tensor constant(Value value) {
    std::set<Value> order;
    for (std::vector<Value> pending = {value}; !pending.empty();) {
      const Value next = pending.back();
      pending.pop_back();
      if (order.insert(next).second) {
        pending = joined(std::move(pending), source().producer(next)->operands);
      }
    }
    std::map<Value, Tensor> copies;
    for (const Value each : order) {
      Tensors operands;
      for (const Value operand : source().producer(each)->operands) {
        operands.push_back(copies.at(operand));
      }
      copies[each] = builder().emit(source().producer(each)->primitive, operands);
    }
    return copies.at(value);
  }

  /// Each layer of a group emits the whole, and the builder keeps one.
  Tensor merged(const std::vector<Layer>& group, Value wanted) {
    Tensors weights;
    Tensors biases;
    Expr start = 0;
    Expr columns = 0;
    for (const Layer& layer : group) {
      weights.push_back(by_column(constant(layer.product->operands[1])));
      if (layer.bias) {
        biases.push_back(reshape(constant(*layer.bias), {weights.back().size(0), 1}));
      }
      start = layer.result == wanted ? columns : start;
      columns = columns + weights.back().size(0);
    }
    const TensorType& type = source().type(wanted);

    builder().set_origin(group[0].product->origin);
    Tensor all = builder().emit(prim::MatMul{}, {lookup(group[0].product->operands[0]),
                                                 seen_transposed(concat(weights, 0))});
    all =
        convert(biases.empty() ? all : all + widen(seen_transposed(concat(biases, 0))), type.dtype);
    builder().set_origin(source().producer(wanted)->origin);
    return reshape(slice(all, 1, start, type.shape.back()), type.shape);
  }

  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    if (convolutions_.contains(&operation)) {
      const Tensor weights = reshape(seen_transposed(by_column(operands[1])), operands[1].shape());
      const Tensor result = builder().emit(operation.primitive, {operands[0], weights});
      return {rounds_convolutions_ ? widen(convert(result, weights.dtype())) : result};
    }
    const auto group =
        operation.results.size() == 1 ? group_of_.find(operation.results[0]) : group_of_.end();
    return group != group_of_.end() ? Tensors{merged(*group->second, group->first)}
                                    : keep(operation, operands);
  }

  std::set<Value> constants_;
  bool rounds_convolutions_;
  std::set<const Operation*> convolutions_;
  std::map<std::tuple<Value, bool, DType>, std::vector<Layer>> groups_;
  std::map<Value, const std::vector<Layer>*> group_of_;
};

}  // namespace

LayerFinder::LayerFinder(const Trace& trace, const std::vector<const Operation*>& operations,
                         const std::set<Value>& needed)
    : trace_(trace) {
  for (const Value value : needed) {
    only_users_[value] = nullptr;
  }
  for (const Operation* operation : operations) {
    for (const Value operand : operation->reads()) {
      if (const auto [entry, is_new] = only_users_.try_emplace(operand, operation); !is_new) {
        entry->second = nullptr;
      }
    }
  }
}

std::optional<Value> LayerFinder::bias_in(Value addend, Expr columns, DType dtype) const {
  for (;;) {
    const TensorType& type = trace_.type(addend);
    if (type.rank() == 0 || type.shape.back() != columns) {
      return std::nullopt;
    }
    if (type.count() == columns && type.dtype == dtype) {
      return addend;
    }
    const Operation* producer = trace_.producer(addend);
    if (producer == nullptr ||
        !(producer->is<prim::Broadcast, prim::Reshape>() ||
          (producer->is<prim::Convert>() && trace_.type(producer->operands[0]).dtype == dtype))) {
      return std::nullopt;
    }
    addend = producer->operands[0];
  }
}

Layer LayerFinder::after(const Operation& product, bool takes_bias) const {
  const DType dtype = trace_.type(product.operands[0]).dtype;
  const Expr columns = trace_.type(product.results[0]).shape.back();
  Layer layer{&product, std::nullopt, product.results[0]};
  std::optional<Value> bias;
  for (Value at = layer.result; only_users_.contains(at) && only_users_.at(at) != nullptr;) {
    const Operation& user = *only_users_.at(at);
    const auto* map = user.as<prim::Map>();
    if (map != nullptr && map->function == Function::Add && takes_bias && !bias) {
      bias = bias_in(user.operands[user.operands[0] == at ? 1 : 0], columns, dtype);
      if (!bias) {
        break;
      }
    } else if (!user.is<prim::Reshape>() &&
               !(is_half(dtype) && user.primitive == Primitive(prim::Convert{dtype}))) {
      break;
    }
    at = user.results[0];
    const TensorType& type = trace_.type(at);
    if (type.rank() == 0 || type.shape.back() != columns) {
      break;
    }
    if (!user.is<prim::Reshape>() && type.dtype == dtype) {
      return {&product, bias, at};
    }
  }
  return layer;
}

Trace lay_out_layers(const Trace& trace, const std::function<bool(const Operation&)>& is_mine,
                     bool rounds_convolutions) {
  return LayerPlanner(trace, is_mine, rounds_convolutions).run("lay out layers");
}

std::optional<Value> stored_filters(const Trace& trace, const Operation& convolution) {
  const Shape& shape = trace.type(convolution.operands[1]).shape;
  const Operation* reshaped = trace.producer(convolution.operands[1]);
  const Operation* unpacked = reshaped != nullptr && reshaped->is<prim::Reshape>()
                                  ? trace.producer(reshaped->operands[0])
                                  : nullptr;
  const bool is_stored = unpacked != nullptr && unpacked->is<prim::Unpack>() &&
                         trace.type(unpacked->operands[0]).shape ==
                             Shape{shape.back(), product(sublist(shape, 0, -1)), 1};
  return is_stored ? std::optional(unpacked->operands[0]) : std::nullopt;
}

}  // namespace symtrace
