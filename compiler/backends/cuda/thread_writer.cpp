#include "compiler/backends/cuda/thread_writer.h"

#include <algorithm>

#include "compiler/loops/coordinates.h"
#include "compiler/support/text.h"
#include "runtime/device/arguments.h"

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

Expr count_of(const std::vector<Loop>& loops) {
  Expr count = 1;
  for (const Loop& loop : loops) {
    count = count * loop.extent;
  }
  return count;
}

}  // namespace

void open_function(CodeWriter& out, const std::string& name, std::string_view head,
                   const std::vector<Parameter>& fields, std::string_view heading) {
  write_arguments(out, name, fields, head);
  out.lines(heading);
  out.open("__forceinline__ void {0}_body(const {0}_arguments& arguments)", name);
  for (const Parameter& field : fields) {
    if (field.type == "int64_t") {
      out.line("const auto {0} = static_cast<Index>(arguments.{0});", field.name);
    } else {
      out.line("{0} const{1} {2} = arguments.{2};", field.type,
               field.type.ends_with('*') ? " __restrict__" : "", field.name);
    }
  }
}

std::string words(const std::vector<Parameter>& fields) {
  return join(fields, ", ", [](const Parameter& field) {
    return field.type.ends_with('*') ? field.value : fmt::format("{}({})", field.type, field.value);
  });
}

ThreadPlan::ThreadPlan(const Trace& trace, const LoopNest& nest) : outer(nest.loops) {
  constexpr double kFewResults = 4096;
  constexpr double kLongColumn = 256;
  const bool has_few_results = trace.estimate(count_of(nest.loops)) < kFewResults;
  // A team is sized at each call, so it loses little where a length turns out short.
  const auto may_be_long = [&](Expr count) {
    return trace.estimate(count) >= kLongColumn ||
           (!count.is_static() && count_of(nest.loops).is_static());
  };
  bool is_shared_by_row = false;
  for (const LoopNode& node : nest.nodes) {
    if (node.kind == Kind::Reduce) {
      const bool is_of_row =
          nest.last_loop_is_inner && !node.varies_with(nest.loops.back().counter);
      is_shared_by_row = is_shared_by_row || is_of_row;
      uses_teams = uses_teams || is_of_row || !nest.last_loop_is_inner ||
                   (has_few_results && may_be_long(count_of(node.loops)));
      length = max(length, count_of(node.loops));
    }
  }
  if (is_shared_by_row || (!uses_teams && !outer.empty())) {
    inner = outer.back();
    outer.pop_back();
    length = max(length, inner->extent);
  }
}

Expr ThreadPlan::units() const {
  return count_of(outer) * (!inner ? 1 : (uses_teams ? min(inner->extent, 1) : inner->extent));
}

void ThreadWriter::write(const ThreadPlan& plan) {
  if (!plan.uses_teams) {
    // The width depends on which loads the outer counters leave to the lanes.
    CodeWriter before = std::exchange(out_, {});
    split("unit", nest_.loops, plan.inner.has_value());
    enter_outer(plan.outer);
    const std::string lanes = plan.inner ? width_of(*plan.inner, true) : "1";
    plan.inner ? store_lanes(*plan.inner, lanes) : store();
    before.open(
        "for (Index unit = first_thread<Index>() * {0}; unit < units; unit += all_threads<Index>() "
        "* {0})",
        lanes);
    before.lines(out_.text());
    out_ = std::move(before);
    out_.close();
    return;
  }
  out_.open("for (Team<Index> team(arguments.work.team, units); team.has_work(); team.advance())");
  split("team.unit()", plan.outer, false);
  shares_reductions_ = true;
  enter_outer(plan.outer);
  shares_reductions_ = false;
  out_.line("if (!team.stores()) continue;");
  if (plan.inner) {
    const std::string lanes = width_of(*plan.inner, true);
    out_.open("for (Index {0} = team.member() * {1}; {0} < {2}; {0} += team.size() * {1})",
              first_lane(plan.inner->counter), lanes, scalar(plan.inner->extent));
    store_lanes(*plan.inner, lanes);
  } else {
    out_.open("if (team.member() == 0)");
    store();
  }
  out_.close();
  out_.close();
}

void ThreadWriter::write_epilogue() {
  enter_outer(nest_.loops);
  store();
}

void ThreadWriter::split(const std::string& unit, const std::vector<Loop>& loops, bool in_lanes) {
  const std::string rest = loops.size() > 1 ? pool_.take("rest") : unit;
  if (loops.size() > 1) {
    out_.line("Index {} = {};", rest, unit);
  }
  for (size_t axis = loops.size(); axis-- > 0;) {
    const Expr counter = loops[axis].counter;
    out_.line("const Index {} = {};",
              in_lanes && axis + 1 == loops.size() ? first_lane(counter) : scalar(counter),
              axis == 0 ? rest : fmt::format("peel({}, {})", rest, scalar(loops[axis].extent)));
  }
}

Expr ThreadWriter::alignment_of(Expr offset, Expr counter) const {
  if (nest_.stride(offset, counter) != Expr(1)) {
    return 0;
  }
  Expr condition = 1;
  for (Term term : (offset - counter).terms()) {
    std::erase_if(term.factors, [](Expr factor) { return !is_uniform(factor); });
    condition =
        both(condition,
             host_.scope().facts.simplify(equal(mod(Expr::sum({term}), rt::device::kWideLoad), 0)));
  }
  return condition;
}

