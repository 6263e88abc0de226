#include "compiler/trace/trace.h"

#include <algorithm>
#include <set>

#include "compiler/trace/layout.h"

namespace symtrace {

std::string Origin::describe() const {
  return place.empty() ? target : target + " " + place;
}

std::string Origin::module_path() const {
  constexpr std::string_view kIn = "in ";
  return place.starts_with(kIn) ? place.substr(0, place.rfind(" at ")).substr(kIn.size()) : "";
}

bool Operation::is_view() const {
  return is<prim::Reshape, prim::Permute, prim::Broadcast, prim::Slice, prim::Unpack,
            prim::GatherView>();
}

bool Operation::is_composite() const {
  return is<prim::Convolution, prim::GroupedMatMul, prim::Attention, prim::Softmax, prim::Normalize,
            prim::Unpack, prim::Resample, prim::Sort, prim::Search, prim::Bag, prim::Spectrum,
            prim::QuantizedConvolution, prim::RaggedAttention, prim::RoundToBytes, prim::FitToBytes,
            prim::ByteConvolution>();
}

bool Operation::is_hosted() const {
  return is<prim::Scalar, prim::Item, prim::Seed, prim::Check, prim::Expect, prim::Weight,
            prim::State>() ||
         !regions.empty();
}

bool Operation::has_effects() const {
  for (const Region& region : regions) {
    if (std::any_of(region.operations.begin(), region.operations.end(),
                    [](const auto& inner) { return inner->has_effects(); })) {
      return true;
    }
  }
  const auto* external = as<prim::External>();
  return is<prim::Check, prim::Expect, prim::Write>() ||
         (external != nullptr && external->has_effects);
}

std::vector<Expr> Operation::result_symbols() const {
  return std::visit(
      [](const auto& typed) {
        if constexpr (requires { typed.sizes; }) {
          return typed.sizes;
        } else if constexpr (requires { typed.symbol; }) {
          return Shape{typed.symbol};
        } else {
          return Shape();
        }
      },
      primitive);
}

std::vector<Expr> Operation::region_symbols() const {
  if (const auto* loop = as<prim::For>()) {
    return joined({loop->counter}, loop->sizes);
  }
  return is<prim::While>() ? result_symbols() : Shape();
}

std::vector<Expr> Operation::defined_symbols() const {
  return is<prim::For>() ? region_symbols() : result_symbols();
}

std::vector<VaryingSize> Operation::varying_sizes(const std::vector<TensorType>& types) const {
  const Axes places = std::visit(
      [](const auto& typed) {
        if constexpr (requires { typed.places; }) {
          return typed.places;
        } else {
          return Axes();
        }
      },
      primitive);
  const Shape symbols = result_symbols();
  std::vector<VaryingSize> found;
  int place = 0;
  for (size_t result = 0; result < types.size() && places.size() == symbols.size(); ++result) {
    for (int axis = 0; axis < types[result].rank(); ++axis, ++place) {
      if (const auto at = std::find(places.begin(), places.end(), place); at != places.end()) {
        found.push_back({symbols[at - places.begin()], result, axis});
      }
    }
  }
  if (found.size() != symbols.size()) {
    throw InvalidTrace("{} has sizes that are no axis of a result", name_of(primitive));
  }
  return found;
}

Expr Operation::assumption(size_t index) const {
  if (const auto* branch = as<prim::Branch>()) {
    return index == 0 ? truth(branch->condition) : negate(branch->condition);
  }
  const auto* loop = as<prim::For>();
  Expr known = loop != nullptr ? less(loop->counter, loop->trips) : 1;
  for (const Expr symbol : region_symbols()) {
    known = both(less_equal(0, symbol), known);
  }
  return known;
}

std::vector<Value> Operation::reads() const {
  std::set<Value> captured;
  for (const Region& region : regions) {
    captured.insert(region.results.begin(), region.results.end());
    for (auto at = region.operations.rbegin(); at != region.operations.rend(); ++at) {
      for (const Value result : (*at)->results) {
        captured.erase(result);
      }
      const std::vector<Value> inner = (*at)->reads();
      captured.insert(inner.begin(), inner.end());
    }
    for (const Value argument : region.arguments) {
      captured.erase(argument);
    }
  }
  return joined(operands, {captured.begin(), captured.end()});
}

std::string_view name_of(Port::Kind kind) {
  constexpr std::string_view kNames[] = {"none", "tensor", "int", "float", "bool", "str"};
  return kNames[static_cast<int>(kind)];
}

std::vector<TensorType> Trace::types(const std::vector<Value>& list) const {
  std::vector<TensorType> found;
  found.reserve(list.size());
  for (const Value value : list) {
    found.push_back(type(value));
  }
  return found;
}

std::string_view Trace::dtype_name(const Port& port) const {
  const DType dtype = type(port.tensor).dtype;
  return port.is_complex ? (dtype == DType::F64 ? "c128" : "c64") : name_of(dtype);
}

std::vector<Value> Trace::returned() const {
  std::vector<Value> used;
  for (const Writeback& writeback : writebacks) {
    used.insert(used.end(), {writeback.target, writeback.value});
  }
  for (const Port& output : outputs) {
    if (output.kind == Port::Kind::Tensor) {
      used.push_back(output.tensor);
    }
  }
  return used;
}

std::vector<Expr> Trace::expressions_of(const Port& port) const {
  if (port.kind == Port::Kind::Tensor) {
    return port.is_complex ? sublist(type(port.tensor).shape, 0, -1) : type(port.tensor).shape;
  }
  return port.is_scalar() ? Shape{port.scalar} : Shape();
}

std::vector<Expr> Trace::expressions_of(const Operation& operation) const {
  std::vector<Expr> found;
  Primitive primitive = operation.primitive;
  for (const Expr* expr : expressions_in(primitive)) {
    found.push_back(*expr);
  }
  for (const Value result : operation.results) {
    found.insert(found.end(), type(result).shape.begin(), type(result).shape.end());
  }
  return found;
}

std::optional<Expr> Trace::example(Expr expr) const {
  try {
    const Expr value = substitute(expr, [&](Expr symbol) {
      const auto found = metadata->examples.find(symbol);
      return found != metadata->examples.end() ? found->second : symbol;
    });
    return value.is_static() ? std::optional(value) : std::nullopt;
  } catch (const ArithmeticError&) {
    return std::nullopt;
  }
}

double Trace::estimate(Expr expr) const {
  // Examples are usually tiny, so a size that varies is taken to be at least this.
  constexpr int64_t kTypical = 16;
  try {
    const Expr value = substitute(
        expr, [&](Expr symbol) { return max(example(symbol).value_or(kTypical), kTypical); });
    return value.number().value_or(0);
  } catch (const ArithmeticError&) {
    return 0x1p63;
  }
}

void assume_input(const Trace& trace, const Port& input, Facts& facts) {
  for (const Expr expr : trace.expressions_of(input)) {
    for (const Expr symbol : expr.symbols()) {
      facts.declare(symbol);
    }
    if (input.kind == Port::Kind::Tensor || input.kind == Port::Kind::Bool) {
      facts.assume(less_equal(0, expr));
    }
    if (input.kind == Port::Kind::Bool) {
      facts.assume(less_equal(expr, 1));
    }
  }
}

Facts prologue_facts(const Trace& trace, bool with_preferences) {
  Facts facts;
  for (const Port& input : trace.inputs) {
    assume_input(trace, input, facts);
  }
  for (const Requirement& requirement : trace.requirements) {
    facts.assume(requirement.condition);
  }
  for (const Preference& preference : trace.preferences) {
    if (with_preferences && !mentions_layout(preference.condition)) {
      facts.assume(preference.condition);
    }
  }
  return facts;
}

bool is_known_from_inputs(const Trace& trace, Expr expr) {
  return std::all_of(expr.symbols().begin(), expr.symbols().end(), [&](Expr symbol) {
    return mentions_layout(symbol) ||
           std::any_of(trace.inputs.begin(), trace.inputs.end(), [&](const Port& input) {
             const Shape sizes = trace.expressions_of(input);
             return std::any_of(sizes.begin(), sizes.end(),
                                [&](Expr size) { return size.mentions(symbol); });
           });
  });
}

void for_each_operation(const Region& region, const std::function<void(const Operation&)>& visit) {
  for (const auto& operation : region.operations) {
    visit(*operation);
    for (const Region& inner : operation->regions) {
      for_each_operation(inner, visit);
    }
  }
}

std::set<Value> constant_values(const Trace& trace) {
  std::set<Value> constants;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    const Shape sizes = trace.expressions_of(operation);
    if ((!operation.is_hosted() || operation.is<prim::Weight>()) &&
        std::all_of(sizes.begin(), sizes.end(), [](Expr size) { return size.is_static(); }) &&
        std::all_of(operation.operands.begin(), operation.operands.end(),
                    [&](Value operand) { return constants.contains(operand); })) {
      constants.insert(operation.results.begin(), operation.results.end());
    }
  });
  return constants;
}

}  // namespace symtrace
