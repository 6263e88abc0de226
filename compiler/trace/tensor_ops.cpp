#include "compiler/trace/tensor_ops.h"

#include <algorithm>

namespace symtrace {
namespace {

using Bounds = std::pair<Expr, Expr>;

bool has_shape(Tensor x, const Shape& shape) {
  const Shape own = x.shape();
  return std::equal(own.begin(), own.end(), shape.begin(), shape.end(),
                    [&](Expr a, Expr b) { return a == x.builder->simplify(b); });
}

/// Whether `size` is to be stretched to `other`, as opposed to being equal to it.
bool stretches(Builder& builder, Expr size, Expr other) {
  if (builder.simplify(size) == 1) {
    return true;
  }
  const Trace& trace = builder.trace();
  const bool is_one = builder.proves(not_equal(size, other)) && trace.example(other) != Expr(1);
  if (builder.simplify(other) == 1 || size.is_static() ||
      !(is_one || (trace.example(size) == Expr(1) && trace.example(other) != Expr(1)))) {
    return false;
  }
  builder.require(equal(size, 1));
  return true;
}

/// Whether a size `a` can be 1 while `b` is not.
bool may_be_one_alone(const Builder& builder, Expr a, Expr b) {
  const auto excludes = [&](Expr given, Expr follows) {
    Facts facts = builder.facts();
    facts.assume(given);
    return builder.simplify(given) == 0 || facts.proves(follows);
  };
  return !excludes(equal(a, 1), equal(b, 1)) &&
         !(excludes(less(1, b), less(1, a)) && excludes(less(b, 1), less(a, 1)));
}

/// The size that `a` and `b` broadcast to, whatever they turn out to be.
Expr common_size(Builder& builder, Expr a, Expr b) {
  const Expr a_stretches = may_be_one_alone(builder, a, b) ? equal(a, 1) : 0;
  const Expr b_stretches = may_be_one_alone(builder, b, a) ? equal(b, 1) : 0;
  builder.require(either(equal(a, b), either(a_stretches, b_stretches)));
  return builder.simplify(b_stretches == 0 ? b : select(a_stretches, b, a));
}

/// Reads position 0 all along `axis` if its size turns out to be 1.
Tensor stretched_if_one(Tensor x, int axis, Expr extent) {
  Builder& builder = *x.builder;
  const Expr size = x.size(axis);
  if (builder.facts().proves_equal(size, extent) || !may_be_one_alone(builder, size, extent)) {
    return x;
  }
  builder.require(either(equal(size, extent), equal(size, 1)));
  return builder.emit(prim::GatherView{axis}, {x, minimum(iota(builder, extent), size - 1)});
}

Function on_bools(Function function) {
  switch (function) {
    case Function::Add:
    case Function::Maximum:
      return Function::BitOr;
    case Function::Multiply:
    case Function::Minimum:
      return Function::BitAnd;
    case Function::NotEqual:
      return Function::BitXor;
    default:
      return function;
  }
}

std::optional<Bounds> bounds_of(Tensor x, int depth) {
  const Operation* producer = x.producer();
  if (producer == nullptr || x.dtype() != DType::I64 || depth == 0) {
    return std::nullopt;
  }
  if (const auto* filled = x.from<prim::Fill>(); filled != nullptr && !filled->value.is_real()) {
    return Bounds{filled->value, filled->value};
  }
  if (producer->is<prim::Iota, prim::ArgSort>() ||
      (producer->is<prim::Sort>() && x.value == producer->results[1])) {
    return Bounds{0, (producer->is<prim::Iota>() ? x : x.operand()).size(-1) - 1};
  }
  if (producer->is_view() || producer->is<prim::Gather>()) {
    return bounds_of(x.operand(), depth - 1);
  }
  const auto* mapped = x.from<prim::Map>();
  const bool adds = mapped != nullptr && mapped->function == Function::Add;
  if (!adds && (mapped == nullptr || mapped->function != Function::Subtract)) {
    return std::nullopt;
  }
  const auto a = bounds_of(x.operand(0), depth - 1);
  const auto b = a ? bounds_of(x.operand(1), depth - 1) : std::nullopt;
  if (!b) {
    return std::nullopt;
  }
  const Bounds bounds = adds ? Bounds{a->first + b->first, a->second + b->second}
                             : Bounds{a->first - b->second, a->second - b->first};
  // Elements wrap round where expressions would not.
  const Facts& facts = x.builder->facts();
  const bool fits = facts.range(bounds.first).low != Interval::kBottom &&
                    (facts.range(bounds.second).high != Interval::kTop ||
                     facts.proves(less_equal(bounds.second, a->second)));
  return fits ? std::optional(bounds) : std::nullopt;
}

}  // namespace

Tensor fill(Builder& builder, Expr value, DType dtype, const Shape& shape) {
  if (dtype == DType::B8) {
    value = truth(value);
  } else if (value.is_static()) {
    value = is_float(dtype) ? to_real(value) : to_integer(ExprKind::Truncate, value);
  }
  return builder.emit(prim::Fill{value, dtype, shape});
}

Tensor iota(Builder& builder, Expr extent) {
  return builder.emit(prim::Iota{extent});
}

Tensor iota_along(Builder& builder, Expr extent, int axis, int rank) {
  return reshape(iota(builder, extent), replaced(Shape(rank, 1), axis, extent));
}

Tensor reshape(Tensor x, const Shape& shape) {
  return has_shape(x, shape) ? x : x.builder->emit(prim::Reshape{shape}, {x});
}

Tensor permute(Tensor x, const Axes& order) {
  return order == axis_range(0, x.rank()) ? x : x.builder->emit(prim::Permute{order}, {x});
}

Tensor transpose(Tensor x, int first, int second) {
  if (first == second) {
    return x;
  }
  Axes order = axis_range(0, x.rank());
  std::swap(order.at(first), order.at(second));
  return permute(x, order);
}

Tensor move_axis(Tensor x, int from, int to) {
  if (from == to) {
    return x;
  }
  x.size(from);  // these throw if an axis does not exist
  x.size(to);
  Axes order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

Tensor insert_axis(Tensor x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Tensor remove_axes(Tensor x, const Axes& axes) {
  Axes kept = axis_range(0, x.rank());
  std::erase_if(kept, [&](int axis) { return contains(axes, axis); });
  return reshape(x, permuted(x.shape(), kept));
}

Tensor slice(Tensor x, int axis, Expr start, Expr length, Expr step) {
  if (x.builder->simplify(start) == 0 && step == 1 && x.builder->simplify(length) == x.size(axis)) {
    return x;
  }
  return x.builder->emit(prim::Slice{axis, start, length, step}, {x});
}

Tensor pick(Tensor x, int axis, Expr position) {
  return remove_axes(slice(x, axis, position, 1), {axis});
}

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t index = 0; index < shorter.size(); ++index) {
    Expr& size = shape[shape.size() - shorter.size() + index];
    if (builder.broadcasts_at_run_time() && size != shorter[index] && size != 1 &&
        shorter[index] != 1) {
      size = common_size(builder, size, shorter[index]);
      continue;
    }
    if (size == shorter[index] || stretches(builder, shorter[index], size)) {
      continue;
    }
    if (stretches(builder, size, shorter[index])) {
      size = shorter[index];
    } else {
      builder.require(equal(size, shorter[index]));
    }
  }
  return shape;
}

Tensor broadcast_to(Tensor x, const Shape& shape) {
  if (x.rank() > static_cast<int>(shape.size())) {
    throw InvalidTrace("{} cannot be broadcast to rank {}", to_string(x.type()), shape.size());
  }
  Shape from = joined(Shape(shape.size() - x.rank(), 1), x.shape());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (from[axis] == shape[axis] || from[axis] == 1) {
      continue;
    }
    if (x.builder->broadcasts_at_run_time()) {
      x = stretched_if_one(reshape(x, from), static_cast<int>(axis), shape[axis]);
      from = x.shape();
    } else if (stretches(*x.builder, from[axis], shape[axis])) {
      from[axis] = 1;
    }
  }
  x = reshape(x, from);
  return has_shape(x, shape) ? x : x.builder->emit(prim::Broadcast{shape}, {x});
}

