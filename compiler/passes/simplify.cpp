// Every rewrite here keeps each bit of the result, NaN and the sign of zero included.
#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

using Rewritten = std::optional<Tensor>;

Tensor emit_on(const Primitive& primitive, Tensor x) {
  return emit_simplified(*x.builder, primitive, {x});
}

std::optional<double> constant_of(Tensor x) {
  const std::optional<Expr> value = filler_of(x);
  return value ? value->number() : std::nullopt;
}

/// The shape of what `x` repeats.
Shape distinct_shape(Tensor x) {
  if (x.from<prim::Fill>() != nullptr) {
    return Shape(x.rank(), 1);
  }
  return x.from<prim::Broadcast>() != nullptr ? x.operand().shape() : x.shape();
}

/// A fill or a broadcast, stretched to another shape.
Tensor restretched(Tensor x, const Shape& shape) {
  if (const auto* filled = x.from<prim::Fill>()) {
    return fill(*x.builder, filled->value, x.dtype(), shape);
  }
  return broadcast_to(x.from<prim::Broadcast>() != nullptr ? x.operand() : x, shape);
}

Rewritten rule(const prim::Broadcast& broadcast, const Tensors& operands) {
  return restretched(operands[0], broadcast.shape);
}

Rewritten rule(const prim::Reshape& target, const Tensors& operands) {
  const Tensor x = operands[0];
  if (x.from<prim::Fill>() != nullptr) {
    return restretched(x, target.shape);
  }
  if (x.from<prim::Reshape>() != nullptr) {
    return emit_on(target, x.operand());
  }
  if (x.from<prim::Broadcast>() == nullptr) {
    return reshape(x, target.shape);
  }
  Shape small = target.shape;
  for (const AxisGroup& group : reshape_groups(x.shape(), target.shape)) {
    const Shape before = permuted(distinct_shape(x), group.from);
    if (before != permuted(x.shape(), group.from)) {
      if (product(before) != 1) {
        return reshape(x, target.shape);  // it mixes stretched axes with others
      }
      std::for_each(group.to.begin(), group.to.end(), [&](int axis) { small[axis] = 1; });
    }
  }
  if (!x.builder->facts().proves_equal(product(small), x.operand().count())) {
    return reshape(x, target.shape);
  }
  return broadcast_to(emit_on(prim::Reshape{small}, x.operand()), target.shape);
}

/// A rotary embedding transposes the product of its frequencies and positions. Unless that is made
/// in the order asked for, every layer transposes the sines and cosines again.
Rewritten permuted_outer_product(const prim::Permute& permutation, Tensor x) {
  const Tensor product = x.from<prim::Reshape>() != nullptr ? x.operand() : x;
  if (product.from<prim::MatMul>() == nullptr || product.operand().size(-1) != 1 ||
      !is_float(product.dtype())) {
    return std::nullopt;
  }
  const auto factor = [&](size_t index) {
    const Tensor stretched = broadcast_to(widen(product.operand(index)), product.shape());
    return emit_on(permutation, emit_on(prim::Reshape{x.shape()}, stretched));
  };
  const Tensor left = factor(0);
  return left * factor(1);
}

Rewritten rule(const prim::Permute& permutation, const Tensors& operands) {
  const Tensor x = operands[0];
  const Shape shape = permuted(x.shape(), permutation.order);
  if (x.from<prim::Fill>() != nullptr) {
    return restretched(x, shape);
  }
  if (const auto* inner = x.from<prim::Permute>()) {
    return emit_on(prim::Permute{permuted(inner->order, permutation.order)}, x.operand());
  }
  if (x.from<prim::Broadcast>() != nullptr) {
    return broadcast_to(emit_on(permutation, x.operand()), shape);
  }
  const Axes moved = permuted(permutation.order, significant_axes(shape));
  return std::is_sorted(moved.begin(), moved.end()) ? Rewritten(emit_on(prim::Reshape{shape}, x))
                                                    : permuted_outer_product(permutation, x);
}

Rewritten rule(const prim::Slice& part, const Tensors& operands) {
  const Tensor x = operands[0];
  if (distinct_shape(x)[part.axis] != x.size(part.axis)) {
    return restretched(x, replaced(x.shape(), part.axis, part.length));
  }
  if (x.from<prim::Broadcast>() != nullptr && x.size(part.axis) != 1) {
    return broadcast_to(emit_on(part, x.operand()), replaced(x.shape(), part.axis, part.length));
  }
  return slice(x, part.axis, part.start, part.length, part.step);
}

/// A pointwise operation on repeated elements is done once for each distinct one.
Rewritten before_broadcast(const Primitive& primitive, const Tensors& operands) {
  const Shape shape = operands[0].shape();
  Shape small(shape.size(), 1);
  for (const Tensor operand : operands) {
    for (const int axis : significant_axes(distinct_shape(operand))) {
      small[axis] = shape[axis];
    }
  }
  if (small == shape) {
    return std::nullopt;
  }
  Tensors shrunk;
  for (const Tensor operand : operands) {
    shrunk.push_back(restretched(operand, small));
  }
  return restretched(emit_simplified(*operands[0].builder, primitive, shrunk), shape);
}

