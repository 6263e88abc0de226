#include "compiler/loops/lowering.h"

#include <algorithm>

#include "compiler/loops/coordinates.h"

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

/// Thrown to abandon a group.
struct Unfit {
  Value value;
};

/// Builds one nest, by following an element of its result back to the loads that it needs.
class NestBuilder {
 public:
  NestBuilder(const Trace& trace, const Facts& facts, const FusionGroup& group)
      : trace_(trace), group_(group), space_(trace, facts) {
    nest_.output = group.root;
  }

  /// Stores `piece` in the root, along `axis` from `start` on.
  LoopNest store(Value piece, std::optional<int> axis = {}, Expr start = 0, Expr step = 1) {
    Coordinates at;
    for (const Expr extent : space_.shape_of(piece)) {
      at.push_back(extent == 1 ? 0 : open(nest_.loops, extent));
    }
    nest_.result = element(piece, at);
    if (axis) {
      at[*axis] = start + at[*axis] * step;
    }
    nest_.output_offset = space_.facts().simplify(space_.offset(at, space_.shape_of(group_.root)));
    merge_loops(nest_);
    choose_inner_loop(trace_, nest_);
    return finish();
  }

  LoopNest epilogue() {
    const Shape shape = space_.shape_of(*group_.product);
    const Shape matrix = {product(sublist(shape, 0, -group_.column_axes)),
                          product(sublist(shape, -group_.column_axes))};
    const Coordinates at = {open(nest_.loops, matrix[0]), open(nest_.loops, matrix[1])};
    nest_.nodes.push_back({.kind = Kind::Product,
                           .dtype = trace_.type(*group_.product).dtype,
                           .source = *group_.product,
                           .counters = at});
    const Coordinates live = {matrix[0] == 1 ? 0 : at[0], matrix[1] == 1 ? 0 : at[1]};
    nest_.result =
        element(group_.root, space_.reshaped(live, matrix, space_.shape_of(group_.root)));
    nest_.output_offset = space_.offset(at, matrix);
    nest_.last_loop_is_inner = true;
    return finish();
  }

 private:
  Expr open(std::vector<Loop>& loops, Expr extent) {
    return loops.emplace_back(Loop{space_.counter(extent), extent}).counter;
  }

  size_t add(LoopNode node) {
    std::set<Expr, ExprOrder> counters;
    const auto inherit = [&](size_t from) {
      counters.insert(nest_.nodes[from].counters.begin(), nest_.nodes[from].counters.end());
    };
    std::for_each(node.operands.begin(), node.operands.end(), inherit);
    for (const Expr symbol : node.expr.symbols()) {
      if (const auto index = indices_.find(symbol); index != indices_.end()) {
        inherit(index->second);
      } else if (IndexSpace::is_local(symbol)) {
        counters.insert(symbol);
      }
    }
    for (const Loop& loop : node.loops) {
      counters.erase(loop.counter);
    }
    node.counters.assign(counters.begin(), counters.end());
    node.dtype = trace_.type(node.source).dtype;
    nest_.nodes.push_back(std::move(node));
    return nest_.nodes.size() - 1;
  }

  size_t element(Value value, const Coordinates& at) {
    // A norm reads its input three times, and from the cache. More than that would compound.
    constexpr size_t kMostVisits = 3;
    if (value == group_.product) {
      return 0;  // every path to it keeps the element's place
    }
    auto& visits = visits_[value];
    for (const auto& [earlier, node] : visits) {
      if (earlier == at) {
        return node;
      }
    }
    if (!group_.members.contains(value)) {
      const Expr offset = space_.offset(at, space_.shape_of(value));
      return visits
          .emplace_back(at,
                        add({.kind = Kind::Load, .source = value, .expr = offset, .buffer = value}))
          .second;
    }
    const Operation& operation = *trace_.producer(value);
    const bool reduces = operation.is<prim::Reduce, prim::MatMul>();
    if ((reduces && group_.product) ||
        (!group_.free.contains(value) && visits.size() == (reduces ? 1 : kMostVisits))) {
      throw Unfit{value};
    }
    const size_t node = compute(operation, value, at);
    return visits.emplace_back(at, node).second;
  }

