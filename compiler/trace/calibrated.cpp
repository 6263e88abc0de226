#include "compiler/trace/calibrated.h"

#include <algorithm>

#include "compiler/support/digest.h"
#include "compiler/trace/rewriter.h"

namespace symtrace {
namespace {

constexpr std::string_view kStatisticsPrefix = "calibration.statistics.";

/// Keeps the operands from `first` up to `last` of each fitted PackQuantized.
class OperandPicker : public Rewriter {
 public:
  OperandPicker(const Trace& recipe, int first, int last)
      : Rewriter(recipe), first_(first), last_(last) {}

 private:
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    builder().set_executor(operation.executor);
    return keep(operation, is_fitted(operation) ? sublist(operands, first_, last_) : operands);
  }

  int first_;
  int last_;
};

}  // namespace

bool has_fitted(const Trace& recipe) {
  return std::ranges::any_of(recipe.computation.operations,
                             [](const auto& operation) { return is_fitted(*operation); });
}

Trace with_fitted_integers(const Trace& recipe) {
  return has_fitted(recipe) ? OperandPicker(recipe, 0, 3).run(recipe.stage) : recipe;
}

Trace with_plain_rounding(const Trace& recipe) {
  return has_fitted(recipe) ? OperandPicker(recipe, 3, 4).run(recipe.stage) : recipe;
}

WeightData dense_weight(std::shared_ptr<const void> owner, const void* data,
                        const TensorType& type) {
  std::vector<int64_t> strides;
  for (const Expr stride : dense_strides(type.shape)) {
    strides.push_back(stride.constant().value());
  }
  return {std::move(owner), data, data, strides, type};
}

prim::Weight add_statistics(Trace& trace, std::vector<float> elements, const Shape& shape) {
  const auto held = std::make_shared<const std::vector<float>>(std::move(elements));
  const TensorType type{DType::F32, shape};
  const std::string key =
      std::string(kStatisticsPrefix) +
      digest(to_string(type) +
             digest({reinterpret_cast<const char*>(held->data()), held->size() * sizeof(float)}));
  auto metadata = std::make_shared<Metadata>(*trace.metadata);
  metadata->weights[key] = dense_weight(held, held->data(), type);
  trace.metadata = std::move(metadata);
  return {key, type.dtype, shape};
}

bool has_statistics(const Trace& recipe) {
  return std::ranges::any_of(recipe.computation.operations, [](const auto& operation) {
    const auto* weight = operation->template as<prim::Weight>();
    return weight != nullptr && weight->key.starts_with(kStatisticsPrefix);
  });
}

}  // namespace symtrace
