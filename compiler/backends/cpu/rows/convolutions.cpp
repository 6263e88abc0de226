// The rows of runtime/kernels/conv.
#include <cmath>

#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/convolution_sizes.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "compiler/backends/cpu/rows/winograd.h"
#include "compiler/support/text.h"
#include "runtime/kernels/conv/direct.h"
#include "runtime/kernels/conv/narrow.h"
#include "runtime/kernels/conv/taps.h"

namespace symtrace {
namespace {

Claim patch_conditions(const Problem& problem) {
  const ConvolutionShape shape(problem.trace, problem.operation);
  return shape.geometry.groups == 1 ? is_channels_last(shape) : Claim::no("it takes one group");
}

Cost patch_cost(const Problem& problem) {
  const ConvolutionSizes s(problem);
  const double runs = s.depth / s.channels / problem.estimate(s.shape.kernel.back());
  const double copying = s.shape.is_pointwise() ? 0 : 12 * runs + 8 * s.vectors(s.depth);
  return for_each_image(
      problem, s,
      s.pixels * (copying + s.depth * tile_cycles(s.panel_vectors(s.filters)) + 4) +
          kCyclesPerWeight * s.depth * s.filters);
}

Claim tap_conditions(const Problem& problem) {
  const ConvolutionShape shape(problem.trace, problem.operation);
  const Claim claim = is_channels_last(shape);
  return claim.refusal ? claim : has_whole_panels(shape);
}

/// The share of the taps that fall inside the image, if the padding is even.
double share_inside(const Problem& problem, const ConvolutionShape& shape) {
  double share = 1;
  for (int axis = 0; axis < shape.spatial(); ++axis) {
    const double kernel = problem.estimate(shape.kernel[axis]);
    const double dilation = problem.estimate(shape.geometry.dilations[axis]);
    const double padding = problem.trace.estimate(shape.geometry.padding_before[axis]);
    const double span = problem.estimate(shape.output[axis] * shape.geometry.strides[axis]);
    double missed = 0;
    for (double tap = 0; tap < std::min(kernel / 2, 64.0); ++tap) {
      missed += 2 * std::clamp(padding - tap * dilation, 0.0, span);
    }
    share *= std::max(1 - missed / (kernel * span), 1 / kernel);
  }
  return share;
}

Cost tap_cost(const Problem& problem) {
  constexpr double kCyclesPerLine = 60;
  const ConvolutionSizes s(problem);
  const double vectors = s.panel_vectors(s.filters);
  // Rows that lie apart cost more with narrow vectors, and each line is a product of its own.
  const double tiles = (s.lanes == 16 ? 1.02 : 1.15) * (1 + 1 / s.width);
  const double per_tap = tiles * s.channels * tile_cycles(vectors) + 2 * vectors +
                         kCyclesPerLine * std::ceil(vectors / 4) / s.width;
  const double taps = s.depth / s.channels * share_inside(problem, s.shape);
  return for_each_image(problem, s,
                        s.groups * (s.pixels * (taps * per_tap + vectors + 4) +
                                    kCyclesPerWeight * s.depth * s.filters));
}

Claim depthwise_conditions(const Problem& problem) {
  const ConvolutionShape shape(problem.trace, problem.operation);
  return shape.is_depthwise() ? is_channels_last(shape)
                              : Claim::no("it takes one filter for each channel");
}

Cost depthwise_cost(const Problem& problem) {
  const ConvolutionSizes s(problem);
  // Along short filters with no dilation, each load serves several taps.
  const bool slides =
      problem.estimate(s.shape.kernel.back()) <= 7 && s.shape.geometry.dilations.back() == 1;
  const double per_vector = (slides ? 0.65 : 1) * s.depth + 2;
  return for_each_image(problem, s, s.pixels * (6 + s.vectors(s.groups) * per_vector));
}

rt::NarrowGroups narrow_groups(const Problem& problem, const ConvolutionShape& shape) {
  return {shape.geometry.groups.constant().value_or(0), shape.group_channels.constant().value_or(0),
          shape.group_filters().constant().value_or(0), problem.tuning.target.lanes};
}

Claim narrow_conditions(const Problem& problem) {
  constexpr int64_t kWidest = 64;
  const ConvolutionShape shape(problem.trace, problem.operation);
  const rt::NarrowGroups sizes = narrow_groups(problem, shape);
  if (sizes.groups < 2 || std::min(sizes.channels, sizes.filters) < 1 || sizes.filters > kWidest ||
      shape.is_depthwise()) {
    return Claim::no(
        fmt::format("it takes several groups of up to {} filters, and not depthwise", kWidest));
  }
  return sizes.are_taken() ? is_channels_last(shape)
                           : Claim::no("the channels for a vector of filters lie too far apart");
}

Cost narrow_cost(const Problem& problem) {
  const ConvolutionSizes s(problem);
  const bool slides = s.shape.kernel.back() == 3 && s.shape.geometry.dilations.back() == 1;
  // The wider the stride, the fewer taps share each vector of the image.
  const double stride = problem.estimate(s.shape.geometry.strides.back());
  const double per_vector = (slides && stride == 1 ? 0.7 : 1.1) * s.depth + 6;
  return for_each_image(problem, s,
                        s.pixels * (6 + s.vectors(s.groups * s.filters) * per_vector) +
                            kCyclesPerWeight * s.depth * s.groups * s.filters);
}

Claim direct_conditions(const Problem& problem) {
  const int spatial = problem.result().rank() - 2;
  return spatial >= 1 && spatial <= 3 ? Claim::yes()
                                      : Claim::no("it takes one to three dimensions");
}

Cost direct_cost(const Problem& problem) {
  const ConvolutionSizes s(problem);
  const ConvolutionShape& shape = s.shape;
  const int last = shape.spatial() - 1;
  const double slices = last == 2 ? problem.estimate(shape.output[0]) : 1;
  const double between =
      std::min(problem.estimate(shape.kernel[last] * shape.geometry.dilations[last]) / 2, s.width) /
      problem.estimate(shape.geometry.strides[last]);
  const double vectors =
      slices * s.vectors(s.pixels / slices * (1 + std::floor(between) / s.width));
  // A vector of pixels that lies across two cache lines is two loads.
  const bool slides = last > 0 && s.channels * s.filters == 1 &&
                      shape.geometry.strides[last - 1] * shape.geometry.dilations[last - 1] == 1;
  const double per_load = (slides ? 0.8 : 1.2) * (s.lanes == 16 ? 1 : 0.7);
  const double products = vectors * s.depth * std::max(0.58 * s.filters, per_load);
  const double per_vector = shape.is_planar ? 3 : 9;
  const double lines = s.pixels / s.width * (last == 2 ? problem.estimate(shape.kernel[0]) : 1) *
                       problem.estimate(product(shape.geometry.strides));
  const double copying = 1.3 * s.channels * lines * (6 + per_vector * s.vectors(s.width)) *
                         std::ceil(s.filters / rt::kDirectFilters);
  const double delivering = s.filters * s.pixels / s.width * s.vectors(s.width) * per_vector;
  const double weights =
      s.depth * s.filters * (kCyclesPerWeight + 0.5 * slices * std::ceil(s.pixels / slices / 512));
  return for_each_image(problem, s, s.groups * (products + copying + delivering + weights));
}

LibraryUse dense_operands(const Problem& problem) {
  return {{{problem.operation.operands[0], true}, {problem.operation.operands[1], true}}, true};
}

LibraryUse direct_use(const Problem& problem) {
  const ConvolutionShape shape(problem.trace, problem.operation);
  LibraryUse use = dense_operands(problem);
  use.operands[0].must_be_dense = false;
  use.column_axes = shape.is_planar ? shape.spatial() : 1;
  use.has_ragged_blocks = shape.is_planar || shape.geometry.groups != 1;
  return use;
}

KernelCall flat_call(HostCode& host, const ScheduledKernel& kernel) {
  KernelCall call(host, kernel);
  const ConvolutionShape shape(host.trace(), call.operation());
  call.field("batch", shape.batch).field("height", shape.window(host, shape.spatial() - 2));
  call.field("width", shape.window(host, shape.spatial() - 1));
  call.field("channels", shape.channels).field("filters", shape.filters);
  call.field("image", call.pointer(0)).field("weights", call.strided(1, Shape{shape.filters, 1}));
  call.epilogue();
  if (shape.geometry.groups != 1) {
    call.field("groups", shape.geometry.groups);
  }
  if (shape.spatial() == 3) {
    call.field("slices", shape.window(host, 0));
  }
  return call;
}

void write_flat(HostCode& host, const Step& step) {
  flat_call(host, step.kernel()).call(step.row()->entry);
}

void write_separable(HostCode& host, const Step& step) {
  const char* const names[] = {"before", "depthwise", "after"};
  std::vector<std::string> arguments(3, "nullptr");
  size_t place =
      ConvolutionShape(host.trace(), *step.kernels[0].library_call).is_depthwise() ? 1 : 0;
  host.body().open("");
  for (const ScheduledKernel& kernel : step.kernels) {
    flat_call(host, kernel).declare("ConvolutionArguments", names[place]);
    arguments[place] = fmt::format("{}{}", place == 1 ? "" : "&", names[place]);
    ++place;
  }
  host.body().line("{}(workers, {});", step.row()->entry, join(arguments, ", "));
  host.body().close();
}

void write_direct(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const ConvolutionShape shape(host.trace(), call.operation());
  const Shape& strides = call.strides(0);
  const Shape steps = joined(joined({strides[0], shape.is_planar ? strides[1] : strides.back()},
                                    Shape(3 - shape.spatial(), 0)),
                             shape.is_planar ? sublist(strides, 2) : sublist(strides, 1, -1));
  const std::string windows = join(axis_range(shape.spatial() - 3, shape.spatial()), ", ",
                                   [&](int axis) { return shape.window(host, axis); });
  call.field("batch", shape.batch).field("axes", "{" + windows + "}");
  call.field("groups", shape.geometry.groups).field("channels", shape.group_channels);
  call.field("filters", shape.group_filters()).field("image", call.strided(0, steps));
  call.field("weights", call.pointer(1)).flag("is_planar", shape.is_planar).epilogue();
  call.call(fmt::format("{}<{}>", step.row()->entry, HostCode::storage(call.operand(0).dtype)));
}

Expr taps_of(const Problem& problem) {
  return product(ConvolutionShape(problem.trace, problem.operation).kernel);
}

KernelRow patches(std::string_view name, DType type, std::string_view entry) {
  return {.name = name,
          .pattern = Pattern::Convolution,
          .types = {type},
          .encoding = Encoding::panels(type),
          .conditions = patch_conditions,
          .cost = patch_cost,
          .scratch = [](const Problem&) { return Expr(rt::kProductScratchBytes); },
          .use = dense_operands,
          .entry = entry,
          .header = "conv/conv.h",
          .write = write_flat,
          .separable_part = type == DType::F32 ? SeparablePart::Product : SeparablePart::None};
}

KernelRow taps() {
  KernelRow row = patches("conv.taps", DType::F32, "tap_convolution");
  row.conditions = tap_conditions;
  row.cost = tap_cost;
  row.scratch = [](const Problem&) { return Expr(rt::kTapScratchBytes); };
  row.header = "conv/taps.h";
  row.separable_part = SeparablePart::None;
  return row;
}

KernelRow depthwise() {
  KernelRow row = patches("conv.depthwise", DType::F32, "depthwise_convolution");
  row.encoding = {};
  row.conditions = depthwise_conditions;
  row.cost = depthwise_cost;
  row.separable_part = SeparablePart::Depthwise;
  row.scratch = [](const Problem& p) {
    return 4 * rt::kDepthwiseBlock + rt::kDepthwiseScratchBytesPerTap * taps_of(p);
  };
  return row;
}

KernelRow narrow() {
  KernelRow row = depthwise();
  row.name = "conv.narrow";
  row.encoding = Encoding::panels(DType::F32);
  row.conditions = narrow_conditions;
  row.cost = narrow_cost;
  row.entry = "narrow_convolution";
  row.header = "conv/narrow.h";
  row.separable_part = SeparablePart::None;
  return row;
}

template <int kTile>
KernelRow winograd(std::string_view name, std::string_view entry) {
  KernelRow row = patches(name, DType::F32, entry);
  row.encoding = Encoding::winograd(kTile);
  row.conditions = [](const Problem& p) { return winograd_conditions(p, kTile); };
  row.cost = [](const Problem& p) { return winograd_cost(p, kTile); };
  row.scratch = [](const Problem& p) { return winograd_scratch(p, kTile); };
  row.separable_part = SeparablePart::None;
  return row;
}

}  // namespace

KernelRows convolution_rows() {
  return {patches("conv.patches.f32", DType::F32, "patch_convolution<float>"),
          patches("conv.patches.bf16", DType::BF16, "patch_convolution<BFloat16>"),
          patches("conv.patches.f16", DType::F16, "patch_convolution<Float16>"),
          taps(),
          depthwise(),
          narrow(),
          winograd<2>("conv.winograd2", "winograd_convolution<2>"),
          winograd<4>("conv.winograd4", "winograd_convolution<4>"),
          winograd<5>("conv.winograd5", "winograd_convolution<5>"),
          {.name = "conv.direct",
           .pattern = Pattern::Convolution,
           .types = kComputedInF32,
           .conditions = direct_conditions,
           .cost = direct_cost,
           .scratch =
               [](const Problem& p) {
                 return rt::kDirectScratchBytes + rt::kDirectScratchBytesPerTap * taps_of(p);
               },
           .use = direct_use,
           .entry = "direct_convolution",
           .header = "conv/direct.h",
           .write = write_direct},
          {.name = "conv.separable",
           .pattern = Pattern::Separable,
           .types = {DType::F32},
           .entry = "separable_convolution",
           .header = "conv/conv.h",
           .write = write_separable}};
}

}  // namespace symtrace
