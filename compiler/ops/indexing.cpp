// Reading and writing at positions that tensors give.
#include <algorithm>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// `x[i, :, j]` as a Gather on `permute(x, order)`.
struct Subscript {
  Axes order;
  int axis = 0;
  Tensors indices;
};

bool is_mask(Tensor index) {
  return index.dtype() == DType::B8 || index.dtype() == DType::U8;
}

Subscript subscript_of(Invocation& call, Tensor x, bool is_checked = true) {
  Subscript subscript;
  Axes indexed;
  int axis = 0;
  for (const Argument& entry : call.get<Arguments>("indices")) {
    const auto* index = entry.as<Tensor>();
    if (index == nullptr) {
      ++axis;
    } else if (!is_mask(*index)) {
      subscript.indices.push_back(is_checked ? checked_indices(*index, x.size(axis), true)
                                             : as_index(*index));
      indexed.push_back(axis++);
    } else if (index->rank() == 0) {
      throw Unsupported("a mask with no dimensions is not supported as an index");
    } else {
      int mask_axis = 0;
      for (const Tensor coordinate : nonzero_coordinates(*index)) {
        call.builder().require(equal(index->size(mask_axis++), x.size(axis)));
        subscript.indices.push_back(coordinate);
        indexed.push_back(axis++);
      }
    }
  }
  subscript.order = axis_range(0, x.rank());
  if (indexed == axis_range(indexed.at(0), indexed.back() + 1)) {
    subscript.axis = indexed[0];
  } else {  // as in NumPy, indices that are apart put their axes first
    std::stable_partition(subscript.order.begin(), subscript.order.end(),
                          [&](int each) { return contains(indexed, each); });
  }
  return subscript;
}

/// `x[:, mask] = scalar` needs no count of the mask.
std::optional<Tensor> lone_mask(Invocation& call, Tensor x) {
  Arguments entries = call.get<Arguments>("indices");
  const auto is_none = [](const Argument& entry) { return entry.is_none(); };
  const auto axis = std::find_if_not(entries.begin(), entries.end(), is_none) - entries.begin();
  std::erase_if(entries, is_none);
  const Tensor* mask = entries.size() == 1 ? entries[0].as<Tensor>() : nullptr;
  if (mask == nullptr || !is_mask(*mask) || axis + mask->rank() > x.rank()) {
    return std::nullopt;
  }
  for (int each = 0; each < mask->rank(); ++each) {
    call.builder().require(equal(mask->size(each), x.size(static_cast<int>(axis) + each)));
  }
  return reshape(convert(*mask, DType::B8),
                 joined(mask->shape(), Shape(x.rank() - axis - mask->rank(), 1)));
}

/// `x[:, mask]` takes the axes of the mask as one, so that no position is divided into coordinates.
Argument index_by_tensors(Invocation& call) {
  const Tensor x = call.tensor();
  const Arguments entries = call.get<Arguments>("indices");
  const auto is_given = [](const Argument& entry) { return !entry.is_none(); };
  const auto first = std::find_if(entries.begin(), entries.end(), is_given);
  if (const auto mask = lone_mask(call, x); mask && first->as<Tensor>()->rank() > 1) {
    const auto axis = static_cast<int>(first - entries.begin());
    const int end = axis + first->as<Tensor>()->rank();
    const Shape merged =
        joined(joined(sublist(x.shape(), 0, axis), {mask->count()}), sublist(x.shape(), end));
    return gather(reshape(x, merged), axis, nonzero_coordinates(flatten(*mask)));
  }
  const Subscript subscript = subscript_of(call, x);
  return gather(permute(x, subscript.order), subscript.axis, subscript.indices);
}

