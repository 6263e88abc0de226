#include "compiler/backends/cpu/roundings.h"

#include "compiler/backends/cpu/vector_choices.h"
#include "compiler/plan/loop_faults.h"

namespace symtrace {
namespace {

/// `maker`, doing the work of `quantize` too, if it can.
std::optional<Step> with_rounding(const Assignment& assignment, Step maker, const Step& quantize) {
  if (maker.row() == nullptr) {
    return std::nullopt;
  }
  const bool makes_bytes = quantize.row()->pattern == Pattern::RoundToBytes;
  if (makes_bytes ? maker.row()->pattern != Pattern::ByteConvolution
                  : !maker.row()->takes_rounding) {
    return std::nullopt;
  }
  maker.rounding = quantize.kernel();
  // Whether it can depends on its loops, so they are settled here.
  schedule_nests(assignment.trace, assignment.facts, maker.kernels.back());
  if (fault_in_rounding(assignment.trace, maker)) {
    return std::nullopt;
  }
  maker.merged_rows.push_back(quantize.row());
  maker.reads = joined(std::move(maker.reads), quantize.reads);
  maker.selection.cost.cycles += quantize.selection.cost.cycles;
  maker.unfused = quantize.unfused;
  return maker;
}

}  // namespace

void merge_roundings(const Assignment& assignment, Schedule& schedule) {
  std::unordered_set<Value> read;
  for (const Value value : assignment.needed) {
    read.insert(schedule.storage_of(value));
  }
  std::unordered_multiset<Value> all_reads(read.begin(), read.end());
  for (const auto& [result, step] : schedule.steps) {
    for (const Value value : step.reads) {
      all_reads.insert(schedule.storage_of(value));
    }
  }
  std::unordered_map<Value, Step*> makers;
  for (const Operation* operation : assignment.operations) {
    const auto* entry = schedule.step_at(*operation);
    if (entry == nullptr || !entry->second.has_code()) {
      continue;
    }
    Step& step = schedule.steps.at(entry->first);
    const auto maker = operation->is<prim::Quantize, prim::RoundToBytes>()
                           ? makers.find(schedule.storage_of(step.kernel().operands[0].buffer))
                           : makers.end();
    // What is rounded to an image of bytes is never stored, so no later step may read it either.
    const bool is_free = maker != makers.end() && !read.contains(maker->first) &&
                         (operation->is<prim::Quantize>() || all_reads.count(maker->first) == 1);
    std::optional<Step> merged =
        is_free ? with_rounding(assignment, *maker->second, step) : std::nullopt;
    if (merged) {
      *maker->second = {};
      step = std::move(*merged);
    } else {
      makers[entry->first] = &step;
    }
    for (const Value value : step.reads) {
      read.insert(schedule.storage_of(value));
    }
  }
}

}  // namespace symtrace
