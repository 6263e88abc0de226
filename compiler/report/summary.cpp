#include "compiler/report/summary.h"

#include "compiler/support/text.h"
#include "compiler/trace/bindings.h"
#include "compiler/trace/text.h"

namespace symtrace {
namespace {

std::string range_of(const Facts& facts, Expr symbol) {
  const Interval range = facts.range(symbol);
  if (range.low == range.high) {
    return fmt::format("{} = {} (static)", symbol.name(), range.low);
  }
  if (range.low == Interval::kBottom) {
    return range.high == Interval::kTop ? "any " + symbol.name()
                                        : fmt::format("{} <= {}", symbol.name(), range.high);
  }
  return range.high == Interval::kTop
             ? fmt::format("{} >= {}", symbol.name(), range.low)
             : fmt::format("{} <= {} <= {}", range.low, symbol.name(), range.high);
}

/// Whether the ranges say it already.
bool is_bound(Expr condition) {
  const Expr operand = condition.operands()[0];
  return condition.kind() == ExprKind::NonNegative && operand.symbols().size() == 1 &&
         operand.terms()[0].factors == operand.symbols() && operand.terms().size() <= 2;
}

std::vector<std::string> operators_on(const Program& program, std::string_view executor) {
  std::set<std::string> targets;
  const auto visit = [&](const Operation& operation) {
    if (operation.executor == executor && (executor != "aten" || operation.is<prim::External>())) {
      const std::string& target = operation.origin->target;
      targets.insert(target.empty() ? std::string(name_of(operation.primitive)) : target);
    }
  };
  for (const Trace& variant : program.variants) {
    for_each_operation(variant.computation, visit);
  }
  return {targets.begin(), targets.end()};
}

std::string summary_line(std::string_view label, const std::string& content) {
  return content.empty() ? "" : fmt::format("  {:<8} {}\n", label, one_line(content));
}

std::string summarize(const EntryPoint& entry) {
  const Program& program = entry.program;
  const Trace& trace = program.general;
  std::string text;
  const auto line = [&](std::string_view label, const std::string& content) {
    text += summary_line(label, content);
  };
  for (const Port& input : trace.inputs) {
    line("input", describe_port(trace, input));
  }
  for (const Port& output : trace.outputs) {
    line("output", describe_port(trace, output));
  }
  const Facts facts = prologue_facts(trace);
  std::vector<std::string> ranges;
  for (const InputSlot& slot : bind_inputs(trace)) {
    if (slot.sets) {
      ranges.push_back(range_of(facts, *slot.sets));
    }
  }
  std::vector<std::string> fixed;
  for (const InputSlot& slot : bind_inputs(trace)) {
    if (slot.axis && slot.expected.is_static() && !ranges.empty()) {
      fixed.push_back(fmt::format("{}[{}] = {}", trace.inputs[slot.input].name, *slot.axis,
                                  to_string(slot.expected)));
    }
  }
  line("static", join(fixed, ", "));
  line("sizes", ranges.empty() ? "all static; export with dynamic_shapes to accept others"
                               : join(ranges, ", "));
  for (const Requirement& requirement : trace.requirements) {
    if (!is_bound(requirement.condition) && !requirement.source.starts_with("guard ")) {
      line("requires",
           fmt::format("{} ({})", to_string(requirement.condition), requirement.source));
    }
  }
  const bool has_choice = program.variants.size() > 1 || !program.variants[0].preferences.empty();
  for (size_t index = 0; has_choice && index < program.variants.size(); ++index) {
    line("variant", fmt::format("{}: {}", index, describe_variant(program.variants[index])));
  }
  std::vector<Expr> relaxed = entry.relaxed_bounds;
  std::erase_if(relaxed, [&](Expr bound) { return facts.proves(bound); });
  if (!relaxed.empty()) {
    line("note",
         fmt::format(
             "traced with {}; smaller sizes are admitted, as in PyTorch, unless --strict-ranges",
             join(relaxed, ", ", [](Expr bound) { return to_string(bound); })));
  }
  for (const std::string& note : entry.notes) {
    line("note", note);
  }
  if (const std::vector<std::string> slow = operators_on(program, "reference"); !slow.empty()) {
    line("slow", "on the reference executor: " + join(slow, ", "));
  }
  for (const std::string& layer : entry.slow_layers) {
    line("slow", layer);
  }
  if (const std::vector<std::string> whole = operators_on(program, "aten"); !whole.empty()) {
    line("needs", "LibTorch wherever it runs, for " + join(whole, ", "));
  }
  return text;
}

std::vector<std::string> warnings_of(const EntryPoint& entry) {
  std::set<std::string> random;
  for_each_operation(entry.program.variants.back().computation, [&](const Operation& operation) {
    if (operation.is<prim::Seed>()) {
      random.insert(operation.origin->target);
    }
  });
  if (random.empty()) {
    return entry.warnings;
  }
  return joined(entry.warnings,
                {fmt::format("results are random, through {}; if the model was left in training "
                             "mode, call model.eval() before the export",
                             join(random, ", ", std::identity()))});
}

}  // namespace

std::string list_warnings(const Compiled& compiled) {
  std::string text;
  const auto add = [&](const std::string& subject, const std::vector<std::string>& warnings) {
    for (const std::string& warning : warnings) {
      text += fmt::format("warning: {}{}\n", subject, one_line(warning));
    }
  };
  for (const EntryPoint& entry : compiled.entries) {
    add(compiled.entries.size() > 1 ? entry.program.name + ": " : "", warnings_of(entry));
  }
  add("", compiled.warnings);
  return text;
}

std::string summarize(const Compiled& compiled) {
  std::string text;
  for (const EntryPoint& entry : compiled.entries) {
    text += (compiled.entries.size() > 1 ? entry.program.name + "\n" : "") + summarize(entry);
  }
  for (const std::string& note : compiled.notes) {
    text += summary_line("note", note);
  }
  return text + summary_line("needs", join(compiled.gpu_libraries, ", ")) +
         summary_line("links",
                      join(compiled.libraries, ", ",
                           [](const std::filesystem::path& path) { return path.string(); }));
}

}  // namespace symtrace
