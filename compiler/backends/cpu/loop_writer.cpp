#include "compiler/backends/cpu/loop_writer.h"

#include <algorithm>

#include "compiler/backends/cpu/vector_writer.h"
#include "compiler/plan/executor.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// A kernel's work is cut into units: a point of the outer loops, and a chunk of the inner one.
struct Partition {
  std::vector<Loop> outer;
  std::optional<Loop> inner;
  /// A multiple of every target's lane count; 0 if the inner loop is not cut.
  int64_t chunk = 0;

  Shape extents() const {
    Shape extents;
    for (const Loop& loop : outer) {
      extents.push_back(loop.extent);
    }
    return chunk == 0 ? extents : joined(extents, {ceil_div(inner->extent, chunk)});
  }
};

Partition partition(const HostCode& host, const LoopNest& nest, const Facts& facts) {
  constexpr double kChunkWork = 16384;
  constexpr int64_t kLeastChunk = 64;
  if (!nest.last_loop_is_inner) {
    return {nest.loops, std::nullopt};
  }
  Partition result{sublist(nest.loops, 0, -1), nest.loops.back()};
  double work = 1;
  for (const LoopNode& node : nest.nodes) {
    if (node.kind != LoopNode::Kind::Reduce) {
      continue;
    }
    if (!node.varies_with(result.inner->counter)) {
      return result;  // each chunk would repeat the reduction
    }
    for (const Loop& loop : node.loops) {
      work *= host.trace().estimate(loop.extent);
    }
  }
  const int64_t chunk =
      std::max(static_cast<int64_t>(kChunkWork / 4 / std::max(work, 1.0)) / kLeastChunk,
               int64_t{1}) *
      kLeastChunk;
  result.chunk = facts.proves(less_equal(result.inner->extent, chunk)) ? 0 : chunk;
  return result;
}

/// How many simple operations the nest does in all, as C++ of type double.
std::string total_work(const HostCode& host, const LoopNest& nest) {
  std::map<std::string, int> by_extents;
  for (size_t index = 0; index < nest.nodes.size(); ++index) {
    const std::vector<Loop> loops = index == nest.result ? nest.loops : nest.loops_around(index);
    by_extents[join(loops, "", [&](const Loop& loop) {
      return fmt::format(" * ({})", host.scalar(loop.extent));
    })] += cost_of(nest.nodes[index]);
  }
  return join(by_extents, " + ",
              [](const auto& entry) { return fmt::format("{}.0{}", entry.second, entry.first); });
}

void write_units(VectorWriter& nodes, const Partition& parts) {
  CodeWriter& out = nodes.out();
  const Shape extents = parts.extents();
  if (extents.size() > 1) {
    out.line("const int64_t extents[] = {{{}}};",
             join(extents, ", ", [&](Expr extent) { return nodes.scalar(extent); }));
    out.line("Odometer<{0}> at(extents, {0}, first);", extents.size());
  }
  out.open("for (int64_t unit = first; unit < last; ++unit{})",
           extents.size() > 1 ? ", at.advance()" : "");
  const auto coordinate = [&](size_t axis) {
    return extents.size() > 1 ? fmt::format("at[{}]", axis) : "unit";
  };
  for (size_t axis = 0; axis < parts.outer.size(); ++axis) {
    out.line("const int64_t {} = {};", nodes.scalar(parts.outer[axis].counter), coordinate(axis));
  }
  nodes.enter_outer(parts.outer);
  if (parts.inner) {
    const Expr extent = parts.inner->extent;
    if (parts.chunk != 0) {
      out.line("const int64_t begin = {} * {};", coordinate(parts.outer.size()), parts.chunk);
    }
    nodes.open_vector_loop(*parts.inner, parts.chunk == 0 ? "0" : "begin",
                           parts.chunk == 0 ? nodes.scalar(extent)
                                            : fmt::format("smaller(begin + {}, {})", parts.chunk,
                                                          nodes.scalar(extent)));
  }
  nodes.store();
  if (parts.inner) {
    nodes.close_vector_loop();
  }
  out.close();
}

void write_block(VectorWriter& nodes, const LoopNest& nest) {
  CodeWriter& out = nodes.out();
  out.line("const int64_t begin = block.first_column;");
  out.line("const int64_t end = begin + block.columns;");
  out.open("for (int64_t row = 0; row < block.rows; ++row)");
  out.line("const int64_t {} = block.first_row + row;", nodes.scalar(nest.loops[0].counter));
  out.line("const auto* const product = static_cast<const {}*>(block.data) + row * block.stride;",
           HostCode::storage(nest.nodes[0].dtype));
  nodes.enter_outer({nest.loops[0]});
  nodes.open_vector_loop(nest.loops[1], "begin", "end");
  nodes.store();
  nodes.close_vector_loop();
  out.close();
}

/// Defines the function, shared by all nests that differ only in names, and declares its arguments.
std::string define_function(HostCode& host, const Kernel& kernel, const LoopNest& nest,
                            std::string_view stem, std::string_view variable,
                            std::string_view parameters,
                            const std::function<void(VectorWriter&)>& write_body) {
  std::vector<Parameter> fields;
  const auto text = [&](const std::string& name, bool with_names) {
    VectorWriter nodes(host, nest, with_names);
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

}  // namespace

void write_loops(HostCode& host, const Kernel& kernel, const LoopNest& nest) {
  const Facts& facts = host.scope().facts;
  const Partition parts = partition(host, nest, facts);
  const Expr has_elements = facts.simplify(parts.inner ? less(0, parts.inner->extent) : 1);
  CodeWriter& out = host.body();
  out.open("{}", has_elements == 1 ? "" : fmt::format("if ({})", host.scalar(has_elements)));
  const std::string name =
      define_function(host, kernel, nest, "loops", "arguments", "int64_t first, int64_t last",
                      [&](VectorWriter& nodes) { write_units(nodes, parts); });
  out.line("run_loops(workers, {}, &arguments, {}, {});", name,
           host.scalar(product(parts.extents())), total_work(host, nest));
  out.close();
}

std::string write_epilogue(HostCode& host, const Kernel& kernel, std::string_view variable) {
  const LoopNest& nest = kernel.nests[0];
  const std::string name =
      define_function(host, kernel, nest, "epilogue", variable, "const Block& block",
                      [&](VectorWriter& nodes) { write_block(nodes, nest); });
  return fmt::format("{{{}, &{}}}", name, variable);
}

}  // namespace symtrace
