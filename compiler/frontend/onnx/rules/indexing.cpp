// Reading and writing at positions that tensors give.
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

/// `x[..., position]`. Exporters join the coordinates only for an operator to take them apart.
Tensor coordinate(Tensor x, int position) {
  const int last = x.rank() - 1;
  const auto* permutation = x.from<prim::Permute>();
  const bool is_transposed = permutation != nullptr && x.rank() == 2;
  const Tensor whole = is_transposed ? x.operand() : x;
  const int axis = is_transposed ? 0 : last;
  const auto* joint = whole.from<prim::Concat>();
  const bool is_stack = joint != nullptr && joint->axis == axis &&
                        whole.size(axis) == Expr(whole.producer()->operands.size()) &&
                        std::ranges::all_of(whole.producer()->operands, [&](Value piece) {
                          return Tensor{x.builder, piece}.size(axis) == 1;
                        });
  return is_stack ? remove_axes(whole.operand(position), {axis}) : pick(x, last, position);
}

/// Those that the last axis of `indices` holds, for the axes of `x` from `first` on.
Tensors coordinates_in(Tensor indices, Tensor x, int first) {
  const int64_t count = indices.size(-1).constant().value_or(-1);
  if (count < 0) {
    throw Unsupported("the number of its coordinates must be a constant");
  }
  Tensors all;
  for (int each = 0; each < count; ++each) {
    all.push_back(checked_indices(coordinate(indices, each), x.size(first + each), true));
  }
  return all;
}

Wires gather_nd(Node& node) {
  const Tensor x = node.tensor();
  const Tensor indices = node.tensor(1);
  const int shared = node.axis("batch_dims", std::min(x.rank(), indices.rank()), 0);
  Tensors all;
  for (int axis = 0; axis < shared; ++axis) {
    node.require(equal(x.size(axis), indices.size(axis)));
    all.push_back(iota_along(node.builder(), x.size(axis), axis, indices.rank() - 1));
  }
  return gather(x, 0, joined(all, coordinates_in(indices, x, shared)));
}

Tensor scattered(Node& node, const Tensors& coordinates) {
  constexpr std::array kWays = {Combiner::Replace, Combiner::Sum, Combiner::Product, Combiner::Max,
                                Combiner::Min};
  const Combiner how = kWays.at(node.choice("reduction", "none add mul max min"));
  const Tensor x = node.tensor();
  const DType dtype = how == Combiner::Replace ? x.dtype() : compute_type(x.dtype());
  return convert(scatter(convert(x, dtype), 0, coordinates, convert(node.tensor(2), dtype), how),
                 x.dtype());
}

Tensors element_coordinates(Node& node) {
  const Tensor x = node.tensor();
  const Tensor indices = ranked(node.tensor(1), x.rank());
  const int axis = node.axis("axis", x.rank(), 0);
  for (int other = 0; other < x.rank(); ++other) {
    node.require(other == axis ? 1 : less_equal(indices.size(other), x.size(other)));
  }
  return coordinates_along(axis, checked_indices(indices, x.size(axis), true));
}

/// The same mask gives the same count, so what it picks from several tensors has one size.
Tensors true_coordinates(Node& node, Tensor x) {
  const Tensor mask = convert(x, DType::B8);
  const Expr count = node.elements().scalars(sum(as_index(flatten(mask)), {0})).at(0);
  node.require(both(less_equal(0, count), less_equal(count, mask.count())));
  return nonzero_coordinates(mask, count);
}

Wires nonzero(Node& node) {
  Tensors rows = true_coordinates(node, as_vector_if_scalar(node.tensor()));
  for (Tensor& row : rows) {
    row = insert_axis(row, 0);
  }
  return concat(rows, 0);
}

Wires compress(Node& node) {
  const Tensor x = node.has("axis") ? node.tensor() : flatten(node.tensor());
  const int axis = node.axis("axis", x.rank(), 0);
  const Tensor mask = ranked(node.tensor(1), 1);
  return gather(x, axis,
                true_coordinates(node, slice(mask, 0, 0, min(mask.size(0), x.size(axis)))));
}

Wires one_hot(Node& node) {
  const Tensor indices = as_index(node.tensor());
  const int axis = node.axis("axis", indices.rank() + 1, -1);
  const Expr depth = node.elements().scalars(as_index(node.tensor(1))).at(0);
  const Tensor wanted = insert_axis(where(indices < 0, indices + depth, indices), axis);
  const Tensor values = reshape(node.tensor(2), {2});
  return where(equals(wanted, iota_along(node.builder(), depth, axis, wanted.rank())),
               pick(values, 0, 1), pick(values, 0, 0));
}

