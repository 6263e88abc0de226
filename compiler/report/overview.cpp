#include "compiler/report/overview.h"

#include <algorithm>

#include "compiler/plan/layer_kind.h"
#include "compiler/support/layer_times.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// The kernels of the steps of one kind, from the one with the longest step.
std::string kernels_of(const std::vector<TimedStep>& steps, std::string_view kind) {
  std::vector<std::string> names;
  for (const auto& [step, share] : steps) {
    if (step->row() != nullptr && kind_of(*step) == kind &&
        std::ranges::count(names, step->selection.name()) == 0) {
      names.push_back(step->selection.name());
    }
  }
  return join(names, ", ");
}

std::string tables(const std::vector<TimedStep>& steps, bool is_whole) {
  constexpr size_t kMostKinds = 7;
  constexpr size_t kMostLayers = 7;
  constexpr size_t kShareColumns = 8;
  constexpr size_t kKindColumns = 30;
  LayerTimes times;
  for (const auto& [step, share] : steps) {
    times.push_back({one_line(step->description), std::string(kind_of(*step)), share});
  }
  const size_t room = is_whole ? std::string::npos : kScreenColumns - kShareColumns;
  const auto row = [&](const LayerTime& each, const std::string& text) {
    return fmt::format("{:5.1f}%  {}\n", 100 * each.time, clipped(std::string(trim(text)), room));
  };
  std::string text = fmt::format(" share  {:<{}}kernels\n", "kind of layer", kKindColumns);
  for (const LayerTime& kind :
       first_rows(totals_by_kind(times), is_whole ? times.size() : kMostKinds, "kind")) {
    text += row(kind, fmt::format("{:<{}} {}", kind.label(), kKindColumns - 1,
                                  kernels_of(steps, kind.kind)));
  }
  text += "\n share  layer\n";
  for (const LayerTime& layer :
       is_whole ? times : first_rows(with_repeats_joined(times), kMostLayers, "layer")) {
    text += row(layer, layer.label(room));
  }
  return text;
}

}  // namespace

std::vector<std::string> slow_layers(const Plan& plan) {
  constexpr double kLeastShare = 0.05;
  // Many small layers that are slow for one reason count together, under the longest's name.
  LayerTimes reasons;
  for (const auto& [step, share] : timed_steps(plan)) {
    const LayerTime time{step->description, step->slowness, share};
    if (const auto found = std::ranges::find(reasons, time.kind, &LayerTime::kind);
        found != reasons.end()) {
      found->add(time);
    } else {
      reasons.push_back(time);
    }
  }
  std::vector<std::string> lines;
  for (const LayerTime& each : longest_first(reasons)) {
    if (!each.kind.empty() && each.time >= kLeastShare) {
      lines.push_back(
          fmt::format("{}{}, about {:.0f}% of the time: {}", each.name,
                      each.steps > 1 ? " and " + counted(each.steps - 1, "other step") : "",
                      100 * each.time, each.kind));
    }
  }
  return lines;
}

std::string overview(const Plan& plan, bool is_whole) {
  const std::vector<TimedStep> steps = timed_steps(plan);
  double operations = 0;
  for (const TimedStep& timed : steps) {
    operations += timed.share > 0 ? plan.trace.estimate(timed.step->operations) : 0;
  }
  double arena = 0;
  for (const Expr slot : plan.memory->slots()) {
    arena += plan.trace.estimate(slot);
  }
  std::string text = tables(steps, is_whole) + "\n";
  const auto line = [&](std::string_view label, const std::string& content) {
    text += content.empty() ? "" : fmt::format("{:<7} {}\n", label, one_line(content));
  };
  line("target", plan.target.name + " " + to_string(plan.target.features));
  line("work", fmt::format("{} and {:.3g} GFLOP; all figures are estimates, at the example's sizes",
                           counted(steps.size(), "step"), operations / 1e9));
  line("memory", fmt::format("{:.3g} MB in {}, and {:.3g} MB of scratch a thread", arena / 1e6,
                             counted(plan.memory->slots().size(), "slot"),
                             plan.trace.estimate(plan.memory->scratch_bytes()) / 1e6));
  line("slow", join(slow_layers(plan), "; "));
  return text;
}

}  // namespace symtrace
