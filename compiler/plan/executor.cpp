#include "compiler/plan/executor.h"

#include <algorithm>

#include "compiler/support/files.h"
#include "compiler/support/text.h"
#include "compiler/trace/rewriter.h"
#include "runtime/common/aten.h"

namespace symtrace {
namespace {

bool needs_executor(const Operation& operation) {
  return !operation.is_hosted() && operation.executor != kFolded;
}

/// The ways out that this installation has.
std::string further_advice(const Executors& executors) {
  if (any_has(executors, &ExecutorTraits::runs_on_gpu)) {
    return "";
  }
  const bool offers_aten = !any_has(executors, &ExecutorTraits::runs_whole_operators) &&
                           std::filesystem::exists(support_folder() / rt::aten::kModuleFile);
  return fmt::format("; or give a kernel for it with --ops{}",
                     offers_aten ? "; or compile with --executors cpu,aten, which hands any "
                                   "operator to LibTorch and makes the library depend on it"
                                 : "");
}

/// Lists each unclaimed operator once, with its count and its first few places.
void refuse_unclaimed(const Trace& trace, const Executors& executors) {
  constexpr size_t kMostPlaces = 3;
  std::map<std::pair<std::string, std::string>, std::vector<const Origin*>> unclaimed;
  std::set<std::string> nodes;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (!needs_executor(operation) || first_claimant(executors, trace, operation) != nullptr) {
      return;
    }
    const auto* external = operation.as<prim::External>();
    const std::string reason =
        external != nullptr ? external->reason : join(executors, "; ", [&](const auto& each) {
          return fmt::format("{}: {}", each->name(), *ask(*each, trace, operation).refusal);
        });
    nodes.insert(operation.origin->name);
    const std::string& target = operation.origin->target;
    auto& origins =
        unclaimed[{target.empty() ? std::string(name_of(operation.primitive)) : target, reason}];
    if (origins.empty() || origins.back() != operation.origin.get()) {
      origins.push_back(operation.origin.get());
    }
  });
  if (unclaimed.empty()) {
    return;
  }
  std::string list;
  for (const auto& [what, origins] : unclaimed) {
    list += fmt::format("\n  {} ({}){}", what.first, counted(origins.size(), "use"),
                        what.second.empty() ? "" : ": " + one_line(what.second));
    std::set<std::string> places;
    for (const Origin* origin : origins) {
      if (!origin->place.empty() && places.size() < kMostPlaces &&
          places.insert(origin->place).second) {
        list += "\n    " + origin->place;
      }
    }
  }
  throw Unclaimed(
      fmt::format("the model uses {} that {} not supported:{}\nWrite that part of the model with "
                  "other operators, and export it again{}.",
                  counted(unclaimed.size(), "operator"), unclaimed.size() == 1 ? "is" : "are", list,
                  further_advice(executors)),
      nodes);
}

class Claimer : public Rewriter {
 public:
  Claimer(const Trace& trace, const Executors& executors)
      : Rewriter(trace), executors_(executors) {}

 private:
  void begin() override {
    for_each_operation(source().computation, [&](const Operation& operation) {
      if (!needs_executor(operation)) {
        return;
      }
      const Executor& executor = *first_claimant(executors_, source(), operation);
      claimants_[&operation] = executor.name();
      for (const Expr check : executor.claim(source(), operation).checks) {
        builder().prefer({check, std::string(executor.name()), describe({&operation})});
      }
    });
  }

  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    builder().set_executor(needs_executor(operation) ? claimants_.at(&operation)
                                                     : std::string_view(operation.executor));
    return keep(operation, operands);
  }

  const Executors& executors_;
  std::unordered_map<const Operation*, std::string_view> claimants_;
};

class WithoutChecks : public Executor {
 public:
  explicit WithoutChecks(std::shared_ptr<const Executor> inner) : inner_(std::move(inner)) {}

  std::string_view name() const override { return inner_->name(); }
  ExecutorTraits traits() const override { return inner_->traits(); }
  Claim claim(const Trace& trace, const Operation& operation) const override {
    const Claim claim = inner_->claim(trace, operation);
    for (const Expr check : claim.checks) {
      if (!prologue_facts(trace).proves(check)) {
        return Claim::no(fmt::format("it needs {}", to_string(check)));
      }
    }
    return claim;
  }
  std::optional<double> cycles(const Trace& trace, const Operation& operation) const override {
    return inner_->cycles(trace, operation);
  }
  Trace arrange(Trace trace, const std::function<bool(const Operation&)>& is_mine) const override {
    return inner_->arrange(std::move(trace), is_mine);
  }
  Trace prepare(Trace trace, const std::function<bool(const Operation&)>& is_mine) const override {
    return inner_->prepare(std::move(trace), is_mine);
  }
  void schedule(const Assignment& assignment, Schedule& schedule) const override {
    inner_->schedule(assignment, schedule);
  }
  bool schedules(std::string_view claimant) const override { return inner_->schedules(claimant); }
  void plan_nests(const Trace& trace, const Facts& facts, ScheduledKernel& kernel) const override {
    inner_->plan_nests(trace, facts, kernel);
  }
  std::vector<std::filesystem::path> libraries(const Trace& trace) const override {
    return inner_->libraries(trace);
  }

 private:
  std::shared_ptr<const Executor> inner_;
};

