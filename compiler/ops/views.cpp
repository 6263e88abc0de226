// Operators whose result shares memory with their argument, and the writes that mirror them.
#include <algorithm>

#include "compiler/ops/bits.h"
#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// `shape` with its -1 replaced by what makes `count` elements.
Shape inferred(Builder& builder, Shape shape, Expr count) {
  const auto open = std::find(shape.begin(), shape.end(), -1);
  if (open == shape.end()) {
    return shape;
  }
  *open = 1;
  for (const Expr size : shape) {
    builder.require(less_equal(1, size));  // or any size would do, and PyTorch refuses to choose
  }
  const Expr known = builder.simplify(product(shape));
  builder.require(equal(mod(count, known), 0));
  *open = floor_div(count, known);
  return shape;
}

Argument view(Invocation& call) {
  const Tensor x = call.tensor();
  if (call.has("dtype")) {
    return view_as_type(x, call.get<DType>("dtype"));
  }
  return reshape(x, call.has("other")
                        ? call.tensor("other").shape()
                        : inferred(call.builder(), call.scalars("size|shape"), x.count()));
}

Argument flatten_range(Invocation& call) {
  const Tensor x = as_vector_if_scalar(call.tensor());
  const int first = call.axis("start_dim", x.rank(), 0);
  const int end = std::max(call.axis("end_dim", x.rank(), -1), first) + 1;
  const Shape shape = x.shape();
  return reshape(x, joined(joined(sublist(shape, 0, first), {product(sublist(shape, first, end))}),
                           sublist(shape, end)));
}

Argument unflatten(Invocation& call) {
  const Tensor x = call.tensor();
  const int axis = call.axis("dim", x.rank());
  const Shape parts = inferred(call.builder(), call.scalars("sizes"), x.size(axis));
  call.builder().require(equal(product(parts), x.size(axis)));
  return reshape(x,
                 joined(joined(sublist(x.shape(), 0, axis), parts), sublist(x.shape(), axis + 1)));
}

/// The rank is fixed, so a size that varies must stay on the side of 1 that the example was on.
Argument squeeze(Invocation& call) {
  const Tensor x = call.tensor();
  Axes axes = call.has("dim") ? call.axes("dim", x.rank()) : axis_range(0, x.rank());
  std::erase_if(axes, [&](int axis) {
    const bool is_one = call.builder().trace().example(x.size(axis)) == Expr(1);
    call.builder().require(is_one ? equal(x.size(axis), 1) : not_equal(x.size(axis), 1));
    return !is_one;
  });
  return remove_axes(x, axes);
}

Argument expand(Invocation& call) {
  const Tensor x = call.tensor();
  Shape shape = call.has("other") ? call.tensor("other").shape() : call.scalars("size");
  call.ignore("implicit");
  for (int back = 1; back <= static_cast<int>(shape.size()); ++back) {
    Expr& size = shape[shape.size() - back];
    size = size == -1 ? x.size(-back) : size;
  }
  return broadcast_to(x, shape);
}

Argument move_axes(Invocation& call) {
  const Tensor x = call.tensor();
  const Axes from = call.axes("source", x.rank());
  const Axes to = call.axes("destination", x.rank());
  Axes order = axis_range(0, x.rank());
  std::erase_if(order, [&](int axis) { return contains(from, axis); });
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (const auto found = std::find(to.begin(), to.end(), axis); found != to.end()) {
      order.insert(order.begin() + axis, from.at(found - to.begin()));
    }
  }
  return permute(x, order);
}

Tensor reversed_axes(Tensor x) {
  Axes order = axis_range(0, x.rank());
  std::reverse(order.begin(), order.end());
  return permute(x, order);
}

Expr from_end_if_negative(Builder& builder, Expr position, Expr extent) {
  return builder.simplify(position + builder.simplify(less(position, 0)) * extent);
}

/// Python's rules: count from the end if negative, then clamp.
prim::Slice slice_of(Invocation& call, Tensor x) {
  constexpr int64_t kBeyondAnySize = int64_t{1} << 62;
  Builder& builder = call.builder();
  const int axis = call.axis("dim", x.rank(), 0);
  const Expr extent = x.size(axis);
  const auto bound = [&](Expr position) {
    if (std::abs(position.number().value_or(0)) >= kBeyondAnySize) {
      return *position.number() > 0 ? extent : Expr(0);
    }
    return builder.simplify(min(max(from_end_if_negative(builder, position, extent), 0), extent));
  };
  const Expr start = bound(call.scalar("start", 0));
  const Expr end = bound(call.scalar("end", extent));
  const Expr step = min(call.scalar("step", 1), kBeyondAnySize);
  builder.require(less(0, step));
  return {axis, start, builder.simplify(ceil_div(max(end - start, 0), builder.simplify(step))),
          builder.simplify(step)};
}

