// The rows of runtime/kernels/bytes.
#include <cmath>

#include "compiler/backends/cpu/rows/convolution_sizes.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "compiler/support/text.h"
#include "compiler/trace/byte_filters.h"
#include "runtime/kernels/bytes/bytes.h"

namespace symtrace {
namespace {

constexpr std::string_view kBytesHeader = "bytes/bytes.h";

FilterLayout filters_of(const Problem& problem) {
  return {*problem.operation.as<prim::ByteConvolution>(), problem.operand(0).shape.back()};
}

int64_t fixed(Expr size) {
  return size.constant().value();
}

template <bool kIsDepthwise, bool kHasShortSums, bool kHasHalfVectors>
Claim byte_conditions(const Problem& problem) {
  if (filters_of(problem).is_depthwise != kIsDepthwise) {
    return Claim::no(kIsDepthwise ? "it takes one filter for each channel"
                                  : "it takes groups that fill whole panels");
  }
  if (kHasShortSums && !problem.operation.as<prim::ByteConvolution>()->has_small_sums) {
    return Claim::no("its sums of 16 bits need weights that symtrace has rounded");
  }
  return kHasHalfVectors && problem.tuning.target.features.contains(Feature::Avx512)
             ? Claim::no("it is for a target without AVX-512")
             : Claim::yes();
}

/// Before the row's speed divides them: the cycles of a word by a vector, and of all that is the
/// same with any instruction.
constexpr double kCyclesPerWord = 2;
constexpr double kForAnyDot = 2.6;

Cost byte_cost(const Problem& problem) {
  const ConvolutionSizes s(problem);
  const FilterLayout layout = filters_of(problem);
  const double words = problem.estimate(layout.words());
  const double vectors = s.panel_vectors(s.groups * s.filters);
  const double stride = problem.estimate(s.shape.geometry.strides.back());
  const double width = std::ceil(s.width / rt::kDepthwiseTile) * rt::kDepthwiseTile;
  const double pixels = layout.is_depthwise ? s.pixels / s.width * width : std::max(s.pixels, 6.0);
  const double finding = layout.is_depthwise
                             ? 1.5 * stride * vectors * words / problem.estimate(layout.runs)
                             : problem.estimate(layout.runs) * (1 + 0.2 * vectors + 40 / s.width);
  const double rest =
      pixels * (finding + 3 * vectors + 1) + kCyclesPerWeight * words * s.groups * s.filters;
  return for_each_image(problem, s, pixels * vectors * words * kCyclesPerWord + kForAnyDot * rest);
}

Expr plain_scratch(const Problem& problem) {
  const FilterLayout layout = filters_of(problem);
  const Expr groups = problem.operation.as<prim::ByteConvolution>()->groups;
  return rt::byte_convolution_scratch(fixed(layout.runs), fixed(layout.run_length * groups));
}

/// The interleaved lines, the sums, and a line of the border.
Expr depthwise_scratch(const Problem& problem) {
  const ConvolutionShape shape(problem.trace, problem.operation);
  const Expr channels = ceil_div(shape.channels, rt::kPanel) * rt::kPanel;
  const Expr pixels = rt::kDepthwiseTile * shape.geometry.strides.back() +
                      ceil_div(rt::kDepthwiseWords, shape.channels) +
                      shape.kernel.back() * shape.geometry.dilations.back() + 2;
  const Expr layers = ceil_div(filters_of(problem).run_length, rt::kBytesInWord);
  return 4 * (layers + 2) * pixels * channels + 3 * rt::kAlignment;
}

LibraryUse byte_use(const Problem& problem) {
  LibraryUse use{.takes_epilogue = problem.result().dtype == DType::I32};
  for (const Value operand : problem.operation.operands) {
    use.operands.push_back({operand, true});
  }
  use.operands[2] = {problem.operation.operands[2], false,
                     [](const Shape& strides) { return strides[1] == 0 || strides[1] == 1; }};
  return use;
}

void write_bytes(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const ConvolutionShape shape(host.trace(), call.operation());
  const size_t operands = call.operation().operands.size();
  call.field("batch", shape.batch).field("slices", shape.window(host, shape.spatial() - 3));
  call.field("height", shape.window(host, shape.spatial() - 2));
  call.field("width", shape.window(host, shape.spatial() - 1));
  call.field("channels", shape.channels).field("filters", shape.filters);
  call.field("groups", shape.geometry.groups).field("image", call.pointer(0));
  call.field("weights", call.pointer(1)).field("border", call.strided(2));
  if (operands == 3) {
    call.epilogue().then_rounding(step);
  } else {
    call.field("rounded", call.byte_result(3, operands == 5 ? call.pointer(4) : "nullptr"));
  }
  call.call(step.selection);
}

template <bool kIsDepthwise>
KernelRow convolving_bytes(const DotForm& form) {
  KernelRow row{.pattern = Pattern::ByteConvolution,
                .types = {DType::U8},
                .conditions = byte_conditions<kIsDepthwise, false, false>,
                .cost = byte_cost,
                .scratch = kIsDepthwise ? depthwise_scratch : plain_scratch,
                .use = byte_use,
                .header = kBytesHeader,
                .write = write_bytes};
  if (form.has_short_sums) {
    row.conditions = byte_conditions<kIsDepthwise, true, false>;
  } else if (form.extension == rt::Extension::AvxVnni) {
    row.conditions = byte_conditions<kIsDepthwise, false, true>;
  }
  return kIsDepthwise ? with_form(row, form, "conv.byte_depthwise", "byte_depthwise")
                      : with_form(row, form, "conv.bytes", "byte_convolution");
}

/// The steps between images, pixels and channels, if the pixels are evenly spaced.
std::optional<Shape> pixel_strides(const Shape& image, const Shape& strides) {
  std::optional<Expr> step;
  Expr inside = 1;
  for (size_t axis = image.size() - 2; axis > 0; inside = inside * image[axis--]) {
    if (image[axis] != 1 && strides[axis] != *(step = step.value_or(strides[axis])) * inside) {
      return std::nullopt;
    }
  }
  return Shape{strides[0], step.value_or(1), strides.back()};
}

template <int kPasses>
Cost passes_cost(const Problem& problem) {
  const Expr count = problem.operand(0).count();
  return {count, kPasses * problem.estimate(count) * 4 / problem.lanes()};
}

KernelRow rounding_row() {
  const auto use = [](const Problem& problem) {
    const Shape image = problem.operand(0).shape;
    const auto is_even = [=](const Shape& strides) {
      return pixel_strides(image, strides).has_value();
    };
    return LibraryUse{
        {{problem.operation.operands[0], fixed(image.back()) > rt::kBytesInWord, is_even},
         {problem.operation.operands[1], true}}};
  };
  const auto write = [](HostCode& host, const Step& step) {
    const KernelCall call(host, step.kernel());
    const Shape& image = call.operand(0).shape;
    // A dense view may have its strides under other names.
    const Shape strides = pixel_strides(image, call.strides(0))
                              .value_or(Shape{product(sublist(image, 1)), image.back(), 1});
    host.body().line("{}(workers, {}, {}, {});", step.row()->entry, call.strided(0, strides),
                     call.byte_result(1), call.operation().as<prim::RoundToBytes>()->notes_faint);
  };
  return {.name = "bytes.round",
          .pattern = Pattern::RoundToBytes,
          .types = {DType::F32},
          .cost = passes_cost<1>,
          .use = use,
          .entry = "round_to_bytes",
          .header = kBytesHeader,
          .write = write};
}

KernelRow fitting_row() {
  const auto write = [](HostCode& host, const Step& step) {
    KernelCall call(host, step.kernel());
    const Shape& image = call.operand(0).shape;
    call.field("batch", image[0])
        .field("pixels", product(sublist(image, 1, -1)))
        .field("channels", image.back());
    call.field("source", call.pointer(0)).field("factors", call.pointer(1));
    call.field("bytes", call.required_result(0)).field("ranges", call.required_result(1));
    call.call(step.row()->entry);
  };
  return {.name = "bytes.fit",
          .pattern = Pattern::FitToBytes,
          .types = {DType::F32},
          .cost = passes_cost<2>,
          .entry = "fit_to_bytes",
          .header = kBytesHeader,
          .write = write};
}

}  // namespace

KernelRows byte_image_rows() {
  KernelRows rows = {rounding_row(), fitting_row()};
  for (const auto row_for : {convolving_bytes<false>, convolving_bytes<true>}) {
    for (const DotForm& form : dot_forms()) {
      if (form.bits[0] == 8 && form.extension != rt::Extension::AmxInt8 &&
          form.extension != rt::Extension::NeonI8mm) {
        rows.push_back(row_for(form));
      }
    }
  }
  return rows;
}

}  // namespace symtrace
