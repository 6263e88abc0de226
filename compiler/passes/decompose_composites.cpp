#include "compiler/ops/composites.h"
#include "compiler/passes/passes.h"
#include "compiler/trace/rewriter.h"

namespace symtrace {

namespace {

using StaysWhole = std::function<bool(const Trace&, const Operation&)>;

class Decomposer : public Rewriter {
 public:
  Decomposer(const Trace& trace, const StaysWhole& stays_whole)
      : Rewriter(trace), stays_whole_(stays_whole) {
    builder().share_repeats();
  }

 private:
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    return operation.is_composite() && !stays_whole_(source(), operation)
               ? decompose(operation, operands)
               : keep(operation, operands);
  }

  const StaysWhole& stays_whole_;
};

bool has_any_to_split(const Trace& trace, const StaysWhole& stays_whole) {
  bool found = false;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    found = found || (operation.is_composite() && !stays_whole(trace, operation));
  });
  return found;
}

}  // namespace

Trace decompose_composites(const Trace& trace, const StaysWhole& stays_whole) {
  // A decomposition may hold composites, and those are offered again.
  Trace current = trace;
  while (has_any_to_split(current, stays_whole)) {
    current = Decomposer(current, stays_whole).run("");
  }
  current.stage = "decompose composites";
  return current;
}

}  // namespace symtrace