prim::Slice selection_of(Invocation& call, Tensor x) {
  const int axis = call.axis("dim", x.rank());
  const Expr index = call.scalar("index");
  call.builder().require(both(less_equal(-x.size(axis), index), less(index, x.size(axis))));
  return {axis, from_end_if_negative(call.builder(), index, x.size(axis)), 1, 1};
}

Tensor updated(Tensor x, const prim::Slice& part, Tensor values) {
  x.builder->require(equal(values.size(part.axis), part.length));
  return x.builder->emit(prim::Update{part.axis, part.start, part.step},
                         {x, convert(values, x.dtype())});
}

Tensors split_into(Tensor x, int axis, const Shape& lengths) {
  Expr start = 0;
  for (const Expr length : lengths) {
    x.builder->require(less_equal(0, length));
    start = start + length;
  }
  x.builder->require(equal(start, x.size(axis)));
  Tensors pieces;
  start = 0;
  for (const Expr length : lengths) {
    pieces.push_back(slice(x, axis, start, length));
    start = start + length;
  }
  return pieces;
}

/// The number of results is fixed, so it must stay what it was for the example.
int64_t fixed_count(Invocation& call, Expr count, int64_t usual = -1) {
  constexpr int64_t kMostResults = 1 << 20;
  Builder& builder = call.builder();
  count = builder.simplify(count);
  const int64_t example = call.expected_results.value_or(
      builder.trace().example(count).value_or(usual).constant().value_or(-1));
  if (example < 0 || example > kMostResults) {
    throw Unsupported("the number of its results is known only at run time, or is over {}",
                      kMostResults);
  }
  builder.require(equal(count, example));
  return example;
}

Tensors split_evenly(Tensor x, int axis, Expr length, int64_t count) {
  Shape lengths(count, length);
  lengths.at(lengths.size() - 1) = x.size(axis) - length * (lengths.size() - 1);
  return split_into(x, axis, lengths);
}

Argument split_tensor(Invocation& call) {
  const Tensor x = call.tensor();
  const int axis = call.axis("dim", x.rank(), 0);
  if (call["split_size|split_sizes"].as<Arguments>() != nullptr) {
    return split_into(x, axis, call.scalars("split_size|split_sizes"));
  }
  const Expr length = call.scalar("split_size");
  call.builder().require(either(less(0, length), equal(x.size(axis), 0)));
  return split_evenly(x, axis, length,
                      fixed_count(call, max(ceil_div(x.size(axis), max(length, 1)), 1)));
}

Argument chunk(Invocation& call) {
  const Tensor x = call.tensor();
  const int axis = call.axis("dim", x.rank(), 0);
  const Expr chunks = call.integer("chunks");
  const Expr length = call.builder().simplify(ceil_div(x.size(axis), chunks));
  const Expr count = select(equal(length, 0), chunks, ceil_div(x.size(axis), max(length, 1)));
  return split_evenly(x, axis, length, fixed_count(call, count, *chunks.constant()));
}

Argument unbind(Invocation& call) {
  const Tensor x = call.tensor();
  const int axis = call.axis("dim", x.rank(), 0);
  Tensors pieces(fixed_count(call, x.size(axis)));
  for (size_t index = 0; index < pieces.size(); ++index) {
    pieces[index] = pick(x, axis, index);
  }
  return pieces;
}

Tensor gather_view(Tensor x, int axis, const Tensors& indices) {
  return x.builder->emit(prim::GatherView{axis}, joined({x}, indices));
}

Argument unfold(Invocation& call) {
  Builder& builder = call.builder();
  const Tensor x = as_vector_if_scalar(call.tensor());
  const int axis = call.axis("dimension", x.rank());
  const Expr size = call.scalar("size");
  const Expr step = call.scalar("step");
  builder.require(both(less_equal(size, x.size(axis)), less(0, step)));
  const Tensor first = iota_along(builder, floor_div(x.size(axis) - size, step) + 1, 0, 2) * step;
  const Tensor windows =
      move_axis(gather_view(x, axis, {first + iota(builder, size)}), axis + 1, x.rank());
  return call.tensor().rank() == 0 ? pick(windows, 0, 0) : windows;
}