  size_t compute(const Operation& operation, Value value, const Coordinates& at) {
    if (operation.is_view()) {
      return element(operation.operands[0], space_.through(operation, at));
    }
    if (const auto* gather = operation.as<prim::Gather>()) {
      return gathered(operation, gather->axis, at);
    }
    if (const auto* reduce = operation.as<prim::Reduce>()) {
      return reduced(operation, *reduce, at);
    }
    if (operation.is<prim::MatMul>()) {
      return multiplied(operation, at);
    }
    if (const auto* filled = operation.as<prim::Fill>()) {
      return add({.kind = Kind::Scalar, .source = value, .expr = filled->value});
    }
    if (const std::optional<Expr> position = as_expression(value, at)) {
      return add({.kind = Kind::Scalar, .source = value, .expr = *position});
    }
    LoopNode node{.kind = operation.is<prim::Map>() ? Kind::Map : Kind::Convert, .source = value};
    for (const Value operand : operation.operands) {
      node.operands.push_back(element(operand, at));
    }
    if (const auto* map = operation.as<prim::Map>()) {
      node.function = map->function;
    }
    return add(std::move(node));
  }

  /// An element that is plain arithmetic on the coordinates, so that the prover can see through it.
  std::optional<Expr> as_expression(Value value, const Coordinates& at) const {
    const std::optional<Expr> exact = as_unbounded(value, at);
    return exact && trace_.producer(value)->is<prim::Map>() && may_wrap(*exact) ? std::nullopt
                                                                                : exact;
  }

  /// Elements wrap round where expressions would not. A size or a coordinate with no stated bound
  /// is still bounded by memory, but a scalar input is not.
  bool may_wrap(Expr expr) const {
    const auto greatest = [&](Expr atom, double by_memory) -> double {
      const Interval range = space_.facts().range(atom);
      const bool is_given = std::any_of(
          trace_.inputs.begin(), trace_.inputs.end(),
          [&](const Port& input) { return input.is_scalar() && atom.mentions(input.scalar); });
      const double stated =
          std::max(-static_cast<double>(range.low), static_cast<double>(range.high));
      return is_given || (atom.is_symbol() && range.low < 0) ? stated : std::min(stated, by_memory);
    };
    double total = 0;
    for (const Term& term : expr.terms()) {
      double size = std::abs(static_cast<double>(term.coefficient));
      for (const Expr factor : term.factors) {
        size *= greatest(factor, term.factors.size() == 1 ? 0x1p40 : 0x1p31);
      }
      total += size;
    }
    return total >= 0x1p63;
  }

  std::optional<Expr> as_unbounded(Value value, const Coordinates& at) const {
    if (!group_.free.contains(value) || trace_.type(value).dtype != DType::I64) {
      return std::nullopt;
    }
    const Operation& operation = *trace_.producer(value);
    if (operation.is<prim::Iota>()) {
      return at[0];
    }
    if (operation.is_view()) {
      return as_expression(operation.operands[0], space_.through(operation, at));
    }
    if (const auto* filled = operation.as<prim::Fill>()) {
      // Large constants would overflow here, where elements wrap.
      const bool usable =
          !filled->value.is_real() && std::abs(filled->value.number().value_or(0)) < INT32_MAX;
      return usable ? std::optional(filled->value) : std::nullopt;
    }
    const auto* map = operation.as<prim::Map>();
    const auto a = map != nullptr && operation.operands.size() == 2
                       ? as_expression(operation.operands[0], at)
                       : std::nullopt;
    const auto b = a ? as_expression(operation.operands[1], at) : std::nullopt;
    if (!b) {
      return std::nullopt;
    }
    try {
      switch (map->function) {
        case Function::Add:
          return *a + *b;
        case Function::Subtract:
          return *a - *b;
        case Function::Multiply:
          return *a * *b;
        case Function::Minimum:
          return space_.facts().simplify(min(*a, *b));
        case Function::Maximum:
          return space_.facts().simplify(max(*a, *b));
        default:
          return std::nullopt;
      }
    } catch (const ArithmeticError&) {
      return std::nullopt;
    }
  }

  Expr symbol_for(size_t node) {
    const Expr symbol = IndexSpace::local_symbol("index", node);
    indices_[symbol] = node;
    nest_.nodes[node].symbol = symbol;
    return symbol;
  }

  /// An element of `value` as a position in [0, extent). Where `extent` is 0, so is the result's
  /// size.
  Expr position(Value value, const Coordinates& at, Expr extent) {
    const Facts& facts = space_.facts();
    const std::optional<Expr> known = as_expression(value, at);
    const Expr given = known ? *known : symbol_for(element(value, at));
    const Expr wrapped = given + facts.simplify(less(given, 0)) * extent;
    if (facts.proves(both(less_equal(0, wrapped), less(wrapped, max(extent, 1))))) {
      return wrapped;
    }
    const Expr clamped = facts.simplify(max(min(wrapped, extent - 1), 0));
    return known ? clamped
                 : symbol_for(add({.kind = Kind::Scalar, .source = value, .expr = clamped}));
  }