Argument index_put(Invocation& call) {
  const Tensor x = call.tensor();
  Tensor values = convert(call.tensor("values"), x.dtype());
  const bool accumulate = call.flag("accumulate");
  if (const auto mask = values.count() == 1 && !accumulate ? lone_mask(call, x) : std::nullopt) {
    return where(*mask, reshape(values, {}), x);
  }
  const Subscript subscript = subscript_of(call, x);
  while (values.rank() > 0 && values.size(0) == 1) {
    values = remove_axes(values, {0});
  }
  return permute(scatter(permute(x, subscript.order), subscript.axis, subscript.indices, values,
                         accumulate ? Combiner::Sum : Combiner::Replace),
                 inverse(subscript.order));
}

/// The argument `index` of `gather` and `scatter`, which may be smaller than `x` on other axes.
Tensor elementwise_index(Invocation& call, Tensor x, int axis) {
  Tensor index = as_vector_if_scalar(call.tensor("index"));
  index = index.count() == 0 ? reshape(index, Shape(x.rank(), 0)) : index;
  if (index.rank() != x.rank()) {
    throw Unsupported("an index of another rank than the tensor is not supported");
  }
  for (int other = 0; other < x.rank(); ++other) {
    call.builder().require(other == axis ? 1 : less_equal(index.size(other), x.size(other)));
  }
  return checked_indices(index, x.size(axis), false);
}

Argument gather_elements(Invocation& call) {
  const Tensor x = as_vector_if_scalar(call.tensor());
  const int axis = call.axis("dim", x.rank());
  call.ignore("sparse_grad");
  return reshape(take_along(x, axis, elementwise_index(call, x, axis)),
                 call.tensor("index").shape());
}

Tensor cut_to(Tensor values, Tensor index) {
  for (int axis = 0; axis < values.rank(); ++axis) {
    values = slice(values, axis, 0, index.size(axis));
  }
  return values;
}

/// Narrow floats are summed in f32, and rounded once.
Tensor scatter_once(Tensor x, int axis, const Tensors& indices, Tensor values, Combiner how) {
  return how == Combiner::Sum
             ? convert(scatter(widen(x), axis, indices, widen(values), how), x.dtype())
             : scatter(x, axis, indices, values, how);
}

Rule scatter_rule(Combiner default_how) {
  return [=](Invocation& call) {
    const Tensor x = as_vector_if_scalar(call.tensor());
    const int axis = call.axis("dim", x.rank());
    const Tensor index = elementwise_index(call, x, axis);
    const Tensor values = cut_to(as_stored(call.builder(), call["src|value"], x.dtype()), index);
    const std::string reduction = call.text("reduce", "");
    const Combiner how =
        reduction.empty() ? default_how : (reduction == "add" ? Combiner::Sum : Combiner::Product);
    return reshape(scatter_once(x, 0, coordinates_along(axis, index), values, how),
                   call.tensor().shape());
  };
}

/// `index_copy`, `index_add` and `index_fill`.
Rule slices_rule(Combiner how) {
  return [=](Invocation& call) {
    const Tensor x = as_vector_if_scalar(call.tensor());
    const int axis = call.axis("dim", x.rank());
    const Tensor index =
        checked_indices(flatten(call.tensor("index")), x.size(axis), call.has("value"));
    Tensor values = as_stored(call.builder(), call["source|value"], x.dtype());
    if (call.has("alpha")) {
      values = convert(widen(values) * call.scalar("alpha"), x.dtype());
    }
    return reshape(scatter_once(x, axis, {index}, values, how), call.tensor().shape());
  };
}

Argument index_select(Invocation& call) {
  const Tensor x = as_vector_if_scalar(call.tensor());
  const int axis = call.axis("dim", x.rank());
  const Tensor result =
      gather(x, axis, {checked_indices(flatten(call.tensor("index")), x.size(axis), false)});
  return call.tensor().rank() == 0 ? reshape(result, {}) : result;
}

Argument take_along_dim(Invocation& call) {
  const bool flat = !call.has("dim");
  Tensor x = flat ? flatten(call.tensor()) : call.tensor();
  Tensor index = flat ? flatten(call.tensor("indices")) : call.tensor("indices");
  const int axis = call.axis("dim", x.rank(), 0);
  index = checked_indices(index, x.size(axis), !flat);
  const Shape shape = broadcast_shapes(call.builder(), replaced(x.shape(), axis, 1), index.shape());
  x = broadcast_to(x, replaced(shape, axis, x.size(axis)));
  return take_along(x, axis, broadcast_to(index, shape));
}

