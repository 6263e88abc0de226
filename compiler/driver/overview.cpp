#include "compiler/driver/overview.h"

#include <algorithm>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// Steps that have something in common.
struct Group {
  std::string key;
  const Step* longest = nullptr;
  size_t steps = 0;
  double share = 0;
};

/// The largest share first. Steps whose key is empty are left out.
std::vector<Group> grouped(const std::vector<TimedStep>& steps,
                           const std::function<std::string(const Step&)>& key_of) {
  std::vector<Group> groups;
  for (const TimedStep& timed : steps) {
    const std::string key = key_of(*timed.step);
    if (key.empty()) {
      continue;
    }
    const auto found = std::find_if(groups.begin(), groups.end(),
                                    [&](const Group& group) { return group.key == key; });
    Group& group = found != groups.end() ? *found : groups.emplace_back(Group{key, timed.step});
    ++group.steps;
    group.share += timed.share;
  }
  std::stable_sort(groups.begin(), groups.end(),
                   [](const Group& a, const Group& b) { return a.share > b.share; });
  return groups;
}

std::string kernel_name(const Step& step) {
  return step.row() != nullptr ? step.selection.name() : "an outside executor";
}

std::string percent(double share) {
  return fmt::format("{:.0f}%", 100 * share);
}

}  // namespace

std::vector<std::string> slow_layers(const Plan& plan) {
  constexpr double kLeastShare = 0.05;
  std::vector<std::string> lines;
  // Many small layers that are slow for one reason count together.
  for (const Group& group :
       grouped(timed_steps(plan), [](const Step& step) { return step.slowness; })) {
    if (group.share >= kLeastShare) {
      lines.push_back(
          fmt::format("{}{}, about {} of the time: {}", group.longest->description,
                      group.steps > 1 ? " and " + counted(group.steps - 1, "other step") : "",
                      percent(group.share), group.key));
    }
  }
  return lines;
}

std::string overview(const Plan& plan) {
  constexpr size_t kLongestShown = 4;
  const std::vector<TimedStep> steps = timed_steps(plan);
  const std::vector<std::string> slow = slow_layers(plan);
  double operations = 0;
  for (const TimedStep& timed : steps) {
    operations += plan.trace.estimate(timed.step->operations);
  }
  double arena = 0;
  for (const Expr slot : plan.memory->slots()) {
    arena += plan.trace.estimate(slot);
  }
  std::string text;
  const auto line = [&](std::string_view label, const std::string& content) {
    text += fmt::format("{:<8} {}\n", label, one_line(content.empty() ? "none" : content));
  };
  line("target", plan.target.name + " " + to_string(plan.target.features));
  line("work", fmt::format("{} and {:.3g} GFLOP; all figures are estimates, at the example's sizes",
                           counted(steps.size(), "step"), operations / 1e9));
  line("memory", fmt::format("{:.3g} MB in {}, and {:.3g} MB of scratch a thread", arena / 1e6,
                             counted(plan.memory->slots().size(), "slot"),
                             plan.trace.estimate(plan.memory->scratch_bytes()) / 1e6));
  line("kernels", join(grouped(steps, kernel_name), ", ", [](const Group& group) {
         return fmt::format("{} {} ({})", group.key, percent(group.share),
                            counted(group.steps, "step"));
       }));
  for (size_t index = 0; index < kLongestShown; ++index) {
    line(fmt::format("top {}", index + 1),
         index < steps.size()
             ? fmt::format("{} {}: {}", percent(steps[index].share),
                           kernel_name(*steps[index].step), steps[index].step->description)
             : "");
  }
  line("slow", join(slow, "; "));
  line("below", "each operator: who runs it, which kernels lost, and where fusion ends");
  return text + "\n";
}

}  // namespace symtrace
