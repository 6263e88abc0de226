#include "compiler/backends/cuda/loop_kernels.h"

#include "compiler/backends/cuda/plan_threads.h"
#include "compiler/backends/cuda/thread_writer.h"
#include "compiler/backends/fused_steps.h"
#include "compiler/support/text.h"
#include "runtime/device/arguments.h"

namespace symtrace {
namespace {

using rt::device::kLoopThreads;

constexpr std::string_view kOverForms = "template <class Index, int kWidth>";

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

/// A template over `Index` and `kWidth`, and what it takes to launch it.
struct Body {
  std::string name;
  /// Each is what must hold for that form to be right.
  Expr is_narrow;
  Expr is_aligned;
  std::string units;
  /// Of the work that a team shares, if there are teams.
  std::optional<std::string> length;
  std::string words;
  size_t word_count;
};

/// Its function checks what `host.unchecked()` holds.
Body define_body(HostCode& host, const ScheduledKernel& kernel, size_t nest) {
  const ThreadPlan& plan = *kernel.threads[nest];
  std::vector<Parameter> fields;
  const auto text = [&](const std::string& name, bool with_names) {
    ThreadWriter nodes(host, kernel.nests[nest], plan, with_names);
    nodes.write();
    fields = nodes.parameters();
    CodeWriter out;
    open_function(out, name, loops_head(host), fields, kOverForms);
    out.line("const auto units = static_cast<Index>(arguments.work.units);");
    write_checks(host, out);
    out.lines(nodes.out().text());
    out.close();
    return out.text();
  };
  const std::string name = host.define(text("", false), "loops", [&](const std::string& chosen) {
    host.gpu()->text.line("\n// {}", describe(kernel.operations));
    host.gpu()->text.lines(text(chosen, true));
    return "";
  });
  return {name,
          plan.is_narrow,
          plan.is_aligned,
          host.scalar(host.scope().facts.simplify(plan.units())),
          plan.uses_teams ? std::optional(host.scalar(plan.length)) : std::nullopt,
          words(fields),
          fields.size()};
}

/// Makes kernels of the forms that a call may choose, and gives the ChosenLoops that chooses.
std::string choose_form(HostCode& host, const std::string& body, Expr is_narrow, Expr is_aligned) {
  const auto form = [&](bool is_needed, std::string_view stem, const std::string& parameters) {
    const std::string function = fmt::format("{}_body<{}>", body, parameters);
    const auto define = [&](const std::string& name) {
      return fmt::format("constexpr uint32_t {} = {};", name,
                         host.add_kernel(name, kLoopThreads, 0, body + "_arguments", function));
    };
    return is_needed ? host.define(function, fmt::format("{}_{}", body, stem), define) : "0";
  };
  const std::string wide = form(is_narrow != 0 && is_aligned != 0, "wide",
                                fmt::format("int32_t, {}", rt::device::kWideLoad));
  const std::string narrow = form(is_narrow != 0 && is_aligned != 1, "narrow", "int32_t, 1");
  const std::string general = form(is_narrow != 1, "general", "int64_t, 1");
  return fmt::format("{{{{{}, {}, {}}}, {}, ({}) != 0}}", wide, narrow, general,
                     is_narrow.is_static()
                         ? (is_narrow == 1 ? "true" : "false")
                         : fmt::format("holds([&](CheckedSizes& sizes) {{ return {}; }})",
                                       host.checked_scalar(is_narrow)),
                     host.scalar(is_aligned));
}

void launch(HostCode& host, const Body& body) {
  const std::string choice = choose_form(host, body.name, body.is_narrow, body.is_aligned);
  if (body.length) {
    host.body().line("call.run_teams({}, {}, {}, {{{}}});", choice, body.units, *body.length,
                     body.words);
  } else {
    host.body().line("call.run_threads({}, {}, {{{}}});", choice, body.units, body.words);
  }
  host.unchecked().clear();
}

/// Bodies without teams, which write different elements. Each thread takes its share of them all.
void launch_together(HostCode& host, const Kernel& kernel, const std::vector<Body>& pieces) {
  if (pieces.size() == 1 && host.unchecked().empty()) {
    return launch(host, pieces[0]);
  }
  Body whole{.is_narrow = 1};
  std::optional<Expr> is_aligned;
  size_t word_count = 0;
  std::string head = loops_head(host);
  CodeWriter calls;
  write_checks(host, calls);
  for (size_t index = 0; index < pieces.size(); ++index) {
    const Body& piece = pieces[index];
    head += fmt::format("\n{}_arguments piece{};", piece.name, index);
    calls.line("{}_body<Index, {}>(arguments.piece{});", piece.name,
               piece.is_aligned == 0 ? "1" : "kWidth", index);
    whole.is_narrow = both(whole.is_narrow, piece.is_narrow);
    if (piece.is_aligned != 0) {
      is_aligned = both(is_aligned.value_or(1), piece.is_aligned);
    }
    whole.units =
        index == 0 ? piece.units : fmt::format("larger({}, {})", whole.units, piece.units);
    whole.words += fmt::format("{}int64_t({}), int64_t(1), {}", index == 0 ? "" : ", ", piece.units,
                               piece.words);
    word_count += 2 + piece.word_count;
  }
  if (pieces.size() > 1 && word_count > kMostLaunchWords) {
    throw InternalError("a launch of {} pieces has {} arguments", pieces.size(), word_count);
  }
  const auto text = [&](const std::string& name) {
    CodeWriter out;
    open_function(out, name, head, {}, kOverForms);
    out.lines(calls.text());
    out.close();
    return out.text();
  };
  whole.name = host.define(text(""), "pieces", [&](const std::string& chosen) {
    host.gpu()->text.line("\n// {}", describe(kernel.operations));
    host.gpu()->text.lines(text(chosen));
    return "";
  });
  whole.is_aligned = is_aligned.value_or(0);
  launch(host, whole);
}

}  // namespace

void write_gpu_loops(HostCode& host, const Step& step) {
  const ScheduledKernel& kernel = step.kernel();
  if (std::ranges::none_of(kernel.threads,
                           [](const auto& each) { return each->launch.has_value(); })) {
    return write_nests(host, step,
                       [&](size_t nest) { launch(host, define_body(host, kernel, nest)); });
  }
  std::vector<Value> unchecked = std::exchange(host.unchecked(), {});
  write_nests(host, step, [](size_t) {});  // for their starts
  std::map<size_t, std::vector<Body>> launches;
  std::vector<Body> alone;
  for (size_t nest = 0; nest < kernel.nests.size(); ++nest) {
    const std::optional<size_t> number = kernel.threads[nest]->launch;
    (number ? launches[*number] : alone).push_back(define_body(host, kernel, nest));
  }
  host.unchecked() = std::move(unchecked);
  for (const auto& [number, pieces] : launches) {
    launch_together(host, kernel, pieces);
  }
  for (const Body& body : alone) {
    launch(host, body);
  }
}

void launch_checks(HostCode& host) {
  if (host.unchecked().empty()) {
    return;
  }
  const auto text = [&](const std::string& name) {
    CodeWriter out;
    open_function(out, name, loops_head(host), {}, "");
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

}  // namespace symtrace