Tensors broadcast_together(const Tensors& tensors) {
  Shape shape;
  for (const Tensor x : tensors) {
    shape = broadcast_shapes(*x.builder, shape, x.shape());
  }
  Tensors result;
  for (const Tensor x : tensors) {
    result.push_back(broadcast_to(x, shape));
  }
  return result;
}

Tensor concat(const Tensors& pieces, int axis) {
  return pieces.size() == 1 ? pieces[0] : pieces.at(0).builder->emit(prim::Concat{axis}, pieces);
}

Tensor pad(Tensor x, int axis, Expr before, Expr after, Expr value) {
  x.size(axis);  // throws if it does not exist
  const auto border = [&](Expr length) {
    return x.builder->simplify(length) == 0
               ? Tensors()
               : Tensors{fill(*x.builder, value, x.dtype(), replaced(x.shape(), axis, length))};
  };
  const Tensors front = joined(border(before), {x});
  return concat(joined(front, border(after)), axis);
}

Tensor gather(Tensor source, int axis, const Tensors& indices) {
  return source.builder->emit(prim::Gather{axis}, joined({source}, broadcast_together(indices)));
}

Tensor scatter(Tensor base, int axis, const Tensors& indices, Tensor values, Combiner how) {
  const Tensors stretched = broadcast_together(indices);
  const Tensor slots = broadcast_to(values, gather(base, axis, stretched).shape());
  return base.builder->emit(prim::Scatter{axis, how}, joined({base, slots}, stretched));
}

