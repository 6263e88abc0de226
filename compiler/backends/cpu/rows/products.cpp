// The rows of runtime/kernels/gemm.
#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "runtime/kernels/gemm/gemm.h"

namespace symtrace {
namespace {

Claim conditions(const Problem& problem) {
  if (problem.result().rank() > rt::kMostBatchAxes + 2) {
    return Claim::no(fmt::format("it has at most {} batch dimensions", rt::kMostBatchAxes));
  }
  return Claim::yes();
}

Claim whole_panels(const Problem& problem) {
  return mod(problem.result().shape[1], rt::kPanel) == 0 ? Claim::yes() : Claim::no("no panels");
}

LibraryUse use(const Problem& problem) {
  LibraryUse use{.takes_epilogue = true};
  for (const Value operand : problem.operation.operands) {
    use.operands.push_back({operand, problem.trace.type(operand).dtype == DType::I64});
  }
  return use;
}

void write(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const Shape& left = call.operand(0).shape;
  call.field("batch_axes", left.size() - 2).field("batch", call.list(sublist(left, 0, -2)));
  call.field("rows", left[left.size() - 2]).field("depth", left.back());
  call.field("columns", call.result().shape.back());
  call.field("left", call.strided(0)).field("right", call.strided(1));
  call.flag("right_is_packed", !step.row()->encoding.is_plain()).epilogue();
  host.body().open("");
  call.declare("MatMulArguments", "product");
  host.body().line("{}(workers, product{});", step.row()->entry,
                   step.row()->pattern == Pattern::Product
                       ? ""
                       : ", " + call.pointer(2) + ", " + host.scalar(call.operand(2).shape[0]));
  host.body().close();
}

}  // namespace

KernelRows product_rows() {
  KernelRows rows;
  for (const Encoding encoding :
       {Encoding::panels(DType::F32), Encoding::panels(DType::F16), Encoding::panels(DType::BF16),
        Encoding::panels(DType::I8), Encoding()}) {
    for (const bool groups : {false, true}) {
      rows.push_back({.name = "gemm",
                      .pattern = groups ? Pattern::GroupedProduct : Pattern::Product,
                      .types = kComputedInF32,
                      .encoding = encoding,
                      .conditions = groups && !encoding.is_plain() ? whole_panels : conditions,
                      .cost = [](const Problem& p) { return p.at_share(arithmetic_of(p), 0.8); },
                      .scratch = [](const Problem&) { return Expr(rt::kProductScratchBytes); },
                      .use = use,
                      .entry = groups ? "grouped_matmul" : "matmul",
                      .header = "gemm/gemm.h",
                      .write = write});
    }
  }
  return rows;
}

}  // namespace symtrace