Rewritten without_identity(Function function, Tensor a, Tensor b) {
  const auto number = constant_of(b);
  const bool bools = b.dtype() == DType::B8;
  switch (function) {
    case Function::Multiply:
    case Function::Divide:
      return number == 1 ? Rewritten(a) : std::nullopt;
    case Function::Add:
    case Function::Subtract:
      return number == 0 && !is_float(b.dtype()) ? Rewritten(a) : std::nullopt;
    case Function::BitAnd:
      return bools && number ? Rewritten(number == 0 ? b : a) : std::nullopt;
    case Function::BitOr:
      return bools && number ? Rewritten(number == 0 ? a : b) : std::nullopt;
    default:
      return std::nullopt;
  }
}

/// Masks are often built from comparisons of positions that always come out the same.
Rewritten decided_comparison(Function function, Tensor a, Tensor b) {
  const auto left = element_bounds(a);
  const auto right = left ? element_bounds(b) : std::nullopt;
  if (!right) {
    return std::nullopt;
  }
  const auto compare = function == Function::Less ? less : less_equal;
  const bool always = a.builder->proves(compare(left->second, right->first));
  if (always || a.builder->proves(negate(compare(left->first, right->second)))) {
    return fill(*a.builder, always, DType::B8, a.shape());
  }
  return std::nullopt;
}

Rewritten rule(const prim::Map& map, const Tensors& operands) {
  const Function function = map.function;
  Rewritten result;
  if (function == Function::Where && constant_of(operands[0])) {
    result = operands[constant_of(operands[0]) == 0 ? 2 : 1];
  } else if (function == Function::Less || function == Function::LessEqual) {
    result = decided_comparison(function, operands[0], operands[1]);
  } else if (function == Function::Minimum && operands[0].dtype() == DType::I64) {
    const Rewritten first = decided_comparison(Function::LessEqual, operands[0], operands[1]);
    result = first ? Rewritten(operands[constant_of(*first) == 0 ? 1 : 0]) : std::nullopt;
  } else if (operands.size() == 2) {
    result = without_identity(function, operands[0], operands[1]);
    if (!result && function != Function::Subtract && function != Function::Divide) {
      result = without_identity(function, operands[1], operands[0]);
    }
  }
  return result ? result : before_broadcast(map, operands);
}

Rewritten rule(const prim::Convert& conversion, const Tensors& operands) {
  const Tensor x = operands[0];
  if (x.from<prim::Convert>() != nullptr && x.operand().dtype() == conversion.dtype &&
      compute_type(conversion.dtype) == x.dtype()) {
    return x.operand();
  }
  return before_broadcast(conversion, operands);
}

/// What `x` is the first or second half of, along `axis`.
Rewritten whole_of_half(Tensor x, int axis, int half) {
  const auto* part = x.from<prim::Slice>();
  return part != nullptr && part->axis == axis && part->length.is_static() &&
                 *part == prim::Slice{axis, half * part->length, part->length, 1} &&
                 x.operand().size(axis) == 2 * part->length
             ? Rewritten(x.operand())
             : std::nullopt;
}

/// A rotary embedding joins the negated second half and the first. A join is always stored, but a
/// gather that swaps the halves fuses with the rest of the rotation.
Rewritten swapped_halves(Tensor first, Tensor second, int axis) {
  const auto* map = first.from<prim::Map>();
  const Rewritten whole = map != nullptr && map->function == Function::Negate
                              ? whole_of_half(first.operand(), axis, 1)
                              : std::nullopt;
  if (!whole || whole != whole_of_half(second, axis, 0) || whole->rank() == rt::kMaxRank) {
    return std::nullopt;
  }
  Builder& builder = *first.builder;
  Shape halves = first.shape();
  halves.insert(halves.begin() + axis, 2);
  const Tensor swapped =
      gather(emit_on(prim::Reshape{halves}, *whole), axis, {1 - iota(builder, 2)});
  return reshape(where(iota_along(builder, 2, axis, swapped.rank()) < 1, -swapped, swapped),
                 whole->shape());
}

Rewritten rule(const prim::Concat& concatenation, const Tensors& operands) {
  if (const Rewritten swapped = operands.size() == 2
                                    ? swapped_halves(operands[0], operands[1], concatenation.axis)
                                    : std::nullopt) {
    return swapped;
  }
  Tensors pieces = operands;
  std::erase_if(pieces, [&](Tensor piece) { return piece.size(concatenation.axis) == 0; });
  return pieces.empty() ? operands[0] : concat(pieces, concatenation.axis);
}

Rewritten rule(const prim::Update& /*update*/, const Tensors& operands) {
  return operands[0].shape() == operands[1].shape() ? Rewritten(operands[1]) : std::nullopt;
}

Rewritten rule(const prim::ReduceAlong& along, const Tensors& operands) {
  Axes axes;
  for (const Expr axis : along.axes) {
    const auto known = operands[0].builder->simplify(axis).constant();
    if (!known) {
      return std::nullopt;
    }
    axes.push_back(static_cast<int>(*known));
  }
  return remove_axes(reduce(operands[0], along.how, axes), along.keeps_axes ? Axes() : axes);
}

