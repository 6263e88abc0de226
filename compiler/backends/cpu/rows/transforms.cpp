// The rows of runtime/kernels/fft.
#include <cmath>

#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "compiler/support/text.h"
#include "runtime/kernels/fft/spectrum.h"

namespace symtrace {
namespace {

/// The operands of a Spectrum.
enum : uint8_t { kSignal, kSign, kWeights, kStarts };

Expr length_of(const Problem& problem) {
  return problem.operand(problem.operation.is<prim::Spectrum>() ? kWeights : 1).shape[0];
}

const prim::Fill* fill_at(const Trace& trace, const Operation& operation, size_t index) {
  const Operation* producer = trace.producer(operation.operands[index]);
  return producer != nullptr ? producer->as<prim::Fill>() : nullptr;
}

Claim spectrum_conditions(const Problem& problem) {
  if (!problem.operation.is<prim::Spectrum>()) {
    return Claim::no("it takes no table of roots");
  }
  const prim::Fill* sign = fill_at(problem.trace, problem.operation, kSign);
  return sign != nullptr && sign->value.number() ? Claim::yes()
                                                 : Claim::no("its direction is not a constant");
}

Claim fourier_conditions(const Problem& problem) {
  return problem.operation.is<prim::Fourier>() ? Claim::yes()
                                               : Claim::no("it needs a table of roots");
}

/// By convention, 5 n log2(n) operations for n complex numbers.
Cost transform_cost(const Problem& problem) {
  constexpr double kShareOfPeak = 0.15;
  const double levels = std::log2(problem.estimate(length_of(problem)));
  return problem.at_share(problem.result().count() * std::lround(2.5 * levels + 1), kShareOfPeak);
}

Expr transform_scratch(const Problem& problem) {
  using Needs = rt::SpectrumScratch;
  const Expr length = length_of(problem);
  const int64_t numbers = length.constant() && rt::is_smooth(*length.constant())
                              ? Needs::kPerSmoothElement
                              : Needs::kPerElement;
  return Needs::kFixed + Needs::kPerShortElement * min(length, Needs::kShortLength) +
         numbers * rt::size_of(problem.result().dtype) * length;
}

/// The signal, the weights unless they are all the same, and any starts.
LibraryUse spectrum_use(const Problem& problem) {
  const Operation& operation = problem.operation;
  const bool is_real = operation.as<prim::Spectrum>()->from_real;
  LibraryUse use;
  use.operands.push_back({operation.operands[kSignal], false,
                          [=](const Shape& strides) { return is_real || strides.back() == 1; }});
  for (size_t index = kWeights; index < operation.operands.size(); ++index) {
    if (index == kStarts || fill_at(problem.trace, operation, index) == nullptr) {
      use.operands.push_back({operation.operands[index], true});
    }
  }
  return use;
}

/// The extent and the two strides of each axis along which one signal follows another.
std::vector<Shape> signal_axes(const KernelCall& call, const prim::Spectrum& spectrum) {
  const Shape& shape = call.result().shape;
  const Shape written = dense_strides(shape);
  const Shape& read = call.strides(kSignal);
  std::vector<Shape> axes;
  for (int axis = 0; axis < call.operand(kSignal).rank() - (spectrum.from_real ? 0 : 1); ++axis) {
    if (axis == spectrum.axis || shape[axis] == 1) {
      continue;
    }
    Expr extent = shape[axis];
    if (!axes.empty() && axes.back()[1] == extent * read[axis] &&
        axes.back()[2] == extent * written[axis]) {
      extent = extent * axes.back()[0];
      axes.pop_back();
    }
    axes.push_back({extent, read[axis], written[axis]});
  }
  if (call.operation().operands.size() > kStarts) {
    axes.push_back({shape[spectrum.axis + 1], read[spectrum.axis], written[spectrum.axis + 1]});
  }
  return axes.empty() ? std::vector<Shape>{{1, 0, 0}} : axes;
}

void write_spectrum(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const Operation& operation = call.operation();
  const prim::Spectrum& spectrum = *operation.as<prim::Spectrum>();
  const std::string type = HostCode::storage(call.result().dtype);
  const Expr length = call.operand(kWeights).shape[0];
  const prim::Fill* scale = fill_at(host.trace(), operation, kWeights);
  const bool has_starts = operation.operands.size() > kStarts;
  const std::vector<Shape> axes = signal_axes(call, spectrum);
  const char* side = spectrum.from_real ? "Input" : (spectrum.to_real ? "Result" : "Neither");
  call.field("result", call.result_pointer())
      .field("input", call.pointer(kSignal))
      .field("length", length)
      .field("real_side", fmt::format("RealSide::{}", side))
      .flag("is_inverse", !(*fill_at(host.trace(), operation, kSign)->value.number() < 0))
      .field("scale", fmt::format("static_cast<{}>({})", type,
                                  host.scalar(scale != nullptr ? scale->value : 1)))
      .field("window", scale != nullptr ? "nullptr" : call.pointer(1))
      .field("input_step", call.strides(kSignal)[spectrum.axis])
      .field("result_step", dense_strides(call.result().shape)[spectrum.axis])
      .field("starts", has_starts ? call.pointer(scale != nullptr ? 1 : 2) : "nullptr")
      .field("last_start", has_starts ? call.operand(kSignal).shape[spectrum.axis] - length : 0)
      .field("axis_count", std::ssize(axes))
      .field("axes",
             "{" + join(axes, ", ", [&](const Shape& axis) { return call.list(axis); }) + "}")
      .call(fmt::format("{}<{}>", step.row()->entry, type));
}

void write_fourier(HostCode& host, const Step& step) {
  const KernelCall call(host, step.kernel());
  const Shape& shape = call.result().shape;
  host.body().line("{}(workers, {}, {}, {}, {});", step.row()->entry, call.result_pointer(),
                   call.pointer(0), call.pointer(1),
                   host.scalars({product(sublist(shape, 0, -2)), call.operand(1).shape[0]}));
}

}  // namespace

KernelRows transform_rows() {
  return {{.name = "fft",
           .pattern = Pattern::Fourier,
           .types = {DType::F32, DType::F64},
           .conditions = spectrum_conditions,
           .cost = transform_cost,
           .scratch = transform_scratch,
           .use = spectrum_use,
           .entry = "spectrum",
           .header = "fft/spectrum.h",
           .write = write_spectrum},
          {.name = "fft.given_roots",
           .pattern = Pattern::Fourier,
           .types = {DType::F32, DType::F64},
           .conditions = fourier_conditions,
           .cost = transform_cost,
           .scratch = transform_scratch,
           .entry = "fourier",
           .header = "fft/spectrum.h",
           .write = write_fourier}};
}

}  // namespace symtrace
