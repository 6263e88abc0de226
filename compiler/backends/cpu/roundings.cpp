#include "compiler/backends/cpu/roundings.h"

#include <utility>

#include "compiler/trace/quantized.h"

namespace symtrace {
namespace {

const TensorType& source_of(const Trace& trace, const Kernel& rounding) {
  return trace.type(rounding.library_call->operands[0]);
}

bool can_round(const Assignment& assignment, const Step& maker, const Kernel& rounding) {
  const Trace& trace = assignment.trace;
  const Shape& shape = source_of(trace, rounding).shape;
  if (maker.kernels.size() != 1 || maker.kernel().nests.size() != 1 || maker.overwrites ||
      rounding.operands[0].offset != 0 || rounding.operands[0].strides != dense_strides(shape) ||
      trace.type(maker.kernel().result).count() != product(shape)) {
    return false;
  }
  const Operation* product = maker.kernel().library_call;
  if (product == nullptr) {
    return fills_rows(trace, schedule_loops(trace, assignment.facts, maker.kernel().nests[0]),
                      rounding);
  }
  // The blocks of a product of integers start at every largest group.
  return product->is<prim::QuantizedMatMul, prim::QuantizedConvolution>() &&
         trace.type(product->operands[0]).dtype == DType::U8 &&
         trace.type(product->results[0]).shape.back() == shape[1] &&
         rt::kLargestGroup % rounding.library_call->as<prim::Quantize>()->group == 0;
}

}  // namespace

bool fills_rows(const Trace& trace, const LoopSchedule& loops, const Kernel& rounding) {
  const Shape& shape = source_of(trace, rounding).shape;
  if (!loops.inner || loops.rows || loops.chunk != 0 || loops.inner->extent != shape[1]) {
    return false;
  }
  Expr row = 0;
  for (const Loop& loop : loops.outer) {
    row = row * loop.extent + loop.counter;
  }
  return product(loops.unit_extents()) == shape[0] &&
         loops.nest.output_offset == row * shape[1] + loops.inner->counter;
}

void merge_roundings(const Assignment& assignment, Schedule& schedule) {
  std::unordered_set<Value> read;
  for (const Value value : assignment.needed) {
    read.insert(schedule.storage_of(value));
  }
  std::unordered_map<Value, Step*> makers;
  for (const Operation* operation : assignment.operations) {
    const auto* entry = schedule.step_at(*operation);
    if (entry == nullptr || !entry->second.has_code()) {
      continue;
    }
    Step& step = schedule.steps.at(entry->first);
    const auto maker = operation->is<prim::Quantize>()
                           ? makers.find(schedule.storage_of(step.kernel().operands[0].buffer))
                           : makers.end();
    if (maker != makers.end() && !read.contains(maker->first) &&
        can_round(assignment, *maker->second, step.kernel())) {
      Step merged = std::exchange(*maker->second, {});
      merged.rounding = step.kernel();
      merged.reads = joined(std::move(merged.reads), step.reads);
      merged.selection.cost.cycles += step.selection.cost.cycles;
      merged.unfused = step.unfused;
      step = std::move(merged);
    } else {
      makers[entry->first] = &step;
    }
    for (const Value value : step.reads) {
      read.insert(schedule.storage_of(value));
    }
  }
}

}  // namespace symtrace
