#include "compiler/backends/cpu/loop_schedule.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/backends/cpu/lane_access.h"
#include "compiler/backends/cpu/loop_cost.h"
#include "compiler/loops/reshaping.h"

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

/// Tiles and arrays live on the stack.
constexpr size_t kMostArrays = 8;
constexpr int64_t kTileElements = 4096;
constexpr int64_t kBytesOfAllTiles = 65536;
constexpr int64_t kLongestArray = 1024;

int64_t rounded_down(double value, int64_t multiple) {
  return std::max<int64_t>(static_cast<int64_t>(std::min(value, 0x1p40)) / multiple, 1) * multiple;
}

int64_t rounded_up(int64_t value, int64_t multiple) {
  return std::max<int64_t>((value + multiple - 1) / multiple, 1) * multiple;
}

/// Completes a schedule whose loops have been chosen.
class Arranger {
 public:
  Arranger(const Trace& trace, const Facts& facts, const LoopNest& nest)
      : trace_(trace), facts_(facts), nest_(nest) {}

  /// The loops are given by their place in the nest.
  LoopSchedule arrange(std::optional<size_t> inner, std::optional<size_t> rows = {},
                       bool cuts_rows = false) const {
    LoopSchedule schedule{.nest = nest_};
    for (size_t index = 0; index < nest_.loops.size(); ++index) {
      if (index != inner && index != rows) {
        schedule.outer.push_back(nest_.loops[index]);
      }
    }
    schedule.nest.loops = schedule.outer;
    schedule.nest.last_loop_is_inner = inner.has_value();
    if (rows) {
      schedule.rows = schedule.nest.loops.emplace_back(nest_.loops[*rows]);
    }
    if (!inner) {
      return schedule;
    }
    schedule.inner = schedule.nest.loops.emplace_back(nest_.loops[*inner]);
    if (cuts_rows) {
      find_transposed(schedule);
    }
    find_columns(schedule);
    if (schedule.transposes_output || !schedule.transposed.empty()) {
      cut_into_tiles(schedule);
    } else {
      schedule.chunk = schedule.by_columns.empty() ? plain_chunk(*schedule.inner)
                                                   : array_chunk(schedule, cuts_rows);
      schedule.row_block = cuts_rows ? row_block(schedule) : 0;
    }
    return schedule;
  }

 private:
  double length_of(const LoopNode& reduction) const {
    return trace_.estimate(product(extents_of(reduction.loops)));
  }

  /// For choices that cost little if a size that varies turns out small, and much otherwise.
  double generous_estimate(Expr extent) const {
    constexpr double kPlausible = 256;
    const auto most = static_cast<double>(facts_.range(extent).high);
    return std::max(trace_.estimate(extent), std::min(most, kPlausible));
  }

  /// The extent of a loop if it is proved to be at most `limit`, else `limit`.
  int64_t at_most(const Loop& loop, int64_t limit) const {
    return std::clamp<int64_t>(facts_.range(loop.extent).high, 1, limit);
  }

  void find_transposed(LoopSchedule& schedule) const {
    const auto is_crosswise = [&](Expr offset) {
      const std::optional<Expr> stride = nest_.stride(offset, schedule.inner->counter);
      return nest_.stride(offset, schedule.rows->counter) == Expr(1) && stride && *stride != 0 &&
             *stride != 1;
    };
    for (size_t index = 0; index < nest_.nodes.size(); ++index) {
      if (nest_.nodes[index].kind == Kind::Load && !nest_.reduction_around(index) &&
          is_crosswise(nest_.nodes[index].expr) && schedule.transposed.size() < kMostArrays) {
        schedule.transposed.insert(index);
      }
    }
    schedule.transposes_output = is_crosswise(nest_.output_offset);
  }

