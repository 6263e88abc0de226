// Checks on data. The CPU makes each where it stands. A GPU makes it in the next kernel, and goes
// on working, which is safe since kernels clamp their indices; the host looks at the outcome before
// it reads a value, leaves a block, or changes anything that outlasts the call.
#include <algorithm>

#include "compiler/backends/cuda/loop_kernels.h"
#include "compiler/emit/run_writer.h"
#include "runtime/device/arguments.h"

namespace symtrace {

void RunWriter::write_expect(const Operation& operation) {
  const auto& range = std::get<prim::Expect>(operation.primitive);
  const Value checked = operation.operands[0];
  const TensorType& type = trace_.type(checked);
  const std::string sizes = host_.scalars({type.count(), range.low, range.high});
  if (host_.gpu() == nullptr) {
    return refuse_if(fmt::format("int64_t found = 0; find_outside<{}>(workers, {}, {}, &found)",
                                 host_.element_type(checked), host_.buffer(checked), sizes),
                     refusals_.out_of_range(operation, "found"));
  }
  if (host_.unchecked().size() == rt::device::kMostExpectations) {
    launch_checks(host_);
  }
  out_.line("call.expect({}, {}, {});", unsettled_.size(), host_.buffer(checked), sizes);
  host_.unchecked().push_back(checked);
  unsettled_.push_back(&operation);
  host_.gpu()->fault_count = std::max(host_.gpu()->fault_count, unsettled_.size());
}

void RunWriter::check_before(const Step& step) {
  const auto outlasts_step = [&](Value checked) {
    const Value storage = plan_.storage_of(checked);
    return plan_.placement(storage) == nullptr ||
           std::any_of(step.reads.begin(), step.reads.end(),
                       [&](Value read) { return plan_.storage_of(read) == storage; });
  };
  if (!step.takes_expectations ||
      !std::all_of(host_.unchecked().begin(), host_.unchecked().end(), outlasts_step)) {
    launch_checks(host_);
  }
}

void RunWriter::settle_expectations() {
  if (unsettled_.empty()) {
    return;
  }
  launch_checks(host_);
  attempt("wait()");
  for (size_t slot = 0; slot < unsettled_.size(); ++slot) {
    refuse_if(fmt::format("int64_t found = 0; call.has_failed({}, &found)", slot),
              refusals_.out_of_range(*unsettled_[slot], "found"));
  }
  unsettled_.clear();
}

}  // namespace symtrace
