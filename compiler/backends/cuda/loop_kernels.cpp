#include "compiler/backends/cuda/loop_kernels.h"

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

Expr fits_narrow_index(const LoopNest& nest, const Facts& facts) {
  const std::optional<Expr> bound = index_bound(nest, facts);
  if (!bound || facts.range(*bound).low >= rt::device::kNarrowLimit) {
    return 0;
  }
  return facts.range(*bound).high < rt::device::kNarrowLimit
             ? 1
             : less(*bound, rt::device::kNarrowLimit);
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
Body define_body(HostCode& host, const Kernel& kernel, const LoopNest& nest) {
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
          fits_narrow_index(nest, facts),
          is_aligned,
          host.scalar(facts.simplify(plan.units())),
          plan.uses_teams ? std::optional(host.scalar(facts.simplify(plan.length))) : std::nullopt,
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
  // A kernel's arguments have at most 4 KB, of which its head takes a few hundred bytes.
  constexpr size_t kMostWords = 448;
  constexpr size_t kMostPieces = 32;
  const Kernel& kernel = step.kernel();
  if (!host.trace().producer(kernel.result)->is<prim::Concat>()) {
    return write_nests(host, step, [](HostCode& code, const Kernel& own, const LoopNest& nest) {
      launch(code, define_body(code, own, nest));
    });
  }
  std::vector<Value> unchecked = std::exchange(host.unchecked(), {});
  write_nests(host, step, [](HostCode&, const Kernel&, const LoopNest&) {});  // for their starts
  std::vector<std::vector<Body>> launches(1);
  std::vector<Body> with_teams;
  size_t word_count = 0;
  for (const LoopNest& nest : kernel.nests) {
    Body body = define_body(host, kernel, nest);
    if (body.length) {
      with_teams.push_back(std::move(body));
      continue;
    }
    word_count += body.word_count + 2;
    if (word_count > kMostWords || launches.back().size() == kMostPieces) {
      launches.emplace_back();
      word_count = body.word_count + 2;
    }
    launches.back().push_back(std::move(body));
  }
  host.unchecked() = std::move(unchecked);
  for (const std::vector<Body>& pieces : launches) {
    pieces.empty() ? launch_checks(host) : launch_together(host, kernel, pieces);
  }
  for (const Body& body : with_teams) {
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
