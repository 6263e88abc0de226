// The rows of runtime/kernels/attention.
#include "runtime/kernels/attention/attention.h"
#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"

namespace symtrace {
namespace {

Expr widths(const Problem& problem) {
  return problem.operand(1).shape[3] + problem.operand(2).shape[3];
}

Claim conditions(const Problem& problem) {
  if (problem.operation.operands.size() == 4 && problem.operand(3).dtype == DType::F64) {
    return Claim::no("it does not take a mask of f64");
  }
  return widths(problem).is_static() ? Claim::yes() : Claim::no("it needs heads of a fixed width");
}

LibraryUse any_strides(const Problem& problem) {
  LibraryUse use;
  for (const Value operand : problem.operation.operands) {
    use.operands.push_back({operand});
  }
  return use;
}

void write(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const auto& attention = *call.operation().as<prim::Attention>();
  const Shape& query = call.operand(0).shape;
  const Shape& value = call.operand(2).shape;
  call.field("batch", query[0]).field("heads", query[1]).field("key_heads", value[1]);
  call.field("queries", query[2]).field("keys", value[2]);
  call.field("key_width", query[3]).field("value_width", value[3]);
  const char* const names[] = {"query", "key", "value", "mask"};
  for (size_t index = 0; index < call.operation().operands.size(); ++index) {
    call.field(names[index], call.strided(index));
  }
  call.flag("causal", attention.causal).flag("is_strict", step.precision.is_strict);
  call.field("scale", fmt::format("float({})", host.scalar(attention.scale)));
  call.field("result", call.result_pointer()).call(step.row()->entry);
}

}  // namespace

KernelRows attention_rows() {
  return {{.name = "attention",
           .pattern = Pattern::Attention,
           .types = kComputedInF32,
           .conditions = conditions,
           .cost = [](const Problem& p) { return p.at_share(arithmetic_of(p), 0.6); },
           .scratch =
               [](const Problem& p) {
                 return rt::kAttentionScratchBytes + rt::kAttentionScratchBytesPerWidth * widths(p);
               },
           .use = any_strides,
           .entry = "attention",
           .header = "attention/attention.h",
           .write = write}};
}

}  // namespace symtrace