/// For each element of `x`, `start` and the number of times that `index` names it along `axis`. The
/// result has size 1 where that is the same for all, since `index` was expanded.
Tensor counts_along(Tensor x, int axis, Tensor index, Expr start) {
  const Tensor distinct = index.from<prim::Broadcast>() != nullptr ? index.operand() : index;
  Shape shape = x.shape();
  Shape picks = index.shape();
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis && distinct.size(other) == 1 &&
        x.builder->facts().proves_equal(picks[other], shape[other])) {
      shape[other] = picks[other] = 1;
    }
  }
  return scatter(fill(*x.builder, start, x.dtype(), shape), 0,
                 coordinates_along(axis, broadcast_to(distinct, picks)),
                 fill(*x.builder, 1, x.dtype()), Combiner::Sum);
}

/// The result of `scatter_reduce` and `index_reduce`. `index` has the shape of `values`.
Tensor reduce_into(Invocation& call, Tensor x, int axis, Tensor index, Tensor values) {
  static const std::map<std::string, Combiner> kWays = {{"sum", Combiner::Sum},
                                                        {"mean", Combiner::Sum},
                                                        {"prod", Combiner::Product},
                                                        {"amax", Combiner::Max},
                                                        {"amin", Combiner::Min}};
  const std::string way = call.text("reduce", "");
  const bool includes_self = call.flag("include_self", true);
  const Tensors indices = coordinates_along(axis, index);
  values = widen(values);
  const Combiner how = kWays.at(way);
  const Tensor counts = counts_along(widen(x), axis, index, includes_self);
  Tensor base = widen(x);
  if (!includes_self && how >= Combiner::Max && !is_float(x.dtype())) {
    base = scatter(base, 0, indices, values, Combiner::Replace);  // any of them will do as a start
  } else if (!includes_self) {
    const double furthest = how == Combiner::Max ? -INFINITY : INFINITY;
    const Expr start = how >= Combiner::Max ? Expr::real(furthest) : Expr(way == "prod");
    base = is_float(x.dtype()) && (way == "mean" || counts.shape() != x.shape())
               ? where(counts > 0, start, base)
               : scatter(base, 0, indices, Operand(start).beside(values), Combiner::Replace);
  }
  Tensor result = scatter(base, 0, indices, values, how);
  if (way == "mean") {
    result = invoke(is_float(x.dtype()) ? "div" : "floor_divide", result,
                    {{"other", maximum(counts, 1)}});
  }
  return reshape(convert(result, x.dtype()), call.tensor().shape());
}

Argument scatter_reduce(Invocation& call) {
  const Tensor x = as_vector_if_scalar(call.tensor());
  const int axis = call.axis("dim", x.rank());
  const Tensor index = elementwise_index(call, x, axis);
  return reduce_into(call, x, axis, index, cut_to(call.tensor("src"), index));
}

Argument masked_scatter(Invocation& call) {
  const Tensors both = broadcast_together({call.tensor(), call.tensor("mask")});
  const Tensor source = flatten(call.tensor("source"));
  const Tensor taken = scan(as_index(flatten(both[1])), Combiner::Sum, 0);
  expect_within(taken <= source.count(), 1, 1, "the mask picks more elements than the source has");
  return where(both[1], reshape(gather(pad(source, 0, 1, 0), 0, {taken}), both[0].shape()),
               both[0]);
}

Tensor nonzero(Invocation& call, std::optional<Expr> count) {
  Tensors columns = nonzero_coordinates(as_vector_if_scalar(call.tensor()), count);
  for (Tensor& column : columns) {
    column = insert_axis(column, 1);
  }
  return slice(concat(columns, 1), 1, 0, call.tensor().rank());
}

}  // namespace

