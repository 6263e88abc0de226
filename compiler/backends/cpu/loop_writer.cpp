#include "compiler/backends/cpu/loop_writer.h"

#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/unit_writer.h"
#include "compiler/plan/executor.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// How many simple operations the nest does in all, as C++ of type double.
std::string total_work(const HostCode& host, const LoopSchedule& schedule) {
  const LoopNest& nest = schedule.nest;
  std::map<std::string, int> by_extents;
  const auto add = [&](const std::vector<Loop>& loops, int cost) {
    by_extents[join(loops, "", [&](const Loop& loop) {
      return fmt::format(" * ({})", host.scalar(loop.extent));
    })] += cost;
  };
  for (size_t index = 0; index < nest.nodes.size(); ++index) {
    add(index == nest.result ? nest.loops : schedule.loops_around(index),
        cost_of(nest.nodes[index]));
  }
  // However few elements of a cache line are stored, all of it is fetched.
  if (schedule.inner) {
    const bool is_spread = !schedule.transposes_output &&
                           nest.stride(nest.output_offset, schedule.inner->counter) != Expr(1);
    add(is_spread ? nest.loops : sublist(nest.loops, 0, -1),
        is_spread ? kMostLanes / 2 : kMostLanes);
  }
  return join(by_extents, " + ",
              [](const auto& entry) { return fmt::format("{}.0{}", entry.second, entry.first); });
}

void write_block(VectorWriter& nodes, const Kernel& kernel, bool stays_in_block) {
  const LoopNest& nest = kernel.nests[0];
  CodeWriter& out = nodes.out();
  out.line("const int64_t begin = block.first_column;");
  out.line("const int64_t end = begin + block.columns;");
  out.open("for (int64_t row = 0; row < block.rows; ++row)");
  out.line("const int64_t {} = block.first_row + row;", nodes.scalar(nest.loops[0].counter));
  out.line("const auto* const product = static_cast<const {}*>(block.data) + row * block.stride;",
           HostCode::storage(nest.nodes[0].dtype));
  nodes.enter_outer({nest.loops[0]});
  nodes.open_vector_loop(nest.loops[1], "begin", "end", kernel.has_ragged_blocks);
  stays_in_block ? nodes.store_in_block() : nodes.store();
  nodes.close_vector_loop();
  out.close();
}

/// Defines the function, shared by all nests that differ only in names, and declares its arguments.
template <class Writer>
std::string define_function(HostCode& host, const Kernel& kernel, const LoopSchedule& loops,
                            std::string_view stem, std::string_view variable,
                            std::string_view parameters,
                            const std::function<void(Writer&)>& write_body) {
  std::vector<Parameter> fields;
  const auto text = [&](const std::string& name, bool with_names) {
    Writer nodes(host, loops, with_names);
    write_body(nodes);
    fields = nodes.parameters();
    CodeWriter out;
    if (with_names) {
      out.line("// {}", describe(kernel.operations));
    }
    write_arguments(out, name, fields);
    out.open("[[gnu::flatten]] void {}(const void* erased, {})", name, parameters);
    out.line("const auto& arguments = *static_cast<const {}_arguments*>(erased);", name);
    for (const Parameter& field : fields) {
      out.line("{0} const{1} {2} = arguments.{2};", field.type,
               field.type.ends_with('*') ? " __restrict" : "", field.name);
    }
    out.lines(nodes.out().text());
    out.close();
    return out.text();
  };
  std::string name = host.define(text("", false), stem,
                                 [&](const std::string& chosen) { return text(chosen, true); });
  host.body().line("const {}_arguments {}{{{}}};", name, variable,
                   join(fields, ", ", [](const Parameter& field) { return field.value; }));
  return name;
}

void write_nest(HostCode& host, const Step& step, const LoopSchedule& schedule) {
  const Facts& facts = host.scope().facts;
  Expr has_elements = 1;
  for (const std::optional<Loop>& loop : {schedule.rows, schedule.inner}) {
    has_elements = loop ? both(has_elements, facts.simplify(less(0, loop->extent))) : has_elements;
  }
  if (schedule.transposes_output || !schedule.transposed.empty()) {
    host.include("layout/transpose.h");
  }
  CodeWriter& out = host.body();
  out.open("{}", has_elements == 1 ? "" : fmt::format("if ({})", host.scalar(has_elements)));
  const std::string name =
      define_function<UnitWriter>(host, step.kernel(), schedule, "loops", "arguments",
                                  "int64_t first, int64_t last", &UnitWriter::write);
  if (step.rounding) {
    const std::string storage = declare_rounding(host, *step.rounding);
    out.line("run_loops_then_quantize<{}>(workers, {}, &arguments, {}, rounding);", storage, name,
             total_work(host, schedule));
  } else {
    out.line("run_loops(workers, {}, &arguments, {}, {});", name,
             host.scalar(product(schedule.unit_extents())), total_work(host, schedule));
  }
  out.close();
}

}  // namespace

void write_loops_step(HostCode& host, const Step& step) {
  write_nests(host, step, [&](size_t nest) { write_nest(host, step, *step.kernel().loops[nest]); });
}

std::string write_epilogue(HostCode& host, const ScheduledKernel& kernel, std::string_view variable,
                           bool stays_in_block) {
  const std::string name = define_function<VectorWriter>(
      host, kernel, *kernel.loops[0], "epilogue", variable, "const Block& block",
      [&](VectorWriter& nodes) { write_block(nodes, kernel, stays_in_block); });
  return fmt::format("{{{}, &{}}}", name, variable);
}

}  // namespace symtrace
