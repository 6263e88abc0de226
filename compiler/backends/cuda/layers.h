// Products and convolutions as cuBLASLt and cuDNN take them, with the few operations after them
// that those libraries can apply.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// A product, then perhaps a bias for each column, then perhaps the rounding to the factors' type.
/// A convolution with a bias may also add a residual, and any may end with a ReLU.
struct Layer {
  const Operation* product = nullptr;
  /// These have the factors' type. The bias has one element for each column.
  std::optional<Value> bias;
  std::optional<Value> residual;
  Value result{};
  /// From the product to the one that gives the result.
  std::vector<const Operation*> operations;
};

/// Whether the operations of a layer hold its ReLU.
bool rectifies(const std::vector<const Operation*>& operations);

/// A layer goes as far as nothing else reads the values on the way.
class LayerFinder {
 public:
  /// `needed` are read by more than `operations`.
  LayerFinder(const Trace& trace, const std::vector<const Operation*>& operations,
              const std::set<Value>& needed);

  /// With `takes_wide_bias`, the bias may be f32 that the factors' type holds exactly.
  Layer after(const Operation& product, bool takes_bias, bool takes_wide_bias = false) const;

  /// No two of the layers that these give share an operation, as the sum of two products might.
  Layer take_product(const Operation& product, bool takes_bias);
  Layer take_convolution(const Operation& convolution);

  /// The one operation that reads `value`, or null.
  const Operation* only_user(Value value) const;
  /// What `value` spreads over all the rows, if it has just one element for each column.
  std::optional<Value> for_each_column(Value value) const;

 private:
  std::optional<Value> bias_in(Value addend, DType dtype, bool takes_wide) const;
  std::optional<Value> residual_in(Value addend, DType dtype) const;
  /// The comparison and the choice that make a ReLU of `value`, if they are all that read it.
  std::vector<const Operation*> relu_of(Value value) const;

  const Trace& trace_;
  std::unordered_map<Value, std::vector<const Operation*>> users_;  // with a null if it is needed
  std::set<const Operation*> taken_;
};

/// Stores the weights of the products that `is_mine` picks as [columns, depth], which suits our own
/// kernels too. `for_cudnn` makes convolutions give their operands' type, and with `folds_scales`
/// their weights take over a batch norm.
Trace lay_out_layers(const Trace& trace, const std::function<bool(const Operation&)>& is_mine,
                     bool for_cudnn, bool folds_scales);

/// The [filters, depth, 1] form of a convolution's weights, if they have one.
std::optional<Value> stored_filters(const Trace& trace, const Operation& convolution);

}  // namespace symtrace
