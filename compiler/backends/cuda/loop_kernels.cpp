#include "compiler/backends/cuda/loop_kernels.h"

#include "compiler/backends/cuda/thread_writer.h"
#include "compiler/plan/executor.h"
#include "compiler/support/text.h"
#include "runtime/device/arguments.h"

namespace symtrace {
namespace {

using rt::device::kLoopThreads;

/// Writes the struct of a function's arguments, which starts with `head`, and opens the function.
void open_function(CodeWriter& out, const std::string& name, std::string_view head,
                   const std::vector<Parameter>& fields, bool is_template) {
  write_arguments(out, name, fields, head);
  out.lines(is_template ? "template <class Index, int kWidth>" : "");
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

std::string loops_head(HostCode& host) {
  const size_t count = host.unchecked().size();
  return "Work work;" + (count == 0 ? "" : fmt::format("\nExpectation expectations[{}];", count));
}

void write_checks(HostCode& host, CodeWriter& out) {
  for (size_t index = 0; index < host.unchecked().size(); ++index) {
    out.line("check_range<{}>(arguments.expectations[{}]);",
             host.element_type(host.unchecked()[index]), index);
  }
}

std::string words(const std::vector<Parameter>& fields) {
  return join(fields, ", ", [](const Parameter& field) {
    return field.type.ends_with('*') ? field.value : fmt::format("{}({})", field.type, field.value);
  });
}

Expr fits_narrow_index(const LoopNest& nest, const Facts& facts) {
  const std::optional<Expr> bound = index_bound(nest, facts);
  if (!bound || facts.range(*bound).low >= rt::device::kNarrowLimit) {
    return 0;
  }
  return facts.range(*bound).high < rt::device::kNarrowLimit
             ? 1
             : less(*bound, rt::device::kNarrowLimit);
}

}  // namespace

void launch_loops(HostCode& host, const Kernel& kernel, const LoopNest& nest) {
  const Facts& facts = host.scope().facts;
  const ThreadPlan plan(host.trace(), nest);
  std::vector<Parameter> fields;
  Expr is_aligned;
  const auto text = [&](const std::string& name, bool with_names) {
    ThreadWriter nodes(host, nest, with_names);
    nodes.write(plan);
    fields = nodes.parameters();
    is_aligned = nodes.wide_condition();
    CodeWriter out;
    open_function(out, name, loops_head(host), fields, true);
    out.line("const auto units = static_cast<Index>(arguments.work.units);");
    write_checks(host, out);
    out.lines(nodes.out().text());
    out.close();
    return out.text();
  };
  const std::string key = text("", false);
  const Expr is_narrow = fits_narrow_index(nest, facts);
  const struct {
    const char* suffix;
    std::string parameters;
    bool is_needed;
  } forms[] = {{"wide", fmt::format("int32_t, {}", rt::device::kWideLoad),
                is_narrow != 0 && is_aligned != 0},
               {"narrow", "int32_t, 1", is_narrow != 0 && is_aligned != 1},
               {"general", "int64_t, 1", is_narrow != 1}};
  const std::string needed =
      join(forms, "", [](const auto& form) { return form.is_needed ? form.suffix : ""; });
  const std::string name = host.define(key + needed, "loops", [&](const std::string& chosen) {
    host.gpu()->text.line("\n// {}", describe(kernel.operations));
    host.gpu()->text.lines(text(chosen, true));
    const std::string numbers = join(forms, ", ", [&](const auto& form) {
      return std::to_string(
          !form.is_needed ? 0
                          : host.add_kernel(fmt::format("{}_{}", chosen, form.suffix), kLoopThreads,
                                            0, chosen + "_arguments",
                                            fmt::format("{}_body<{}>", chosen, form.parameters)));
    });
    return fmt::format("constexpr LoopKernels {}{{{}}};", chosen, numbers);
  });
  const std::string choice = fmt::format(
      "{{{}, {}, ({}) != 0}}", name,
      is_narrow.is_static() ? (is_narrow == 1 ? "true" : "false")
                            : fmt::format("holds([&](CheckedSizes& sizes) {{ return {}; }})",
                                          host.checked_scalar(is_narrow)),
      host.scalar(is_aligned));
  const std::string units = host.scalar(facts.simplify(plan.units()));
  if (plan.uses_teams) {
    host.body().line("call.run_teams({}, {}, {}, {{{}}});", choice, units,
                     host.scalar(facts.simplify(plan.length)), words(fields));
  } else {
    host.body().line("call.run_threads({}, {}, {{{}}});", choice, units, words(fields));
  }
  host.unchecked().clear();
}

void launch_checks(HostCode& host) {
  if (host.unchecked().empty()) {
    return;
  }
  const auto text = [&](const std::string& name) {
    CodeWriter out;
    open_function(out, name, loops_head(host), {}, false);
    write_checks(host, out);
    out.close();
    return out.text();
  };
  const std::string name = host.define(text(""), "checks", [&](const std::string& chosen) {
    host.gpu()->text.lines("\n" + text(chosen));
    return fmt::format(
        "constexpr LoopKernels {}{{.general = {}}};", chosen,
        host.add_kernel(chosen, kLoopThreads, 0, chosen + "_arguments", chosen + "_body"));
  });
  host.body().line("call.run_threads({{{}, false, false}}, 0, {{}});", name);
  host.unchecked().clear();
}

void launch_product(HostCode& host, const Kernel& kernel, DType dtype, std::string_view problem,
                    const std::string& fields) {
  const LoopNest& nest = kernel.nests[0];
  std::vector<Parameter> parameters;
  const auto text = [&](const std::string& name, bool with_names) {
    ThreadWriter nodes(host, nest, with_names);
    nodes.write_epilogue();
    parameters = nodes.parameters();
    CodeWriter out;
    open_function(out, name, fmt::format("{} problem;", problem), parameters, false);
    out.open("multiply<{}>(arguments.problem, [&](Index {}, Index {}, float product)",
             HostCode::storage(dtype), nodes.scalar(nest.loops[0].counter),
             nodes.scalar(nest.loops[1].counter));
    out.lines(nodes.out().text());
    out.close("});");
    out.close();
    return out.text();
  };
  const std::string name = host.define(text("", false), "product", [&](const std::string& chosen) {
    host.gpu()->text.line("\n// {}", describe(kernel.operations));
    host.gpu()->text.lines(text(chosen, true));
    return fmt::format("constexpr uint32_t {} = {};", chosen,
                       host.add_kernel(chosen, rt::device::kTileThreads, 0, chosen + "_arguments",
                                       chosen + "_body"));
  });
  host.body().line("call.multiply({}, device::{}{}, {{{}}});", name, problem, fields,
                   words(parameters));
}

}  // namespace symtrace
