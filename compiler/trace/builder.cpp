#include "compiler/trace/builder.h"

#include <algorithm>

#include "compiler/trace/layout.h"
#include "compiler/trace/meta.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

size_t hash_of(const Operation& operation) {
  size_t hash = operation.primitive.index();
  const auto add = [&](size_t part) { hash = hash * 1000003 + part; };
  for (const Value operand : operation.operands) {
    add(static_cast<size_t>(operand));
  }
  Primitive primitive = operation.primitive;
  for (const Expr* expr : expressions_in(primitive)) {
    add(expr->hash());
  }
  if (const auto* weight = operation.as<prim::Weight>()) {
    add(std::hash<std::string>()(weight->key));
  }
  return hash;
}

/// `min(a, b) == a`, as where a table is cut to a sequence's length, is a bound on `a`.
Expr as_bound(Expr condition) {
  for (const Term& term :
       condition.kind() == ExprKind::Zero ? condition.operands()[0].terms() : std::vector<Term>()) {
    const Expr least = term.factors.size() == 1 ? term.factors[0] : 0;
    for (size_t side = 0; least.kind() == ExprKind::Min && least.operands().size() == 2 && side < 2;
         ++side) {
      if (condition == equal(least, least.operands()[side])) {
        return less_equal(least.operands()[side], least.operands()[1 - side]);
      }
    }
  }
  return condition;
}

}  // namespace

DType Tensor::dtype() const {
  return builder->trace().type(value).dtype;
}

Shape Tensor::shape() const {
  Shape shape = builder->trace().type(value).shape;
  for (Expr& size : shape) {
    size = builder->simplify(size);
  }
  return shape;
}

int Tensor::rank() const {
  return builder->trace().type(value).rank();
}

Expr Tensor::size(int axis) const {
  if (axis < -rank() || axis >= rank()) {
    throw InvalidTrace("{} has no dimension {}", to_string(type()), axis);
  }
  return builder->simplify(builder->trace().type(value).shape[axis < 0 ? axis + rank() : axis]);
}

const Operation* Tensor::producer() const {
  return builder->trace().producer(value);
}

Builder::Builder(std::shared_ptr<const Metadata> metadata)
    : scopes_(1), origin_(std::make_shared<Origin>()) {
  trace_.metadata = std::move(metadata);
}

Value Builder::add_value(std::string name, TensorType type) {
  trace_.values.push_back({std::move(name), std::move(type), nullptr});
  return static_cast<Value>(trace_.values.size() - 1);
}

Tensor Builder::add_input(const std::string& name, const TensorType& type, bool is_complex) {
  if (type.rank() > rt::kMaxRank) {
    throw Unsupported("input '{}' has {} dimensions, and the limit is {}", name, type.rank(),
                      rt::kMaxRank);
  }
  const Value value = add_value(name, type);
  add_input({.name = name, .kind = Port::Kind::Tensor, .tensor = value, .is_complex = is_complex});
  return {this, value};
}

void Builder::add_input(const Port& port) {
  for (const Expr expr : trace_.expressions_of(port)) {
    for (const Expr symbol : expr.symbols()) {
      input_symbols_.insert(symbol);
      define(symbol);
    }
  }
  trace_.inputs.push_back(port);
  assume_input(trace_, port, scopes_.back().facts);
}

void Builder::define(Expr symbol) {
  scopes_.back().produced.insert(symbol);
  scopes_.back().facts.declare(symbol);
  symbol_names_.insert(symbol.name());
}

Expr Builder::fresh_symbol(std::string_view stem, bool real) {
  for (size_t number = 0;; ++number) {
    const std::string name = fmt::format("{}{}", stem, number);
    if (symbol_names_.insert(name).second) {
      return real ? Expr::real_symbol(name) : Expr::symbol(name);
    }
  }
}

bool Builder::is_produced(Expr expr) const {
  return std::any_of(scopes_.begin(), scopes_.end(),
                     [&](const Scope& scope) { return scope.produced.contains(expr); });
}

