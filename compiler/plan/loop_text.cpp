#include "compiler/plan/loop_text.h"

#include <algorithm>

#include "compiler/plan/loop_schedule.h"
#include "compiler/plan/thread_plan.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// With the counter's name in generated source.
std::string text_of(const Loop& loop) {
  return fmt::format("{} < {}", loop.counter.name().substr(1), to_string(loop.extent));
}

std::string cut(int64_t size, std::string_view pieces) {
  return size == 0 ? "" : fmt::format(" in {} of {}", pieces, size);
}

/// The parts of a line.
class Phrases {
 public:
  Phrases(const LoopNest& nest, const Names& names) : nest_(nest), names_(names) {}

  void add(bool applies, std::string phrase) {
    if (applies) {
      phrases_.push_back(std::move(phrase));
    }
  }

  /// Adds nothing if there are no nodes.
  void add(std::string_view verb, const std::set<size_t>& nodes, std::string_view how = "") {
    add(!nodes.empty(), fmt::format("{} {}{}", verb, join(names_of(nodes), ", "), how));
  }

  /// Each once. A load is named after its buffer.
  std::vector<std::string> names_of(const std::set<size_t>& nodes) const {
    std::vector<std::string> all;
    for (const size_t index : nodes) {
      const LoopNode& node = nest_.nodes[index];
      const std::string name =
          names_[node.kind == LoopNode::Kind::Load ? node.buffer : node.source];
      if (std::ranges::count(all, name) == 0) {
        all.push_back(name);
      }
    }
    return all;
  }

  std::string text() const { return join(phrases_, "; "); }

 private:
  const LoopNest& nest_;
  const Names& names_;
  std::vector<std::string> phrases_;
};

std::set<size_t> loads_where(const LoopSchedule& schedule, bool (*test)(const LaneAccess&)) {
  std::set<size_t> loads;
  for (const auto& [load, access] : schedule.accesses) {
    if (test(access) && !schedule.transposed.contains(load)) {
      loads.insert(load);
    }
  }
  return loads;
}

bool is_gathered(const LaneAccess& access) {
  return !access.stride || (access.stride != 0 && access.stride != 1 && !access.is_shuffled());
}

std::string where(Expr condition) {
  return condition == 1 ? "" : " if " + to_string(condition);
}

}  // namespace

std::string describe_nodes(const LoopSchedule& schedule, const Names& names) {
  std::set<size_t> prefetched;
  for (const auto& [load, offset] : schedule.prefetches) {
    prefetched.insert(load);
  }
  Phrases phrases(schedule.nest, names);
  phrases.add("transposes", schedule.transposed);
  phrases.add(schedule.transposes_output, "transposes the result");
  phrases.add("keeps", schedule.by_columns, " for the chunk");
  phrases.add("reduces", schedule.across_lanes, " across lanes");
  phrases.add("gathers", loads_where(schedule, is_gathered));
  phrases.add("shuffles",
              loads_where(schedule, [](const LaneAccess& each) { return each.is_shuffled(); }));
  phrases.add("gathers",
              loads_where(schedule, [](const LaneAccess& each) { return each.condition != 1; }),
              " at edges");
  phrases.add("prefetches", prefetched);
  phrases.add(schedule.prefetches_next_chunk, "prefetches the next chunk");
  phrases.add(!schedule.paced.empty(), "can stop midway");
  return phrases.text();
}

std::string describe(const LoopSchedule& schedule, const Names& names) {
  Phrases phrases(schedule.nest, names);
  phrases.add(schedule.nest.loops.empty(), "once");
  phrases.add(!schedule.outer.empty(), "for " + join(schedule.outer, ", ", text_of));
  if (schedule.rows) {
    phrases.add(true, "rows " + text_of(*schedule.rows) + cut(schedule.row_block, "blocks"));
  }
  if (schedule.inner) {
    phrases.add(true, "vectors along " + text_of(*schedule.inner) + cut(schedule.chunk, "chunks"));
  }
  const std::string nodes = describe_nodes(schedule, names);
  phrases.add(!nodes.empty(), nodes);
  return phrases.text();
}

std::string describe(const ThreadPlan& plan, const LoopNest& nest, const Names& names) {
  Phrases phrases(nest, names);
  const auto takers = [](std::string_view taker, const std::vector<Loop>& loops) {
    return loops.empty() ? fmt::format("one {}", taker)
                         : fmt::format("a {} for {}", taker, join(loops, ", ", text_of));
  };
  if (plan.uses_teams) {
    std::vector<std::string> shared = phrases.names_of(plan.shared);
    if (plan.inner) {
      shared.push_back(text_of(*plan.inner));
    }
    phrases.add(true, takers("team", plan.outer) + " shares " + join(shared, ", "));
  } else {
    phrases.add(true, takers("thread", nest.loops));
  }
  phrases.add(plan.is_narrow != 0, "32-bit indices" + where(plan.is_narrow));
  phrases.add(plan.is_narrow != 0 && plan.is_aligned != 0, "wide" + where(plan.is_aligned));
  phrases.add(plan.launch.has_value(), fmt::format("in launch {}", plan.launch.value_or(0)));
  return phrases.text();
}

}  // namespace symtrace
