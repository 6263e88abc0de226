#include "compiler/backends/cpu/vector_choices.h"

#include <algorithm>

#include "compiler/backends/cpu/lane_access.h"
#include "compiler/backends/cpu/loop_schedule.h"

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

/// The processor does not foresee reads in the order that data dictates. Where they stay within a
/// row that is no longer than the loop, the loop asks for the next row as it goes.
std::optional<Expr> in_next_row(const Trace& trace, const LoopNest& nest, Expr offset,
                                const Loop& loop) {
  if (nest.loops.size() < 2 || !nest.depends_on_data(offset, loop.counter)) {
    return std::nullopt;
  }
  const Expr base = shared_by_lanes(nest, offset, loop);
  const std::optional<Expr> row = nest.stride(base, nest.loops[nest.loops.size() - 2].counter);
  return row && *row != 0 && trace.estimate(*row) <= trace.estimate(loop.extent)
             ? std::optional(base + *row + loop.counter)
             : std::nullopt;
}

/// A reduction by columns reads a short stretch of each row, and the processor starts to guess anew
/// in each.
std::optional<Expr> in_later_row(const LoopSchedule& schedule, size_t load) {
  constexpr int64_t kRowsAhead = 2;
  const LoopNest& nest = schedule.nest;
  const std::optional<size_t> reduction = nest.reduction_around(load);
  if (!reduction || !schedule.by_columns.contains(*reduction) ||
      schedule.accesses.at(load).stride != Expr(1) || !nest.sources_of(nest.nodes[load]).empty()) {
    return std::nullopt;
  }
  const Expr row = nest.nodes[*reduction].loops.back().counter;
  const Expr offset = nest.nodes[load].expr;
  return offset.mentions(row) ? std::optional(substitute(offset, row, row + kRowsAhead))
                              : std::nullopt;
}

void choose_vectors(const Trace& trace, LoopSchedule& schedule) {
  const LoopNest& nest = schedule.nest;
  // Backwards, since a reduction comes after the nodes in its loops.
  for (size_t index = nest.nodes.size(); index-- > 0;) {
    const LoopNode& node = nest.nodes[index];
    const std::optional<Loop> loop = schedule.vector_loop_of(index);
    if (node.kind == Kind::Reduce && !loop && is_worth_vectors(trace, node.loops.back())) {
      schedule.across_lanes.insert(index);
    } else if (node.kind == Kind::Load && loop) {
      schedule.accesses[index] = lane_access(trace, nest, node.expr, *loop);
      if (const std::optional<Expr> ahead = in_next_row(trace, nest, node.expr, *loop)) {
        schedule.prefetches[index] = *ahead;
      } else if (const std::optional<Expr> later = in_later_row(schedule, index)) {
        schedule.prefetches[index] = *later;
      }
    }
  }
  // The rows of a unit are more streams than the processor follows by itself.
  schedule.prefetches_next_chunk =
      schedule.rows && schedule.chunk != 0 && !schedule.is_transposed_copy() &&
      trace.estimate(schedule.inner->extent) > static_cast<double>(schedule.chunk);
}

/// How often one unit may run these loops, at most.
double most_trips(const Facts& facts, const LoopSchedule& schedule,
                  const std::vector<Loop>& loops) {
  double trips = 1;
  for (const Loop& loop : loops) {
    const auto is = [&](const Loop& other) { return other.counter == loop.counter; };
    int64_t most = facts.range(loop.extent).high;
    if (std::ranges::any_of(schedule.outer, is)) {
      most = 1;
    } else if (schedule.row_block != 0 && is(*schedule.rows)) {
      most = std::min(most, schedule.row_block);
    } else if (schedule.chunk != 0 && is(*schedule.inner)) {
      most = std::min(most, schedule.chunk);
    }
    trips *= static_cast<double>(most);
  }
  return trips;
}

void choose_paced(const Facts& facts, LoopSchedule& schedule) {
  constexpr double kMostTripsUnpaced = 1 << 23;  // some milliseconds
  const LoopNest& nest = schedule.nest;
  for (size_t index = 0; index < nest.nodes.size(); ++index) {
    const LoopNode& node = nest.nodes[index];
    if (node.kind == Kind::Reduce &&
        most_trips(facts, schedule, joined(schedule.loops_around(index), node.loops)) >
            kMostTripsUnpaced) {
      schedule.paced.insert(node.operands[0]);
    }
  }
  if (most_trips(facts, schedule, nest.loops) > kMostTripsUnpaced) {
    schedule.paced.insert(nest.result);
  }
}

}  // namespace

void schedule_nests(const Trace& trace, const Facts& facts, ScheduledKernel& kernel) {
  const bool is_epilogue = kernel.library_call != nullptr;
  for (size_t index = kernel.loops.size(); index < kernel.nests.size(); ++index) {
    const LoopNest& nest = kernel.nests[index];
    LoopSchedule schedule =
        is_epilogue ? LoopSchedule{.nest = nest, .outer = {nest.loops[0]}, .inner = nest.loops[1]}
                    : schedule_loops(trace, facts, nest);
    choose_vectors(trace, schedule);
    if (!is_epilogue) {
      choose_paced(facts, schedule);
    }
    kernel.loops.push_back(std::make_shared<LoopSchedule>(std::move(schedule)));
  }
}

}  // namespace symtrace
