#include "compiler/loops/lowering.h"

#include <algorithm>

#include "compiler/loops/coordinates.h"
#include "compiler/loops/reshaping.h"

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
      : trace_(trace), facts_(facts), group_(group), space_(trace, facts) {
    nest_.output = group.root;
  }

  /// Where the concatenation that the next piece belongs to starts in the root.
  NestBuilder& within(Shape corner) {
    corner_ = std::move(corner);
    return *this;
  }

  /// Stores `piece` in the root, along `axis` from `start` on. `length` is another name for the
  /// root's size along that axis.
  LoopNest store(Value piece, std::optional<int> axis = {}, Expr start = 0, Expr step = 1,
                 std::optional<Expr> length = {}) {
    Coordinates at;
    for (const Expr extent : space_.shape_of(piece)) {
      at.push_back(extent == 1 ? 0 : open(nest_.loops, extent));
    }
    nest_.result = element(piece, at);
    if (axis) {
      at[*axis] = start + at[*axis] * step;
    }
    for (size_t each = 0; each < corner_.size(); ++each) {
      at[each] = at[each] + corner_[each];
    }
    const Shape whole =
        length ? space_.simplified(replaced(trace_.type(group_.root).shape, *axis, *length))
               : space_.shape_of(group_.root);
    nest_.output_offset = space_.facts().simplify(space_.offset(at, whole));
    merge_loops(nest_);
    choose_inner_loop(trace_, nest_);
    return finish();
  }

  LoopNest epilogue() {
    nest_.reads_pairs = !group_.halves.empty();
    const Shape shape = space_.shape_of(*group_.product);
    const Shape matrix = {
        product(sublist(shape, 0, -group_.column_axes)),
        floor_div(product(sublist(shape, -group_.column_axes)), nest_.reads_pairs ? 2 : 1)};
    const Coordinates at = {open(nest_.loops, matrix[0]), open(nest_.loops, matrix[1])};
    given_ = nest_.reads_pairs ? group_.halves : std::vector{*group_.product};
    for (const Value value : given_) {
      nest_.nodes.push_back({.kind = Kind::Product,
                             .dtype = trace_.type(value).dtype,
                             .source = *group_.product,
                             .expr = std::ssize(nest_.nodes),
                             .counters = at});
    }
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
    nest_.find_counters(node);
    node.dtype = trace_.type(node.source).dtype;
    nest_.nodes.push_back(std::move(node));
    return nest_.nodes.size() - 1;
  }

  size_t element(Value value, const Coordinates& at) {
    // A norm reads its input three times, and from the cache. More than that would compound.
    constexpr size_t kMostVisits = 3;
    if (const auto found = std::ranges::find(given_, value); found != given_.end()) {
      return found - given_.begin();  // every path to it keeps the element's place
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
    if (operation.is<prim::Concat>()) {  // it is written in pieces, so no loop can compute it
      throw Unfit{value};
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
    if (operation.is<prim::Convert>() && trace_.type(value).dtype == DType::I32) {
      if (const std::optional<Expr> position = as_expression(operation.operands[0], at)) {
        return add({.kind = Kind::Scalar, .source = value, .expr = *position});
      }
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
  std::optional<Expr> as_expression(Value value, const Coordinates& at) {
    const std::optional<Expr> exact = as_unbounded(value, at);
    if (!exact || !trace_.producer(value)->is<prim::Map>()) {
      return exact;
    }
    // Elements wrap round where expressions would not, so a call at which they might is refused.
    const std::optional<Expr> most =
        is_apt_to_wrap(*exact) ? std::nullopt : space_.magnitude(*exact);
    if (most &&
        std::find(nest_.must_fit.begin(), nest_.must_fit.end(), *most) == nest_.must_fit.end()) {
      nest_.must_fit.push_back(*most);
    }
    return most ? exact : std::nullopt;
  }

  /// Whether a sensible call might be such a one, so that the elements must be computed as they
  /// are. A size or a coordinate with no stated bound seldom outgrows memory, but a scalar input
  /// may.
  bool is_apt_to_wrap(Expr expr) const {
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

  std::optional<Expr> as_unbounded(Value value, const Coordinates& at) {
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
    const size_t node = element(operation.operands[0], joined(from, sublist(at, end)));
    if (end < std::ssize(at) && pays_to_transpose(operation, nest_.nodes[node], at.back())) {
      throw Unfit{operation.operands[0]};
    }
    return node;
  }

  /// Whether a gather reads the rows of a permuted view several times over, at places that depend
  /// on data. A copy would hold each row in consecutive elements.
  bool pays_to_transpose(const Operation& gather, const LoopNode& load, Expr column) const {
    constexpr double kShortestRow = 16;
    const Value source = gather.operands[0];
    const TensorType& type = trace_.type(source);
    return group_.members.contains(source) && trace_.producer(source)->is<prim::Permute>() &&
           load.kind == Kind::Load && !nest_.sources_of(load).empty() && column.is_symbol() &&
           nest_.stride(load.expr, column) != Expr(1) &&
           trace_.estimate(type.shape.back()) >= kShortestRow &&
           trace_.estimate(visits_.at(source).size() * trace_.type(gather.results[0]).count()) >=
               2 * trace_.estimate(type.count());
  }

  size_t reduced(const Operation& operation, const prim::Reduce& reduce, Coordinates at) {
    const Shape source = space_.shape_of(operation.operands[0]);
    LoopNode node{.kind = Kind::Reduce, .source = operation.results[0], .how = reduce.how};
    for (const int axis : reduce.axes) {
      at[axis] = source[axis] == 1 ? 0 : open(node.loops, source[axis]);
    }
    node.operands = {element(operation.operands[0], at)};
    // A large reduction in two stages is written so to give the first stage to all the threads.
    constexpr double kLeastStaged = 4096;
    const LoopNode& first = nest_.nodes[node.operands[0]];
    if (first.kind == Kind::Reduce && first.how == reduce.how && !node.loops.empty() &&
        trace_.estimate(product(joined(extents_of(first.loops), source))) >= kLeastStaged) {
      throw Unfit{first.source};
    }
    if (const std::optional<Value> inner = long_reduction_within(node.loops)) {
      throw Unfit{*inner};
    }
    return node.loops.empty() ? node.operands[0] : add(std::move(node));
  }

  /// One that is repeated at each step of `loops`, as in the mean of some norms. By itself it has
  /// threads for its rows and vectors along them, and its results are few to store.
  std::optional<Value> long_reduction_within(const std::vector<Loop>& loops) const {
    constexpr double kLeastLength = 16;
    constexpr double kLeastInAll = 32768;
    for (auto inner = nest_.nodes.rbegin(); inner != nest_.nodes.rend(); ++inner) {
      const Shape extents = extents_of(inner->loops);
      if (inner->kind == Kind::Reduce &&
          std::ranges::any_of(loops,
                              [&](const Loop& loop) { return inner->varies_with(loop.counter); }) &&
          trace_.estimate(product(extents)) >= kLeastLength &&
          trace_.estimate(product(joined(extents, extents_of(loops)))) >= kLeastInAll) {
        return inner->source;
      }
    }
    return std::nullopt;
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

  /// Rejects the nest if a broadcast repeats something costly.
  LoopNest finish() {
    const std::optional<Value> unfit = repeated_value(nest_);
    if (!unfit) {
      return std::move(nest_);
    }
    constexpr int kMostShared = 4;
    const auto reduces = [](const LoopNode& node) { return node.kind == Kind::Reduce; };
    if (group_.shares_among_rows && !group_.product && !nest_.loops.empty() &&
        std::count_if(nest_.nodes.begin(), nest_.nodes.end(), reduces) <= kMostShared) {
      LoopNest split = with_divisions_split(nest_, facts_).value_or(nest_);
      for (const Loop& rows : sublist(split.loops, 0, -1)) {
        if (saves_a_pass(split, rows) && !repeated_value(split, rows.counter)) {
          split.must_fit = nest_.must_fit;
          return split;
        }
      }
    }
    throw Unfit{*unfit};
  }

  /// Whether a reduction reads as much as the rows that share it, and enough threads have work.
  bool saves_a_pass(const LoopNest& nest, const Loop& rows) const {
    constexpr double kFewestUnits = 4;
    constexpr int64_t kColumnsInUnit = 128;
    const Loop& inner = nest.loops.back();
    Shape outer = extents_of(sublist(nest.loops, 0, -1));
    outer.erase(std::find(outer.begin(), outer.end(), rows.extent));
    return std::any_of(nest.nodes.begin(), nest.nodes.end(), [&](const LoopNode& node) {
      const bool by_columns = node.varies_with(inner.counter);
      const Expr units = product(outer) * (by_columns ? ceil_div(inner.extent, kColumnsInUnit) : 1);
      return node.kind == Kind::Reduce && !node.varies_with(rows.counter) &&
             trace_.estimate(product(extents_of(node.loops))) >=
                 trace_.estimate(rows.extent * (by_columns ? 1 : inner.extent)) &&
             modest_estimate(trace_, units) >= kFewestUnits;
    });
  }

  /// What to store if a broadcast repeats something costly: the last value before that broadcast,
  /// so that all the work is done once.
  std::optional<Value> repeated_value(const LoopNest& nest, std::optional<Expr> rows = {}) const {
    constexpr double kTolerance = 1.5;
    std::optional<Value> unfit;
    std::vector<bool> costly(nest.nodes.size());
    for (size_t index = 0; index < nest.nodes.size(); ++index) {
      const LoopNode& node = nest.nodes[index];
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
      for (const Loop& loop : nest.loops_around(index, rows)) {
        runs *= trace_.estimate(loop.extent);
      }
      costly[index] =
          runs > kTolerance * std::max(trace_.estimate(trace_.type(node.source).count()), 1.0);
      unfit = costly[index] ? std::max(unfit.value_or(node.source), node.source) : unfit;
    }
    return unfit;
  }

  const Trace& trace_;
  const Facts& facts_;
  const FusionGroup& group_;
  IndexSpace space_;
  LoopNest nest_;
  Shape corner_;
  std::vector<Value> given_;  // what the first nodes of an epilogue are
  std::map<Value, std::vector<std::pair<Coordinates, size_t>>> visits_;
};

/// Where many pieces have sizes of their own, each start would be a sum as long as the list. So the
/// host keeps a running total, which also lets like pieces share their code.
std::vector<LoopNest> nests_with_named_starts(const Trace& trace, const Facts& facts,
                                              const FusionGroup& group, int axis) {
  const auto symbol = [](std::string_view stem, size_t number) {
    return Expr::symbol(fmt::format("{} {}", stem, number));  // which no symbol of a trace can be
  };
  const Expr length = symbol("length", 0);
  std::vector<LoopNest> nests;
  Expr next = 0;
  for (const Value piece : trace.producer(group.root)->operands) {
    const Expr start = symbol("start", nests.size());
    nests.push_back(NestBuilder(trace, facts, group).store(piece, axis, start, 1, length));
    nests.back().definitions = {{start, next}};
    next = start + trace.type(piece).shape[axis];
  }
  nests[0].definitions.emplace_back(length, trace.type(group.root).shape[axis]);
  return nests;
}

bool has_long_starts(const Trace& trace, Value joint) {
  constexpr size_t kMostTermsInStart = 8;
  const int axis = trace.producer(joint)->as<prim::Concat>()->axis;
  return trace.type(joint).shape[axis].terms().size() > kMostTermsInStart;
}

/// A piece that is itself joined, as in padding along several axes, is written straight to its
/// place.
void add_pieces(const Trace& trace, const Facts& facts, const FusionGroup& group, Value joint,
                Shape corner, std::vector<LoopNest>& nests) {
  const Operation& operation = *trace.producer(joint);
  const int axis = operation.as<prim::Concat>()->axis;
  for (const Value piece : operation.operands) {
    if (group.members.contains(piece) && trace.producer(piece)->is<prim::Concat>() &&
        !has_long_starts(trace, piece)) {
      add_pieces(trace, facts, group, piece, corner, nests);
    } else {
      nests.push_back(NestBuilder(trace, facts, group).within(corner).store(piece));
    }
    corner[axis] = corner[axis] + trace.type(piece).shape[axis];
  }
}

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
  if (has_long_starts(trace, group.root)) {
    return nests_with_named_starts(trace, facts, group, concat->axis);
  }
  std::vector<LoopNest> nests;
  add_pieces(trace, facts, group, group.root, Shape(trace.type(group.root).rank(), 0), nests);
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
