#include "compiler/plan/loop_faults.h"

#include <algorithm>

#include "compiler/plan/loop_schedule.h"
#include "compiler/plan/thread_plan.h"
#include "compiler/trace/quantized.h"

namespace symtrace {
namespace {

using Fault = std::optional<std::string>;
using Kind = LoopNode::Kind;

/// Tiles and arrays live on a worker's stack.
constexpr double kMostStackBytes = 512 * 1024;

bool are_same(const std::vector<Loop>& a, const std::vector<Loop>& b) {
  return std::ranges::equal(a, b, [](const Loop& left, const Loop& right) {
    return left.counter == right.counter && left.extent == right.extent;
  });
}

std::vector<Loop> with(std::vector<Loop> loops, const std::optional<Loop>& last) {
  return last ? joined(std::move(loops), {*last}) : loops;
}

bool is_kind(const LoopNest& nest, size_t node, Kind kind) {
  return node < nest.nodes.size() && nest.nodes[node].kind == kind;
}

Fault fault_in_loops(const LoopSchedule& schedule, const LoopNest& nest) {
  const LoopNest& own = schedule.nest;
  if (!are_same(with(with(schedule.outer, schedule.rows), schedule.inner), own.loops)) {
    return "its outer loops, rows and vector loop are not the loops of its nest";
  }
  if (own.output != nest.output || own.inputs() != nest.inputs()) {
    return "it reads or writes other buffers than its kernel";
  }
  if (product(extents_of(own.loops)) != product(extents_of(nest.loops))) {
    return fmt::format("it stores {} elements, and not {}",
                       to_string(product(extents_of(own.loops))),
                       to_string(product(extents_of(nest.loops))));
  }
  if ((schedule.rows || schedule.chunk != 0) && !schedule.inner) {
    return "it has rows or chunks, but no vector loop";
  }
  if (schedule.row_block < 0 || (schedule.row_block != 0 && !schedule.rows)) {
    return fmt::format("it cannot cut its rows into blocks of {}", schedule.row_block);
  }
  if (schedule.chunk < 0 || schedule.chunk % kMostLanes != 0) {
    return fmt::format("a chunk of {} is not whole vectors", schedule.chunk);
  }
  if (schedule.prefetches_next_chunk && (!schedule.rows || schedule.chunk == 0)) {
    return "it prefetches the next chunk of its rows, but has none";
  }
  return std::nullopt;
}

Fault fault_in_tiles(const LoopSchedule& schedule) {
  const LoopNest& nest = schedule.nest;
  if ((schedule.transposes_output || !schedule.transposed.empty()) &&
      (schedule.row_block == 0 || schedule.chunk == 0)) {
    return "a tile needs blocks of rows, and chunks";
  }
  const auto is_crosswise = [&](Expr offset) {
    return nest.stride(offset, schedule.rows->counter) == Expr(1) &&
           nest.stride(offset, schedule.inner->counter);
  };
  double column_bytes = 0;
  const auto rows = static_cast<double>(schedule.row_block);
  for (const size_t load : schedule.transposed) {
    if (!is_kind(nest, load, Kind::Load) || nest.reduction_around(load) ||
        !is_crosswise(nest.nodes[load].expr)) {
      return "it transposes what is not a load along its rows";
    }
    column_bytes += rows * rt::size_of(nest.nodes[load].dtype);
  }
  if (schedule.transposes_output) {
    if (!is_crosswise(nest.output_offset)) {
      return "it transposes a result that does not lie along its rows";
    }
    column_bytes += rows * rt::size_of(nest.nodes[nest.result].dtype);
  }
  for (const size_t node : schedule.by_columns) {
    if (schedule.chunk == 0 || node >= nest.nodes.size() || nest.reduction_around(node) ||
        !nest.nodes[node].varies_with(schedule.inner->counter)) {
      return "it keeps an array of what has no value for each column of a chunk";
    }
    column_bytes += rt::size_of(nest.nodes[node].dtype);
  }
  const double bytes = column_bytes * static_cast<double>(schedule.chunk);
  return bytes > kMostStackBytes
             ? Fault(fmt::format("its tiles and arrays take {:.0f} bytes of the stack", bytes))
             : std::nullopt;
}

Fault fault_in_access(const LoopSchedule& schedule, size_t load, const Loop& loop) {
  const auto found = schedule.accesses.find(load);
  if (found == schedule.accesses.end()) {
    return "it does not say how to load a vector";
  }
  const LaneAccess& access = found->second;
  const Expr offset = schedule.nest.nodes[load].expr;
  const std::optional<Expr> stride = schedule.nest.stride(offset, loop.counter);
  const bool holds =
      stride ? access.stride == stride
             : access.condition != 1 && !schedule.nest.depends_on_data(offset, loop.counter);
  return access.stride && !holds ? Fault(fmt::format("the lanes at {} are not {} apart",
                                                     to_string(offset), to_string(*access.stride)))
                                 : std::nullopt;
}

Fault fault_in_vectors(const LoopSchedule& schedule) {
  const LoopNest& nest = schedule.nest;
  for (const size_t node : schedule.across_lanes) {
    if (!is_kind(nest, node, Kind::Reduce) || nest.nodes[node].loops.empty()) {
      return "it reduces across lanes what is no reduction";
    }
  }
  for (size_t node = 0; node < nest.nodes.size(); ++node) {
    const std::optional<Loop> loop = schedule.vector_loop_of(node);
    if (loop && schedule.across_lanes.contains(node)) {
      return "a reduction has vectors along two loops";
    }
    if (loop && is_kind(nest, node, Kind::Load)) {
      if (Fault fault = fault_in_access(schedule, node, *loop)) {
        return fault;
      }
    }
  }
  return std::nullopt;
}

Fault fault_in_teams(const ThreadPlan& plan, const LoopNest& nest) {
  if (!plan.uses_teams) {
    return plan.shared.empty() ? std::nullopt : Fault("it shares a reduction, but has no teams");
  }
  if (plan.launch) {
    return "its teams cannot run in one kernel with other nests";
  }
  for (const size_t node : plan.shared) {
    if (!is_kind(nest, node, Kind::Reduce) || nest.reduction_around(node) ||
        (plan.inner && nest.nodes[node].varies_with(plan.inner->counter))) {
      return "a team shares what is not one reduction for all its members";
    }
  }
  return std::nullopt;
}

Fault fault_in_wide_form(const ThreadPlan& plan, const LoopNest& nest) {
  std::vector<Expr> divided;  // the counters that threads divide among them
  if (plan.inner) {
    divided.push_back(plan.inner->counter);
  }
  for (const size_t node : plan.shared) {
    divided.push_back(nest.nodes[node].loops.back().counter);
  }
  for (const Expr counter : plan.wide_loops) {
    if (std::ranges::count(divided, counter) == 0) {
      return "it widens a loop that its threads do not divide";
    }
  }
  const auto is_consecutive = [&](Expr offset) {
    return std::ranges::any_of(
        plan.wide_loops, [&](Expr counter) { return nest.stride(offset, counter) == Expr(1); });
  };
  for (const size_t load : plan.wide_loads) {
    if (!is_kind(nest, load, Kind::Load) || !is_consecutive(nest.nodes[load].expr)) {
      return "it loads together elements that are not neighbours";
    }
  }
  if (plan.stores_wide && !is_consecutive(nest.output_offset)) {
    return "it stores together elements that are not neighbours";
  }
  return std::nullopt;
}

/// Whether the units of the loops are, in order, the rows of a matrix.
bool fills_rows(const LoopSchedule& loops, const Shape& matrix) {
  if (!loops.inner || loops.rows || loops.chunk != 0 || loops.inner->extent != matrix[1]) {
    return false;
  }
  Expr row = 0;
  for (const Loop& loop : loops.outer) {
    row = row * loop.extent + loop.counter;
  }
  return product(loops.unit_extents()) == matrix[0] &&
         loops.nest.output_offset == row * matrix[1] + loops.inner->counter;
}

}  // namespace

Fault fault_in(const LoopSchedule& schedule, const LoopNest& nest) {
  Fault fault = fault_in_loops(schedule, nest);
  fault = fault ? fault : fault_in_tiles(schedule);
  return fault ? fault : fault_in_vectors(schedule);
}

Fault fault_in(const ThreadPlan& plan, const LoopNest& nest) {
  if (!are_same(with(plan.outer, plan.inner), nest.loops)) {
    return "its outer and inner loops are not the loops of its nest";
  }
  if (!plan.uses_teams && !plan.inner && !plan.outer.empty()) {
    return "it has neither teams nor an inner loop";
  }
  const Fault fault = fault_in_teams(plan, nest);
  return fault ? fault : fault_in_wide_form(plan, nest);
}

Fault fault_in_rounding(const Trace& trace, const Step& step) {
  const ScheduledKernel& maker = step.kernel();
  const StridedView& view = step.rounding->operands[0];
  const Operation& quantize = *step.rounding->library_call;
  const Shape& shape = trace.type(quantize.operands[0]).shape;
  const auto* to_bytes = quantize.as<prim::RoundToBytes>();
  if (to_bytes != nullptr ? step.row()->pattern != Pattern::ByteConvolution
                          : !step.row()->takes_rounding) {
    return fmt::format("{} does not round its result", step.row()->name);
  }
  if (step.kernels.size() != 1 || maker.nests.size() != 1 || step.overwrites || view.offset != 0 ||
      view.strides != dense_strides(shape) || trace.type(maker.result).count() != product(shape)) {
    return "it does not store in one pass just what is to be rounded";
  }
  if (to_bytes != nullptr) {
    return !to_bytes->notes_faint && maker.nests[0].loops[1].extent == shape.back() &&
                   trace.type(quantize.results[0]).shape == shape
               ? std::nullopt
               : Fault("its blocks are not parts of the image of bytes");
  }
  if (maker.library_call == nullptr) {
    return fills_rows(*maker.loops[0], shape)
               ? std::nullopt
               : Fault("its units of work are not the rows that are to be rounded");
  }
  // The blocks of a product of integers start at every largest group.
  return maker.nests[0].loops[1].extent == shape[1] &&
                 rt::kLargestGroup % quantize.as<prim::Quantize>()->group == 0
             ? std::nullopt
             : Fault("its blocks split the groups that are to be rounded");
}

}  // namespace symtrace
