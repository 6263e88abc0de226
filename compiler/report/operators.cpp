#include "compiler/report/operators.h"

#include <algorithm>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// "claimed by reference; declined by cpu: ..."
std::string verdict(const Trace& trace, const Operation& operation, const Executors& executors) {
  std::string declined;
  for (const auto& executor : executors) {
    const Claim claim = ask(*executor, trace, operation);
    if (!claim.refusal) {
      const std::string checks =
          join(claim.checks, " and ", [](Expr check) { return to_string(check); });
      return fmt::format("claimed by {}{}{}{}", executor->name(), checks.empty() ? "" : ", given ",
                         checks, declined);
    }
    declined += fmt::format("; declined by {}: {}", executor->name(), *claim.refusal);
  }
  return "decomposed" + declined;
}

/// "runs on gemm.f32; not gemm.thin: ..."
std::string choice(const Selection& selection) {
  return fmt::format("runs on {}{}", selection.name(),
                     join(selection.losers, "", [](const Selection::Loser& loser) {
                       return fmt::format("; not {}: {}", loser.row->name, loser.reason);
                     }));
}

std::string primitive_name(const Operation& operation) {
  const auto* map = operation.as<prim::Map>();
  return map != nullptr ? rt::info(map->function).name : std::string(name_of(operation.primitive));
}

}  // namespace

std::string explain_operators(const Trace& with_composites, const Trace& lowered,
                              const Executors& executors) {
  struct Entry {
    std::vector<std::pair<std::string, std::vector<std::string>>>
        verdicts;  // with their primitives
    std::vector<std::string> kernels;
  };
  std::vector<const Origin*> order;
  std::map<const Origin*, Entry> entries;
  const auto entry_of = [&](const Operation& operation) -> Entry& {
    const auto [found, is_new] = entries.try_emplace(operation.origin.get());
    if (is_new) {
      order.push_back(found->first);
    }
    return found->second;
  };
  const auto record = [&](const Operation& operation, const std::string& text) {
    auto& verdicts = entry_of(operation).verdicts;
    const auto found = std::find_if(verdicts.begin(), verdicts.end(),
                                    [&](const auto& each) { return each.first == text; });
    auto& names =
        (found != verdicts.end() ? *found : verdicts.emplace_back(text, std::vector<std::string>()))
            .second;
    if (std::find(names.begin(), names.end(), primitive_name(operation)) == names.end()) {
      names.push_back(primitive_name(operation));
    }
  };
  for_each_operation(with_composites.computation, [&](const Operation& operation) {
    if (operation.is_composite() &&
        first_claimant(executors, with_composites, operation) == nullptr) {
      record(operation, verdict(with_composites, operation, executors));
    } else if (!operation.is_hosted()) {
      entry_of(operation);
    }
  });
  const Schedule schedule = schedule_operations(lowered, executors);
  for_each_operation(lowered.computation, [&](const Operation& operation) {
    if (operation.is_hosted()) {
      return;
    }
    record(operation, operation.executor == kFolded ? "done at compile time"
                                                    : verdict(lowered, operation, executors));
    const auto* step = schedule.step_at(operation);
    if (step != nullptr && !step->second.selection.losers.empty()) {
      entry_of(operation).kernels.push_back(choice(step->second.selection));
    }
    if (step != nullptr && !step->second.unfused.empty()) {
      entry_of(operation).kernels.push_back(
          fmt::format("ends the kernel '{}'; not fused further: {}", step->second.description,
                      step->second.unfused));
    }
  });
  std::string text;
  for (const Origin* origin : order) {
    const Entry& entry = entries[origin];
    text +=
        one_line(origin->target.empty() ? origin->name : origin->name + ": " + origin->describe()) +
        "\n";
    for (const auto& [outcome, names] : entry.verdicts) {
      text += fmt::format("  {}: {}\n", join(names, ", "), one_line(outcome));
    }
    text += entry.verdicts.empty() ? "  simplified away\n" : "";
    text += join(entry.kernels, "", [](const std::string& line) { return "  " + line + "\n"; });
  }
  return text;
}

}  // namespace symtrace
