#include "compiler/backends/cpu/loop_cost.h"

#include <algorithm>
#include <cmath>

#include "compiler/backends/cpu/lane_access.h"

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

/// Sides up to this length are transposed by interleaving, and not in squares.
constexpr int64_t kLongestInterleaved = 4;

class CostModel {
 public:
  CostModel(const Trace& trace, const LoopSchedule& schedule)
      : trace_(trace), schedule_(schedule), nest_(schedule.nest) {}

  double total() const {
    constexpr double kUnitCost = 12;
    constexpr double kRowCost = 3;
    const Expr units = product(schedule_.unit_extents());
    double cycles =
        kUnitCost * trace_.estimate(units) + kRowCost * runs(false, true) + store_cost();
    for (size_t index = 0; index < nest_.nodes.size(); ++index) {
      cycles += node_cost(index);
    }
    // Few units leave threads idle.
    return cycles * (1 + 1 / std::max(modest_estimate(trace_, units), 1.0));
  }

 private:
  double vectors_in(const Loop& loop) const {
    return std::ceil(trace_.estimate(loop.extent) / kMostLanes);
  }

  /// How often a statement runs that is outside every reduction.
  double runs(bool in_inner, bool in_rows) const {
    double count = 1;
    for (const Loop& loop : schedule_.outer) {
      count *= trace_.estimate(loop.extent);
    }
    const auto pieces = [&](const Loop& loop, int64_t piece) {
      return piece == 0 ? 1 : std::ceil(trace_.estimate(loop.extent) / static_cast<double>(piece));
    };
    if (const std::optional<Loop>& rows = schedule_.rows) {
      count *= in_rows ? trace_.estimate(rows->extent) : pieces(*rows, schedule_.row_block);
    }
    if (const std::optional<Loop>& inner = schedule_.inner) {
      count *= in_inner ? vectors_in(*inner) : pieces(*inner, schedule_.chunk);
    }
    return count;
  }

  /// Of a vector that goes through a tile. `stride` is the buffer's, along the inner loop.
  double transposition_cost(Expr stride) const {
    constexpr double kSquareCost = 5;
    const Expr rows = schedule_.rows->extent;
    if (stride == rows && trace_.estimate(rows) <= kLongestInterleaved) {
      return 3;
    }
    return 1 + kSquareCost * kMostLanes * vectors_in(*schedule_.rows) /
                   std::max(trace_.estimate(rows), 1.0);
  }

  double load_cost(size_t index, const Loop& loop) const {
    constexpr double kGatherCost = 24;
    constexpr double kTestCost = 5;
    const Expr offset = nest_.nodes[index].expr;
    const LaneAccess access = lane_access(trace_, nest_, offset, loop);
    if (schedule_.transposed.contains(index)) {
      return transposition_cost(*access.stride);
    }
    if (!access.stride) {
      return kGatherCost + static_cast<double>(offset.length());
    }
    // Lanes that are a cache line or more apart each wait for their own.
    const double strided =
        kGatherCost * (std::abs(trace_.estimate(*access.stride)) < kMostLanes ? 1 : 2);
    const double plain = access.is_shuffled() ? 2 * std::abs(*access.stride->number())
                         : access.stride == 1 || access.stride == 0 ? 1
                                                                    : strided;
    return plain + (access.condition == 1 ? 0 : kTestCost + 2 * kGatherCost * access.misses);
  }

  double store_cost() const {
    constexpr double kScatterCost = 32;
    if (!schedule_.inner) {
      return runs(true, true);
    }
    const std::optional<Expr> stride = nest_.stride(nest_.output_offset, schedule_.inner->counter);
    const double each = schedule_.transposes_output ? 1 + transposition_cost(*stride)
                                                    : (stride == Expr(1) ? 1 : kScatterCost);
    return each * runs(true, true);
  }

  double node_cost(size_t index) const {
    constexpr double kAcrossLanesCost = 16;
    const LoopNode& node = nest_.nodes[index];
    const auto is_in_inner = [&](const LoopNode& each) {
      return schedule_.inner && each.varies_with(schedule_.inner->counter);
    };
    std::optional<Loop> vector_loop = is_in_inner(node) ? schedule_.inner : std::nullopt;
    double repeats = 1;
    size_t top = index;
    for (auto around = nest_.reduction_around(top); around; around = nest_.reduction_around(top)) {
      const LoopNode& reduction = nest_.nodes[*around];
      const Loop& last = reduction.loops.back();
      const bool across = !is_in_inner(reduction) && nest_.nodes[top].varies_with(last.counter) &&
                          is_worth_vectors(trace_, last);
      vector_loop = across && top == index ? last : vector_loop;
      repeats *= trace_.estimate(product(extents_of(sublist(reduction.loops, 0, -1)))) *
                 (across ? vectors_in(last) : trace_.estimate(last.extent));
      top = *around;
    }
    double each = cost_of(node);
    if (node.kind == Kind::Load && vector_loop) {
      each = load_cost(index, *vector_loop);
    } else if (node.kind == Kind::Reduce && !is_in_inner(node)) {
      each = kAcrossLanesCost;
    } else if (node.kind == Kind::Scalar) {
      each = node.expr.is_static() ? 0 : static_cast<double>(node.expr.length());
    }
    const LoopNode& outermost = nest_.nodes[top];
    const bool in_rows = (schedule_.rows && outermost.varies_with(schedule_.rows->counter)) ||
                         (is_in_inner(outermost) && !schedule_.by_columns.contains(top));
    return each * repeats * runs(is_in_inner(outermost), in_rows);
  }

  const Trace& trace_;
  const LoopSchedule& schedule_;
  const LoopNest& nest_;
};

}  // namespace

double estimated_cycles(const Trace& trace, const LoopSchedule& schedule) {
  return CostModel(trace, schedule).total();
}

}  // namespace symtrace
