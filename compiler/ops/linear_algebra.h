// What the rules of linear algebra share. They compute in f64, on matrices with any batch axes.
#pragma once

#include "compiler/ops/formulas.h"
#include "compiler/trace/routines.h"

namespace symtrace {

/// The usual names of the first argument.
inline constexpr std::string_view kMatrix = "A|self|input";

inline Tensor matrix_of(Invocation& call, std::string_view name = kMatrix) {
  const Tensor x = call.tensor(name);
  if (!is_float(x.dtype()) || x.rank() < 2) {
    throw InvalidTrace("{} is not a matrix of floats", to_string(x.type()));
  }
  return convert(x, DType::F64);
}

/// Rounds the results of f64 to the type of the first argument.
inline Rule matrix_rule(const std::function<Tensors(Invocation&)>& formula) {
  return [=](Invocation& call) -> Argument {
    Tensors results = formula(call);
    for (Tensor& result : results) {
      result = is_float(result.dtype())
                   ? convert(result, call.tensor("LU|LU_data|A|self|input").dtype())
                   : result;
    }
    return results.size() == 1 ? Argument(results[0]) : results;
  };
}

inline Shape batch_of(Tensor x) {
  return sublist(x.shape(), 0, -2);
}
inline Tensor transposed(Tensor x) {
  return transpose(x, x.rank() - 2, x.rank() - 1);
}
inline Tensor matrix_product(Tensor a, Tensor b) {
  return invoke("matmul", a, {{"other", b}});
}
inline Tensor lower_triangle(Tensor x) {
  return invoke("tril", x);
}
inline Tensor diagonal_of(Tensor x) {
  return invoke("linalg_diagonal", x);
}
inline Tensor is_on_diagonal(Tensor x) {
  return equals(positions_along(x, x.rank() - 2), positions_along(x, x.rank() - 1));
}
/// With the batch and the rows of `like`.
inline Tensor identity_like(Tensor like, Expr columns) {
  const Tensor zeros =
      fill(*like.builder, 0, like.dtype(), replaced(like.shape(), like.rank() - 1, columns));
  return where(is_on_diagonal(zeros), 1, zeros);
}
/// Removes the last axis.
inline Tensor reduce_last(Tensor x, Combiner how) {
  return remove_axes(reduce(x, how, {x.rank() - 1}), {x.rank() - 1});
}

/// Of the matrices that span `axes`, which stay with size 1. The order is 2, -2, or 1 for the sum.
Tensor norm_of_singular_values(Tensor x, const Axes& axes, double order);

}  // namespace symtrace
