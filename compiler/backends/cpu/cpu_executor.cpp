#include "compiler/backends/cpu/cpu_executor.h"

#include "compiler/backends/cpu/library_calls.h"
#include "compiler/backends/cpu/loop_writer.h"
#include "compiler/backends/cpu/pack_weights.h"
#include "compiler/backends/fused_steps.h"
#include "compiler/backends/reference/reference_executor.h"

namespace symtrace {
namespace {

/// The last of the group's steps does the work of all. The others only claim their buffers.
void merge_steps(Separable group, Schedule& schedule) {
  Step merged;
  std::vector<const Operation*> operations;
  Value last{};
  for (const std::optional<Kernel>& kernel :
       {group.before, std::optional(group.depthwise), group.after}) {
    if (kernel) {
      const Step part = std::exchange(schedule.steps[last = kernel->result], {});
      operations = joined(std::move(operations), kernel->operations);
      merged.reads = joined(std::move(merged.reads), part.reads);
      merged.operations = merged.operations + part.operations;
      merged.scratch_bytes = part.scratch_bytes;
      merged.unfused = part.unfused;
    }
  }
  merged.description = describe(operations);
  merged.write = [group = std::move(group)](HostCode& host) { write_separable(host, group); };
  schedule.steps[last] = std::move(merged);
}

class CpuExecutor : public Executor {
 public:
  explicit CpuExecutor(Precision precision) : precision_(precision) {}

  std::string_view name() const override { return "cpu"; }
  bool specializes() const override { return true; }

  Claim claim(const Trace& trace, const Operation& operation) const override {
    if (const std::optional<Claim> claim = claim_for_loops(operation)) {
      return *claim;
    }
    const std::optional<std::string> refusal = library_refusal(trace, operation);
    return refusal ? Claim::no(*refusal) : Claim::yes();
  }

  Trace prepare(Trace trace, const std::function<bool(const Operation&)>& is_mine) const override {
    return pack_weights(trace, precision_, [&](const Operation& operation) {
      return is_mine(operation) && !library_refusal(trace, operation);
    });
  }

  void schedule(const Assignment& assignment, Schedule& schedule) const override {
    const Trace& trace = assignment.trace;
    std::set<Value> needed = assignment.needed;
    for (const Operation* operation : assignment.operations) {
      if (is_sequential(*operation)) {
        Step& step = schedule.steps[operation->results[0]] = plain_step(trace, *operation, true);
        step.overwrites =
            operation->is<prim::Scatter>() ? std::optional(operation->operands[0]) : std::nullopt;
      }
    }
    Fusion fusion = fuse_assignment(
        assignment, [&](const Operation& operation) { return library_use(trace, operation); },
        needed, schedule);
    std::vector<Separable> groups = find_separable(trace, fusion, needed);
    for (Kernel& kernel : fusion.kernels) {
      Step& step = schedule.steps[kernel.result] = step_for(trace, kernel);
      step.scratch_bytes =
          kernel.library_call != nullptr ? scratch_bytes(trace, *kernel.library_call) : 0;

      step.write = [kernel = std::move(kernel), base = step.overwrites,
                    is_strict = precision_.is_strict](HostCode& host) {
        if (kernel.library_call != nullptr) {
          write_library_call(host, kernel, is_strict);
          return;
        }
        write_nests(host, kernel, base, write_loops);
      };
    }
    for (Separable& group : groups) {
      merge_steps(std::move(group), schedule);
    }
  }

 private:
  Precision precision_;
};

}  // namespace

std::shared_ptr<const Executor> make_cpu_executor(Precision precision) {
  return std::make_shared<CpuExecutor>(precision);
}

}  // namespace symtrace
