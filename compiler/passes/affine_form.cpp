#include "compiler/passes/affine_form.h"

#include "compiler/passes/passes.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

using Form = std::optional<AffineForm>;

constexpr std::optional<Tensor> AffineForm::*kParameters[] = {&AffineForm::zero, &AffineForm::scale,
                                                              &AffineForm::offset};

Tensor distinct_part(Tensor x) {
  if (const std::optional<Expr> value = filler_of(x)) {
    return convert(fill(*x.builder, *value, x.dtype(), Shape(x.rank(), 1)), DType::F32);
  }
  return convert(x.from<prim::Broadcast>() != nullptr ? x.operand() : x, DType::F32);
}

/// How many blocks lie along each axis after a reshape, if they are still blocks.
std::optional<Shape> reshaped_blocks(const Shape& blocks, const Shape& from, const Shape& to) {
  Shape result(to.size(), 1);
  for (const AxisGroup& group : reshape_groups(from, to)) {
    bool is_cut = false;
    for (const int axis : group.from) {
      if (is_cut && blocks[axis] != 1) {
        return std::nullopt;
      }
      is_cut = is_cut || blocks[axis] != from[axis];
    }
    Expr left = product(permuted(blocks, group.from));
    for (const int axis : group.to) {
      if (to[axis] == 0 || left == 0) {
        return std::nullopt;
      }
      const Division whole = divide(left, to[axis]);
      if (whole.remainder != 0 && divide(to[axis], left).remainder != 0) {
        return std::nullopt;
      }
      result[axis] = whole.remainder == 0 ? to[axis] : left;
      left = whole.remainder == 0 ? whole.quotient : 1;
    }
  }
  return product(result) == product(blocks) ? std::optional(result) : std::nullopt;
}

Form reshaped(AffineForm form, const Shape& shape) {
  for (const auto member : kParameters) {
    if (std::optional<Tensor>& parameter = form.*member) {
      const auto blocks = reshaped_blocks(parameter->shape(), form.integers.shape(), shape);
      if (!blocks) {
        return std::nullopt;
      }
      parameter = reshape(*parameter, *blocks);
    }
  }
  form.integers = emit_simplified(*form.integers.builder, prim::Reshape{shape}, {form.integers});
  return form;
}

Form form_of(Tensor x, int depth);

Form with_parameter(Function function, Tensor inner, Tensor parameter, int depth) {
  Form form = form_of(inner, depth);
  if (!form || form->offset) {
    return std::nullopt;
  }
  if (function == Function::Subtract && !form->zero && !form->scale) {
    form->zero = distinct_part(parameter);
  } else if (function == Function::Multiply && !form->scale && is_float(inner.dtype())) {
    form->scale = distinct_part(parameter);
  } else if (function == Function::Add && form->scale) {
    form->offset = distinct_part(parameter);
  } else {
    return std::nullopt;
  }
  return form;
}

Form form_of(Tensor x, int depth) {
  if (depth == 0 || rt::size_of(x.dtype()) == 1) {
    return std::nullopt;
  }
  if (x.from<prim::Convert>() != nullptr) {
    if (rt::size_of(x.operand().dtype()) == 1) {
      return AffineForm{x.operand()};
    }
    return is_float(x.dtype()) ? form_of(x.operand(), depth - 1) : std::nullopt;
  }
  if (const auto* map = x.from<prim::Map>(); map != nullptr && x.producer()->operands.size() == 2) {
    const Form form = with_parameter(map->function, x.operand(0), x.operand(1), depth - 1);
    return form || map->function != Function::Multiply
               ? form
               : with_parameter(map->function, x.operand(1), x.operand(0), std::min(depth - 1, 4));
  }
  const auto* permutation = x.from<prim::Permute>();
  const Form inner = permutation != nullptr || x.from<prim::Reshape>() != nullptr
                         ? form_of(x.operand(), depth - 1)
                         : std::nullopt;
  if (!inner) {
    return std::nullopt;
  }
  return permutation != nullptr ? inner->permuted(permutation->order) : reshaped(*inner, x.shape());
}

}  // namespace

Expr AffineForm::blocks(int axis) const {
  Expr most = 1;
  for (const auto member : kParameters) {
    const std::optional<Tensor>& parameter = this->*member;
    most = parameter && parameter->size(axis) != 1 ? parameter->size(axis) : most;
  }
  return most;
}

AffineForm AffineForm::permuted(const Axes& order) const {
  AffineForm form = *this;
  form.integers = emit_simplified(*integers.builder, prim::Permute{order}, {integers});
  for (const auto member : kParameters) {
    if (std::optional<Tensor>& parameter = form.*member) {
      parameter = permute(*parameter, order);
    }
  }
  return form;
}

std::optional<AffineForm> affine_form(Tensor x) {
  constexpr int kMostSteps = 16;
  const Form form = form_of(x, kMostSteps);
  for (int axis = 0; form && axis < x.rank(); ++axis) {
    for (const auto member : kParameters) {
      const std::optional<Tensor>& parameter = *form.*member;
      if (parameter && parameter->size(axis) != 1 && parameter->size(axis) != form->blocks(axis)) {
        return std::nullopt;
      }
    }
  }
  return form;
}

}  // namespace symtrace
