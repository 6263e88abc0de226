#include "compiler/backends/cuda/products.h"

#include "compiler/backends/convolution_shape.h"
#include "compiler/backends/cuda/fixed_kernels.h"
#include "compiler/backends/cuda/loop_kernels.h"
#include "compiler/backends/fused_steps.h"
#include "compiler/support/text.h"
#include "runtime/device/arguments.h"

namespace symtrace {
namespace {

namespace device = rt::device;

/// The one stride that walks the first `axes` as if they were one, if there is such.
std::optional<Expr> merged_stride(const Shape& shape, const Shape& strides, int axes) {
  const Axes walked = significant_axes(sublist(shape, 0, axes));
  for (size_t index = 1; index < walked.size(); ++index) {
    if (strides[walked[index - 1]] != strides[walked[index]] * shape[walked[index]]) {
      return std::nullopt;
    }
  }
  return walked.empty() ? 0 : strides[walked.back()];
}

std::vector<Expr> each_fits_int(const Shape& sizes) {
  std::vector<Expr> checks;
  for (const Expr size : sizes) {
    checks.push_back(less_equal(size, INT32_MAX));
  }
  return checks;
}

/// Writes the arguments of one kernel.
class Fields {
 public:
  Fields(HostCode& host, const Kernel& kernel, const Operation& operation)
      : host_(host), kernel_(kernel), operation_(operation) {}

  const Shape& shape(size_t operand) const {
    return host_.trace().type(operation_.operands[operand]).shape;
  }
  const Shape& result() const { return host_.trace().type(operation_.results[0]).shape; }
  const Shape& strides(size_t operand) const { return kernel_.operands[operand].strides; }
  DType dtype() const { return host_.trace().type(operation_.operands[0]).dtype; }

  std::string pointer(size_t operand) const { return pointer_to(host_, kernel_.operands[operand]); }

  std::string list(const Shape& sizes) const { return "{" + host_.scalars(sizes) + "}"; }

  std::string window(int axis) const {
    return ConvolutionShape(host_.trace(), operation_).window(host_, axis);
  }

  std::string batch(const Shape& given, Expr filler) const {
    return list(joined(Shape(device::kBatchAxes - given.size(), filler), given));
  }

  std::string factor(size_t operand, const Shape& batch_strides, Expr line, Expr depth) const {
    return fmt::format("{{{}, {}, {}}}", pointer(operand), batch(batch_strides, 0),
                       host_.scalars({line, depth}));
  }

  std::string product(const Shape& matrices, const Shape& sizes, const std::string& left,
                      const std::string& right) const {
    return fmt::format("{{{}, {}, {}, {}}}", batch(matrices, 1), host_.scalars(sizes), left, right);
  }

