#include "compiler/backends/cuda/thread_writer.h"

#include <algorithm>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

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

void ThreadWriter::write() {
  const std::optional<Loop>& inner = plan_.inner;
  if (!plan_.uses_teams) {
    out_.open(
        "for (Index unit = first_thread<Index>() * {0}; unit < units; unit += all_threads<Index>() "
        "* {0})",
        inner ? width_of(*inner) : "1");
    split("unit", nest_.loops, inner.has_value());
    enter_outer(plan_.outer);
    inner ? store_lanes(*inner) : store();
    return out_.close();
  }
  out_.open("for (Team<Index> team(arguments.work.team, units); team.has_work(); team.advance())");
  split("team.unit()", plan_.outer, false);
  enter_outer(plan_.outer);
  out_.line("if (!team.stores()) continue;");
  if (inner) {
    out_.open("for (Index {0} = team.member() * {1}; {0} < {2}; {0} += team.size() * {1})",
              first_lane(inner->counter), width_of(*inner), scalar(inner->extent));
    store_lanes(*inner);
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

bool ThreadWriter::is_wide(const Loop& loop) const {
  return std::ranges::count(plan_.wide_loops, loop.counter) != 0;
}

std::string ThreadWriter::at_first_lane(Expr offset, Expr counter) {
  return scalar(offset, [&](Expr part) {
    return part == counter ? std::optional(first_lane(counter)) : std::nullopt;
  });
}

void ThreadWriter::open_lanes(const Loop& loop) {
  for (const size_t load : plan_.wide_loads) {
    if (!nest_.nodes[load].varies_with(loop.counter)) {
      continue;
    }
    const std::string from = buffer(nest_.nodes[load].buffer, false);
    packs_[load] = pool_.take("pack");
    out_.line("const auto {} = load_pack<kWidth>({} + ({}));", packs_[load], from,
              at_first_lane(nest_.nodes[load].expr, loop.counter));
  }
  out_.line("#pragma unroll");
  out_.open("for (int lane = 0; lane < {}; ++lane)", width_of(loop));
  out_.line("const Index {} = {} + lane;", scalar(loop.counter), first_lane(loop.counter));
  enter(loop.counter);
}

void ThreadWriter::store_lanes(const Loop& loop) {
  if (!plan_.stores_wide) {
    open_lanes(loop);
    store();
    return close_loop();
  }
  out_.line("Pack<{}, kWidth> results;", host_.element_type(nest_.output));
  open_lanes(loop);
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
  if (!plan_.shared.contains(index)) {
    for (const Loop& loop : node.loops) {
      open_loop(loop, "Index");
    }
    out_.line("{}.add({});", total, variables_[node.operands[0]]);
    std::for_each(node.loops.begin(), node.loops.end(), [&](const Loop&) { close_loop(); });
    return total + ".result()";
  }
  const std::string place = pool_.take("place");
  const std::vector<Loop> outer = sublist(node.loops, 0, -1);
  out_.open("for (Index {0} = team.member() * {1}; {0} < {2}; {0} += team.size() * {1})", place,
            width_of(node.loops.back()), scalar(product(extents_of(node.loops))));
  split(place, node.loops, true);
  for (const Loop& loop : outer) {
    enter(loop.counter);
  }
  open_lanes(node.loops.back());
  out_.line("{}.add({});", total, variables_[node.operands[0]]);
  close_loop();
  std::for_each(outer.begin(), outer.end(), [&](const Loop&) { leave(); });
  out_.close();
  return fmt::format("team.template reduce<{}>({}.result())", how, total);
}

}  // namespace symtrace
