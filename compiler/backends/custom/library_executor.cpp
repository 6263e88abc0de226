#include "compiler/backends/custom/library_executor.h"

#include "compiler/backends/custom/kernel_calls.h"
#include "compiler/backends/custom/routine_scratch.h"
#include "compiler/backends/reference/reference_executor.h"
#include "compiler/support/text.h"
#include "compiler/trace/routines.h"

namespace symtrace {
namespace {

/// What must hold for the routine to stay inside its buffers. Nobody has checked that of a text
/// trace. Throws InvalidTrace if its types are wrong.
Expr routine_fits(const Trace& trace, const Operation& operation) {
  const Inference inference = infer_routine(*routine_of(operation), trace.types(operation.operands),
                                            operation.as<prim::External>()->scalars);
  const std::vector<TensorType> declared = trace.types(operation.results);
  Expr fits = 1;
  const auto agree = [&](const TensorType& a, const TensorType& b) {
    for (int axis = 0; axis < std::min(a.rank(), b.rank()); ++axis) {
      fits = both(fits, equal(a.shape[axis], b.shape[axis]));
    }
    return a.dtype == b.dtype && a.rank() == b.rank();
  };
  if (!std::equal(declared.begin(), declared.end(), inference.types.begin(), inference.types.end(),
                  agree)) {
    throw InvalidTrace("its results have other types");
  }
  for (const Expr condition : inference.conditions) {
    fits = both(fits, condition);
  }
  return fits;
}

void write_routine_call(HostCode& host, const Operation& operation) {
  const std::string place = quote(describe({&operation}));
  CodeWriter& out = host.body();
  host.include("../routines/routines.h");
  out.open("");
  if (const Expr fits = host.scope().facts.simplify(routine_fits(host.trace(), operation));
      fits != 1) {
    out.line("if (!({})) return call.refuse({{{}, \": its sizes do not fit\"}});",
             host.scalar(fits), place);
  }
  declare_tensors(host, joined(operation.results, operation.operands));
  out.line("const double scalars[] = {{{}0}};",
           join(operation.as<prim::External>()->scalars, "",
                [&](Expr value) { return fmt::format("double({}), ", host.scalar(value)); }));
  out.line("routines::{}(workers, {{tensors, tensors + {}, scalars}});", *routine_of(operation),
           operation.results.size());
  out.close();
}

class LibraryExecutor : public Executor {
 public:
  explicit LibraryExecutor(CustomOperators operators) : operators_(std::move(operators)) {}

  std::string_view name() const override { return "library"; }

  Claim claim(const Trace& trace, const Operation& operation) const override {
    try {
      if (routine_of(operation)) {
        routine_fits(trace, operation);
        return Claim::yes();
      }
    } catch (const InvalidTrace& error) {
      throw BadInput("the trace calls a routine wrongly: {}", error.what());
    }
    return operator_of(operation) != nullptr ? Claim::yes()
                                             : Claim::no("it runs only whole functions");
  }

  void schedule(const Assignment& assignment, Schedule& schedule) const override {
    constexpr double kCyclesPerElement = 20;
    for (const Operation* operation : assignment.operations) {
      for (const Value result : operation->results) {
        schedule.steps[result] = {};
      }
      const CustomOperator* custom = operator_of(*operation);
      const std::string kernel = custom != nullptr ? custom->kernel : "";
      const Value first = operation->results.at(0);
      const double elements = assignment.trace.estimate(assignment.trace.type(first).count());
      schedule.steps[first] = {
          .reads = operation->operands,
          .description = fmt::format("{} for {}", routine_of(*operation).value_or(kernel),
                                     describe({operation})),
          .write =
              [operation, kernel](HostCode& host) {
                kernel.empty() ? write_routine_call(host, *operation)
                               : write_kernel_call(host, *operation, kernel);
              },
          .selection = {.cost = {0, kCyclesPerElement * elements}}};
      schedule.steps[first].scratch_bytes = routine_scratch(assignment.trace, *operation);
    }
  }

  std::vector<std::filesystem::path> libraries(const Trace& trace) const override {
    std::vector<std::filesystem::path> needed;
    for_each_operation(trace.computation, [&](const Operation& operation) {
      if (const CustomOperator* custom = operator_of(operation)) {
        needed.push_back(custom->library);
      }
    });
    return needed;
  }

 private:
  const CustomOperator* operator_of(const Operation& operation) const {
    const auto* external = operation.as<prim::External>();
    for (const CustomOperator& each : operators_) {
      if (external != nullptr && external->target == std::string(kKernelPrefix) + each.kernel &&
          !operation.results.empty() && external->sizes.empty()) {
        return &each;
      }
    }
    return nullptr;
  }

  CustomOperators operators_;
};

}  // namespace

std::shared_ptr<const Executor> make_library_executor(CustomOperators operators) {
  return std::make_shared<LibraryExecutor>(std::move(operators));
}

}  // namespace symtrace
