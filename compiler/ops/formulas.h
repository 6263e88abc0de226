// Pieces of decomposition that several operator families share.
#pragma once

#include <cmath>

#include "compiler/ops/promotion.h"
#include "compiler/ops/registry.h"
#include "compiler/support/text.h"

namespace symtrace {

/// A rule for a function of `self` that is computed in floating point, and rounded once.
Rule float_rule(const std::function<Tensor(Tensor x, Invocation& call)>& formula);
Rule float_rule(Tensor (*formula)(Tensor x));

/// The same in the type of `self`, for functions that integers have too.
Rule unary_rule(const std::function<Tensor(Tensor x, Invocation& call)>& formula);
Rule unary_rule(Tensor (*formula)(Tensor x));

using Binary = std::function<Tensor(Tensor a, Tensor b)>;
/// `formula` of the first two arguments, each rounded to the type that they promote to.
Tensor arithmetic(Invocation& call, const Binary& formula, bool to_float = false);
Rule arithmetic_rule(const Binary& formula, bool to_float = false);

/// Applies the rule of another operator.
using NamedArguments = std::vector<std::pair<std::string, Argument>>;
Argument invoke_all(Builder& builder, std::string_view name, const NamedArguments& arguments);
/// The same on `self`, for its first result.
Tensor invoke(std::string_view name, Tensor self, const NamedArguments& others = {});
Argument numbers(const Shape& values);
inline Argument numbers(const Axes& values) {
  return numbers(Shape(values.begin(), values.end()));
}

/// In the type that they promote to.
Tensors in_common_type(Tensors tensors);

/// The argument `dim` of a reduction; all the axes if it is absent or empty.
Axes reduced_axes(Invocation& call, Tensor x);
/// Removes the axes, unless the argument `keepdim` says otherwise.
Tensor shaped(Invocation& call, Tensor result, const Axes& axes);
/// The mean to within a rounding of itself, so that a constant's deviations from it are zeros.
Tensor centre_of(Tensor x, const Axes& axes);
Tensor vector_norm(Tensor x, const Axes& axes, double order);
/// An argument that must be a constant.
double constant(Invocation& call, std::string_view name, std::optional<Expr> fallback = {});

/// What is left of `x`, in its own type, once it has been stored as a `dtype`.
inline Tensor rounded_to(Tensor x, DType dtype) {
  return convert(convert(x, dtype), x.dtype());
}

inline Tensor floor(Tensor x) {
  return map(Function::Floor, {x});
}
inline Tensor log1p(Tensor x) {
  return map(Function::Log1p, {x});
}
inline Tensor pow(Tensor base, Operand exponent) {
  return map(Function::Power, {base, exponent});
}
inline Tensor is_infinite(Tensor x) {
  return equals(abs(x), INFINITY);
}
inline Tensor as_index(Tensor x) {
  return convert(x, DType::I64);
}
inline Tensor scan(Tensor x, Combiner how, int axis) {
  return x.builder->emit(prim::Scan{how, axis}, {x});
}
/// Of the last axis.
inline Tensor stable_order(Tensor x) {
  return x.builder->emit(prim::ArgSort{false, x.size(-1)}, {x});
}
/// The positions along an axis of `x`, to broadcast against it.
inline Tensor positions_along(Tensor x, int axis) {
  return iota_along(*x.builder, x.size(axis), axis, x.rank());
}
/// With axes of size 1 added at the end.
inline Tensor padded_to_rank(Tensor x, int rank) {
  return reshape(x, joined(x.shape(), Shape(std::max(rank - x.rank(), 0), 1)));
}

/// Keys's cubic convolution, at a distance of at most 2.
inline Tensor cubic_filter(Tensor t, double sharpness) {
  return where(t < 1, ((sharpness + 2) * t - (sharpness + 3)) * t * t + 1,
               (((t - 5) * t + 8) * t - 4) * sharpness);
}

/// For each of `values` [..., m], how many of `sorted` [..., n] or [n] come before it, or with
/// `counts_equal` also tie with it.
Tensor count_before(Tensor sorted, Tensor values, bool counts_equal);
/// Independent numbers in [0, 1), of the compute type of `dtype`, that `dtype` can hold.
Tensor uniform(Builder& builder, const Shape& shape, DType dtype);

inline Tensor sigmoid(Tensor x) {
  return 1 / (1 + exp(-x));
}

inline Tensor log_sigmoid(Tensor x) {
  return minimum(x, 0) - log1p(exp(-abs(x)));
}

inline Tensor tanh(Tensor x) {
  return map(Function::Tanh, {x});
}

/// Makes `axis` `times` as long: by repeating the whole, or each element in turn.
inline Tensor repeated(Tensor x, int axis, Expr times, bool each) {
  const int added = each ? axis + 1 : axis;
  const Tensor spread = insert_axis(x, added);
  return reshape(broadcast_to(spread, replaced(spread.shape(), added, times)),
                 replaced(x.shape(), axis, x.size(axis) * times));
}

inline Tensor is_nan(Tensor x) {
  return differs(widen(x), widen(x));
}

/// A softmax that gives zeros where every element is minus infinity.
inline Tensor safe_softmax(Tensor x, int axis) {
  const Tensor weights = x.builder->emit(prim::Softmax{axis}, {x});
  return where(equals(reduce(x, Combiner::Max, {axis}), -INFINITY), 0, weights);
}

inline Tensor as_vector_if_scalar(Tensor x) {
  return x.rank() == 0 ? reshape(x, {1}) : x;
}

inline Tensor flatten(Tensor x) {
  return reshape(x, {x.count()});
}

/// Of [batch, channels, spatial...].
inline Tensor to_channels_last(Tensor x) {
  return move_axis(x, 1, x.rank() - 1);
}

inline Tensor to_channels_first(Tensor x) {
  return move_axis(x, x.rank() - 1, 1);
}

/// Applies `formula` to the channels-last form of [batch?, channels, `spatial` axes], and gives
/// each result the order and rank of `x`.
Tensors on_images(Tensor x, int spatial, const std::function<Tensors(Tensor image)>& formula);

Tensor flip(Tensor x, int axis);
/// For each element of `indices`, the element of `x` that differs from it only along `axis`.
Tensor take_along(Tensor x, int axis, Tensor indices);
/// The coordinates of those elements.
Tensors coordinates_along(int axis, Tensor indices);
/// The coordinates of the nonzero elements, a vector for each axis. Their length depends on data,
/// unless `count` gives it.
Tensors nonzero_coordinates(Tensor x, std::optional<Expr> count = {});
/// `indices` as i64, once a check has found them in range for an axis of size `extent`.
Tensor checked_indices(Tensor indices, Expr extent, bool may_be_negative);

struct WindowAxis {
  Expr count;
  Expr kernel;
  Expr stride;
  Expr padding;
  Expr dilation;
};

/// Sliding windows over a channels-last image.
struct Windows {
  /// [batch, windows..., kernel..., channels]. What lies in the padding is arbitrary.
  Tensor elements;
  /// Broadcast against `elements`: whether each is in the image, and where, for each axis.
  Tensor inside;
  Tensors positions;
  Axes kernel_axes;
};

Windows sliding_windows(Tensor image, const std::vector<WindowAxis>& axes);

}  // namespace symtrace