  size_t gathered(const Operation& operation, int axis, const Coordinates& at) {
    const Shape source = space_.shape_of(operation.operands[0]);
    const int end = axis + trace_.type(operation.operands[1]).rank();
    Coordinates from = sublist(at, 0, axis);
    for (const Value operand : sublist(operation.operands, 1)) {
      from.push_back(position(operand, sublist(at, axis, end), source[from.size()]));
    }
    return element(operation.operands[0], joined(from, sublist(at, end)));
  }

  size_t reduced(const Operation& operation, const prim::Reduce& reduce, Coordinates at) {
    const Shape source = space_.shape_of(operation.operands[0]);
    LoopNode node{.kind = Kind::Reduce, .source = operation.results[0], .how = reduce.how};
    for (const int axis : reduce.axes) {
      at[axis] = source[axis] == 1 ? 0 : open(node.loops, source[axis]);
    }
    node.operands = {element(operation.operands[0], at)};
    return node.loops.empty() ? node.operands[0] : add(std::move(node));
  }

  /// For the types that no library kernel takes.
  size_t multiplied(const Operation& operation, const Coordinates& at) {
    const Value result = operation.results[0];
    const int last = static_cast<int>(at.size()) - 1;
    LoopNode sum{.kind = Kind::Reduce, .source = result, .how = Combiner::Sum};
    const Expr depth = open(sum.loops, space_.shape_of(operation.operands[0]).back());
    const size_t left = element(operation.operands[0], replaced(at, last, depth));
    const size_t right = element(operation.operands[1], replaced(at, last - 1, depth));
    sum.operands = {add({.kind = Kind::Map,
                         .source = result,
                         .operands = {left, right},
                         .function = Function::Multiply})};
    return add(std::move(sum));
  }

  /// Rejects the nest if a broadcast repeats something costly. What to store is then the last value
  /// before that broadcast, so that all the work is done once.
  LoopNest finish() {
    constexpr double kTolerance = 1.5;
    std::optional<Value> unfit;
    std::vector<bool> costly(nest_.nodes.size());
    for (size_t index = 0; index < nest_.nodes.size(); ++index) {
      const LoopNode& node = nest_.nodes[index];
      if (node.source == group_.root || !group_.members.contains(node.source) ||
          group_.free.contains(node.source) ||
          (node.kind == Kind::Map && !trace_.producer(node.source)->is<prim::Map>())) {
        continue;
      }
      if (node.kind != Kind::Reduce && cost_of(node) == 1 &&
          std::none_of(node.operands.begin(), node.operands.end(),
                       [&](size_t operand) { return costly[operand]; })) {
        continue;
      }
      double runs = 1;
      for (const Loop& loop : nest_.loops_around(index)) {
        runs *= trace_.estimate(loop.extent);
      }
      costly[index] =
          runs > kTolerance * std::max(trace_.estimate(trace_.type(node.source).count()), 1.0);
      unfit = costly[index] ? std::max(unfit.value_or(node.source), node.source) : unfit;
    }
    if (unfit) {
      throw Unfit{*unfit};
    }
    return std::move(nest_);
  }

  const Trace& trace_;
  const FusionGroup& group_;
  IndexSpace space_;
  LoopNest nest_;
  std::map<Value, std::vector<std::pair<Coordinates, size_t>>> visits_;
  std::unordered_map<Expr, size_t> indices_;
};

std::vector<LoopNest> nests_of(const Trace& trace, const Facts& facts, const FusionGroup& group) {
  const Operation& operation = *trace.producer(group.root);
  const auto builder = [&] { return NestBuilder(trace, facts, group); };
  if (group.product) {
    return {builder().epilogue()};
  }
  if (const auto* update = operation.as<prim::Update>()) {
    return {builder().store(operation.operands[0]),
            builder().store(operation.operands[1], update->axis, update->start, update->step)};
  }
  const auto* concat = operation.as<prim::Concat>();
  if (concat == nullptr) {
    return {builder().store(group.root)};
  }
  std::vector<LoopNest> nests;
  Expr start = 0;
  for (const Value piece : operation.operands) {
    nests.push_back(builder().store(piece, concat->axis, start));
    start = start + trace.type(piece).shape[concat->axis];
  }
  return nests;
}

}  // namespace

Lowered lower(const Trace& trace, const Facts& facts, const FusionGroup& group) {
  try {
    return {nests_of(trace, facts, group), std::nullopt};
  } catch (const Unfit& unfit) {
    return {{}, unfit.value};
  }
}

}  // namespace symtrace