void add_indexing(Registry& registry) {
  registry.add("embedding", [](Invocation& call) {
    const Tensor table = call.tensor("weight");
    call.ignore("padding_idx scale_grad_by_freq sparse");  // they concern gradients
    return gather(table, 0, {checked_indices(call.tensor("indices"), table.size(0), false)});
  });
  registry.add("index _unsafe_index", index_by_tensors);
  registry.add("index_put _unsafe_index_put", index_put);
  registry.add("index_select", index_select);
  registry.add("index_copy index_fill", slices_rule(Combiner::Replace));
  registry.add("index_add", slices_rule(Combiner::Sum));
  registry.add("gather", gather_elements);
  registry.add("scatter", scatter_rule(Combiner::Replace));
  registry.add("scatter_add", scatter_rule(Combiner::Sum));
  registry.add("take", [](Invocation& call) {
    const Tensor x = flatten(call.tensor());
    return gather(x, 0, {checked_indices(call.tensor("index"), x.count(), true)});
  });
  registry.add("take_along_dim", take_along_dim);
  registry.add("one_hot", [](Invocation& call) {
    const Expr classes = call.scalar("num_classes");
    const Tensor x = checked_indices(call.tensor(), classes, false);
    return convert(equals(insert_axis(x, x.rank()), iota(call.builder(), classes)), DType::I64);
  });
  registry.add("nonzero argwhere", [](Invocation& call) { return nonzero(call, std::nullopt); });
  registry.add("nonzero_static", [](Invocation& call) {
    const Tensor found = nonzero(call, call.scalar("size"));
    const Tensor count = sum(as_index(flatten(convert(call.tensor(), DType::B8))), {0});
    return where(positions_along(found, 0) < count, found, call.scalar("fill_value", -1));
  });
  registry.add("masked_scatter", masked_scatter);
  registry.add("put", [](Invocation& call) {
    const Tensor x = flatten(call.tensor());
    const Tensor index = checked_indices(flatten(call.tensor("index")), x.count(), true);
    return reshape(scatter(x, 0, {index}, reshape(call.tensor("source"), index.shape()),
                           call.flag("accumulate") ? Combiner::Sum : Combiner::Replace),
                   call.tensor().shape());
  });
  registry.add("scatter_reduce", scatter_reduce);
  registry.add("index_reduce", [](Invocation& call) {
    const Tensor x = as_vector_if_scalar(call.tensor());
    const int axis = call.axis("dim", x.rank());
    const Tensor index = checked_indices(flatten(call.tensor("index")), x.size(axis), false);
    const Tensor spread = broadcast_to(padded_to_rank(index, x.rank() - axis),
                                       replaced(x.shape(), axis, index.count()));
    return reduce_into(call, x, axis, spread, call.tensor("source"));
  });
  registry.add("_unsafe_masked_index", [](Invocation& call) {
    const Tensor x = call.tensor();
    const Subscript subscript = subscript_of(call, x, false);
    return where(call.tensor("mask"),
                 gather(permute(x, subscript.order), subscript.axis, subscript.indices),
                 call.scalar("fill"));
  });
  registry.add("_unsafe_masked_index_put_accumulate", [](Invocation& call) {
    const Tensor x = call.tensor();
    const Subscript subscript = subscript_of(call, x, false);
    return permute(scatter(permute(x, subscript.order), subscript.axis, subscript.indices,
                           where(call.tensor("mask"), call.tensor("values"), 0), Combiner::Sum),
                   inverse(subscript.order));
  });
  registry.add("nonzero_numpy", [](Invocation& call) {
    return nonzero_coordinates(as_vector_if_scalar(call.tensor()));
  });
  registry.add("masked_select", [](Invocation& call) {
    const Tensors both = broadcast_together({call.tensor(), call.tensor("mask")});
    return gather(flatten(both[0]), 0, nonzero_coordinates(flatten(both[1])));
  });
}

}  // namespace symtrace
