#include "compiler/backends/cuda/fixed_kernels.h"

#include "compiler/backends/cuda/rows.h"
#include "compiler/backends/fused_steps.h"
#include "compiler/support/text.h"
#include "runtime/device/arguments.h"

namespace symtrace {
namespace {

void write_sequential(HostCode& host, const Step& step) {
  const Operation& operation = *step.kernel().library_call;
  const std::vector<StridedView>& operands = step.kernel().operands;
  const Trace& trace = host.trace();
  const TensorType& source = trace.type(operation.operands[0]);
  const std::string from = pointer_to(host, operands[0]);
  const std::string to = host.buffer(operation.results[0]);
  const std::string element = HostCode::storage(source.dtype);
  const auto kernel = [&](std::string_view arguments, const std::string& function) {
    return define_fixed_kernel(host, arguments, function, rt::device::kLoopThreads);
  };
  const auto lines = [&](int first, int end) {
    return host.scalars({product(sublist(source.shape, 0, first)),
                         product(sublist(source.shape, first, end)),
                         product(sublist(source.shape, end))});
  };
  CodeWriter& out = host.body();
  std::string action;
  if (const auto* scan = operation.as<prim::Scan>()) {
    return out.line(
        "call.scan({}, {}, {}, {{{}}});",
        kernel("Scan", fmt::format("scan<{}, {}>", element, HostCode::combiner(scan->how))), to,
        from, lines(scan->axis, scan->axis + 1));
  }
  if (const auto* sort = operation.as<prim::ArgSort>()) {
    action = fmt::format("sort({}, {{{}, nullptr, {}, {}}})",
                         kernel("SortPass", fmt::format("sort_pass<{}>", element)), to, from,
                         host.scalars({product(sublist(source.shape, 0, -1)), source.shape.back(),
                                       0, sort->count, sort->descending}));
  } else if (const auto* scatter = operation.as<prim::Scatter>()) {
    const std::vector<Value> indices = sublist(operation.operands, 2);
    const int axes = static_cast<int>(indices.size());
    out.line("call.copy({}, {}, {});", to, from, host.scalar(source.bytes()));
    action = fmt::format(
        "scatter({}, {{{}, {}, {{{}}}, {}, {{{}}}, {{{}}}}}, {})",
        kernel("Scatter",
               fmt::format("scatter<{}, {}>", element, HostCode::combiner(scatter->how))),
        to, pointer_to(host, operands[1]), lines(scatter->axis, scatter->axis + axes),
        host.scalars({trace.type(indices[0]).count(), axes}),
        host.scalars(sublist(source.shape, scatter->axis, scatter->axis + axes)),
        join(sublist(operands, 2), ", ",
             [&](const StridedView& index) { return pointer_to(host, index); }),
        scatter->how == Combiner::Replace);
  } else if (const auto* positions = operation.as<prim::TruePositions>()) {
    action = fmt::format("find_true({}, {{{}, {}, nullptr, {}}})",
                         kernel("TruePositions", "true_positions"), to, from,
                         host.scalars({source.shape[0], positions->count}));
  } else {
    action = fmt::format(
        "transform({}, {{{}, {}, {}, {}}}, {})",
        kernel("FourierPass", fmt::format("fourier_pass<{}>", element)), to, from,
        pointer_to(host, operands[1]),
        host.scalars({product(sublist(source.shape, 0, -2)), source.shape[source.rank() - 2]}),
        host.scalar(source.bytes()));
  }
  out.line("if (!call.{}) return call.status();", action);
}

template <class P>
KernelRow sequential_row(std::string_view name, Pattern pattern, std::string_view entry) {
  return {.name = name,
          .pattern = pattern,
          .types = kAllTypes,
          .features = {Feature::Cuda},
          .conditions =
              [](const Problem& problem) {
                return problem.operation.is<P>()
                           ? Claim::yes()
                           : Claim::no(fmt::format("it runs only {}", P::kName));
              },
          .cost =
              [](const Problem& problem) {
                return Cost{0, problem.estimate(problem.operand(0).count())};
              },
          .may_overwrite = pattern == Pattern::Scatter,
          .entry = entry,
          .write = write_sequential};
}

}  // namespace

KernelRows sequential_rows() {
  return {
      sequential_row<prim::Scan>("cuda.scan", Pattern::Scan, "scan"),
      sequential_row<prim::ArgSort>("cuda.sort", Pattern::Sort, "sort_pass"),
      sequential_row<prim::Scatter>("cuda.scatter", Pattern::Scatter, "scatter"),
      sequential_row<prim::TruePositions>("cuda.find", Pattern::TruePositions, "true_positions"),
      sequential_row<prim::Fourier>("cuda.fft", Pattern::Fourier, "fourier_pass")};
}

std::string define_fixed_kernel(HostCode& host, std::string_view arguments,
                                const std::string& function, int threads, int shared_bytes) {
  return host.define(
      function, function.substr(0, function.find('<')), [&](const std::string& name) {
        host.gpu()->text.blank();
        return fmt::format("constexpr uint32_t {} = {};", name,
                           host.add_kernel(name, threads, shared_bytes, arguments, function));
      });
}

}  // namespace symtrace