  void find_columns(LoopSchedule& schedule) const {
    constexpr double kShortestWalk = 32;
    const Loop& inner = *schedule.inner;
    std::vector<size_t> reductions;
    std::vector<size_t> shared;
    bool walks = false;
    bool is_shared_reduction = false;
    int indices_left = 4;  // their arrays are twice as large
    for (size_t index = 0; index < nest_.nodes.size(); ++index) {
      const LoopNode& node = nest_.nodes[index];
      if (!node.varies_with(inner.counter) || nest_.reduction_around(index)) {
        continue;
      }
      const bool in_rows = schedule.rows && node.varies_with(schedule.rows->counter);
      if (node.kind == Kind::Reduce) {
        reductions.push_back(index);
        walks = walks || std::min(generous_estimate(product(extents_of(node.loops))),
                                  generous_estimate(inner.extent)) >= kShortestWalk;
        is_shared_reduction = is_shared_reduction || (schedule.rows && !in_rows);
      } else if (!in_rows &&
                 (cost_of(node) > 1 ||
                  (node.kind == Kind::Load && nest_.stride(node.expr, inner.counter) != Expr(1)))) {
        shared.push_back(index);
      } else if (schedule.rows && !in_rows && node.kind == Kind::Scalar && node.symbol &&
                 indices_left-- > 0) {
        shared.push_back(index);
      }
    }
    if ((walks || is_shared_reduction) && reductions.size() <= kMostArrays) {
      schedule.by_columns.insert(reductions.begin(), reductions.end());
    }
    // Without rows, only the reductions that come after a node would repeat it.
    for (const size_t index : shared) {
      if ((schedule.rows || (walks && index < reductions.back())) &&
          schedule.by_columns.size() < 2 * kMostArrays) {
        schedule.by_columns.insert(index);
      }
    }
  }

  void cut_into_tiles(LoopSchedule& schedule) const {
    int64_t bytes = schedule.transposes_output ? rt::size_of(nest_.nodes[nest_.result].dtype) : 0;
    for (const size_t load : schedule.transposed) {
      bytes += rt::size_of(nest_.nodes[load].dtype);
    }
    const auto elements = static_cast<double>(
        std::min(kTileElements, kBytesOfAllTiles / std::max<int64_t>(bytes, 1)));
    const int64_t side = rounded_down(std::sqrt(elements), kMostLanes);
    const int64_t columns = rounded_up(at_most(*schedule.inner, kLongestArray), kMostLanes);
    schedule.row_block =
        at_most(*schedule.rows,
                std::max(side, rounded_down(elements / static_cast<double>(columns), kMostLanes)));
    schedule.chunk = std::min(
        columns, rounded_down(elements / static_cast<double>(schedule.row_block), kMostLanes));
  }

  int64_t plain_chunk(const Loop& inner) const {
    constexpr double kChunkElements = 4096;
    constexpr int64_t kLeastChunk = 64;
    double work = 1;
    for (const LoopNode& node : nest_.nodes) {
      if (node.kind == Kind::Reduce && !node.varies_with(inner.counter)) {
        return 0;  // each chunk would repeat the reduction
      }
      work *= length_of(node);
    }
    const int64_t chunk = rounded_down(kChunkElements / std::max(work, 1.0), kLeastChunk);
    return facts_.proves(less_equal(inner.extent, chunk)) ? 0 : chunk;
  }

  /// Long enough for the prefetcher, unless that leaves few units or the rows leave the cache.
  int64_t array_chunk(const LoopSchedule& schedule, bool cuts_rows) const {
    constexpr int64_t kShortest = 128;
    constexpr double kEnoughUnits = 16;
    constexpr double kCachedElements = 32768;
    const double rows = schedule.rows ? trace_.estimate(schedule.rows->extent) : 1;
    const double points = modest_estimate(trace_, product(extents_of(schedule.outer)));
    const double length =
        cuts_rows ? kLongestArray
                  : std::min(kCachedElements / std::max(rows, 1.0),
                             trace_.estimate(schedule.inner->extent) * points / kEnoughUnits);
    return rounded_up(
        at_most(*schedule.inner, std::min(rounded_down(length, kShortest), kLongestArray)),
        kMostLanes);
  }

