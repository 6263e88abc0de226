// Removes what has no effect on the results.
#include <algorithm>
#include <unordered_set>

#include "compiler/trace/trace.h"

namespace symtrace {
namespace {

/// Walks backwards, keeping what the epilogue or an effect needs.
class Liveness {
 public:
  explicit Liveness(Trace& trace) : trace_(trace), values_(trace.values.size()) {
    use(trace.returned());
    for (const Port& output : trace.outputs) {
      use(trace.expressions_of(output));
    }
  }

  void prune(Region& region) {
    use(region.results);
    std::vector<std::shared_ptr<const Operation>> kept;
    for (auto at = region.operations.rbegin(); at != region.operations.rend(); ++at) {
      if (is_needed(**at)) {
        kept.push_back((*at)->regions.empty() ? *at : with_pruned_regions(**at));
        use((*at)->operands);
        use(trace_.expressions_of(**at));
      }
    }
    region.operations.assign(kept.rbegin(), kept.rend());
  }

 private:
  std::shared_ptr<const Operation> with_pruned_regions(const Operation& operation) {
    auto pruned = std::make_shared<Operation>(operation);
    for (Region& region : pruned->regions) {
      prune(region);
    }
    for (const Value result : operation.results) {
      trace_.values[static_cast<size_t>(result)].producer = pruned;
    }
    return pruned;
  }

  bool is_needed(const Operation& operation) const {
    const auto* scalar = operation.as<prim::Scalar>();
    const Shape scalars = scalar != nullptr ? Shape{scalar->value} : operation.defined_symbols();
    return operation.has_effects() ||
           std::any_of(operation.results.begin(), operation.results.end(),
                       [&](Value result) { return values_[static_cast<size_t>(result)]; }) ||
           std::any_of(scalars.begin(), scalars.end(),
                       [&](Expr expr) { return expressions_.contains(expr); });
  }

  void use(const std::vector<Value>& values) {
    for (const Value value : values) {
      values_[static_cast<size_t>(value)] = true;
    }
  }

  void use(const std::vector<Expr>& expressions) {
    for (const Expr expr : expressions) {
      expressions_.insert(expr);
      expressions_.insert(expr.symbols().begin(), expr.symbols().end());
    }
  }

  Trace& trace_;
  std::vector<bool> values_;
  std::unordered_set<Expr> expressions_;
};

}  // namespace

void remove_dead_operations(Trace& trace) {
  Liveness(trace).prune(trace.computation);
}

}  // namespace symtrace
