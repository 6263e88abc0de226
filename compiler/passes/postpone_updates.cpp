#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/trace/rewriter.h"

namespace symtrace {

std::optional<Trace> postpone_updates(const Trace& trace) {
  const auto is_written_back = [&](const Operation& operation) {
    return operation.is<prim::Update, prim::Scatter>() &&
           std::ranges::any_of(trace.writebacks, [&](const Writeback& writeback) {
             return writeback.value == operation.results[0];
           });
  };
  std::vector<std::shared_ptr<const Operation>> ordered;
  std::vector<std::shared_ptr<const Operation>> waiting;
  std::unordered_set<Value> awaited;
  const auto release = [&] {
    ordered.insert(ordered.end(), waiting.begin(), waiting.end());
    waiting.clear();
    awaited.clear();
  };
  bool has_passed_a_check = false;
  for (const auto& operation : trace.computation.operations) {
    const bool reads_one =
        std::ranges::any_of(operation->reads(), [&](Value read) { return awaited.contains(read); });
    if (is_written_back(*operation) || (reads_one && operation->is_view())) {
      waiting.push_back(operation);
      awaited.insert(operation->results[0]);
      continue;
    }
    if (reads_one) {
      release();
    }
    has_passed_a_check = has_passed_a_check || (operation->has_effects() && !waiting.empty());
    ordered.push_back(operation);
  }
  if (!has_passed_a_check) {
    return std::nullopt;
  }
  release();
  Trace reordered = trace;
  reordered.computation.operations = std::move(ordered);
  return rewrite(reordered, "postpone updates",
                 [](Builder&, const Operation&, const Tensors&) { return std::nullopt; });
}

}  // namespace symtrace
