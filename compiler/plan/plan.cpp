#include "compiler/plan/plan.h"

#include <algorithm>

#include "compiler/trace/byte_filters.h"

namespace symtrace {
namespace {

void add_times(const Plan& plan, const Region& region, double trips, std::vector<TimedStep>& all) {
  for (const auto& operation : region.operations) {
    if (const Step* step = plan.step_at(*operation)) {
      all.push_back({step, trips * plan.cycles_at(*operation)});
    }
    const auto* loop = operation->as<prim::For>();
    for (const Region& inner : operation->regions) {
      const double each = recomputes_images(*operation) ? 0 : 1;  // few calls do
      add_times(plan, inner, trips * (loop != nullptr ? plan.trace.estimate(loop->trips) : each),
                all);
    }
  }
}

}  // namespace

const Step* Plan::step_at(const Operation& operation) const {
  if (const auto call = schedule.calls.find(&operation); call != schedule.calls.end()) {
    return &call->second;
  }
  const auto* entry = schedule.step_at(operation);
  return entry != nullptr && entry->second.has_code() ? &entry->second : nullptr;
}

std::vector<Value> Plan::results_at(const Operation& operation) const {
  std::vector<Value> results = operation.results;
  if (!schedule.calls.contains(&operation)) {
    std::erase_if(results, [&](Value result) { return !schedule.steps.contains(result); });
  }
  return results;
}

double Plan::cycles_at(const Operation& operation) const {
  constexpr double kBytesPerCycle = 8;  // between the last cache and a core
  const Step& step = *step_at(operation);
  double bytes = step.bytes_read ? trace.estimate(*step.bytes_read) : 0;
  for (const Value buffer :
       joined(results_at(operation), step.bytes_read ? std::vector<Value>() : step.reads)) {
    bytes += trace.estimate(trace.type(buffer).bytes());
  }
  return std::max(step.selection.cost.cycles, bytes / kBytesPerCycle);
}

std::unique_ptr<Plan> make_plan(const Trace& trace, const Executors& executors,
                                const Target& target) {
  auto plan = std::make_unique<Plan>(trace, target);
  plan->schedule = schedule_operations(trace, executors);
  plan_nests(trace, executors, plan->schedule);
  verify(*plan);
  plan->memory.emplace(trace, plan->schedule);
  verify(*plan);
  return plan;
}

std::vector<TimedStep> timed_steps(const Plan& plan) {
  std::vector<TimedStep> all;
  add_times(plan, plan.trace.computation, 1, all);
  double total = 0;
  for (const TimedStep& each : all) {
    total += each.share;
  }
  for (TimedStep& each : all) {
    each.share /= std::max(total, 1.0);
  }
  std::stable_sort(all.begin(), all.end(),
                   [](const TimedStep& a, const TimedStep& b) { return a.share > b.share; });
  return all;
}

}  // namespace symtrace