bool Builder::is_defined(Expr expr) const {
  return std::all_of(expr.symbols().begin(), expr.symbols().end(),
                     [&](Expr symbol) { return is_produced(symbol); });
}

void Builder::insist_defined(Expr expr) const {
  for (const Expr symbol : expr.symbols()) {
    if (!is_produced(symbol)) {
      throw InvalidTrace("the size '{}' has no producer", symbol.name());
    }
  }
}

void Builder::record(Expr expr) {
  if (expr.is_static() || is_produced(expr)) {
    return;
  }
  insist_defined(expr);
  scopes_.back().produced.insert(expr);
  scopes_.back().region.operations.push_back(
      std::make_shared<Operation>(Operation{.primitive = prim::Scalar{expr}, .origin = origin_}));
}

void Builder::require(Expr condition, std::string source) {
  const Expr left = as_bound(simplify(truth(condition)));
  if (left == 1) {
    return;
  }
  if (source.empty()) {
    source = origin_->describe().empty() ? "required by the model"
                                         : "required by " + origin_->describe();
  }
  if (left == 0) {
    throw InvalidTrace("{} can never hold ({})",
                       condition.is_static() ? "a condition on sizes" : to_string(condition),
                       source);
  }
  if (left.kind() == ExprKind::And) {
    require(left.operands()[0], source);
    require(left.operands()[1], source);
    return;
  }
  insist_defined(left);
  if (scopes_.size() == 1 &&
      std::all_of(left.symbols().begin(), left.symbols().end(),
                  [&](Expr symbol) { return input_symbols_.contains(symbol); })) {
    trace_.requirements.push_back({left, std::move(source)});
  } else {
    scopes_.back().region.operations.push_back(std::make_shared<Operation>(
        Operation{.primitive = prim::Check{left, std::move(source)}, .origin = origin_}));
  }
  scopes_.back().facts.assume(left);
}

void Builder::prefer(Preference preference) {
  const Expr left = preference.condition = simplify(truth(preference.condition));
  if (left.kind() == ExprKind::And) {
    for (const Expr part : left.operands()) {
      prefer({part, preference.owner, preference.source});
    }
    return;
  }
  if (left == 0) {
    throw InvalidTrace("a check of the {} executor can never hold ({})", preference.owner,
                       preference.source);
  }
  if (left == 1 || std::any_of(trace_.preferences.begin(), trace_.preferences.end(),
                               [&](const Preference& other) { return other.condition == left; })) {
    return;
  }
  trace_.preferences.push_back(std::move(preference));
  if (!mentions_layout(left)) {  // or a size might be rewritten as a stride
    scopes_.back().facts.assume(left);
  }
}

Tensors Builder::tensors(const std::vector<Value>& values) {
  Tensors result;
  for (const Value value : values) {
    result.push_back({this, value});
  }
  return result;
}

Tensor Builder::emit(Primitive primitive, const Tensors& operands) {
  return emit_all(std::move(primitive), operands).at(0);
}

const Operation* Builder::find_repeat(const Operation& operation) const {
  const size_t hash = hash_of(operation);
  // What a region takes from outside is stored, and these are free where they are used.
  const bool is_free = operation.is_view() || operation.is<prim::Fill, prim::Iota>();
  for (const Scope& scope : scopes_) {
    if (is_free && &scope != &scopes_.back()) {
      continue;
    }
    for (auto [at, end] = scope.repeats.equal_range(hash); at != end; ++at) {
      if (at->second->primitive == operation.primitive &&
          at->second->operands == operation.operands) {
        return at->second.get();
      }
    }
  }
  return nullptr;
}

