#include "compiler/backends/aten/aten_executor.h"

#include <algorithm>

#include "compiler/backends/reference/reference_executor.h"
#include "compiler/support/files.h"
#include "compiler/support/text.h"
#include "compiler/trace/custom_operators.h"
#include "runtime/common/aten.h"

namespace symtrace {
namespace {

/// Views, writes through them, and the numbers that cross branches are never ATen's to compute.
bool is_plumbing(const Trace& trace, const Operation& operation) {
  const bool on_positions =
      operation.is<prim::Map>() && !is_float(trace.type(operation.operands.back()).dtype);
  return on_positions || operation.is_view() ||
         operation.is<prim::Fill, prim::Iota, prim::Convert, prim::Update, prim::Gather,
                      prim::Scatter>();
}

void write_call(HostCode& host, const Operation& operation) {
  const auto& external = std::get<prim::External>(operation.primitive);
  const std::string place = quote(describe({&operation}));
  CodeWriter& out = host.body();
  for (const Value result : operation.results) {
    out.line("aten::Result {};", host.holder(result));
  }
  out.open("");
  declare_tensors(host, operation.operands);
  out.line("const aten::Scalar scalars[] = {{{}{{}}}};",
           join(external.scalars, "", [&](Expr value) {
             return fmt::format("{{.{} = {}}}, ", value.is_real() ? "real" : "integer",
                                host.scalar(value));
           }));
  out.line("aten::Result* const results[] = {{{}nullptr}};",
           join(operation.results, "", [&](Value each) { return "&" + host.holder(each) + ", "; }));
  out.line("const aten::Request request{{{}, {}, tensors, {}, scalars, {}, results}};",
           quote(external.target), quote(external.arguments), operation.operands.size(),
           external.scalars.size());
  out.open("if (const char* error = symtrace_torch_call(&request))");
  out.line("return call.refuse({{{}, \": \", error}});", place);
  out.close();
  out.close();
  for (const Value result : operation.results) {
    const TensorType& type = host.trace().type(result);
    for (int axis = 0; axis < type.rank(); ++axis) {
      const Expr size = type.shape[axis];
      if (std::count(external.sizes.begin(), external.sizes.end(), size) != 0 &&
          !host.scope().variables.contains(size)) {
        host.scope().facts.declare(size);
        host.define_scalar(size, size.name(),
                           fmt::format("{}.tensor.shape[{}]", host.holder(result), axis));
      }
    }
    out.open("if (!{}.is({}, {{{}}}))", host.holder(result), HostCode::dtype(type.dtype),
             host.scalars(type.shape));
    out.line("return call.refuse({{{}, {}}});", place,
             quote(": at these sizes its result is not the expected " + to_string(type)));
    out.close();
    out.line("const auto* const {} = static_cast<const {}*>({}.tensor.data);", host.buffer(result),
             host.element_type(result), host.holder(result));
  }
}

class AtenExecutor : public Executor {
 public:
  std::string_view name() const override { return "aten"; }
  ExecutorTraits traits() const override { return {.runs_whole_operators = true}; }

  Claim claim(const Trace& trace, const Operation& operation) const override {
    if (const auto* external = operation.as<prim::External>()) {
      return external->arguments.empty() || external->target.starts_with(kKernelPrefix)
                 ? Claim::no("LibTorch cannot be given its arguments")
                 : Claim::yes();
    }
    return is_plumbing(trace, operation) && reference_call(trace, operation)
               ? Claim::yes()
               : Claim::no("it runs only whole PyTorch operators");
  }

  void schedule(const Assignment& assignment, Schedule& schedule) const override {
    Assignment plumbing = assignment;
    plumbing.operations.clear();
    for (const Operation* operation : assignment.operations) {
      if (!operation->is<prim::External>()) {
        plumbing.operations.push_back(operation);
        continue;
      }
      schedule.calls[operation] = {
          .reads = operation->operands,
          .description = "aten " + describe({operation}),
          .write = [operation](HostCode& host) { write_call(host, *operation); }};
    }
    make_reference_executor()->schedule(plumbing, schedule);
  }

  std::vector<std::filesystem::path> libraries(const Trace& trace) const override {
    bool calls = false;
    for_each_operation(trace.computation, [&](const Operation& operation) {
      calls = calls || (operation.is<prim::External>() && operation.executor == name());
    });
    if (!calls) {
      return {};
    }
    return {support_folder() / rt::aten::kModuleFile};
  }
};

}  // namespace

std::shared_ptr<const Executor> make_aten_executor() {
  return std::make_shared<AtenExecutor>();
}

}  // namespace symtrace
