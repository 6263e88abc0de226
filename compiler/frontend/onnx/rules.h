// The table of ONNX's operators. Each rule emits through those of compiler/ops.
#pragma once

#include "compiler/frontend/onnx/node.h"

namespace symtrace::from_onnx {

/// Serves every version of an operator.
using Rule = std::function<Wires(Node&)>;

class Rules {
 public:
  /// `names` are separated by spaces. "ms." stands for "com.microsoft.", and "ml." for
  /// "ai.onnx.ml.".
  void add(std::string_view names, const Rule& rule);
  void begin_family(std::string_view family) { family_ = family; }
  /// Null if there is none.
  const Rule* find(const std::string& target) const;
  std::string list() const;

 private:
  std::map<std::string, std::pair<Rule, std::string_view>> entries_;
  std::string_view family_;
};

const Rules& rules();

// One for each family, in the file of that name under rules/.
void add_attention(Rules& table);
void add_control_flow(Rules& table);
void add_creation(Rules& table);
void add_fused_layers(Rules& table);
void add_indexing(Rules& table);
void add_norms(Rules& table);
void add_pointwise(Rules& table);
void add_products(Rules& table);
void add_quantized(Rules& table);
void add_recurrent(Rules& table);
void add_reductions(Rules& table);
void add_resizing(Rules& table);
void add_sequences(Rules& table);
void add_shapes(Rules& table);
void add_signals(Rules& table);
void add_vision(Rules& table);
void add_windows(Rules& table);

// What several families share.

inline Argument real(double value) {
  return Expr::real(value);
}

/// All the results of one of PyTorch's operators.
Tensors invoke_each(Builder& builder, std::string_view name, const NamedArguments& arguments);

/// A vector of i64.
Tensor tensor_of(Builder& builder, const Shape& scalars);

/// Where an input's size meets a constant, it may be 1 at run time, and is then stretched. Any
/// other two sizes that broadcast are required to be equal.
Tensors aligned(Tensors operands);

/// The same on `a` and `b`, which must have one type, for a binary operator of PyTorch.
Tensor binary(std::string_view name, Tensor a, Tensor b);

/// A size that may be 0 or -1, as Reshape takes it.
Tensor reshaped(Tensor x, Shape sizes, bool copies_zeros);
/// As Gather does.
Tensor gathered(Node& node, Tensor x, int axis, Tensor indices);
/// By the node's attributes for the geometry, with the result in the compute type.
Tensor convolved(Node& node, Tensor image, Tensor weight);
Tensor averaged_in_windows(Node& node, Tensor image);
Tensor matrix_product(Tensor a, Tensor b);
/// Gemm, of these three.
Tensor general_product(Node& node, Tensor a, Tensor b, std::optional<Tensor> c);
Tensor softmax_of(Tensor x, int axis, int64_t version, std::string_view name = "softmax");
/// One of those that RNN and FusedConv name. It takes what parameters it needs from the fronts.
std::function<Tensor(Tensor)> activation(const std::string& name, std::deque<double>& alphas,
                                         std::deque<double>& betas);
/// What is left of `x` once DynamicQuantizeLinear has rounded it.
Tensor through_bytes(Tensor x);
/// (x - zero) * scale, in f32, of the node's three inputs at those places. The last may be absent.
/// Both parameters may have an element for each position along `axis`.
Tensor dequantized(Node& node, size_t x, size_t scale, size_t zero, int axis);

}  // namespace symtrace::from_onnx
