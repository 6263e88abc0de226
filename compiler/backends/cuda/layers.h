// Products as cuBLASLt and cuDNN take them: with their bias and rounding, and with weights whose
// depth is contiguous, which suits the generated kernels too.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// A product, then perhaps a bias for each column, then perhaps the rounding to the factors' type.
struct Layer {
  const Operation* product = nullptr;
  /// It has the type of the result, and one element for each column.
  std::optional<Value> bias;
  Value result{};
};

class LayerFinder {
 public:
  /// `needed` are read by more than `operations`.
  LayerFinder(const Trace& trace, const std::vector<const Operation*>& operations,
              const std::set<Value>& needed);

  /// As far as nothing else reads the values on the way.
  Layer after(const Operation& product, bool takes_bias) const;

 private:
  std::optional<Value> bias_in(Value addend, Expr columns, DType dtype) const;

  const Trace& trace_;
  std::unordered_map<Value, const Operation*> only_users_;  // null if there are more
};

/// Stores the weights of the products that `is_mine` picks as [columns, depth], and merges the
/// layers that share their input. With `rounds_convolutions`, these give their operands' type.
Trace lay_out_layers(const Trace& trace, const std::function<bool(const Operation&)>& is_mine,
                     bool rounds_convolutions);

/// The [filters, depth, 1] form of a convolution's weights, if they have one.
std::optional<Value> stored_filters(const Trace& trace, const Operation& convolution);

}  // namespace symtrace
