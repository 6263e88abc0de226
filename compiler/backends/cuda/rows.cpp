#include "compiler/backends/cuda/rows.h"

#include "compiler/backends/convolution_shape.h"
#include "compiler/backends/fused_steps.h"
#include "runtime/device/arguments.h"

namespace symtrace {

Cost library_cost(const Problem& problem) {
  return problem.at_share(arithmetic_of(problem), 1);
}

Cost own_cost(const Problem& problem) {
  return problem.at_share(arithmetic_of(problem), 0.5);
}

LibraryUse strided_use(const Problem& problem) {
  LibraryUse use;
  for (const Value operand : problem.operation.operands) {
    use.operands.push_back({operand, problem.trace.type(operand).dtype == DType::I64});
  }
  return use;
}

std::vector<Expr> each_fits_int(const Shape& sizes) {
  std::vector<Expr> checks;
  for (const Expr size : sizes) {
    checks.push_back(less_equal(size, INT32_MAX));
  }
  return checks;
}

std::optional<Expr> merged_stride(const Shape& shape, const Shape& strides, int axes) {
  const Axes walked = significant_axes(sublist(shape, 0, axes));
  for (size_t index = 1; index < walked.size(); ++index) {
    if (strides[walked[index - 1]] != strides[walked[index]] * shape[walked[index]]) {
      return std::nullopt;
    }
  }
  return walked.empty() ? 0 : strides[walked.back()];
}

std::string Fields::pointer(size_t operand) const {
  return operand < kernel_.operands.size() ? pointer_to(host_, kernel_.operands[operand])
                                           : "nullptr";
}

std::string Fields::window(int axis) const {
  return ConvolutionShape(host_.trace(), operation_).window(host_, axis);
}

std::string Fields::batch(const Shape& given, Expr filler) const {
  return list(joined(Shape(rt::device::kBatchAxes - given.size(), filler), given));
}

std::string Fields::factor(size_t operand, const Shape& batch_strides, Expr line,
                           Expr depth) const {
  return fmt::format("{{{}, {}, {}}}", pointer(operand), batch(batch_strides, 0),
                     host_.scalars({line, depth}));
}

std::string Fields::product(const Shape& matrices, const Shape& sizes, const std::string& left,
                            const std::string& right) const {
  return fmt::format("{{{}, {}, {}, {}}}", batch(matrices, 1), host_.scalars(sizes), left, right);
}

}  // namespace symtrace
