// The rows of runtime/kernels/pool.
#include <cmath>
#include <utility>

#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "compiler/support/text.h"
#include "runtime/kernels/bytes/bytes.h"
#include "runtime/kernels/pool/resample.h"

namespace symtrace {
namespace {

constexpr int kMostAxes = 3;
constexpr double kSmallTable = 4096;
constexpr double kMostTableGrowth = 4;

/// The image as [outer, extents..., inner].
struct Resampling {
  Resampling(const Trace& trace, const Operation& operation)
      : how(operation.as<prim::Resample>()->how),
        first(operation.as<prim::Resample>()->axis),
        axes(static_cast<int>(operation.operands.size() - 1) / (how == Combiner::Sum ? 2 : 1)),
        shape(trace.type(operation.operands[0]).shape),
        outer(product(sublist(shape, 0, first))),
        extent(shape[first + axes - 1]),
        inner(product(sublist(shape, first + axes))) {
    for (int axis = 0; axis < axes; ++axis) {
      const Shape& table = trace.type(operation.operands[1 + axis]).shape;
      lines = lines * std::exchange(count, table[0]);
      line_taps = line_taps * std::exchange(taps, table[1]);
    }
  }
  explicit Resampling(const Problem& problem) : Resampling(problem.trace, problem.operation) {}

  int inner_axes() const { return static_cast<int>(shape.size()) - first - axes; }

  Combiner how;
  int first;
  int axes;
  Shape shape;
  Expr outer;
  Expr extent;
  Expr inner;
  /// Of the last resampled axis, and of the others together.
  Expr count = 1;
  Expr taps = 1;
  Expr lines = 1;
  Expr line_taps = 1;
};

Expr whole_panels(Expr count) {
  return ceil_div(count, rt::kPanel) * rt::kPanel;
}

KernelCall& add_image_fields(const HostCode& host, const Resampling& shape, KernelCall& call) {
  std::vector<std::string> axes(kMostAxes - shape.axes, "{}");
  for (int axis = 0; axis < shape.axes; ++axis) {
    axes.push_back(fmt::format(
        "{{{}, {}, {}}}",
        host.scalars(joined({shape.shape[shape.first + axis]}, call.operand(1 + axis).shape)),
        call.pointer(1 + axis),
        shape.how == Combiner::Sum ? call.pointer(1 + shape.axes + axis) : "nullptr"));
  }
  call.field("outer", shape.outer).field("axes", "{" + join(axes, ", ") + "}");
  return call.field("inner", shape.inner).field("image", call.pointer(0));
}

template <bool kByChannel>
KernelRow row_for(std::string_view name, std::string_view entry) {
  const auto conditions = [](const Problem& problem) {
    const Resampling shape(problem);
    if (shape.axes > kMostAxes) {
      return Claim::no("it resamples at most three axes");
    }
    const double room =
        kSmallTable +
        kMostTableGrowth * problem.estimate(problem.operand(0).count() + problem.result().count());
    for (int axis = 0; axis < shape.axes; ++axis) {
      if (problem.estimate(problem.operand(1 + axis).count()) > room) {
        return Claim::no("its table of windows would be far larger than the image");
      }
    }
    return kByChannel && shape.inner_axes() == 0 ? Claim::no("no axis follows the resampled ones")
                                                 : Claim::yes();
  };
  const auto cost = [](const Problem& p) {
    const Resampling shape(p);
    const auto vectors = [&](Expr elements) { return std::ceil(p.estimate(elements) / p.lanes()); };
    const double down = p.estimate(shape.line_taps) * vectors(shape.extent * shape.inner);
    const double across = p.estimate(shape.taps) *
                          (kByChannel ? p.estimate(shape.count) * (4 + 2 * vectors(shape.inner))
                                      : 5 * vectors(shape.count * shape.inner));
    return Cost{p.result().count() * shape.taps * shape.line_taps,
                p.estimate(shape.outer * shape.lines) * (down + across)};
  };
  const auto scratch = [](const Problem& problem) {
    const Resampling shape(problem);
    const Expr fixed = rt::kResampleScratchBytes + 16 * shape.line_taps;
    return kByChannel
               ? fixed + 4 * shape.extent * whole_panels(min(shape.inner, rt::kResampledChannels))
               : fixed + 4 * shape.extent * shape.inner +
                     20 * shape.taps *
                         whole_panels(min(shape.count * shape.inner, rt::kResampledColumns));
  };
  const auto use = [](const Problem& problem) {
    LibraryUse use{.takes_epilogue = true,
                   .column_axes = Resampling(problem).inner_axes() + (kByChannel ? 0 : 1)};
    for (const Value operand : problem.operation.operands) {
      use.operands.push_back({operand, true});
    }
    return use;
  };
  const auto write = [](HostCode& host, const Step& step) {
    KernelCall call(host, step.kernel());
    const Resampling shape(host.trace(), call.operation());
    add_image_fields(host, shape, call).epilogue();
    if (step.kernel().nests[0].nodes.size() == 1) {
      call.field("result", host.buffer(step.kernel().result));
    }
    call.call(fmt::format("{}<{}>", step.row()->entry, HostCode::combiner(shape.how)));
  };
  return {.name = name,
          .pattern = Pattern::Resample,
          .types = {DType::F32},
          .conditions = conditions,
          .cost = cost,
          .scratch = scratch,
          .use = use,
          .entry = entry,
          .header = "pool/resample.h",
          .write = write};
}

KernelRow row_for_bytes() {
  const auto conditions = [](const Problem& problem) {
    const Resampling shape(problem);
    return shape.how != Combiner::Sum &&
                   shape.inner.constant().value_or(0) >= rt::kLeastResampledBytes
               ? row_for<true>("", "").conditions(problem)
               : Claim::no(fmt::format("it takes no sum, and at least {} channels",
                                       rt::kLeastResampledBytes));
  };
  const auto cost = [](const Problem& problem) {
    Cost floats = row_for<true>("", "").cost(problem);
    floats.cycles /= sizeof(float);
    return floats;
  };
  const auto write = [](HostCode& host, const Step& step) {
    KernelCall call(host, step.kernel());
    const Resampling shape(host.trace(), call.operation());
    add_image_fields(host, shape, call).field("result", call.result_pointer());
    call.field("how", std::string(HostCode::combiner(shape.how))).call(step.row()->entry);
  };
  return {.name = "bytes.resample",
          .pattern = Pattern::Resample,
          .types = {DType::U8},
          .conditions = conditions,
          .cost = cost,
          .scratch = [](const Problem& p) { return Resampling(p).extent * Resampling(p).inner; },
          .entry = "resample_bytes",
          .header = "bytes/bytes.h",
          .write = write};
}

}  // namespace

KernelRows resampling_rows() {
  return {row_for<false>("resample.lines", "resample_lines"),
          row_for<true>("resample.channels", "resample_channels"), row_for_bytes()};
}

}  // namespace symtrace
