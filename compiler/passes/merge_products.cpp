#include <algorithm>

#include "compiler/loops/loop_nest.h"
#include "compiler/passes/passes.h"
#include "compiler/support/text.h"
#include "compiler/trace/calibrated.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

constexpr const char* kTopic = "merged products";

/// A product by weights, and what follows it that a wider product can do for all its columns.
struct Layer {
  const Operation* product = nullptr;
  /// [depth, columns], or else the operands of their packing, which have a row for each column or
  /// one for all.
  std::vector<Value> weights;
  std::optional<prim::PackQuantized> packing;
  std::optional<Value> bias;
  std::optional<Expr> factor;
  /// The type that its users read.
  DType dtype{};
  /// The operations that it takes over, each with the operand that comes from the product.
  std::map<const Operation*, size_t> absorbed;
};

struct Group {
  std::vector<Layer> layers;
  /// Whether they are two whose columns alternate, so that one epilogue can combine them.
  bool is_pair = false;
};

/// A layer that the model has merged itself, whose two halves meet as gate and up projections do.
struct Halved {
  Layer layer;
  /// The pointwise operations from the product to the slices, such as its bias.
  std::vector<const Operation*> tail;
  std::vector<const Operation*> slices;
};

class GroupFinder {
 public:
  GroupFinder(const Trace& trace, const std::function<bool(const Operation&)>& is_mine,
              bool is_for_gpu)
      : trace_(trace), is_mine_(is_mine), is_for_gpu_(is_for_gpu), folded_(folded_values(trace)) {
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
  const std::vector<Halved>& halved() const { return halved_; }
  /// How many share their input, but are better off alone.
  size_t left_alone() const { return left_alone_; }

 private:
  using Sharing = std::map<Value, std::vector<Layer>>;  // by their input

  /// On a CPU a group ends at an attention. Otherwise the keys of every layer that attends to one
  /// encoder would be held at once.
  void search(const Region& region) {
    Sharing open;
    for (const auto& operation : region.operations) {
      const std::optional<Layer> layer = layer_of(*operation);
      if (std::optional<Halved> halved = layer && !is_for_gpu_ ? as_halved(*layer) : std::nullopt) {
        halved_.push_back(std::move(*halved));
      } else if (layer) {
        open[operation->operands[0]].push_back(*layer);
      } else if (!is_for_gpu_ && operation->is<prim::Attention, prim::RaggedAttention,
                                               prim::PagedAttention, prim::MatMul>()) {
        close(std::exchange(open, {}));
      }
      for (const Region& inner : operation->regions) {
        search(inner);
      }
    }
    close(open);
  }

  void close(const Sharing& open) {
    for (auto [input, layers] : open) {
      if (layers.size() == 1) {
        continue;
      }
      left_alone_ += layers.size();
      std::erase_if(
          layers, [&](const Layer& layer) { return !is_mine_(*layer.product) || is_tied(layer); });
      if (!is_for_gpu_) {
        take_pairs(layers);
      }
      take_side_by_side(layers);
    }
  }

  void add(Group group) {
    left_alone_ -= group.layers.size();
    groups_.push_back(std::move(group));
  }

  bool are_alike(const Layer& a, const Layer& b) const {
    const auto dtype_of = [&](Value value) { return trace_.type(value).dtype; };
    return a.packing == b.packing && a.dtype == b.dtype &&
           std::ranges::equal(a.weights, b.weights, {}, dtype_of, dtype_of);
  }

  /// Gate and up projections, which are next to one another among the layers of their input.
  void take_pairs(std::vector<Layer>& layers) {
    for (size_t index = 0; index + 1 < layers.size();) {
      const Group pair{{layers[index], layers[index + 1]}, true};
      const Value first = pair.layers[0].product->results[0];
      const Value second = pair.layers[1].product->results[0];
      if (are_alike(pair.layers[0], pair.layers[1]) && trace_.type(first) == trace_.type(second) &&
          mod(trace_.type(first).shape[1], kPairedColumns) == 0 && meet(first, second)) {
        add(pair);
        layers.erase(layers.begin() + index, layers.begin() + index + 2);
      } else {
        ++index;
      }
    }
  }

  void take_side_by_side(const std::vector<Layer>& layers) {
    std::vector<Group> kinds;
    for (Layer layer : layers) {
      // A GPU's products of floats have no epilogue to lose.
      if (is_read_in_place(absorb_tail(layer)) || (is_for_gpu_ && !layer.packing)) {
        const auto kind = std::ranges::find_if(
            kinds, [&](const Group& group) { return are_alike(group.layers[0], layer); });
        (kind != kinds.end() ? *kind : kinds.emplace_back()).layers.push_back(layer);
      }
    }
    for (Group& group : kinds) {
      if (group.layers.size() > 1) {
        add(std::move(group));
      }
    }
  }

  std::optional<Halved> as_halved(const Layer& layer) {
    constexpr size_t kLongestTail = 6;
    Halved halved{layer};
    Value value = layer.product->results[0];
    const Expr columns = trace_.type(value).shape[1];
    const auto is_pointwise = [&](const Operation* user) {
      return user->is<prim::Map, prim::Convert, prim::Reshape>() &&
             trace_.type(user->results[0]).rank() > 0 &&
             trace_.type(user->results[0]).shape.back() == columns;
    };
    while (!results_.contains(value) && users_[value].size() == 1 &&
           is_pointwise(users_[value][0]) && halved.tail.size() < kLongestTail) {
      value = halved.tail.emplace_back(users_[value][0])->results[0];
    }
    halved.slices = users_[value];
    const Expr half = floor_div(columns, 2);
    const auto takes = [&](Expr start) {
      const Primitive part = prim::Slice{trace_.type(value).rank() - 1, start, half, 1};
      return halved.slices[0]->primitive == part || halved.slices[1]->primitive == part;
    };
    const bool matches = mod(columns, 2 * kPairedColumns) == 0 && !results_.contains(value) &&
                         halved.slices.size() == 2 && takes(0) && takes(half) &&
                         meet(halved.slices[0]->results[0], halved.slices[1]->results[0]) &&
                         is_mine_(*layer.product) && !is_tied(layer);
    return matches ? std::optional(halved) : std::nullopt;
  }

  /// Whether both flow, element by element, into one value, and nothing else reads what is between.
  bool meet(Value first, Value second) {
    constexpr int kFurthest = 48;  // within what fusion puts in an epilogue
    std::set<Value> waiting = {first, second};
    for (int step = 0; step < kFurthest && waiting.size() > 1; ++step) {
      const Value value = waiting.extract(waiting.begin()).value();
      if (results_.contains(value) || users_[value].empty()) {
        return false;
      }
      for (const Operation* user : users_[value]) {
        if (!user->is<prim::Map, prim::Convert, prim::Reshape>()) {
          return false;
        }
        waiting.insert(user->results[0]);
      }
    }
    return waiting.size() == 1;
  }

  std::optional<Layer> layer_of(const Operation& operation) const {
    if (!operation.is<prim::MatMul, prim::QuantizedMatMul>() || operation.operands.size() != 2 ||
        folded_.contains(operation.operands[0]) || !folded_.contains(operation.operands[1]) ||
        trace_.type(operation.operands[1]).rank() != 2) {
      return std::nullopt;
    }
    Layer layer{.product = &operation,
                .weights = {operation.operands[1]},
                .dtype = trace_.type(operation.results[0]).dtype};
    const Operation& source = *trace_.producer(layer.weights[0]);
    if (operation.is<prim::QuantizedMatMul>()) {
      if (!source.is<prim::PackQuantized>() ||
          (source.operands.size() != 1 && !is_fitted(source))) {
        return std::nullopt;
      }
      layer.packing = *source.as<prim::PackQuantized>();
      layer.weights = source.operands;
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
  bool is_for_gpu_;
  std::unordered_set<Value> folded_;
  std::unordered_set<Value> results_;
  std::unordered_map<Value, std::vector<const Operation*>> users_;
  std::vector<Group> groups_;
  std::vector<Halved> halved_;
  size_t left_alone_ = 0;
};

class Merger : public Rewriter {
 public:
  Merger(const Trace& source, const GroupFinder& found) : Rewriter(source) {
    builder().share_repeats();
    for (const Halved& halved : found.halved()) {
      halved_[halved.slices[0]] = halved_[halved.slices[1]] = &halved;
    }
    for (const Group& group : found.groups()) {
      groups_[group.layers[0].product] = &group;
      for (const Layer& layer : group.layers) {
        absorbed_.insert(layer.absorbed.begin(), layer.absorbed.end());
      }
    }
  }

 private:
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    if (const auto found = groups_.find(&operation); found != groups_.end()) {
      merge(*found->second);
    }
    if (const auto found = columns_.find(&operation); found != columns_.end()) {
      return {found->second};
    }
    if (const auto found = halved_.find(&operation); found != halved_.end()) {
      return {half_of(*found->second, *operation.as<prim::Slice>())};
    }
    const auto found = absorbed_.find(&operation);
    return found != absorbed_.end() ? Tensors{operands[found->second]} : keep(operation, operands);
  }

  /// [columns, depth]. A linear layer's lie so, and joining them copies whole runs of memory.
  Tensors weights_of(const Layer& layer) {
    Tensors own;
    for (const Value value : layer.weights) {
      own.push_back(lookup_ahead(value));
    }
    return layer.packing ? own : Tensors{emit_simplified(builder(), prim::Permute{{1, 0}}, own)};
  }

  /// The product of `layer`, by weights whose rows `join` makes from those of `parts`.
  Tensor multiply(const Layer& layer, const std::vector<Tensors>& parts,
                  const std::function<Tensor(const Tensors&)>& join) {
    Tensors weights;
    for (size_t index = 0; index < layer.weights.size(); ++index) {
      Tensors pieces;
      for (const Tensors& part : parts) {
        pieces.push_back(part[index]);
      }
      const bool is_for_all = index > 0 && pieces[0].size(0) == 1;
      weights.push_back(is_for_all ? pieces[0] : join(pieces));
    }
    const Tensor right =
        layer.packing ? builder().emit(*layer.packing, weights) : transpose(weights[0], 0, 1);
    return builder().emit(layer.product->primitive, {lookup(layer.product->operands[0]), right});
  }

  void merge(const Group& group) {
    const Layer& first = group.layers[0];
    std::vector<Tensors> weights;
    for (const Layer& layer : group.layers) {
      weights.push_back(weights_of(layer));
      if (layer.bias) {
        lookup_ahead(*layer.bias);
      }
    }
    builder().set_origin(first.product->origin);
    const Tensor product = multiply(first, weights, [&](const Tensors& pieces) {
      return group.is_pair ? alternating(pieces[0], pieces[1]) : concat(pieces, 0);
    });
    const Tensor result = convert(with_tails(product, group.layers), first.dtype);
    Expr start = 0;
    for (size_t index = 0; index < weights.size(); ++index) {
      const Expr columns = weights[index][0].size(0);
      columns_[group.layers[index].product] = group.is_pair
                                                  ? one_of_pair(result, static_cast<int>(index))
                                                  : slice(result, 1, start, columns);
      start = start + columns;
    }
  }

  /// Each half emits the whole product, and the builder keeps one.
  Tensor half_of(const Halved& halved, const prim::Slice& part) {
    const Layer& layer = halved.layer;
    builder().set_origin(layer.product->origin);
    const Tensor product = multiply(layer, {weights_of(layer)}, [&](const Tensors& whole) {
      return alternating(slice(whole[0], 0, 0, part.length),
                         slice(whole[0], 0, part.length, part.length));
    });
    Tensor half = one_of_pair(product, part.start == 0 ? 0 : 1);
    Value whole = layer.product->results[0];
    for (const Operation* step : halved.tail) {
      builder().set_origin(step->origin);
      const Shape& shape = source().type(step->results[0]).shape;
      const prim::Slice same{static_cast<int>(shape.size()) - 1, part.start, part.length, 1};
      Tensors operands;
      for (const Value operand : step->operands) {
        operands.push_back(operand == whole ? half
                                            : emit_simplified(builder(), same, {lookup(operand)}));
      }
      half = step->is<prim::Reshape>() ? reshape(half, replaced(shape, same.axis, part.length))
                                       : builder().emit(step->primitive, operands);
      whole = step->results[0];
    }
    return half;
  }

  /// Takes runs of rows from each of two matrices in turn.
  static Tensor alternating(Tensor first, Tensor second) {
    const Shape runs = {floor_div(first.size(0), kPairedColumns), kPairedColumns, first.size(1)};
    return reshape(concat({reshape(first, runs), reshape(second, runs)}, 1),
                   {2 * first.size(0), first.size(1)});
  }

  /// In the form that fusion looks for.
  static Tensor one_of_pair(Tensor product, int index) {
    const Expr rows = product.size(0);
    const Expr runs = floor_div(product.size(1), 2 * kPairedColumns);
    return reshape(slice(reshape(product, {rows, runs, 2, kPairedColumns}), 2, index, 1),
                   {rows, runs * kPairedColumns});
  }

  /// A layer without a bias gets -0, and one without a factor 1, which change no bit.
  Tensor with_tails(Tensor product, const std::vector<Layer>& group) {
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

  std::map<const Operation*, const Group*> groups_;   // by their first product
  std::map<const Operation*, const Halved*> halved_;  // by each of their slices
  std::map<const Operation*, size_t> absorbed_;
  std::map<const Operation*, Tensor> columns_;
};

}  // namespace

std::optional<Trace> merge_products(const Trace& trace,
                                    const std::function<bool(const Operation&)>& is_mine,
                                    bool is_for_gpu, Remarks& remarks) {
  const GroupFinder finder(trace, is_mine, is_for_gpu);
  size_t merged = 0;
  for (const Group& group : finder.groups()) {
    merged += group.layers.size();
  }
  if (merged > 0) {
    remarks.push_back(
        {kTopic, counted(merged, "product"),
         fmt::format("{}, each with one pass over its input", finder.groups().size())});
  }
  if (!finder.halved().empty()) {
    remarks.push_back({kTopic, counted(finder.halved().size(), "product"),
                       "merged by the model; one epilogue combines their halves"});
  }
  const bool changes = merged > 0 || !finder.halved().empty();
  if (finder.left_alone() > 0) {
    remarks.push_back({kTopic, counted(finder.left_alone(), "product"),
                       "apart, since merging would cost a pass or a copy"});
  } else if (!changes) {
    remarks.push_back({kTopic, "none", "no two products by weights share an input"});
  }
  return changes ? std::optional(Merger(trace, finder).run("merge products")) : std::nullopt;
}

}  // namespace symtrace
