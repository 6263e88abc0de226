// The primitives as functions, for decompositions and passes. These broadcast their operands, emit
// nothing where nothing would change, and never promote types.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

Tensor fill(Builder& builder, Expr value, DType dtype, const Shape& shape = {});
Tensor iota(Builder& builder, Expr extent);
/// 0, 1, ... along `axis` of a tensor of rank `rank` whose other sizes are 1.
Tensor iota_along(Builder& builder, Expr extent, int axis, int rank);

Tensor reshape(Tensor x, const Shape& shape);
Tensor permute(Tensor x, const Axes& order);
Tensor transpose(Tensor x, int first, int second);
Tensor move_axis(Tensor x, int from, int to);
Tensor insert_axis(Tensor x, int axis);
/// The axes must have size 1.
Tensor remove_axes(Tensor x, const Axes& axes);
Tensor slice(Tensor x, int axis, Expr start, Expr length, Expr step = 1);
/// Takes one position, and removes the axis.
Tensor pick(Tensor x, int axis, Expr position);

/// By NumPy's rules. Where two sizes may or may not be equal, the example decides what to require,
/// unless the builder broadcasts at run time.
Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b);
Tensor broadcast_to(Tensor x, const Shape& shape);
Tensors broadcast_together(const Tensors& tensors);

Tensor concat(const Tensors& pieces, int axis);
Tensor pad(Tensor x, int axis, Expr before, Expr after, Expr value = 0);
Tensor gather(Tensor source, int axis, const Tensors& indices);
Tensor scatter(Tensor base, int axis, const Tensors& indices, Tensor values, Combiner how);

Tensor convert(Tensor x, DType dtype);
/// Converts f16 and bf16 to f32.
Tensor widen(Tensor x);

/// A tensor, or a number that takes the type of the tensor beside it.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor): formulas are written with both
  Operand(Tensor tensor) : tensor_(tensor) {}
  Operand(Expr number) : number_(number) {}
  Operand(int number) : number_(number) {}
  Operand(double number) : number_(Expr::real(number)) {}
  // NOLINTEND(google-explicit-constructor)

  const std::optional<Tensor>& tensor() const { return tensor_; }
  Tensor beside(Tensor other) const;

 private:
  std::optional<Tensor> tensor_;
  Expr number_;
};

/// On bools, Add and Maximum mean "or", and Multiply and Minimum "and".
Tensor map(Function function, const std::vector<Operand>& operands);
Tensor where(Tensor condition, Operand if_true, Operand if_false);

#define SYMTRACE_TENSOR_OPERATOR(sign, function)                                     \
  inline Tensor operator sign(Tensor a, Operand b) {                                 \
    return map(Function::function, {a, b});                                          \
  }                                                                                  \
  template <class Number, class = std::enable_if_t<!std::is_same_v<Number, Tensor>>> \
  Tensor operator sign(Number a, Tensor b) {                                         \
    return map(Function::function, {a, b});                                          \
  }
SYMTRACE_TENSOR_OPERATOR(+, Add)
SYMTRACE_TENSOR_OPERATOR(-, Subtract)
SYMTRACE_TENSOR_OPERATOR(*, Multiply)
SYMTRACE_TENSOR_OPERATOR(/, Divide)
SYMTRACE_TENSOR_OPERATOR(&, BitAnd)
SYMTRACE_TENSOR_OPERATOR(|, BitOr)
SYMTRACE_TENSOR_OPERATOR(<, Less)
SYMTRACE_TENSOR_OPERATOR(<=, LessEqual)
#undef SYMTRACE_TENSOR_OPERATOR

inline Tensor operator>(Tensor a, Operand b) {
  return map(Function::Less, {b, a});
}
inline Tensor operator>=(Tensor a, Operand b) {
  return map(Function::LessEqual, {b, a});
}
inline Tensor operator-(Tensor a) {
  return map(Function::Negate, {a});
}
inline Tensor operator~(Tensor a) {
  return map(Function::BitNot, {a});
}
inline Tensor equals(Tensor a, Operand b) {
  return map(Function::Equal, {a, b});
}
inline Tensor differs(Tensor a, Operand b) {
  return map(Function::NotEqual, {a, b});
}
inline Tensor maximum(Tensor a, Operand b) {
  return map(Function::Maximum, {a, b});
}
inline Tensor minimum(Tensor a, Operand b) {
  return map(Function::Minimum, {a, b});
}
inline Tensor clamp(Tensor x, Operand low, Operand high) {
  return minimum(maximum(x, low), high);
}
inline Tensor abs(Tensor x) {
  return map(Function::Abs, {x});
}
inline Tensor exp(Tensor x) {
  return map(Function::Exp, {x});
}
inline Tensor log(Tensor x) {
  return map(Function::Log, {x});
}
inline Tensor sqrt(Tensor x) {
  return map(Function::Sqrt, {x});
}

/// Keeps the axes. On bools, Max means "any" and Min "all".
Tensor reduce(Tensor x, Combiner how, const Axes& axes);
Tensor sum(Tensor x, const Axes& axes);
Tensor mean(Tensor x, const Axes& axes);

/// The one element of `x` as a scalar: an integer, a real or a condition.
Expr item(Tensor x, std::string_view stem = "item");

/// The least and greatest value that the elements of an integer tensor can have, if that is known.
std::optional<std::pair<Expr, Expr>> element_bounds(Tensor x);
/// Refuses a call in which an element is outside [low, high]. A pass drops it if none can be.
void expect_within(Tensor x, Expr low, Expr high, const std::string& subject);

/// The scalar that it is filled with, if that is how it is made.
inline std::optional<Expr> filler_of(Tensor x) {
  const auto* filled = x.from<prim::Fill>();
  return filled != nullptr ? std::optional(filled->value) : std::nullopt;
}

}  // namespace symtrace
