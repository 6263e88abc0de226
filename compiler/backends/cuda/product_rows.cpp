// The rows of runtime/device/product.h and packed.h.
#include "compiler/backends/convolution_shape.h"
#include "compiler/backends/cuda/fixed_kernels.h"
#include "compiler/backends/cuda/loop_kernels.h"
#include "compiler/backends/cuda/rows.h"
#include "compiler/trace/quantized.h"
#include "runtime/device/arguments.h"

namespace symtrace {
namespace {

namespace device = rt::device;

static_assert(device::kPanel == rt::Packing::kColumns);

Claim product_conditions(const Problem& problem) {
  return problem.operand(0).rank() <= device::kBatchAxes + 2
             ? Claim::yes()
             : Claim::no(fmt::format("its tiled matmul has at most {} batch dimensions",
                                     device::kBatchAxes));
}

Claim convolution_conditions(const Problem& problem) {
  const ConvolutionShape shape(problem.trace, problem.operation);
  return shape.is_planar || shape.is_depthwise() || shape.spatial() > device::kSpatialAxes
             ? Claim::no(
                   "its tiled convolutions are channels-last, have at most three "
                   "dimensions, and are not depthwise")
             : Claim::yes();
}

LibraryUse tiles_use(const Problem& problem) {
  LibraryUse use = strided_use(problem);
  use.takes_epilogue = true;
  if (problem.operation.is<prim::Convolution>()) {
    use.operands[0].must_be_dense = true;
    use.operands[1].accepts = [shape = problem.operand(1).shape](const Shape& strides) {
      return merged_stride(shape, strides, static_cast<int>(shape.size()) - 1).has_value();
    };
  }
  return use;
}

void write_convolution(HostCode& host, const Step& step) {
  const Fields fields(host, step);
  const Expr groups = step.kernel().library_call->as<prim::Convolution>()->groups;
  const Shape& weights = fields.shape(1);
  const Shape& steps = fields.strides(1);
  const int last = static_cast<int>(weights.size()) - 1;
  const Expr filters = floor_div(fields.result()[last], groups);
  const std::string whole = fields.product(
      {groups},
      {product(sublist(fields.result(), 0, -1)), product(sublist(weights, 0, -1)), filters},
      fields.factor(0, {}, fields.shape(0)[last], 1),
      fields.factor(1, {filters * steps[last]}, steps[last], *merged_stride(weights, steps, last)));
  launch_product(host, step, fields.dtype(), "Convolution",
                 fmt::format("{{{}, {{{}, {}, {}}}, {}}}", whole, fields.window(last - 4),
                             fields.window(last - 3), fields.window(last - 2),
                             host.scalar(weights[last - 1])));
}

void write_product(HostCode& host, const Step& step) {
  const Fields fields(host, step);
  const bool is_grouped = step.kernel().library_call->is<prim::GroupedMatMul>();
  const Shape& left = fields.shape(0);
  const int last = static_cast<int>(left.size()) - 1;
  const Shape& own = fields.strides(0);
  const Shape& steps = fields.strides(1);
  const Expr columns = fields.result()[last];
  const std::string whole = fields.product(
      is_grouped ? Shape{fields.shape(2)[0] + 1} : sublist(left, 0, -2),
      {left[last - 1], left[last], columns},
      fields.factor(0, sublist(own, 0, -2), own[last - 1], own[last]),
      fields.factor(1, is_grouped ? Shape{columns * steps[last]} : sublist(steps, 0, -2),
                    steps[last], steps[last - 1]));
  launch_product(host, step, fields.dtype(), is_grouped ? "GroupedProduct" : "Product",
                 is_grouped ? fmt::format("{{{}, {}}}", whole, fields.pointer(2)) : whole);
}

Claim packed_conditions(const Problem& problem) {
  const QuantizedFormat format = quantized_format(problem.trace, problem.operation).value();
  return format.rotates || format.result_type() != DType::F32
             ? Claim::no("it takes only weights that are to be multiplied by floats")
             : Claim::yes();
}

/// The thin form takes no groups.
KernelOptions packed_options(const Problem& problem) {
  return options_where({{KernelOption::ThinForm, problem.operation.operands.size() == 2}});
}

/// A device::Packed.
std::string packed(const Fields& fields, size_t operand, const rt::Packing& packing) {
  return fmt::format("{{{}, {}, {}, {}, {}}}", fields.pointer(operand), packing.group,
                     packing.scale_bytes, packing.words_offset(), packing.panel_bytes());
}

void write_packed_product(HostCode& host, const Step& step) {
  const Fields fields(host, step);
  const Operation& operation = *step.kernel().library_call;
  const rt::Packing packing = quantized_format(host.trace(), operation)->packing;
  const std::string whole =
      fields.product(operation.operands.size() == 3 ? Shape{fields.shape(2)[0] + 1} : Shape(),
                     joined(fields.shape(0), {fields.result()[1]}),
                     fields.factor(0, {}, fields.strides(0)[0], fields.strides(0)[1]), "{}");
  launch_product(
      host, step, fields.dtype(), fmt::format("PackedProduct<{}>", packing.bits),
      fmt::format("{{{}, {}, {}}}", whole, fields.pointer(2), packed(fields, 1, packing)));
}

void write_lookup(HostCode& host, const Step& step) {
  const Fields fields(host, step);
  const QuantizedFormat format = *quantized_format(host.trace(), *step.kernel().library_call);
  host.body().line(
      "call.look_up({}, {{{}, {}, {}, {}}});",
      define_fixed_kernel(host, "PackedLookup", fmt::format("look_up<{}>", format.packing.bits),
                          device::kLoopThreads),
      host.buffer(step.kernel().result), fields.pointer(1),
      host.scalars({product(fields.shape(1)), format.columns, format.packing.depth}),
      packed(fields, 0, format.packing));
}

KernelRow tile_row(std::string_view name, Pattern pattern, Claim (*conditions)(const Problem&),
                   void (*write)(HostCode&, const Step&), Encoding encoding = {}) {
  return {.name = name,
          .pattern = pattern,
          .types = kComputedInF32,
          .features = {Feature::Cuda},
          .encoding = encoding,
          .conditions = conditions,
          .cost = own_cost,
          .use = tiles_use,
          .entry = "multiply",
          .write = write};
}

}  // namespace

KernelRows tile_rows() {
  return {tile_row("cuda.gemm", Pattern::Product, product_conditions, write_product),
          tile_row("cuda.grouped", Pattern::GroupedProduct, nullptr, write_product),
          tile_row("cuda.conv", Pattern::Convolution, convolution_conditions, write_convolution)};
}

KernelRows packed_rows() {
  const auto row = [](std::string_view name, int bits) {
    KernelRow packed = tile_row(name, Pattern::QuantizedProduct, packed_conditions,
                                write_packed_product, Encoding::words(bits));
    packed.options = packed_options;
    return packed;
  };
  return {row("cuda.gemm.bf16", 16),
          row("cuda.gemm.i8", 8),
          row("cuda.gemm.i6", 6),
          row("cuda.gemm.i5", 5),
          row("cuda.gemm.i4", 4),
          {.name = "cuda.dequantize",
           .pattern = Pattern::Dequantize,
           .types = {DType::U8},
           .features = {Feature::Cuda},
           .conditions = packed_conditions,
           .cost =
               [](const Problem& problem) {
                 return Cost{0, problem.estimate(problem.result().count()) / problem.lanes()};
               },
           .entry = "look_up",
           .write = write_lookup}};
}

}  // namespace symtrace