void schedule_region(const Trace& trace, const Region& region, const Facts& facts,
                     const std::vector<Value>& results, const Executors& executors,
                     Schedule& schedule) {
  for (const auto& executor : executors) {
    Assignment assignment{trace, facts, {}, {results.begin(), results.end()}};
    for (const auto& operation : region.operations) {
      if (executor->schedules(operation->executor)) {
        assignment.operations.push_back(operation.get());
      } else {
        const std::vector<Value> reads = operation->reads();
        assignment.needed.insert(reads.begin(), reads.end());
      }
    }
    executor->schedule(assignment, schedule);
  }
  // Checks in mid-graph are left out of the facts, since kernels that run before them use these
  // too.
  for (const auto& operation : region.operations) {
    for (size_t index = 0; index < operation->regions.size(); ++index) {
      Facts inside = facts;
      inside.assume(operation->assumption(index));
      const Region& inner = operation->regions[index];
      schedule_region(trace, inner, inside, inner.results, executors, schedule);
    }
  }
}

/// Each step now has its place, so it knows the checks before it too.
void plan_region_nests(const Trace& trace, const Region& region, Facts facts,
                       const Executors& executors, Schedule& schedule) {
  for (const auto& operation : region.operations) {
    for (const Expr symbol : operation->result_symbols()) {
      facts.declare(symbol);
    }
    if (const auto* check = operation->as<prim::Check>()) {
      facts.assume(check->condition);
    }
    for (size_t index = 0; index < operation->regions.size(); ++index) {
      Facts inside = facts;
      inside.assume(operation->assumption(index));
      plan_region_nests(trace, operation->regions[index], std::move(inside), executors, schedule);
    }
    const auto* entry = schedule.step_at(*operation);
    for (const auto& executor : executors) {
      if (entry != nullptr && executor->schedules(operation->executor)) {
        for (ScheduledKernel& kernel : schedule.steps.at(entry->first).kernels) {
          executor->plan_nests(trace, facts, kernel);
        }
      }
    }
  }
}

Trace by_each(Trace trace, const Executors& executors, decltype(&Executor::prepare) method) {
  for (const auto& executor : executors) {
    trace = (*executor.*method)(trace, [&](const Operation& operation) {
      return first_claimant(executors, trace, operation) == executor.get();
    });
  }
  return trace;
}

}  // namespace

std::shared_ptr<const Executor> without_checks(std::shared_ptr<const Executor> executor) {
  return std::make_shared<WithoutChecks>(std::move(executor));
}

bool any_has(const Executors& executors, bool ExecutorTraits::*trait) {
  return std::ranges::any_of(executors, [&](const auto& each) { return each->traits().*trait; });
}

Claim ask(const Executor& executor, const Trace& trace, const Operation& operation) {
  const Claim claim = executor.claim(trace, operation);
  for (const Expr check : claim.checks) {
    if (!is_known_from_inputs(trace, check)) {
      return Claim::no(fmt::format("it needs {}, which depends on data", to_string(check)));
    }
    if (prologue_facts(trace).simplify(check) == 0) {
      return Claim::no(check.is_static() ? "a check of its own never holds"
                                         : fmt::format("it needs {}", to_string(check)));
    }
  }
  return claim;
}

const Executor* first_claimant(const Executors& executors, const Trace& trace,
                               const Operation& operation) {
  for (const auto& executor : executors) {
    if (!ask(*executor, trace, operation).refusal) {
      return executor.get();
    }
  }
  return nullptr;
}

ExecutorTraits claimant_traits(const Executors& executors, const Trace& trace,
                               const Operation& operation) {
  const Executor* claimant = first_claimant(executors, trace, operation);
  return claimant != nullptr ? claimant->traits() : ExecutorTraits();
}

Trace arrange_images(Trace trace, const Executors& executors) {
  return by_each(std::move(trace), executors, &Executor::arrange);
}

Trace prepare_weights(Trace trace, const Executors& executors) {
  return by_each(std::move(trace), executors, &Executor::prepare);
}

Trace claim_operations(const Trace& trace, const Executors& executors) {
  refuse_unclaimed(trace, executors);
  return Claimer(trace, executors).run("claim");
}

Schedule schedule_operations(const Trace& trace, const Executors& executors) {
  Schedule schedule;
  schedule_region(trace, trace.computation, prologue_facts(trace), trace.returned(), executors,
                  schedule);
  return schedule;
}

void plan_nests(const Trace& trace, const Executors& executors, Schedule& schedule) {
  plan_region_nests(trace, trace.computation, prologue_facts(trace), executors, schedule);
}

std::string describe(const std::vector<const Operation*>& operations) {
  constexpr std::string_view kNamespace = "aten.";
  std::vector<std::string> targets;
  const Origin* previous = nullptr;
  const Origin* main = operations.back()->origin.get();
  for (const Operation* operation : operations) {
    const Origin* origin = operation->origin.get();
    if (origin == previous ||
        (operation != operations.back() && (operation->is_view() || operation->is<prim::Fill>()))) {
      continue;
    }
    const std::string target =
        origin->target.empty() ? std::string(name_of(operation->primitive)) : origin->target;
    targets.push_back(target.starts_with(kNamespace) ? split(target, '.')[1] : target);
    main = pattern_of(*operation) ? origin : main;
    previous = origin;
  }
  return one_line(Origin{"", join(targets, " + "), main->place}.describe());
}

}  // namespace symtrace