Tensor convert(Tensor x, DType dtype) {
  if (x.dtype() == dtype) {
    return x;
  }
  if (x.dtype() == DType::B8) {
    return where(x, fill(*x.builder, 1, dtype), 0);
  }
  return dtype == DType::B8 ? differs(widen(x), 0) : x.builder->emit(prim::Convert{dtype}, {x});
}

Tensor widen(Tensor x) {
  return convert(x, compute_type(x.dtype()));
}

Tensor Operand::beside(Tensor other) const {
  return tensor_ ? *tensor_ : fill(*other.builder, number_, other.dtype(), other.shape());
}

Tensor map(Function function, const std::vector<Operand>& operands) {
  const auto typed = std::find_if(operands.rbegin(), operands.rend(),
                                  [](const Operand& operand) { return operand.tensor(); });
  const Tensor model = *typed->tensor();
  const bool bools = model.dtype() == DType::B8;
  function = bools ? on_bools(function) : function;
  Tensors tensors;
  for (const Operand& operand : operands) {
    const bool as_numbers = bools && rt::info(function).domain == rt::Domain::Comparison;
    tensors.push_back(as_numbers ? convert(operand.beside(model), DType::I32)
                                 : operand.beside(model));
  }
  return model.builder->emit(prim::Map{function}, broadcast_together(tensors));
}

Tensor where(Tensor condition, Operand if_true, Operand if_false) {
  return map(Function::Where, {condition, if_true, if_false});
}

Tensor reduce(Tensor x, Combiner how, const Axes& axes) {
  if (axes.empty()) {
    return x;
  }
  if (x.dtype() == DType::B8) {
    return reduce(convert(x, DType::I32), how, axes) > 0;
  }
  Axes sorted = axes;
  std::sort(sorted.begin(), sorted.end());
  return x.builder->emit(prim::Reduce{how, sorted}, {x});
}

Tensor sum(Tensor x, const Axes& axes) {
  return reduce(x, Combiner::Sum, axes);
}

Tensor mean(Tensor x, const Axes& axes) {
  const Tensor total = sum(x, axes);
  return total / product(permuted(x.shape(), axes));
}

Expr item(Tensor x, std::string_view stem) {
  const bool real = is_float(x.dtype());
  const Expr symbol = x.builder->fresh_symbol(stem, real);
  x.builder->emit_all(prim::Item{symbol},
                      {convert(reshape(x, {}), real ? DType::F64 : DType::I64)});
  return x.dtype() == DType::B8 ? truth(symbol) : symbol;
}

std::optional<Bounds> element_bounds(Tensor x) {
  constexpr int kDepth = 12;
  return bounds_of(x, kDepth);
}

void expect_within(Tensor x, Expr low, Expr high, const std::string& subject) {
  x.builder->emit_all(prim::Expect{low, high, subject}, {x});
}

}  // namespace symtrace