std::vector<size_t> ThreadWriter::wide_loads(Expr counter) const {
  std::vector<size_t> loads;
  for (size_t index = 0; index < nest_.nodes.size(); ++index) {
    const LoopNode& node = nest_.nodes[index];
    if (node.kind == Kind::Load && node.varies_with(counter) &&
        std::all_of(node.counters.begin(), node.counters.end(),
                    [&](Expr each) { return each == counter || is_bound(each); }) &&
        alignment_of(node.expr, counter) != 0) {
      loads.push_back(index);
    }
  }
  return loads;
}

std::string ThreadWriter::width_of(const Loop& loop, bool stores) {
  Expr condition = host_.scope().facts.simplify(equal(mod(loop.extent, rt::device::kWideLoad), 0));
  const Expr of_store = stores ? alignment_of(nest_.output_offset, loop.counter) : 0;
  const std::vector<size_t> loads = wide_loads(loop.counter);
  if (condition == 0 || (loads.empty() && of_store == 0)) {
    return "1";
  }
  for (const size_t load : loads) {
    condition = both(condition, alignment_of(nest_.nodes[load].expr, loop.counter));
  }
  has_wide_ = true;
  wide_condition_ = both(wide_condition_, both(condition, of_store == 0 ? 1 : of_store));
  return "kWidth";
}

std::string ThreadWriter::at_first_lane(Expr offset, Expr counter) {
  return scalar(offset, [&](Expr part) {
    return part == counter ? std::optional(first_lane(counter)) : std::nullopt;
  });
}

void ThreadWriter::open_lanes(const Loop& loop, const std::string& width) {
  for (const size_t load : width == "1" ? std::vector<size_t>() : wide_loads(loop.counter)) {
    const std::string from = buffer(nest_.nodes[load].buffer, false);
    packs_[load] = pool_.take("pack");
    out_.line("const auto {} = load_pack<kWidth>({} + ({}));", packs_[load], from,
              at_first_lane(nest_.nodes[load].expr, loop.counter));
  }
  out_.line("#pragma unroll");
  out_.open("for (int lane = 0; lane < {}; ++lane)", width);
  out_.line("const Index {} = {} + lane;", scalar(loop.counter), first_lane(loop.counter));
  enter(loop.counter);
}

void ThreadWriter::store_lanes(const Loop& loop, const std::string& width) {
  if (width == "1" || alignment_of(nest_.output_offset, loop.counter) == 0) {
    open_lanes(loop, width);
    store();
    return close_loop();
  }
  out_.line("Pack<{}, kWidth> results;", host_.element_type(nest_.output));
  open_lanes(loop, width);
  out_.line("results.lanes[lane] = {};", stored());
  close_loop();
  out_.line("store_pack({} + ({}), results);", buffer(nest_.output, true),
            at_first_lane(nest_.output_offset, loop.counter));
}

std::string ThreadWriter::stored() const {
  return fmt::format("narrow<{}>({})", host_.element_type(nest_.output), variables_[nest_.result]);
}

void ThreadWriter::store() {
  out_.line("{}[{}] = {};", buffer(nest_.output, true), scalar(nest_.output_offset), stored());
}

std::string ThreadWriter::value_of(size_t index) {
  if (const auto pack = packs_.find(index); pack != packs_.end()) {
    return fmt::format("widen({}.lanes[lane])", pack->second);
  }
  const Kind kind = nest_.nodes[index].kind;
  return kind == Kind::Reduce ? reduce(index)
                              : (kind == Kind::Product ? "product" : NodeWriter::value_of(index));
}

std::string ThreadWriter::reduce(size_t index) {
  const LoopNode& node = nest_.nodes[index];
  const std::string total = pool_.take(variables_[index] + "_total");
  const std::string how = HostCode::combiner(node.how);
  out_.line("Partial<{}, {}> {};", how, HostCode::storage(node.dtype), total);
  if (!shares_reductions_) {
    for (const Loop& loop : node.loops) {
      open_loop(loop, "Index");
    }
    out_.line("{}.add({});", total, variables_[node.operands[0]]);
    std::for_each(node.loops.begin(), node.loops.end(), [&](const Loop&) { close_loop(); });
    return total + ".result()";
  }
  shares_reductions_ = false;
  const std::string place = pool_.take("place");
  const std::vector<Loop> outer = sublist(node.loops, 0, -1);
  CodeWriter before = std::exchange(out_, {});
  split(place, node.loops, true);
  for (const Loop& loop : outer) {
    enter(loop.counter);
  }
  const std::string lanes = width_of(node.loops.back(), false);
  open_lanes(node.loops.back(), lanes);
  out_.line("{}.add({});", total, variables_[node.operands[0]]);
  close_loop();
  std::for_each(outer.begin(), outer.end(), [&](const Loop&) { leave(); });
  before.open("for (Index {0} = team.member() * {1}; {0} < {2}; {0} += team.size() * {1})", place,
              lanes, scalar(count_of(node.loops)));
  before.lines(out_.text());
  out_ = std::move(before);
  out_.close();
  shares_reductions_ = true;
  return fmt::format("team.template reduce<{}>({}.result())", how, total);
}

}  // namespace symtrace
