// Which reductions a GPU does in two launches, on which the pass and the schedule must agree.
#pragma once

#include "compiler/loops/loop_nest.h"

namespace symtrace {

/// Proofs decide where they can, since an example is often far smaller than what follows.
inline bool is_long_and_narrow(const Trace& trace, const Facts& facts, Expr elements,
                               Expr results) {
  // From here on one block takes longer than a second launch.
  constexpr int64_t kLongReduction = 1 << 15;
  constexpr int64_t kFewResults = 64;
  return facts.range(results).high <= kFewResults
             ? facts.range(elements).high >= kLongReduction
             : trace.estimate(elements) >= kLongReduction &&
                   modest_estimate(trace, results) <= kFewResults;
}

}  // namespace symtrace
