// What --emit plan prints. It is for people, and is never read back.
#include "compiler/plan/loop_text.h"
#include "compiler/plan/plan.h"
#include "compiler/support/text.h"
#include "compiler/trace/quantized.h"
#include "compiler/trace/text.h"

namespace symtrace {
namespace {

class PlanPrinter {
 public:
  explicit PlanPrinter(const Plan& plan) : plan_(plan), trace_(plan.trace), names_(trace_) {
    for (const TimedStep& timed : timed_steps(plan)) {
      shares_[timed.step] = timed.share;
    }
  }

  std::string print(std::string_view title) {
    out_.line("plan of {} for {} {}", one_line(title), plan_.target.name,
              to_string(plan_.target.features));
    for (const Port& input : trace_.inputs) {
      out_.line("input {}", one_line(describe_port(trace_, input)));
    }
    for (const Preference& preference : trace_.preferences) {
      out_.line("given {}", to_string(preference.condition));
    }
    weights();
    out_.line("scratch: {} bytes a thread", to_string(plan_.memory->scratch_bytes()));
    for (size_t slot = 0; slot < plan_.memory->slots().size(); ++slot) {
      out_.line("slot{}: {} bytes", slot, to_string(plan_.memory->slots()[slot]));
    }
    out_.line("steps:");
    region(trace_.computation);
    out_.line("return {}", names(trace_.returned()));
    return out_.text();
  }

 private:
  std::string names(const std::vector<Value>& values) const {
    return join(values, ", ", [&](Value each) { return names_[plan_.schedule.storage_of(each)]; });
  }

  void weights() {
    std::map<Value, Encoding> encodings;
    for (const auto& [result, step] : plan_.schedule.steps) {
      for (const Value read : step.reads) {
        const Operation* producer = trace_.producer(read);
        if (producer != nullptr && producer->executor == kFolded) {
          encodings.try_emplace(read);
        }
      }
      for (const Kernel& kernel : step.kernels) {
        const auto stored = kernel.library_call != nullptr
                                ? stored_weight(trace_, *kernel.library_call)
                                : std::nullopt;
        if (stored && encodings.contains(stored->buffer)) {
          encodings[stored->buffer] = stored->encoding;
        }
      }
    }
    for (const auto& [weight, encoding] : encodings) {
      const auto format = quantized_format(trace_, *trace_.producer(weight));
      out_.line("weight {}: {}{}{}", names_[weight], to_string(trace_.type(weight)),
                encoding.is_plain() ? "" : " as " + to_string(encoding),
                format && format->packing.scale_bytes != 0
                    ? fmt::format(", with a scale for each {}", format->packing.group)
                    : "");
    }
  }

  std::string buffer(Value value) const {
    constexpr const char* kPlaces[] = {"slot{}", "output{}", "state{}", "lent", "late"};
    const Placement& placement = *plan_.memory->placement(value);
    return fmt::format(
        "{}: {} in {}", names_[value], to_string(trace_.type(value)),
        fmt::format(fmt::runtime(kPlaces[static_cast<int>(placement.kind)]), placement.index));
  }

  std::string results(const std::vector<Value>& values) const {
    return join(values, ", ", [&](Value value) { return buffer(value); }) +
           (values.empty() ? "" : " = ");
  }

  std::string arguments(const Step& step) const {
    if (step.kernels.empty() || step.kernel().operands.empty()) {
      return "(" + names(step.reads) + ")";
    }
    return join(step.kernels, " then ", [&](const Kernel& kernel) {
      const std::vector<Value> reads = kernel.reads();
      const int operands = static_cast<int>(kernel.operands.size());
      return "(" + names(sublist(reads, 0, operands)) + ")" +
             (kernel.nests.empty() ? ""
                                   : " then epilogue(" + names(sublist(reads, operands)) + ")");
    });
  }

  std::string remarks(const Step& step) const {
    std::string text =
        fmt::format("{}; {:.1f}% of the time", one_line(step.description), 100 * shares_.at(&step));
    if (step.scratch_bytes != 0) {
      text += fmt::format("; scratch {}", to_string(step.scratch_bytes));
    }
    for (const Expr check : step.selection.checks) {
      text += "; needs " + to_string(check);
    }
    return text + (step.slowness.empty() ? "" : "; slow: " + step.slowness);
  }

  /// A line for the options, and one for each nest.
  void choices(const Step& step) {
    if (!step.options.empty()) {
      out_.line("    with {}",
                join(step.options, ", ", [](KernelOption option) { return name_of(option); }));
    }
    for (const ScheduledKernel& kernel : step.kernels) {
      for (const auto& loops : kernel.loops) {
        if (kernel.library_call == nullptr) {
          out_.line("    {}", describe(*loops, names_));
        } else if (const std::string nodes = describe_nodes(*loops, names_); !nodes.empty()) {
          out_.line("    the epilogue {}", nodes);
        }
      }
      for (size_t index = 0; index < kernel.threads.size(); ++index) {
        out_.line("    {}", describe(*kernel.threads[index], kernel.nests[index], names_));
      }
    }
  }

  void region(const Region& region) {
    out_.indent();
    for (const auto& operation : region.operations) {
      if (const Step* step = plan_.step_at(*operation)) {
        out_.line("{}{}{}{}  # {}", results(plan_.results_at(*operation)),
                  step->row() != nullptr ? step->selection.name() : operation->executor,
                  arguments(*step), step->rounding ? " then quantize" : "", remarks(*step));
        choices(*step);
      } else if (!operation->regions.empty()) {
        out_.line("{}{}({}):", results(operation->results), name_of(operation->primitive),
                  names(operation->operands));
        for (const Region& inner : operation->regions) {
          this->region(inner);
          out_.line("  yield {}", names(inner.results));
        }
      } else if (const auto* check = operation->as<prim::Check>()) {
        out_.line("check {}", to_string(check->condition));
      } else if (const auto* item = operation->as<prim::Item>()) {
        out_.line("{} = item({})", item->symbol.name(), names(operation->operands));
      } else if (const auto* range = operation->as<prim::Expect>()) {
        out_.line("expect {} <= {} <= {}", to_string(range->low), names(operation->operands),
                  to_string(range->high));
      }
    }
    out_.dedent();
  }

  const Plan& plan_;
  const Trace& trace_;
  Names names_;
  std::unordered_map<const Step*, double> shares_;
  CodeWriter out_;
};

}  // namespace

std::string print_plan(const Plan& plan, std::string_view title) {
  return PlanPrinter(plan).print(title);
}

}  // namespace symtrace