  int64_t row_block(const LoopSchedule& schedule) const {
    constexpr double kBlockElements = 8192;
    const double extent = generous_estimate(schedule.inner->extent);
    const double columns =
        schedule.chunk == 0 ? extent : std::min(extent, static_cast<double>(schedule.chunk));
    return rounded_down(kBlockElements / std::max(columns, 1.0), 1);
  }

  const Trace& trace_;
  const Facts& facts_;
  const LoopNest& nest_;
};

/// Whether whole vectors of consecutive elements do everything, and nothing costly is repeated.
bool is_plain(const Trace& trace, const LoopSchedule& schedule) {
  constexpr double kLong = 64;
  if (!schedule.inner || trace.estimate(schedule.inner->extent) < kLong) {
    return schedule.nest.loops.empty();
  }
  const LoopNest& nest = schedule.nest;
  const Expr inner = schedule.inner->counter;
  return nest.stride(nest.output_offset, inner) == Expr(1) &&
         std::all_of(nest.nodes.begin(), nest.nodes.end(), [&](const LoopNode& node) {
           if (node.kind == Kind::Reduce) {
             return std::all_of(schedule.outer.begin(), schedule.outer.end(),
                                [&](const Loop& loop) { return node.varies_with(loop.counter); });
           }
           return node.kind != Kind::Load || !node.varies_with(inner) ||
                  nest.stride(node.expr, inner) == Expr(1);
         });
}

/// A batch is often 1, whatever the example's is. Vectors along it would then waste all but a lane.
bool may_be_batch(const Trace& trace, const LoopNest& nest, size_t loop) {
  constexpr double kLittleWork = 64;
  return loop + 1 < nest.loops.size() && !nest.loops[loop].extent.is_static() &&
         modest_estimate(trace, nest.loops[loop].extent) < kMostLanes / 2.0 &&
         trace.estimate(product(replaced(extents_of(nest.loops), static_cast<int>(loop), 1))) >
             kLittleWork;
}

/// Rows out of their order in memory cost more than the model knows, so they must bring something.
bool is_worth_rows(const LoopNest& nest, size_t rows, size_t inner) {
  const Expr counter = nest.loops[rows].counter;
  const auto is_along = [&](Expr offset) { return nest.stride(offset, counter) == Expr(1); };
  return rows + 1 == inner || is_along(nest.output_offset) ||
         std::any_of(nest.nodes.begin(), nest.nodes.end(), [&](const LoopNode& node) {
           const bool is_costly =
               node.kind == Kind::Reduce || cost_of(node) > 1 ||
               (node.kind == Kind::Load && !nest.stride(node.expr, nest.loops[inner].counter));
           return node.varies_with(counter) ? node.kind == Kind::Load && is_along(node.expr)
                                            : is_costly;
         });
}

/// Rows whose number varies may be all the work that there is to share among threads.
bool may_keep_whole(const LoopNest& nest, const Loop& rows) {
  return rows.extent.is_static() ||
         std::any_of(nest.nodes.begin(), nest.nodes.end(), [&](const LoopNode& node) {
           return node.kind == Kind::Reduce && !node.varies_with(rows.counter);
         });
}

/// The same nest with other loops.
std::vector<LoopNest> forms_of(const Facts& facts, const LoopNest& nest) {
  constexpr int64_t kLongestJoined = 64;
  std::vector<LoopNest> forms = {nest};
  if (std::optional<LoopNest> split = with_divisions_split(nest, facts)) {
    forms.push_back(std::move(*split));
  }
  if (!nest.loops.empty() && facts.range(nest.loops.back().extent).high <= kLongestJoined) {
    if (std::optional<LoopNest> one = with_last_loops_joined(nest)) {
      forms.push_back(std::move(*one));
    }
  }
  return forms;
}

