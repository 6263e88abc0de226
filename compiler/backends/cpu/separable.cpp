#include "compiler/backends/cpu/separable.h"

#include <algorithm>
#include <utility>

#include "compiler/backends/convolution_shape.h"
#include "runtime/kernels/conv/conv.h"

namespace symtrace {
namespace {

bool treats_rows_alike(const LoopNest& epilogue) {
  return std::none_of(epilogue.nodes.begin(), epilogue.nodes.end(), [&](const LoopNode& node) {
    return node.expr.mentions(epilogue.loops[0].counter);
  });
}

void merge(const std::vector<Step*>& parts, const KernelRow& row) {
  Step merged{.selection = {.row = &row}};
  std::vector<const Operation*> operations;
  for (Step* each : parts) {
    const Step part = std::exchange(*each, {});
    operations = joined(std::move(operations), part.kernel().operations);
    merged.kernels.push_back(part.kernel());
    merged.merged_rows.push_back(part.row());
    merged.reads = joined(std::move(merged.reads), part.reads);
    merged.operations = merged.operations + part.operations;
    merged.scratch_bytes = max(merged.scratch_bytes, part.scratch_bytes);
    merged.selection.cost.cycles += part.selection.cost.cycles;
    merged.unfused = part.unfused;
  }
  merged.scratch_bytes = merged.scratch_bytes + rt::kSeparableScratchBytes;
  merged.description = describe(operations);
  *parts.back() = std::move(merged);
}

}  // namespace

void merge_separable(const Assignment& assignment, const std::vector<Value>& results,
                     const std::vector<Value>& aliases, std::span<const KernelRow> rows,
                     Schedule& schedule) {
  const Trace& trace = assignment.trace;
  std::multiset<Value> reads(assignment.needed.begin(), assignment.needed.end());
  for (const Value alias : aliases) {
    reads.insert(trace.producer(alias)->operands[0]);
  }
  std::map<Value, Step*> depthwise;
  std::map<Value, Step*> products;
  std::map<Value, Step*> readers;  // the pointwise products, by their image
  for (const Value result : results) {
    Step& step = schedule.steps.at(result);
    reads.insert(step.reads.begin(), step.reads.end());
    if (step.row()->separable_part == SeparablePart::Depthwise) {
      depthwise[result] = &step;
    } else if (step.row()->separable_part == SeparablePart::Product) {
      const ConvolutionShape shape(trace, *step.kernel().library_call);
      products[result] = &step;
      readers[step.kernel().operands[0].buffer] = shape.is_pointwise() ? &step : nullptr;
    }
  }
  std::set<const Step*> taken;
  const auto feeds = [&](const Step* from, const Step* to) {
    if (from == nullptr || to == nullptr || taken.contains(from)) {
      return false;
    }
    const Kernel& first = from->kernel();
    return reads.count(first.result) == 1 && treats_rows_alike(first.nests[0]) &&
           trace.type(first.result).dtype == DType::F32 &&
           trace.type(first.library_call->results[0]) ==
               trace.type(to->kernel().library_call->operands[0]);
  };
  const KernelRow& row = *std::find_if(rows.begin(), rows.end(), [](const KernelRow& each) {
    return each.pattern == Pattern::Separable;
  });
  for (const auto& [result, middle] : depthwise) {
    std::vector<Step*> parts = {middle};
    if (Step* before = products[middle->kernel().operands[0].buffer]; feeds(before, middle)) {
      parts.insert(parts.begin(), before);
    }
    if (Step* after = readers[result]; feeds(middle, after)) {
      parts.push_back(after);
    }
    if (parts.size() > 1) {
      taken.insert(parts.begin(), parts.end());
      merge(parts, row);
    }
  }
}

}  // namespace symtrace
