// The rows for sequences that lie end to end, and each have a state or an adapter of their own.
#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "runtime/kernels/gemm/gemm.h"
#include "runtime/kernels/recurrence/recurrence.h"

namespace symtrace {
namespace {

void write_recurrence(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const auto& recurrence = *call.operation().as<prim::Recurrence>();
  const Shape& states = call.operand(0).shape;
  const Shape& queries = call.operand(3).shape;
  call.field("rows", queries[0]).field("sequences", call.operand(1).shape[0]);
  call.field("slots", states[0]).field("heads", states[1]).field("groups", queries[1]);
  call.field("depth", states[2]).field("width", states[3]);
  size_t index = 0;
  for (const char* name : {"states", "sources", "starts", "queries", "keys", "values", "decays"}) {
    call.field(name, call.pointer(index++));
  }
  call.field("rates", recurrence.has_rates ? call.pointer(index) : "nullptr");
  call.field("strengths", recurrence.corrects ? call.pointer(index) : "nullptr");
  call.field("result", call.result_pointer());
  call.call(step.selection);
}

Cost recurrence_cost(const Problem& problem) {
  const auto& recurrence = *problem.operation.as<prim::Recurrence>();
  const Expr elements = problem.operand(5).count() * problem.operand(0).shape[2];
  return problem.at_share((recurrence.corrects ? 7 : 5) * elements,
                          recurrence.has_rates ? 0.15 : 0.6);
}

void write_store(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const Shape& table = call.operand(0).shape;
  call.field("slots", table[0]).field("count", call.operand(1).shape[0]);
  call.field("width", product(sublist(table, 1)));
  call.field("table", call.pointer(0)).field("rows", call.pointer(1));
  call.field("targets", call.pointer(2)).field("result", call.result_pointer());
  call.call(step.selection);
}

void write_picked(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  call.field("rows", call.result().shape[0]).field("depth", call.operand(0).shape[1]);
  call.field("columns", call.result().shape[1]).field("sequences", call.operand(3).shape[0]);
  call.field("pool_size", call.operand(1).shape[0]);
  call.field("left", call.pointer(0)).field("pool", call.pointer(1));
  call.field("starts", call.pointer(2)).field("picks", call.pointer(3));
  call.field("result", call.result_pointer());
  call.call(step.selection);
}

}  // namespace

KernelRows sequence_rows() {
  return {{.name = "state.scan",
           .pattern = Pattern::Recurrence,
           .types = {DType::F32},
           .cost = recurrence_cost,
           .scratch =
               [](const Problem& p) { return 4 * rt::kMostStateColumns * p.operand(0).shape[2]; },
           .entry = "recurrence",
           .header = "recurrence/recurrence.h",
           .write = write_recurrence},
          {.name = "state.store",
           .pattern = Pattern::StoreRows,
           .types = {DType::F32},
           .cost =
               [](const Problem& p) {
                 return Cost{0, p.estimate(p.operand(1).count()) / 4};
               },
           .may_overwrite = true,
           .entry = "store_rows",
           .header = "recurrence/recurrence.h",
           .write = write_store},
          {.name = "gemm.picked",
           .pattern = Pattern::PickedProduct,
           .types = {DType::F32},
           .cost =
               [](const Problem& p) {
                 return Cost{0, p.estimate(p.result().count())};
               },
           .scratch = [](const Problem& /*p*/) { return Expr(rt::kProductScratchBytes); },
           .entry = "picked_product",
           .header = "gemm/picked.h",
           .write = write_picked}};
}

}  // namespace symtrace
