// The rows that call cuBLASLt and cuDNN.
#include "compiler/backends/convolution_shape.h"
#include "compiler/backends/cuda/fixed_kernels.h"
#include "compiler/backends/cuda/rows.h"
#include "runtime/device/arguments.h"

namespace symtrace {
namespace {

std::string code_of(DType dtype) {
  return fmt::format("int64_t({})", HostCode::dtype(dtype));
}

KernelOptions rounding_options(const Problem& problem) {
  return options_where({{KernelOption::Tf32, problem.tuning.precision.allows_tf32}});
}

/// The loader gives cuBLASLt a batch, or the rows of one matrix, a part at a time. So their number
/// needs no check, and may depend on data.
Claim product_conditions(const Problem& problem) {
  const Shape& left = problem.operand(0).shape;
  const Shape sizes =
      joined(sublist(left, left.size() == 2 ? -1 : -2), {problem.result().shape.back()});
  return Claim::yes(joined(each_fits_int(sizes), {less(0, left.back())}));
}

/// Either the rows or the columns of each factor are contiguous, and do not overlap.
LibraryUse product_use(const Problem& problem) {
  LibraryUse use;
  for (const Value operand : problem.operation.operands) {
    const auto accepts = [&trace = problem.trace, operand](const Shape& strides) {
      const Shape& shape = trace.type(operand).shape;
      const int last = static_cast<int>(shape.size()) - 1;
      const auto runs_along = [&](int axis, int other) {
        return (strides[axis] == 1 || shape[axis] == 1) &&
               (shape[other] == 1 ||
                prologue_facts(trace).proves(both(less_equal(shape[axis], strides[other]),
                                                  less_equal(strides[other], INT32_MAX))));
      };
      return merged_stride(shape, strides, last - 1) &&
             (runs_along(last, last - 1) || runs_along(last - 1, last));
    };
    use.operands.push_back({operand, false, accepts});
  }
  return use;
}

void write_product(HostCode& host, const Step& step) {
  const Fields fields(host, step);
  const Value result = step.kernel().result;
  const Shape& left = fields.shape(0);
  const int last = static_cast<int>(left.size()) - 1;
  const auto matrices = [&](size_t operand) {
    const Shape& strides = fields.strides(operand);
    return fmt::format("{{{}, {}}}", fields.pointer(operand),
                       host.scalars({*merged_stride(fields.shape(operand), strides, last - 1),
                                     strides[last - 1], strides[last]}));
  };
  host.body().line("call.multiply({{{}, {}, {}, {}, {}, {}, {}, {}}});", host.buffer(result),
                   fields.pointer(2), matrices(0), matrices(1),
                   host.scalars({product(sublist(left, 0, -2)), left[last - 1], left[last],
                                 fields.result()[last]}),
                   code_of(fields.dtype()), code_of(host.trace().type(result).dtype),
                   step.has(KernelOption::Tf32));
}

Claim convolution_conditions(const Problem& problem) {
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
  const Shape counts = {image.count(), weights.count(), problem.result().count()};
  return Claim::yes(joined(each_fits_int(joined(counts, geometry_sizes)),
                           {less(0, weights.count()), less(0, product(sublist(image.shape, 1)))}));
}

LibraryUse convolution_use(const Problem& problem) {
  return {{{problem.operation.operands[0], true},
           {stored_filters(problem.trace, problem.operation).value(), true}}};
}

void write_convolution(HostCode& host, const Step& step) {
  const Kernel& kernel = step.kernel();
  const Fields fields(host, step);
  const Shape& image = fields.shape(0);
  const int last = static_cast<int>(image.size()) - 1;
  const std::string finish = define_fixed_kernel(
      host, "Finish", fmt::format("finish<{}>", HostCode::storage(fields.dtype())),
      rt::device::kLoopThreads);
  host.body().line("call.convolve({{{}, {}, {}, {}, {}, {}, {}, {}}}, {}, {{{}, {}, {}}});",
                   host.buffer(kernel.result), fields.pointer(0), fields.pointer(1),
                   host.scalars({image[0], image[last], fields.result()[last],
                                 kernel.library_call->as<prim::Convolution>()->groups}),
                   fields.window(last - 3), fields.window(last - 2), code_of(fields.dtype()),
                   step.has(KernelOption::Tf32), finish, fields.pointer(2), fields.pointer(3),
                   rectifies(kernel.operations));
}

/// With a mask, cuDNN would compute the hidden tiles, and give NaN for a query that sees no key.
Claim attention_conditions(const Problem& problem) {
  constexpr int64_t kWidest = 128;
  const Shape& query = problem.operand(0).shape;
  const int64_t width = query[3].constant().value_or(0);
  if (problem.operation.operands.size() > 3 || problem.tuning.precision.is_strict) {
    return Claim::no("its attention takes no mask but the causal one, and no --strict-math");
  }
  if (problem.operation.as<prim::Attention>()->plain_softmax) {
    return Claim::no("its attention has no plain softmax");
  }
  if (width == 0 || width > kWidest || width % 8 != 0 || problem.operand(2).shape[3] != query[3]) {
    return Claim::no(fmt::format(
        "its attention needs keys and values of one width, a multiple of 8 up to {}", kWidest));
  }
  return Claim::yes(each_fits_int({problem.operand(0).count(), problem.operand(1).count()}));
}

/// It has no way to share the keys among blocks, which is what few queries need.
Cost attention_cost(const Problem& problem) {
  const bool has_few =
      problem.operand(0).shape[2].constant().value_or(INT64_MAX) < rt::device::kTile;
  Cost cost = library_cost(problem);
  cost.cycles *= has_few ? 4 : 1;
  return cost;
}

void write_fused_attention(HostCode& host, const Step& step) {
  write_attention(host, step, "attend_by_cudnn",
                  ", " + HostCode::dtype(Fields(host, step).dtype()));
}

}  // namespace

KernelRows cublas_rows() {
  return {{.name = "cublas.matmul",
           .pattern = Pattern::Product,
           .types = kFloatTypes,
           .features = {Feature::Cuda},
           .conditions = product_conditions,
           .cost = library_cost,
           .use = product_use,
           .entry = "cublasLtMatmul",
           .write = write_product,
           .options = rounding_options,
           .has_fixed_tail = true}};
}

KernelRows cudnn_rows() {
  return {{.name = "cudnn.conv",
           .pattern = Pattern::Convolution,
           .types = kComputedInF32,
           .features = {Feature::Cuda},
           .conditions = convolution_conditions,
           .cost = library_cost,
           .use = convolution_use,
           .entry = "cudnnBackendExecute",
           .write = write_convolution,
           .options = rounding_options,
           .has_fixed_tail = true},
          {.name = "cudnn.attention",
           .pattern = Pattern::Attention,
           .types = {DType::F16, DType::BF16},
           .features = {Feature::Cuda},
           .conditions = attention_conditions,
           .cost = attention_cost,
           .use = strided_use,
           .entry = "cudnnBackendExecute",
           .write = write_fused_attention}};
}

std::optional<Layer> layer_for(const KernelRow& row, const Problem& problem, LayerFinder& finder) {
  if (!row.has_fixed_tail) {
    return std::nullopt;
  }
  if (row.pattern == Pattern::Product) {
    const bool takes_bias = problem.result().rank() == 2 && problem.operand(0).dtype != DType::F64;
    return finder.take_product(problem.operation, takes_bias);
  }
  return finder.take_convolution(problem.operation);
}

}  // namespace symtrace
