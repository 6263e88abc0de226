// The rows of runtime/kernels/sort.
#include <cmath>

#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "runtime/kernels/sort/sort.h"

namespace symtrace {
namespace {

/// An ArgSort is a Sort that gives only the positions.
prim::Sort as_sort(const Operation& operation) {
  const auto* order = operation.as<prim::ArgSort>();
  return order != nullptr ? prim::Sort{order->descending, 0, order->count}
                          : *operation.as<prim::Sort>();
}

Cost sort_cost(const Problem& problem) {
  constexpr double kVectorPasses = 24;
  constexpr double kCyclesPerPlace = 40;
  return {0, kVectorPasses * problem.estimate(problem.operand(0).count()) / problem.lanes() +
                 kCyclesPerPlace * problem.estimate(problem.result().count())};
}

Expr sort_scratch(const Problem& problem) {
  using Needs = rt::SortScratch;
  const Expr length = problem.operand(0).shape.back();
  const Expr key_bytes = rt::size_of(problem.operand(0).dtype) == 8
                             ? Expr(8)
                             : select(less(Needs::kLongestNarrow, length), 8, 4);
  return Needs::kFixed + Needs::kPerElement * key_bytes * length;
}

void write_sort(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const prim::Sort sort = as_sort(call.operation());
  const TensorType& input = call.operand(0);
  const bool has_values = call.operation().is<prim::Sort>();
  call.field("values", has_values ? call.result_pointer(0) : "nullptr")
      .field("positions", call.result_pointer(has_values ? 1 : 0))
      .field("input", call.pointer(0))
      .field("rows", product(sublist(input.shape, 0, -1)))
      .field("length", input.shape.back())
      .field("first", sort.first)
      .field("count", sort.count)
      .flag("descending", sort.descending)
      .call(fmt::format("{}<{}>", step.row()->entry, HostCode::storage(input.dtype)));
}

Cost search_cost(const Problem& problem) {
  constexpr double kCyclesPerProbe = 1.5;
  const double probes = std::log2(problem.estimate(problem.operand(0).shape.back())) + 1;
  return {0, kCyclesPerProbe * probes * problem.estimate(problem.result().count())};
}

void write_search(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const TensorType& sorted = call.operand(0);
  const TensorType& values = call.operand(1);
  call.field("result", call.result_pointer())
      .field("sorted", call.pointer(0))
      .field("values", call.pointer(1))
      .field("rows", product(sublist(sorted.shape, 0, -1)))
      .field("length", sorted.shape.back())
      .field("count", sorted.rank() == 1 ? values.count() : values.shape.back())
      .flag("counts_equal", call.operation().as<prim::Search>()->counts_equal)
      .call(fmt::format("{}<{}>", step.row()->entry, HostCode::storage(sorted.dtype)));
}

}  // namespace

KernelRows ordering_rows() {
  return {{.name = "sort",
           .pattern = Pattern::Sort,
           .types = kAllTypes,
           .cost = sort_cost,
           .scratch = sort_scratch,
           .entry = "sort",
           .header = "sort/sort.h",
           .write = write_sort},
          {.name = "search",
           .pattern = Pattern::Search,
           .types = kAllTypes,
           .cost = search_cost,
           .entry = "search",
           .header = "sort/sort.h",
           .write = write_search}};
}

}  // namespace symtrace
