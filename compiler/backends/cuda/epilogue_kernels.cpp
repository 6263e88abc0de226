// The kernels of products, each with its generated epilogue.
#include "compiler/backends/cuda/loop_kernels.h"
#include "compiler/backends/cuda/thread_writer.h"
#include "compiler/plan/executor.h"
#include "runtime/device/arguments.h"

namespace symtrace {

void launch_product(HostCode& host, const Step& step, DType dtype, std::string_view problem,
                    const std::string& fields) {
  const Kernel& kernel = step.kernel();
  const bool has_thin_form = step.has(KernelOption::ThinForm);
  const LoopNest& nest = kernel.nests[0];
  const ThreadPlan one_element{.outer = nest.loops};
  std::vector<Parameter> parameters;
  const auto text = [&](const std::string& name, bool with_names) {
    ThreadWriter nodes(host, nest, one_element, with_names);
    nodes.write_epilogue();
    parameters = nodes.parameters();
    CodeWriter out;
    open_function(out, name, fmt::format("{} problem;", problem), parameters,
                  has_thin_form ? "template <bool kIsThin>" : "");
    out.open("const auto epilogue = [&](Index {}, Index {}, float product)",
             nodes.scalar(nest.loops[0].counter), nodes.scalar(nest.loops[1].counter));
    out.lines(nodes.out().text());
    out.close("};");
    const std::string call =
        fmt::format("<{}>(arguments.problem, epilogue);", HostCode::storage(dtype));
    out.lines(has_thin_form
                  ? fmt::format("if constexpr (kIsThin) multiply_thin{0}\nelse multiply{0}", call)
                  : "multiply" + call);
    out.close();
    return out.text();
  };
  const std::string name = host.define(text("", false), "product", [&](const std::string& chosen) {
    host.gpu()->text.line("\n// {}", describe(kernel.operations));
    host.gpu()->text.lines(text(chosen, true));
    const auto add = [&](const char* suffix, int threads, const char* parameters) {
      return host.add_kernel(chosen + suffix, threads, 0, chosen + "_arguments",
                             chosen + "_body" + parameters);
    };
    const size_t tiles = add("", rt::device::kTileThreads, has_thin_form ? "<false>" : "");
    return has_thin_form ? fmt::format("constexpr PackedKernels {}{{{}, {}}};", chosen, tiles,
                                       add("_thin", rt::device::kLoopThreads, "<true>"))
                         : fmt::format("constexpr uint32_t {} = {};", chosen, tiles);
  });
  host.body().line("call.multiply({}, device::{}{}, {{{}}});", name, problem, fields,
                   words(parameters));
}

}  // namespace symtrace
