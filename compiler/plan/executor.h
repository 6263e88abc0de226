// Asks the executors for their claims, and then for their schedules.
#pragma once

#include "compiler/executors/executor.h"

namespace symtrace {

/// `executor`, but declining whatever it would need a check for.
std::shared_ptr<const Executor> without_checks(std::shared_ptr<const Executor> executor);

/// Whether any of them has a trait.
bool any_has(const Executors& executors, bool ExecutorTraits::*trait);

/// The executor's claim, made a refusal if the prologue cannot decide its checks.
Claim ask(const Executor& executor, const Trace& trace, const Operation& operation);
/// The first that would claim `operation`, or null.
const Executor* first_claimant(const Executors& executors, const Trace& trace,
                               const Operation& operation);
/// Its traits, or none if there is no such.
ExecutorTraits claimant_traits(const Executors& executors, const Trace& trace,
                               const Operation& operation);

/// Operations that nobody claims.
class Unclaimed : public Unsupported {
 public:
  Unclaimed(const std::string& message, std::set<std::string> nodes)
      : Unsupported("{}", message), nodes(std::move(nodes)) {}
  /// The names of their origins.
  std::set<std::string> nodes;
};

/// Lets each executor choose the layout of its images.
Trace arrange_images(Trace trace, const Executors& executors);
/// Lets each executor lay out its weights.
Trace prepare_weights(Trace trace, const Executors& executors);

/// Marks each operation with its executor, whose checks become preferences. Throws Unclaimed,
/// listing everything that nobody claims.
Trace claim_operations(const Trace& trace, const Executors& executors);

Schedule schedule_operations(const Trace& trace, const Executors& executors);
/// Lets each executor say how the nests of its steps run.
void plan_nests(const Trace& trace, const Executors& executors, Schedule& schedule);

/// "linear + gelu in encoder.0 at model.py:12"
std::string describe(const std::vector<const Operation*>& operations);

}  // namespace symtrace