/// A broadcast that was left to run time may have been decided since.
Rewritten rule(const prim::Gather& gather, const Tensors& operands) {
  const Tensor x = operands[0];
  const Tensor index = operands[1];
  if (operands.size() != 2 || index.rank() != 1) {
    return std::nullopt;
  }
  if (x.size(gather.axis) == 1) {
    return broadcast_to(x, replaced(x.shape(), gather.axis, index.size(0)));
  }
  const bool in_order = index.from<prim::Iota>() != nullptr &&
                        x.builder->proves(less_equal(index.size(0), x.size(gather.axis)));
  return in_order ? Rewritten(slice(x, gather.axis, 0, index.size(0))) : std::nullopt;
}

/// A batch of products with one right factor is a single tall product.
Rewritten rule(const prim::MatMul& matmul, const Tensors& operands) {
  const Tensor left = operands[0];
  const Tensor right = operands[1];
  if (left.rank() == 2 || product(sublist(distinct_shape(right), 0, -2)) != 1) {
    return std::nullopt;
  }
  const Shape matrix = sublist(right.shape(), -2);
  const Shape rows = sublist(left.shape(), 0, -1);
  const Tensor tall = emit_on(prim::Reshape{{product(rows), left.size(-1)}}, left);
  const Tensor shared = restretched(right, joined(Shape(right.rank() - 2, 1), matrix));
  return reshape(left.builder->emit(matmul, {tall, emit_on(prim::Reshape{matrix}, shared)}),
                 joined(rows, {matrix[1]}));
}

/// Zeros that are joined on before a convolution become its own padding, also through the
/// permutation that puts the channels last.
Rewritten rule(prim::Convolution geometry, const Tensors& operands) {
  const auto* permutation = operands[0].from<prim::Permute>();
  const Tensor image = permutation != nullptr ? operands[0].operand() : operands[0];
  const Axes order = permutation != nullptr ? permutation->order : axis_range(0, image.rank());
  const auto* joint = image.from<prim::Concat>();
  const int axis = joint != nullptr ? inverse(order)[joint->axis] : 0;
  if (axis == 0 || axis == image.rank() - 1) {
    return std::nullopt;
  }
  std::optional<Tensor> inner;
  for (size_t index = 0; index < image.producer()->operands.size(); ++index) {
    const Tensor piece = image.operand(index);
    Expr& padding = (inner ? geometry.padding_after : geometry.padding_before)[axis - 1];
    if (constant_of(piece) == 0) {
      padding = padding + piece.size(joint->axis);
    } else if (std::exchange(inner, piece)) {
      return std::nullopt;
    }
  }
  return inner ? Rewritten(emit_simplified(*image.builder, geometry,
                                           {emit_on(prim::Permute{order}, *inner), operands[1]}))
               : std::nullopt;
}

/// The heads that `x` repeats, each several times in a row.
Rewritten shared_heads(Tensor x) {
  if (x.from<prim::Reshape>() == nullptr || x.operand().from<prim::Broadcast>() == nullptr ||
      x.operand().rank() != 5) {
    return std::nullopt;
  }
  const Shape spread = x.operand().shape();
  const Tensor source = x.operand().operand();
  const bool repeats = source.shape() == replaced(spread, 2, 1) &&
                       x.shape() == Shape{spread[0], spread[1] * spread[2], spread[3], spread[4]};
  return repeats ? Rewritten(emit_on(prim::Reshape{replaced(x.shape(), 1, spread[1])}, source))
                 : std::nullopt;
}

Rewritten rule(const prim::Attention& attention, Tensors operands) {
  const Rewritten key = shared_heads(operands[1]);
  const Rewritten value = key ? shared_heads(operands[2]) : std::nullopt;
  if (value && key->size(1) == value->size(1) && key->builder->proves(less(0, key->size(1)))) {
    operands[1] = *key;
    operands[2] = *value;
  }
  if (operands.size() == 4 &&
      constant_of(operands[3]) == (operands[3].dtype() == DType::B8 ? 1 : 0)) {
    operands.pop_back();
  }
  return operands[0].builder->emit(attention, operands);
}

template <class Other>
Rewritten rule(const Other& /*primitive*/, const Tensors& /*operands*/) {
  return std::nullopt;
}

Rewritten simplified(const Primitive& primitive, const Tensors& operands) {
  return std::visit([&](const auto& typed) { return rule(typed, operands); }, primitive);
}

}  // namespace

Tensor emit_simplified(Builder& builder, const Primitive& primitive, const Tensors& operands) {
  const Rewritten result = simplified(primitive, operands);
  return result ? *result : builder.emit(primitive, operands);
}

Trace simplify(const Trace& trace) {
  return rewrite(trace, "simplify",
                 [](Builder&, const Operation& operation, const Tensors& operands) {
                   return simplified(operation.primitive, operands);
                 });
}

}  // namespace symtrace
