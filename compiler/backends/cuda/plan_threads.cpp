#include "compiler/backends/cuda/plan_threads.h"

#include <algorithm>

#include "compiler/plan/thread_plan.h"
#include "runtime/device/arguments.h"

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

Expr count_of(const std::vector<Loop>& loops) {
  return product(extents_of(loops));
}

bool varies_only_with(const LoopNode& node, const std::vector<Loop>& loops) {
  return std::ranges::all_of(node.counters, [&](Expr counter) {
    return std::ranges::count(loops, counter, &Loop::counter) != 0;
  });
}

class ThreadPlanner {
 public:
  ThreadPlanner(const Trace& trace, const Facts& facts, const LoopNest& nest)
      : trace_(trace), facts_(facts), nest_(nest) {}

  ThreadPlan run() {
    divide_loops();
    for (size_t index = 0; plan_.uses_teams && index < nest_.nodes.size(); ++index) {
      const LoopNode& node = nest_.nodes[index];
      if (node.kind == Kind::Reduce && varies_only_with(node, plan_.outer)) {
        plan_.shared.insert(index);
        widen(joined(plan_.outer, node.loops), /*stores=*/false);
      }
    }
    if (plan_.inner) {
      widen(nest_.loops, /*stores=*/true);
    }
    plan_.is_narrow = fits_narrow_index();
    return std::move(plan_);
  }

 private:
  void divide_loops() {
    constexpr double kFewResults = 4096;
    constexpr double kLongColumn = 256;
    const bool has_few_results = trace_.estimate(count_of(nest_.loops)) < kFewResults;
    // A team is sized at each call, so it loses little where a length turns out short.
    const auto may_be_long = [&](Expr count) {
      return trace_.estimate(count) >= kLongColumn ||
             (!count.is_static() && count_of(nest_.loops).is_static());
    };
    bool is_shared_by_row = false;
    Expr length = 1;
    for (const LoopNode& node : nest_.nodes) {
      if (node.kind == Kind::Reduce) {
        const bool is_of_row =
            nest_.last_loop_is_inner && !node.varies_with(nest_.loops.back().counter);
        is_shared_by_row = is_shared_by_row || is_of_row;
        plan_.uses_teams = plan_.uses_teams || is_of_row || !nest_.last_loop_is_inner ||
                           (has_few_results && may_be_long(count_of(node.loops)));
        length = max(length, count_of(node.loops));
      }
    }
    plan_.outer = nest_.loops;
    if (is_shared_by_row || (!plan_.uses_teams && !plan_.outer.empty())) {
      plan_.inner = plan_.outer.back();
      plan_.outer.pop_back();
      length = max(length, plan_.inner->extent);
    }
    plan_.length = plan_.uses_teams ? facts_.simplify(length) : 1;
  }

  Expr is_whole(Expr elements) const {
    return facts_.simplify(equal(mod(elements, rt::device::kWideLoad), 0));
  }

  /// The condition that neighbouring elements at `offset` can move together.
  Expr alignment_of(Expr offset, Expr counter) const {
    if (nest_.stride(offset, counter) != Expr(1)) {
      return 0;
    }
    Expr condition = 1;
    for (Term term : (offset - counter).terms()) {
      std::erase_if(term.factors, [](Expr factor) { return !is_uniform(factor); });
      condition = both(condition, is_whole(Expr::sum({term})));
    }
    return condition;
  }

  /// Makes the last of the loops wide, if a load just inside it, or the store, gains by that.
  void widen(const std::vector<Loop>& loops, bool stores) {
    const Expr counter = loops.back().counter;
    Expr condition = is_whole(loops.back().extent);
    if (condition == 0) {
      return;
    }
    std::vector<size_t> loads;
    for (size_t index = 0; index < nest_.nodes.size(); ++index) {
      const LoopNode& node = nest_.nodes[index];
      const bool is_inside =
          node.kind == Kind::Load && node.varies_with(counter) && varies_only_with(node, loops);
      if (const Expr aligned = is_inside ? alignment_of(node.expr, counter) : 0; aligned != 0) {
        loads.push_back(index);
        condition = both(condition, aligned);
      }
    }
    const Expr of_store = stores ? alignment_of(nest_.output_offset, counter) : 0;
    if (loads.empty() && of_store == 0) {
      return;
    }
    plan_.is_aligned = both(plan_.wide_loops.empty() ? 1 : plan_.is_aligned,
                            both(condition, of_store == 0 ? 1 : of_store));
    plan_.wide_loops.push_back(counter);
    plan_.wide_loads.insert(loads.begin(), loads.end());
    plan_.stores_wide = of_store != 0;
  }

  Expr fits_narrow_index() const {
    const std::optional<Expr> bound = index_bound(nest_, facts_);
    if (!bound || facts_.range(*bound).low >= rt::device::kNarrowLimit) {
      return 0;
    }
    return facts_.range(*bound).high < rt::device::kNarrowLimit
               ? 1
               : less(*bound, rt::device::kNarrowLimit);
  }

  const Trace& trace_;
  const Facts& facts_;
  const LoopNest& nest_;
  ThreadPlan plan_;
};

/// The parts of `expr` that the host works out, and passes to a kernel.
void add_sizes(Expr expr, std::unordered_set<Expr>& sizes) {
  if (expr.is_static()) {
    return;
  }
  if (expr.kind() == ExprKind::Sum) {
    for (const Term& term : expr.terms()) {
      std::ranges::for_each(term.factors, [&](Expr factor) { add_sizes(factor, sizes); });
    }
  } else if (is_uniform(expr)) {
    sizes.insert(expr);
  } else {
    std::ranges::for_each(expr.operands(), [&](Expr operand) { add_sizes(operand, sizes); });
  }
}

/// The most arguments that a nest adds to a launch: its work, its buffers and its sizes.
size_t words_of(const LoopNest& nest) {
  constexpr size_t kOfWorkAndResult = 3;
  std::unordered_set<Expr> sizes;
  std::vector<Loop> loops = nest.loops;
  add_sizes(nest.output_offset, sizes);
  for (const LoopNode& node : nest.nodes) {
    add_sizes(node.expr, sizes);
    loops = joined(std::move(loops), node.loops);
  }
  for (const Loop& loop : loops) {
    add_sizes(loop.extent, sizes);
  }
  return kOfWorkAndResult + nest.inputs().size() + sizes.size();
}

}  // namespace

void plan_threads(const Trace& trace, const Facts& facts, ScheduledKernel& kernel) {
  constexpr size_t kMostPieces = 32;
  const bool has_pieces = trace.producer(kernel.result)->is<prim::Concat>();
  size_t launch = 0;
  size_t pieces = 0;
  size_t words = 0;
  for (const LoopNest& nest : kernel.nests) {
    ThreadPlan plan = ThreadPlanner(trace, facts, nest).run();
    if (has_pieces && !plan.uses_teams) {
      const size_t own_words = words_of(nest);
      if (pieces == kMostPieces || (pieces != 0 && words + own_words > kMostLaunchWords)) {
        ++launch;
        pieces = words = 0;
      }
      ++pieces;
      words += own_words;
      plan.launch = launch;
    }
    kernel.threads.push_back(std::make_shared<ThreadPlan>(std::move(plan)));
  }
}

}  // namespace symtrace