/// The rows and columns of a diagonal, once `order` has moved its two axes to the end.
struct Diagonal {
  Axes order;
  Tensors indices;
};

Diagonal diagonal_of(Invocation& call, Tensor x, int first_axis = 0) {
  const Axes pair = {call.axis("dim1", x.rank(), first_axis),
                     call.axis("dim2", x.rank(), first_axis + 1)};
  Axes order = axis_range(0, x.rank());
  std::erase_if(order, [&](int axis) { return contains(pair, axis); });
  const Expr row = max(-call.scalar("offset", 0), 0);
  const Expr column = max(call.scalar("offset", 0), 0);
  const Tensor step =
      iota(call.builder(), max(min(x.size(pair[0]) - row, x.size(pair[1]) - column), 0));
  return {joined(order, pair), {step + row, step + column}};
}

}  // namespace

void add_views(Registry& registry) {
  const auto add = [&](std::string_view names, const Rule& rule) {
    registry.add(names, rule, Aliasing::Always);
  };
  const auto same = [](Invocation& call) { return call.tensor(); };
  add("alias detach lift_fresh positive resolve_conj resolve_neg real conj _conj", same);
  registry.add("contiguous", same, Aliasing::IfLayoutAllows);
  add("view view_as _unsafe_view", view);
  registry.add("reshape reshape_as", view, Aliasing::IfLayoutAllows);
  registry.add("flatten ravel", flatten_range, Aliasing::IfLayoutAllows);
  add("unflatten", unflatten);
  add("squeeze", squeeze);
  add("unsqueeze", [](Invocation& call) {
    return insert_axis(call.tensor(), call.axis("dim", call.tensor().rank() + 1));
  });
  add("expand expand_as broadcast_to", expand);

  add("permute", [](Invocation& call) {
    return permute(call.tensor(), call.axes("dims", call.tensor().rank()));
  });
  add("transpose swapdims swapaxes", [](Invocation& call) {
    const Tensor x = call.tensor();
    return transpose(x, call.axis("dim0|axis0", x.rank()), call.axis("dim1|axis1", x.rank()));
  });
  add("t numpy_T matrix_H", [](Invocation& call) { return reversed_axes(call.tensor()); });
  add("mT mH adjoint", [](Invocation& call) {
    const Tensor x = call.tensor();
    return x.rank() == 0 ? x : transpose(x, x.rank() - 2, x.rank() - 1);
  });
  add("movedim moveaxis", move_axes);

  add("slice", [](Invocation& call) {
    const prim::Slice part = slice_of(call, call.tensor());
    return slice(call.tensor(), part.axis, part.start, part.length, part.step);
  });
  add("select", [](Invocation& call) {
    const prim::Slice part = selection_of(call, call.tensor());
    return pick(call.tensor(), part.axis, part.start);
  });
  add("narrow", [](Invocation& call) {
    const Tensor x = call.tensor();
    const int axis = call.axis("dim", x.rank());
    return slice(x, axis, from_end_if_negative(call.builder(), call.scalar("start"), x.size(axis)),
                 call.scalar("length"));
  });
  add("split split_with_sizes unsafe_split unsafe_split_with_sizes", split_tensor);
  add("chunk unsafe_chunk", chunk);
  add("unbind", unbind);
  add("unfold", unfold);
  for (const int first_axis : {0, -2}) {
    add(first_axis == 0 ? "diagonal" : "linalg_diagonal", [=](Invocation& call) {
      const Tensor x = call.tensor("self|A");
      const Diagonal diagonal = diagonal_of(call, x, first_axis);
      return gather_view(permute(x, diagonal.order), x.rank() - 2, diagonal.indices);
    });
  }
  registry.add("slice_scatter", [](Invocation& call) {
    return updated(call.tensor(), slice_of(call, call.tensor()), call.tensor("src"));
  });
  registry.add("diagonal_scatter", [](Invocation& call) {
    const Tensor x = call.tensor();
    const Diagonal diagonal = diagonal_of(call, x);
    const Tensor values = convert(call.tensor("src"), x.dtype());
    return permute(scatter(permute(x, diagonal.order), x.rank() - 2, diagonal.indices, values,
                           Combiner::Replace),
                   inverse(diagonal.order));
  });
  registry.add("select_scatter", [](Invocation& call) {
    const prim::Slice part = selection_of(call, call.tensor());
    return updated(call.tensor(), part, insert_axis(call.tensor("src"), part.axis));
  });
}

}  // namespace symtrace
