#include "compiler/trace/names.h"

#include "compiler/support/text.h"

namespace symtrace {

NamePool::NamePool()
    : taken_{"and", "or", "not",  "if", "else",    "True",   "False",  "true",  "false", "inf",
             "nan", "by", "from", "as", "require", "prefer", "return", "yield", "region"} {}

void check_symbol_name(const std::string& name) {
  static const NamePool reserved;
  if (identifier(name) != name || !reserved.is_free(name)) {
    throw InvalidTrace("'{}' cannot be the name of a size", one_line(name));
  }
}

std::string NamePool::take(std::string_view wanted) {
  const std::string stem = identifier(wanted);
  std::string name = stem;
  while (!taken_.insert(name).second) {
    name = fmt::format("{}_{}", stem, ++next_number_[stem]);
  }
  return name;
}

Names::Names(const Trace& trace) : values_(trace.values.size()) {
  NamePool pool;
  const auto reserve = [&](const Shape& symbols) {
    for (const Expr symbol : symbols) {
      if (pool.is_free(symbol.name())) {
        pool.take(symbol.name());
      }
    }
  };
  std::vector<Value> values;
  std::vector<const Operation*> scalars;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    reserve(operation.defined_symbols());
    for (const Region& region : operation.regions) {
      values.insert(values.end(), region.arguments.begin(), region.arguments.end());
    }
    values.insert(values.end(), operation.results.begin(), operation.results.end());
    if (operation.is<prim::Scalar>()) {
      scalars.push_back(&operation);
    }
  });
  for (const Port& input : trace.inputs) {
    for (const Expr expr : trace.expressions_of(input)) {
      reserve(expr.symbols());
    }
  }
  for (const Port& input : trace.inputs) {
    if (input.kind == Port::Kind::Tensor) {
      values_[static_cast<size_t>(input.tensor)] = pool.take(input.name);
    }
  }
  // The last value that a node of the model made keeps its name. The steps before get letters, so
  // that `linear_1` remains the model's own.
  for (auto at = values.rbegin(); at != values.rend(); ++at) {
    if (pool.is_free(identifier(trace[*at].name))) {
      values_[static_cast<size_t>(*at)] = pool.take(trace[*at].name);
    }
  }
  std::unordered_map<std::string, int> steps;
  for (const Value value : values) {
    std::string& name = values_[static_cast<size_t>(value)];
    if (name.empty()) {
      constexpr int kLetters = 26;
      const auto letter = static_cast<char>('a' + steps[trace[value].name]++ % kLetters);
      name = pool.take(fmt::format("{}_{}", trace[value].name, letter));
    }
  }
  for (const Operation* scalar : scalars) {
    scalars_.emplace(scalar, pool.take(fmt::format("size{}", scalars_.size())));
  }
}

}  // namespace symtrace
