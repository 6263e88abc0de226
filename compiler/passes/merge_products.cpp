#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/support/text.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

constexpr const char* kTopic = "merged products";

/// A product by weights, and what follows it that a wider product can do for all its columns.
struct Layer {
  const Operation* product = nullptr;
  /// [depth, columns], or [columns, depth] if it is to be packed.
  Value weights{};
  std::optional<prim::PackQuantized> packing;
  std::optional<Value> bias;
  std::optional<Expr> factor;
  /// The type that its users read.
  DType dtype{};
  /// The operations that it takes over, each with the operand that comes from the product.
  std::map<const Operation*, size_t> absorbed;
};

using Group = std::vector<Layer>;

class GroupFinder {
 public:
  GroupFinder(const Trace& trace, const std::function<bool(const Operation&)>& is_mine)
      : trace_(trace), is_mine_(is_mine), folded_(folded_values(trace)) {
    for (const Value value : trace.returned()) {
      results_.insert(value);
    }
    for_each_operation(trace.computation, [&](const Operation& operation) {
      for (const Value operand : operation.operands) {
        users_[operand].push_back(&operation);
      }
      for (const Region& region : operation.regions) {
        results_.insert(region.results.begin(), region.results.end());
      }
    });
    search(trace.computation);
  }

  const std::vector<Group>& groups() const { return groups_; }
  /// How many share their input, but are better off alone.
  size_t left_alone() const { return left_alone_; }

 private:
  /// A group ends at an attention. Otherwise the keys of every layer that attends to one encoder
  /// would be held at once.
  void search(const Region& region) {
    std::map<Value, Group> open;
    for (const auto& operation : region.operations) {
      if (std::optional<Layer> layer = layer_of(*operation)) {
        open[operation->operands[0]].push_back(std::move(*layer));
      } else if (operation->is<prim::Attention, prim::RaggedAttention, prim::PagedAttention,
                               prim::MatMul>()) {
        close(std::exchange(open, {}));
      }
      for (const Region& inner : operation->regions) {
        search(inner);
      }
    }
    close(open);
  }

  void close(const std::map<Value, Group>& open) {
    for (const auto& [input, sharing] : open) {
      if (sharing.size() == 1) {
        continue;
      }
      std::vector<Group> kinds;
      for (Layer layer : sharing) {
        const auto same = [&](const Group& group) {
          return group[0].packing == layer.packing && group[0].dtype == layer.dtype &&
                 trace_.type(group[0].weights).dtype == trace_.type(layer.weights).dtype;
        };
        if (is_mine_(*layer.product) && !is_tied(layer) && is_read_in_place(absorb_tail(layer))) {
          const auto kind = std::find_if(kinds.begin(), kinds.end(), same);
          (kind != kinds.end() ? *kind : kinds.emplace_back()).push_back(layer);
        }
      }
      left_alone_ += sharing.size();
      for (Group& group : kinds) {
        if (group.size() > 1) {
          left_alone_ -= group.size();
          groups_.push_back(std::move(group));
        }
      }
    }
  }

  std::optional<Layer> layer_of(const Operation& operation) const {
    if (!operation.is<prim::MatMul, prim::QuantizedMatMul>() || operation.operands.size() != 2 ||
        folded_.contains(operation.operands[0]) || !folded_.contains(operation.operands[1]) ||
        trace_.type(operation.operands[1]).rank() != 2) {
      return std::nullopt;
    }
    Layer layer{.product = &operation,
                .weights = operation.operands[1],
                .dtype = trace_.type(operation.results[0]).dtype};
    const Operation& source = *trace_.producer(layer.weights);
    if (operation.is<prim::QuantizedMatMul>()) {
      if (!source.is<prim::PackQuantized>() || source.operands.size() != 1) {
        return std::nullopt;
      }
      layer.packing = *source.as<prim::PackQuantized>();
      layer.weights = source.operands[0];
    }
    return is_float(layer.dtype) && !source.is<prim::Unpack>() ? std::optional(layer)
                                                               : std::nullopt;
  }

