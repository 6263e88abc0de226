// Checks a plan without trusting the passes that made it.
#include <algorithm>

#include "compiler/plan/loop_faults.h"
#include "compiler/plan/plan.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

class PlanVerifier {
 public:
  explicit PlanVerifier(const Plan& plan)
      : plan_(plan), trace_(plan.trace), facts_(prologue_facts(trace_)) {}

  void run() {
    for (const Port& input : trace_.inputs) {
      if (input.kind == Port::Kind::Tensor) {
        written_.insert(input.tensor);
      }
    }
    check_region(trace_.computation);
    check_reads(trace_.returned(), "the epilogue");
  }

 private:
  [[noreturn]] static void fail(std::string_view reader, const std::string& fault) {
    throw InternalError("the plan is invalid at '{}': {}", reader, fault);
  }

  void check_region(const Region& region) {
    written_.insert(region.arguments.begin(), region.arguments.end());
    for (const auto& operation : region.operations) {
      check_operation(*operation);
    }
  }

  void check_operation(const Operation& operation) {
    if (operation.executor == kFolded || operation.is_hosted()) {
      const std::string_view name = name_of(operation.primitive);
      check_reads(operation.executor == kFolded ? std::vector<Value>() : operation.operands, name);
      claim_memory(operation.results);
      for (const Region& inner : operation.regions) {
        check_region(inner);
        check_reads(inner.results, name);
      }
      written_.insert(operation.results.begin(), operation.results.end());
      return;
    }
    const std::vector<Value> results = plan_.results_at(operation);
    // The results take their memory first, since a step reads while it writes.
    claim_memory(results);
    if (const Step* step = plan_.step_at(operation)) {
      check_row(*step);
      check_options(*step);
      check_nests(*step);
      check_rounding(*step);
      for (const Kernel& kernel : step->kernels) {
        written_.insert(kernel.result);  // one may feed the next
      }
      check_reads(step->reads, step->description);
      written_.insert(results.begin(), results.end());
    }
  }

  void check_row(const Step& step) const {
    const KernelRow* row = step.row();
    if (row == nullptr) {
      return;
    }
    const Tuning tuning{plan_.target};
    for (const Kernel& kernel : step.kernels) {
      const Operation& operation =
          kernel.library_call != nullptr ? *kernel.library_call : *trace_.producer(kernel.result);
      if (const auto reason = mismatch(*row, {trace_, operation, tuning})) {
        fail(step.description, fmt::format("{} does not fit, since {}", row->name, *reason));
      }
      const auto stored =
          row->encoding.is_plain() ? std::nullopt : stored_weight(trace_, operation);
      if (!row->encoding.is_plain() && (!stored || stored->encoding != row->encoding)) {
        fail(step.description, "the weights are not " + to_string(row->encoding));
      }
    }
    for (const Expr check : step.selection.checks) {
      if (!facts_.proves(check) &&
          std::none_of(trace_.preferences.begin(), trace_.preferences.end(),
                       [&](const Preference& each) { return each.condition == check; })) {
        fail(step.description, to_string(check) + " is neither proved nor checked");
      }
    }
  }

  static void reject(const Step& step, const std::optional<std::string>& fault) {
    if (fault) {
      fail(step.description, *fault);
    }
  }

  void check_options(const Step& step) const {
    const Tuning tuning{plan_.target, step.precision};
    const KernelOptions wanted =
        step.row() != nullptr && step.row()->options != nullptr
            ? step.row()->options({trace_, *step.kernel().library_call, tuning})
            : KernelOptions();
    const auto text = [](const KernelOptions& options) {
      return join(options, ", ", [](KernelOption option) { return name_of(option); });
    };
    if (step.options != wanted) {
      fail(step.description, fmt::format("its options are {{{}}}, where its row takes {{{}}}",
                                         text(step.options), text(wanted)));
    }
  }

  void check_nests(const Step& step) const {
    const bool is_on_gpu = plan_.target.features.contains(Feature::Cuda);
    for (const ScheduledKernel& kernel : step.kernels) {
      const size_t count = kernel.nests.size();
      if (kernel.loops.size() != (is_on_gpu ? 0 : count) ||
          kernel.threads.size() != (is_on_gpu && kernel.library_call == nullptr ? count : 0)) {
        fail(step.description, "its nests do not each have one schedule for the target");
      }
      for (size_t index = 0; index < kernel.loops.size(); ++index) {
        reject(step, fault_in(*kernel.loops[index], kernel.nests[index]));
      }
      for (size_t index = 0; index < kernel.threads.size(); ++index) {
        reject(step, fault_in(*kernel.threads[index], kernel.nests[index]));
      }
    }
  }

  void check_rounding(const Step& step) const {
    if (!step.rounding) {
      return;
    }
    if (plan_.schedule.storage_of(step.rounding->operands[0].buffer) != step.kernel().result) {
      fail(step.description, "it rounds what it does not store");
    }
    reject(step, fault_in_rounding(trace_, step));
  }

  void check_reads(const std::vector<Value>& values, std::string_view reader) const {
    for (const Value value : values) {
      const Value storage = plan_.schedule.storage_of(value);
      if (!written_.contains(storage)) {
        fail(reader, fmt::format("'{}' is read before it is written", trace_[value].name));
      }
      const std::optional<size_t> slot = slot_of(storage);
      if (slot && holders_.at(*slot) != storage) {
        fail(reader, fmt::format("'{}' is live while '{}' has its memory", trace_[value].name,
                                 trace_[holders_.at(*slot)].name));
      }
    }
  }

  std::optional<size_t> slot_of(Value value) const {
    const Placement* placement = plan_.memory ? plan_.memory->placement(value) : nullptr;
    return placement != nullptr && placement->kind == Placement::Kind::Arena
               ? std::optional(placement->index)
               : std::nullopt;
  }

  void claim_memory(const std::vector<Value>& values) {
    for (const Value value : values) {
      if (const std::optional<size_t> slot = slot_of(value)) {
        holders_[*slot] = value;
      }
    }
  }

  const Plan& plan_;
  const Trace& trace_;
  Facts facts_;
  std::unordered_set<Value> written_;
  std::unordered_map<size_t, Value> holders_;  // of the arena's slots
};

}  // namespace

void verify(const Plan& plan) {
  PlanVerifier(plan).run();
}

}  // namespace symtrace