/// Puts `node` before the one at `place`.
void insert_node(LoopSchedule& schedule, size_t place, LoopNode node) {
  const auto moved = [&](size_t index) { return index + (index >= place ? 1 : 0); };
  LoopNest& nest = schedule.nest;
  for (LoopNode& each : nest.nodes) {
    std::ranges::transform(each.operands, each.operands.begin(), moved);
  }
  nest.result = moved(nest.result);
  for (std::set<size_t>* indices : {&schedule.transposed, &schedule.by_columns}) {
    const std::set<size_t> old = std::exchange(*indices, {});
    std::ranges::transform(old, std::inserter(*indices, indices->end()), moved);
  }
  nest.nodes.insert(nest.nodes.begin() + static_cast<int>(place), std::move(node));
}

/// A term that repeats, as in the sum of an expanded tensor, is computed outside the reduction's
/// last loop, where nothing would count that loop's work or stop it. It gets a copy inside.
LoopSchedule with_terms_in_their_loops(LoopSchedule schedule) {
  for (size_t index = 0; index < schedule.nest.nodes.size(); ++index) {
    const LoopNode& sum = schedule.nest.nodes[index];
    if (sum.kind != Kind::Reduce || sum.loops.empty()) {
      continue;
    }
    const LoopNode& term = schedule.nest.nodes[sum.operands[0]];
    if (term.varies_with(sum.loops.back().counter)) {
      continue;
    }
    LoopNode copy{.kind = Kind::Map,
                  .dtype = term.dtype,
                  .source = term.source,
                  .operands = {sum.operands[0], sum.operands[0]},
                  .function = is_float(term.dtype) ? Function::CopySign : Function::BitOr,
                  .counters = term.counters};
    for (const Loop& loop : sum.loops) {
      if (!copy.varies_with(loop.counter)) {
        copy.counters.push_back(loop.counter);
      }
    }
    insert_node(schedule, index, std::move(copy));
    schedule.nest.nodes[index + 1].operands[0] = index;
  }
  return schedule;
}

LoopSchedule cheapest_schedule(const Trace& trace, const Facts& facts, const LoopNest& nest) {
  // The model is rough, so the loops as they are keep their place unless they are clearly slower.
  constexpr double kClearGain = 0.85;
  LoopSchedule best =
      Arranger(trace, facts, nest)
          .arrange(nest.last_loop_is_inner ? std::optional(nest.loops.size() - 1) : std::nullopt);
  if (is_plain(trace, best)) {
    return best;
  }
  double least = kClearGain * estimated_cycles(trace, best);
  const auto consider = [&](LoopSchedule candidate) {
    if (const double cost = estimated_cycles(trace, candidate); cost < least) {
      least = cost;
      best = std::move(candidate);
    }
  };
  if (best.inner && std::ranges::any_of(nest.nodes, [](const LoopNode& node) {
        return node.kind == Kind::Reduce;
      })) {
    consider(Arranger(trace, facts, nest).arrange(std::nullopt));
  }
  for (const LoopNest& form : forms_of(facts, nest)) {
    const Arranger arranger(trace, facts, form);
    for (size_t inner = form.loops.size(); inner-- > 0;) {
      if (may_be_batch(trace, form, inner)) {
        continue;
      }
      consider(arranger.arrange(inner));
      for (size_t rows = form.loops.size(); rows-- > 0;) {
        if (rows != inner && is_worth_rows(form, rows, inner)) {
          consider(arranger.arrange(inner, rows, true));
          if (may_keep_whole(form, form.loops[rows])) {
            consider(arranger.arrange(inner, rows, false));
          }
        }
      }
    }
  }
  return best;
}

}  // namespace

LoopSchedule schedule_loops(const Trace& trace, const Facts& facts, const LoopNest& nest) {
  return with_terms_in_their_loops(cheapest_schedule(trace, facts, nest));
}

}  // namespace symtrace