Wires reverse_sequences(Node& node) {
  const Tensor x = node.tensor();
  const Axes axes =
      axes_from({node.integer("batch_axis", 1), node.integer("time_axis", 0)}, x.rank());
  const Tensor lengths =
      reshape(as_index(node.tensor(1)), replaced(Shape(x.rank(), 1), axes[0], x.size(axes[0])));
  expect_within(lengths, 0, x.size(axes[1]), "length of a sequence");
  const Tensor time = positions_along(x, axes[1]);
  return take_along(x, axes[1],
                    broadcast_to(where(time < lengths, lengths - 1 - time, time), x.shape()));
}

Wires update_cache(Node& node) {
  const Tensor cache = node.tensor();
  const int axis = node.axis("axis", cache.rank(), -2);
  const Tensor update = move_axis(node.tensor(1), axis, 1);
  const Expr room = cache.size(axis);
  Tensor places = iota(node.builder(), update.size(1));
  places = node.has(2) ? places + reshape(as_index(node.tensor(2)), {cache.size(0), 1}) : places;
  if (node.choice("mode", "linear circular") == 1) {
    places = invoke("remainder", places, {{"other", room}});
  }
  const Tensors at = {iota_along(node.builder(), cache.size(0), 0, 2),
                      checked_indices(places, room, false)};
  return move_axis(scatter(move_axis(cache, axis, 1), 0, at, update, Combiner::Replace), 1, axis);
}

Wires unique(Node& node) {
  const Tensor x = node.tensor();
  const bool has_axis = node.has("axis");
  const int axis = has_axis ? node.axis("axis", x.rank()) : 0;
  const Tensors sorted = invoke_each(node.builder(), "unique_dim",
                                     {{"self", has_axis ? x : flatten(x)}, {"dim", Expr(axis)}});
  const Tensor groups = sorted[1];
  const Tensor firsts = scatter(fill(node.builder(), INT64_MAX, DType::I64, sorted[2].shape()), 0,
                                {groups}, positions_along(groups, 0), Combiner::Min);
  if (node.flag("sorted", true)) {
    return {sorted[0], firsts, groups, sorted[2]};
  }
  const Tensor order = stable_order(firsts);
  return {gather(sorted[0], axis, {order}), gather(firsts, 0, {order}),
          gather(stable_order(order), 0, {groups}), gather(sorted[2], 0, {order})};
}

}  // namespace

Tensor gathered(Node& node, Tensor x, int axis, Tensor indices) {
  const Expr extent = x.size(axis);
  const std::optional<Shape> known =
      is_integer(indices.dtype()) ? node.elements().known(indices) : std::nullopt;
  if (!known) {
    return gather(x, axis, {checked_indices(indices, extent, true)});
  }
  for (const Expr index : *known) {
    node.require(both(less_equal(-extent, index), less(index, extent)));
  }
  if (known->size() != 1) {
    return gather(x, axis, {as_index(indices)});
  }
  const Tensor picked = invoke("select", x, {{"dim", Expr(axis)}, {"index", known->front()}});
  return reshape(picked, joined(joined(sublist(x.shape(), 0, axis), indices.shape()),
                                sublist(x.shape(), axis + 1)));
}

void add_indexing(Rules& table) {
  table.add("Gather", [](Node& node) {
    return gathered(node, node.tensor(), node.axis("axis", node.tensor().rank(), 0),
                    node.tensor(1));
  });
  table.add("ml.ArrayFeatureExtractor", [](Node& node) {
    const Tensor x = node.tensor().rank() == 1 ? insert_axis(node.tensor(), 0) : node.tensor();
    return gathered(node, x, x.rank() - 1, flatten(node.tensor(1)));
  });
  table.add("GatherElements",
            [](Node& node) { return gather(node.tensor(), 0, element_coordinates(node)); });
  table.add("GatherND ms.GatherND", gather_nd);
  table.add("ScatterElements Scatter",
            [](Node& node) { return scattered(node, element_coordinates(node)); });
  table.add("ScatterND", [](Node& node) {
    return scattered(node, coordinates_in(node.tensor(1), node.tensor(), 0));
  });
  table.add("TensorScatter", update_cache);
  table.add("NonZero", nonzero);
  table.add("Compress", compress);
  table.add("OneHot", one_hot);
  table.add("ReverseSequence", reverse_sequences);
  table.add("Unique", unique);
  table.add("TopK", [](Node& node) {
    node.ignore("sorted");  // it always is
    return invoke_each(node.builder(), "topk",
                       {{"self", node.tensor()},
                        {"k", node.has(1) ? node.size(1) : node.integer("k")},
                        {"dim", Expr(node.axis("axis", node.tensor().rank(), -1))},
                        {"largest", Expr(node.flag("largest", true))}});
  });
}

}  // namespace symtrace::from_onnx