  /// An embedding that reads the product's weights would need a copy of its own.
  bool is_tied(const Layer& layer) {
    Value stored = layer.product->operands[1];
    if (const Operation* view = trace_.producer(stored); view->is<prim::Permute>()) {
      stored = view->operands[0];
    }
    return std::any_of(users_[stored].begin(), users_[stored].end(), [](const Operation* user) {
      return user->is<prim::Gather, prim::Dequantize>();
    });
  }

  /// The one operation that reads `value` through views that `passes`, and the operand that it is.
  template <class Passes>
  std::pair<const Operation*, size_t> only_user(Value value, Passes passes) {
    while (!results_.contains(value) && users_[value].size() == 1) {
      const Operation* user = users_[value][0];
      if (!passes(*user)) {
        return {user, user->operands[0] == value ? 0 : 1};
      }
      value = user->results[0];
    }
    return {};
  }

  /// What the operation adds or multiplies by, unless it does something else.
  const Operation* other_operand(const Operation* user, size_t operand, Function function) const {
    const auto* map = user != nullptr ? user->as<prim::Map>() : nullptr;
    return map != nullptr && map->function == function
               ? trace_.producer(user->operands[1 - operand])
               : nullptr;
  }

  /// Takes over a bias, a constant factor and a conversion, in that order. Gives the last value.
  Value absorb_tail(Layer& layer) {
    Value last = layer.product->results[0];
    const Expr columns = trace_.type(last).shape[1];
    const auto absorb = [&](const Operation* user, size_t operand) {
      layer.absorbed[user] = operand;
      last = user->results[0];
    };
    const auto keeps_columns = [&](const Operation& view) {
      const Shape shape = view.is<prim::Reshape>() ? view.as<prim::Reshape>()->shape : Shape();
      return !shape.empty() && shape.back() == columns;
    };
    const auto moves = [](const Operation& view) {
      return view.is<prim::Reshape, prim::Permute>();
    };
    const auto [sum, addend] = only_user(last, keeps_columns);
    if (const Operation* bias = other_operand(sum, addend, Function::Add)) {
      const Value source = bias->is<prim::Broadcast>() ? bias->operands[0] : bias->results[0];
      const TensorType& type = trace_.type(source);
      if (folded_.contains(source) && type.count() == columns && type.shape.back() == columns) {
        layer.bias = source;
        absorb(sum, addend);
      }
    }
    const auto [scaling, scaled] = only_user(last, moves);
    if (const Operation* factor = other_operand(scaling, scaled, Function::Multiply);
        factor != nullptr && factor->is<prim::Fill>() &&
        factor->as<prim::Fill>()->value.is_static()) {
      layer.factor = factor->as<prim::Fill>()->value;
      absorb(scaling, scaled);
    }
    if (const Operation* user = only_user(last, moves).first;
        user != nullptr && user->is<prim::Convert>()) {
      layer.dtype = user->as<prim::Convert>()->dtype;
      absorb(user, 0);
    }
    return last;
  }

  /// Whether some columns of a wider product serve as well as `product`. They do not if they must
  /// be copied out, or if pointwise operations that would be its epilogue become a pass of their
  /// own.
  bool is_read_in_place(Value product) {
    constexpr int kFurthest = 64;
    bool has_computed = false;
    std::set<Value> waiting = {product};
    for (int step = 0; step < kFurthest && !waiting.empty(); ++step) {
      const Value value = waiting.extract(waiting.begin()).value();
      const Operation& producer = *trace_.producer(value);
      if (value != product &&
          !producer.is<prim::Map, prim::Convert, prim::Reshape, prim::Permute>()) {
        return true;
      }
      has_computed = has_computed || (value != product && !producer.is_view());
      if ((has_computed && waiting.empty()) || results_.contains(value)) {
        return false;
      }
      for (const Operation* user : users_[value]) {
        if (user->results.empty() || !user->regions.empty() || user->is<prim::External>()) {
          return false;
        }
        waiting.insert(user->results[0]);
      }
    }
    return true;
  }