 private:
  HostCode& host_;
  const Kernel& kernel_;
  const Operation& operation_;
};

void write_attention(HostCode& host, const Step& step) {
  const Kernel& kernel = step.kernel();
  const bool is_strict = step.precision.is_strict;
  const Operation& operation = *kernel.library_call;
  const auto& attention = *operation.as<prim::Attention>();
  const Fields fields(host, kernel, operation);
  const Shape& query = fields.shape(0);
  const Shape& value = fields.shape(2);
  const device::AttentionTiles tiles(rt::size_of(fields.dtype()), *query[3].constant(),
                                     *value[3].constant());
  const std::string function = fmt::format(
      "attend<{}, {}, {}>", HostCode::storage(fields.dtype()),
      operation.operands.size() == 4 ? host.element_type(operation.operands[3]) : "void",
      host.scalars({query[3], value[3]}));
  std::string operands;
  for (size_t index = 0; index < kernel.operands.size(); ++index) {
    operands +=
        fmt::format(", {{{}, {}}}", fields.pointer(index), fields.list(fields.strides(index)));
  }
  host.body().line(
      "call.attend({}, {{{}, {}, {}{}}});",
      define_fixed_kernel(host, "Attention", function, device::kTileThreads, tiles.bytes),
      host.buffer(kernel.result),
      host.scalars({query[0], query[1], value[1], query[2], value[2], attention.causal, is_strict}),
      host.scalar(attention.scale), operands);
}

Claim cublas_conditions(const Problem& problem) {
  const Shape& left = problem.operand(0).shape;
  const Shape sizes =
      joined(sublist(left, -2), {problem.result().shape.back(), product(sublist(left, 0, -2))});
  return Claim::yes(joined(each_fits_int(sizes), {less(0, left.back())}));
}

Claim cudnn_conditions(const Problem& problem) {
  const auto& [trace, operation, tuning] = problem;
  const auto* geometry = operation.as<prim::Convolution>();
  const TensorType& image = problem.operand(0);
  const TensorType& weights = problem.operand(1);
  if (geometry == nullptr || geometry->strides.empty() || geometry->strides.size() > 2 ||
      geometry->padding_before != geometry->padding_after ||
      ConvolutionShape(trace, operation).is_depthwise()) {
    return Claim::no("it takes one or two dimensions, with even padding, and not depthwise");
  }
  const Shape geometry_sizes =
      joined(joined(geometry->strides, geometry->dilations), geometry->padding_before);
  const Shape counts = {image.count(), weights.count(), trace.type(operation.results[0]).count()};
  return Claim::yes(joined(each_fits_int(joined(counts, geometry_sizes)),
                           {less(0, weights.count()), less(0, product(sublist(image.shape, 1)))}));
}

void write_layer(HostCode& host, const Step& step) {
  const Kernel& kernel = step.kernel();
  const Fields fields(host, kernel, *kernel.library_call);
  const auto code = [](DType dtype) { return fmt::format("int64_t({})", HostCode::dtype(dtype)); };
  const Shape& left = fields.shape(0);
  const int last = static_cast<int>(left.size()) - 1;
  if (const auto* geometry = kernel.library_call->as<prim::Convolution>()) {
    host.body().line("call.convolve({{{}, {}, {}, {}, {}, {}, {}, {}}});",
                     host.buffer(kernel.result), fields.pointer(0), fields.pointer(1),
                     host.scalars({left[0], left[last], fields.result()[last], geometry->groups}),
                     fields.window(last - 3), fields.window(last - 2), code(fields.dtype()),
                     step.precision.allows_tf32);
    return;
  }
  const auto matrices = [&](size_t operand) {
    const Shape& strides = fields.strides(operand);
    return fmt::format("{{{}, {}}}", fields.pointer(operand),
                       host.scalars({*merged_stride(fields.shape(operand), strides, last - 1),
                                     strides[last - 1], strides[last]}));
  };
  host.body().line("call.multiply({{{}, {}, {}, {}, {}, {}, {}, {}}});", host.buffer(kernel.result),
                   kernel.operands.size() == 3 ? fields.pointer(2) : "nullptr", matrices(0),
                   matrices(1),
                   host.scalars({product(sublist(left, 0, -2)), left[last - 1], left[last],
                                 fields.result()[last]}),
                   code(fields.dtype()), code(host.trace().type(kernel.result).dtype),
                   step.precision.allows_tf32);
}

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

Claim attention_conditions(const Problem& problem) {
  constexpr int64_t kWidest = 256;
  const int64_t keys = problem.operand(0).shape[3].constant().value_or(0);
  const int64_t values = problem.operand(2).shape[3].constant().value_or(0);
  const bool fits =
      std::min(keys, values) >= 1 && std::max(keys, values) <= kWidest &&
      device::AttentionTiles(rt::size_of(problem.operand(0).dtype), keys, values).bytes <=
          device::kMostSharedBytes;
  return fits ? Claim::yes()
              : Claim::no("its attention needs heads of a fixed width that fit in shared memory");
}

LibraryUse tiles_use(const Problem& problem) {
  const auto& [trace, operation, tuning] = problem;
  LibraryUse use{.takes_epilogue = !operation.is<prim::Attention>()};
  for (const Value operand : operation.operands) {
    use.operands.push_back({operand, trace.type(operand).dtype == DType::I64});
  }
  if (operation.is<prim::Convolution>()) {
    use.operands[0].must_be_dense = true;
    use.operands[1].accepts = [shape =
                                   trace.type(operation.operands[1]).shape](const Shape& strides) {
      return merged_stride(shape, strides, static_cast<int>(shape.size()) - 1).has_value();
    };
  }
  return use;
}

void write_tiles(HostCode& host, const Step& step) {
  const Kernel& kernel = step.kernel();
  const Operation& operation = *kernel.library_call;
  const Fields fields(host, kernel, operation);
  const Shape& left = fields.shape(0);
  const int last = static_cast<int>(left.size()) - 1;
  const Shape& steps = fields.strides(1);
  const Expr columns = fields.result()[last];
  if (const auto* geometry = operation.as<prim::Convolution>()) {
    const Shape& weights = fields.shape(1);
    const Expr filters = floor_div(columns, geometry->groups);
    const std::string whole = fields.product(
        {geometry->groups},
        {product(sublist(fields.result(), 0, -1)), product(sublist(weights, 0, -1)), filters},
        fields.factor(0, {}, left[last], 1),
        fields.factor(1, {filters * steps[last]}, steps[last],
                      *merged_stride(weights, steps, last)));
    return launch_product(host, kernel, fields.dtype(), "Convolution",
                          fmt::format("{{{}, {{{}, {}, {}}}, {}}}", whole, fields.window(last - 4),
                                      fields.window(last - 3), fields.window(last - 2),
                                      host.scalar(weights[last - 1])));
  }
  const bool is_grouped = operation.is<prim::GroupedMatMul>();
  const Shape& own = fields.strides(0);
  const std::string whole = fields.product(
      is_grouped ? Shape{fields.shape(2)[0] + 1} : sublist(left, 0, -2),
      {left[last - 1], left[last], columns},
      fields.factor(0, sublist(own, 0, -2), own[last - 1], own[last]),
      fields.factor(1, is_grouped ? Shape{columns * steps[last]} : sublist(steps, 0, -2),
                    steps[last], steps[last - 1]));
  launch_product(host, kernel, fields.dtype(), is_grouped ? "GroupedProduct" : "Product",
                 is_grouped ? fmt::format("{{{}, {}}}", whole, fields.pointer(2)) : whole);
}

KernelRow row_for(std::string_view name, Pattern pattern, Claim (*conditions)(const Problem&),
                  std::string_view entry, void (*write)(HostCode&, const Step&)) {
  return {
      .name = name,
      .pattern = pattern,
      .types = write == write_layer && pattern == Pattern::Product ? kFloatTypes : kComputedInF32,
      .features = {Feature::Cuda},
      .conditions = conditions,
      .cost = [](const Problem& problem) { return problem.at_share(arithmetic_of(problem), 1); },
      .use = tiles_use,
      .entry = entry,
      .write = write};
}

}  // namespace

const KernelRows& cublas_rows() {
  static const KernelRows rows = {
      row_for("cublas.matmul", Pattern::Product, cublas_conditions, "cublasLtMatmul", write_layer)};
  return rows;
}

const KernelRows& cudnn_rows() {
  static const KernelRows rows = {row_for("cudnn.conv", Pattern::Convolution, cudnn_conditions,
                                          "cudnnConvolutionForward", write_layer)};
  return rows;
}

LibraryUse layer_use(const Trace& trace, const Facts& facts, const Layer& layer) {
  const Operation& product = *layer.product;
  if (product.is<prim::Convolution>()) {
    return {{{product.operands[0], true}, {*stored_filters(trace, product), true}}};
  }
  LibraryUse use;
  for (const Value operand : product.operands) {
    use.operands.push_back(
        {operand, false, [&facts, shape = trace.type(operand).shape](const Shape& strides) {
           const int last = static_cast<int>(shape.size()) - 1;
           const auto runs_along = [&](int axis, int other) {
             return (strides[axis] == 1 || shape[axis] == 1) &&
                    (shape[other] == 1 ||
                     facts.proves(both(less_equal(shape[axis], strides[other]),
                                       less_equal(strides[other], INT32_MAX))));
           };
           return merged_stride(shape, strides, last - 1) &&
                  (runs_along(last, last - 1) || runs_along(last - 1, last));
         }});
  }
  if (layer.bias) {
    use.operands.push_back({*layer.bias, true});
  }
  return use;
}

KernelRows tile_rows() {
  return {
      row_for("cuda.gemm", Pattern::Product, product_conditions, "multiply", write_tiles),
      row_for("cuda.grouped", Pattern::GroupedProduct, nullptr, "multiply", write_tiles),
      row_for("cuda.conv", Pattern::Convolution, convolution_conditions, "multiply", write_tiles),
      row_for("cuda.attention", Pattern::Attention, attention_conditions, "attend",
              write_attention)};
}

}  // namespace symtrace
