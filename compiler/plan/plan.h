// How one trace runs on one target: its steps, how their loops run, and the memory of each buffer.
// Writing source from a plan makes no decisions.
#pragma once

#include "compiler/plan/memory_plan.h"

namespace symtrace {

struct Plan {
  /// It must outlive the plan.
  const Trace& trace;
  Target target;
  Schedule schedule;
  /// It refers to the schedule, which is why a plan stays where it is made.
  std::optional<MemoryPlan> memory;

  Plan(const Trace& trace, Target target) : trace(trace), target(std::move(target)) {}
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// The step with code that runs at `operation`, or null.
  const Step* step_at(const Operation& operation) const;
  /// The buffers that it fills.
  std::vector<Value> results_at(const Operation& operation) const;
  /// The estimate for one core at the example's sizes, with memory traffic.
  double cycles_at(const Operation& operation) const;
};

/// `trace` is lowered, and the executors are for `target`. The verifier runs after each pass.
std::unique_ptr<Plan> make_plan(const Trace& trace, const Executors& executors,
                                const Target& target);

/// Throws InternalError unless each step fits its row and has that row's options, each nest has a
/// schedule that is legal, each check is proved or stands in the prologue, each buffer is written
/// before it is read, and no two that are live share memory.
void verify(const Plan& plan);

std::string print_plan(const Plan& plan, std::string_view title);

struct TimedStep {
  const Step* step;
  /// Of the plan's estimated time.
  double share;
};

/// The longest first. A loop's body counts once for each trip.
std::vector<TimedStep> timed_steps(const Plan& plan);

}  // namespace symtrace