  const Trace& trace_;
  const std::function<bool(const Operation&)>& is_mine_;
  std::unordered_set<Value> folded_;
  std::unordered_set<Value> results_;
  std::unordered_map<Value, std::vector<const Operation*>> users_;
  std::vector<Group> groups_;
  size_t left_alone_ = 0;
};

class Merger : public Rewriter {
 public:
  Merger(const Trace& source, const std::vector<Group>& groups) : Rewriter(source) {
    builder().share_repeats();
    for (const Group& group : groups) {
      groups_[group[0].product] = &group;
      for (const Layer& layer : group) {
        absorbed_.insert(layer.absorbed.begin(), layer.absorbed.end());
      }
    }
  }

 private:
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    if (const auto found = groups_.find(&operation); found != groups_.end()) {
      merge(*found->second, operands[0]);
    }
    if (const auto found = columns_.find(&operation); found != columns_.end()) {
      return {found->second};
    }
    const auto found = absorbed_.find(&operation);
    return found != absorbed_.end() ? Tensors{operands[found->second]} : keep(operation, operands);
  }

  void merge(const Group& group, Tensor input) {
    const Layer& first = group[0];
    Tensors weights;
    for (const Layer& layer : group) {
      const Tensor own = lookup_ahead(layer.weights);
      // A linear layer's lie with a column in each row, so this joins whole runs of memory.
      weights.push_back(layer.packing ? own
                                      : emit_simplified(builder(), prim::Permute{{1, 0}}, {own}));
      if (layer.bias) {
        lookup_ahead(*layer.bias);
      }
    }
    builder().set_origin(first.product->origin);
    const Tensor all = concat(weights, 0);
    const Tensor right =
        first.packing ? builder().emit(*first.packing, {all}) : transpose(all, 0, 1);
    const Tensor result = convert(
        with_tails(builder().emit(first.product->primitive, {input, right}), group), first.dtype);
    Expr start = 0;
    for (size_t index = 0; index < group.size(); ++index) {
      columns_[group[index].product] = slice(result, 1, start, weights[index].size(0));
      start = start + weights[index].size(0);
    }
  }

  /// A layer without a bias gets -0, and one without a factor 1, which change no bit.
  Tensor with_tails(Tensor product, const Group& group) {
    Tensors biases;
    Tensors factors;
    for (const Layer& layer : group) {
      const Shape shape = {source().type(layer.product->results[0]).shape[1]};
      const auto all = [&](Expr value) { return fill(builder(), value, product.dtype(), shape); };
      biases.push_back(layer.bias ? reshape(lookup(*layer.bias), shape) : all(Expr::real(-0.0)));
      factors.push_back(all(layer.factor.value_or(1)));
    }
    if (std::any_of(group.begin(), group.end(), [](const Layer& layer) { return layer.bias; })) {
      product = product + concat(biases, 0);
    }
    return std::any_of(group.begin(), group.end(), [](const Layer& layer) { return layer.factor; })
               ? product * concat(factors, 0)
               : product;
  }

  std::map<const Operation*, const Group*> groups_;  // by their first product
  std::map<const Operation*, size_t> absorbed_;
  std::map<const Operation*, Tensor> columns_;
};

}  // namespace

std::optional<Trace> merge_products(const Trace& trace,
                                    const std::function<bool(const Operation&)>& is_mine,
                                    Remarks& remarks) {
  const GroupFinder finder(trace, is_mine);
  size_t merged = 0;
  for (const Group& group : finder.groups()) {
    merged += group.size();
  }
  if (merged > 0) {
    remarks.push_back(
        {kTopic, counted(merged, "product"),
         fmt::format("{}, each with one pass over its input", finder.groups().size())});
  }
  if (finder.left_alone() > 0) {
    remarks.push_back({kTopic, counted(finder.left_alone(), "product"),
                       "apart, since merging would cost a pass or a copy"});
  } else if (merged == 0) {
    remarks.push_back({kTopic, "none", "no two products by weights share an input"});
  }
  return merged > 0 ? std::optional(Merger(trace, finder.groups()).run("merge products"))
                    : std::nullopt;
}

}  // namespace symtrace