Tensors Builder::emit_all(Primitive primitive, const Tensors& operands, std::vector<Region> regions,
                          const std::vector<TensorType>& declared) {
  if (const auto* check = std::get_if<prim::Check>(&primitive)) {
    require(check->condition, check->source);
    return {};
  }
  if (const auto* expect = std::get_if<prim::Expect>(&primitive);
      expect != nullptr && shares_repeats_ && operands.size() == 1) {
    // Only without mutation does a tensor's producer say what it holds.
    const auto bounds = element_bounds(operands[0]);
    if (bounds && proves(both(less_equal(expect->low, bounds->first),
                              less_equal(bounds->second, expect->high)))) {
      return {};
    }
  }
  auto operation = std::make_shared<Operation>(Operation{
      .primitive = std::move(primitive), .regions = std::move(regions), .origin = origin_});
  for (const Tensor operand : operands) {
    operation->operands.push_back(operand.value);
  }
  Inference inference = infer(trace_, facts(), *operation);
  for (const Expr condition : inference.conditions) {
    require(condition);
  }
  for (Expr* expr : expressions_in(operation->primitive)) {
    *expr = simplify(*expr);
  }
  const bool shareable =
      shares_repeats_ && operation->regions.empty() && !operation->is<prim::External>();
  if (const Operation* earlier = shareable ? find_repeat(*operation) : nullptr) {
    return tensors(earlier->results);
  }

  const Shape symbols = operation->defined_symbols();
  for (const Expr symbol : operation->result_symbols()) {
    if (!symbol.is_symbol() || is_produced(symbol)) {
      throw InvalidTrace("'{}' is defined twice", to_string(symbol));
    }
    define(symbol);
  }
  for (TensorType type : operation->is<prim::External>() ? declared : inference.types) {
    std::transform(type.shape.begin(), type.shape.end(), type.shape.begin(),
                   [&](Expr size) { return simplify(size); });
    operation->results.push_back(add_value(origin_->name, std::move(type)));
    trace_.values.back().producer = operation;
  }
  for (const Expr expr : trace_.expressions_of(*operation)) {
    if (std::find(symbols.begin(), symbols.end(), expr) == symbols.end()) {
      record(expr);
    }
  }
  if (!operation->is<prim::Scalar>()) {
    operation->executor = executor_;
    scopes_.back().region.operations.push_back(operation);
  }
  for (const Expr size :
       operation->is<prim::Item, prim::Seed>() ? Shape() : operation->result_symbols()) {
    require(less_equal(0, size));
  }
  if (shareable) {
    scopes_.back().repeats.emplace(hash_of(*operation), operation);
  }
  return tensors(operation->results);
}

Region Builder::region(const Primitive& primitive, size_t index,
                       const std::vector<TensorType>& arguments, const RegionBody& body) {
  const Operation parent{.primitive = primitive};
  const std::shared_ptr<const Origin> origin = origin_;
  const auto leave = [&] {
    scopes_.pop_back();
    origin_ = origin;
  };
  scopes_.push_back({.facts = facts()});
  try {
    for (const Expr symbol : parent.region_symbols()) {
      define(symbol);
    }
    scopes_.back().facts.assume(parent.assumption(index));
    for (const TensorType& type : arguments) {
      scopes_.back().region.arguments.push_back(add_value(origin->name, type));
    }
    for (const Tensor result : body(tensors(scopes_.back().region.arguments))) {
      scopes_.back().region.results.push_back(result.value);
    }
  } catch (...) {
    leave();
    throw;
  }
  Region region = std::move(scopes_.back().region);
  leave();
  return region;
}

void Builder::rename(Tensor tensor, std::string name) {
  trace_.values[static_cast<size_t>(tensor.value)].name = std::move(name);
}

void Builder::add_output(Port port) {
  port.scalar = simplify(port.scalar);
  for (const Expr expr : trace_.expressions_of(port)) {
    record(expr);
  }
  trace_.outputs.push_back(std::move(port));
}

void Builder::add_writeback(Tensor target, Tensor value) {
  const Operation write{.primitive = prim::Write{}, .operands = {target.value, value.value}};
  for (const Expr condition : infer(trace_, facts(), write).conditions) {
    require(condition);
  }
  trace_.writebacks.push_back({target.value, value.value});
}

Trace Builder::finish(std::string stage) {
  trace_.computation = std::move(scopes_.front().region);
  trace_.stage = std::move(stage);
  remove_dead_operations(trace_);
  return std::move(trace_);
}

}  // namespace symtrace
