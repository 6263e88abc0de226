// Joining, padding, repeating and reordering.
#include "compiler/ops/formulas.h"
#include "compiler/ops/resampling.h"

namespace symtrace {
namespace {

Argument cat(Invocation& call) {
  const Tensors all = in_common_type(call.tensors("tensors"));
  Tensors pieces = all;
  // PyTorch lets an empty vector join tensors of any rank.
  std::erase_if(pieces, [](Tensor piece) { return piece.shape() == Shape{0}; });
  call.ignore("dim");
  return pieces.empty() ? all[0] : concat(pieces, call.axis("dim", pieces[0].rank(), 0));
}

Argument stack(Invocation& call) {
  Tensors pieces = in_common_type(call.tensors("tensors"));
  const int axis = call.axis("dim", pieces[0].rank() + 1, 0);
  for (Tensor& piece : pieces) {
    piece = insert_axis(piece, std::min(axis, piece.rank()));
  }
  return concat(pieces, axis);
}

/// A negative amount crops.
Tensor pad_with_value(Tensor x, int axis, Expr before, Expr after, Expr value) {
  const Expr front = max(-before, 0);
  const Tensor kept = slice(x, axis, front, x.size(axis) - front - max(-after, 0));
  return pad(kept, axis, max(before, 0), max(after, 0), value);
}

/// Where each position of the padded axis comes from.
Tensor edge_positions(Tensor x, int axis, Expr before, Expr after, const std::string& mode) {
  Builder& builder = *x.builder;
  const Expr extent = x.size(axis);
  const Expr widest = max(before, after);
  builder.require(less(0, extent));
  Tensor position = iota(builder, extent + before + after) - before;
  if (mode == "reflect") {
    builder.require(less(widest, extent));
    position = (extent - 1) - abs((extent - 1) - abs(position));
  } else if (mode == "circular" && builder.proves(less_equal(0, min(before, after)))) {
    builder.require(less_equal(widest, extent));
    position = map(Function::Remainder, {position + extent, extent});
  } else if (mode == "replicate") {
    position = clamp(position, 0, extent - 1);
  } else {
    throw Unsupported("this padding is not supported in mode '{}'", mode);
  }
  return position;
}

Rule pad_rule(const std::string& default_mode) {
  return [=](Invocation& call) {
    Tensor x = call.tensor();
    const Shape amounts = call.scalars("pad|padding");
    const std::string mode = call.text("mode", default_mode);
    const Expr value = call.scalar("value", 0);
    fitting(call.builder(), value, x.dtype());
    Tensors positions;
    for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
      const int axis = x.rank() - 1 - static_cast<int>(pair);
      const Expr before = amounts[2 * pair];
      const Expr after = amounts[2 * pair + 1];
      if (mode == "constant") {
        x = pad_with_value(x, axis, before, after, value);
        continue;
      }
      positions.insert(positions.begin(), edge_positions(x, axis, before, after, mode));
      if (mode == "circular" && amounts.size() == 2) {  // three plain copies
        return concat({slice(x, axis, x.size(axis) - before, before), x, slice(x, axis, 0, after)},
                      axis);
      }
    }
    return positions.empty()
               ? x
               : rearrange(x, x.rank() - static_cast<int>(positions.size()), positions);
  };
}

Argument repeat(Invocation& call) {
  Shape times = call.scalars("repeats|dims");
  Tensor x = call.tensor();
  const int rank = std::max(x.rank(), static_cast<int>(times.size()));
  times = joined(Shape(rank - times.size(), 1), times);
  x = reshape(x, joined(Shape(rank - x.rank(), 1), x.shape()));
  for (int axis = 0; axis < rank; ++axis) {
    x = repeated(x, axis, times[axis], false);
  }
  return x;
}

/// 0 `times[0]` times, then 1 `times[1]` times, and so on.
Tensor repeated_positions(Invocation& call, Tensor times) {
  Builder& builder = call.builder();
  expect_within(times, 0, INT32_MAX, "number of repeats");
  const Tensor counts = convert(times, DType::I64);
  const Expr total = item(sum(counts, {0}));
  builder.require(both(less_equal(0, total), equal(total, call.scalar("output_size", total))));
  const Tensor ends = scan(counts, Combiner::Sum, 0);
  const Tensor marks = scatter(fill(builder, 0, DType::I64, {total + 1}), 0, {ends},
                               fill(builder, 1, DType::I64), Combiner::Sum);
  return scan(slice(marks, 0, 0, total), Combiner::Sum, 0);
}

Argument repeat_interleave(Invocation& call) {
  if (!call.has("self")) {
    return convert(repeated_positions(call, call.tensor("repeats")),
                   call.tensor("repeats").dtype());
  }
  const Tensor x = call.has("dim") ? call.tensor() : flatten(call.tensor());
  const int axis = call.axis("dim", x.rank(), 0);
  if (const auto* times = call["repeats"].as<Tensor>()) {
    return gather(x, axis, {repeated_positions(call, broadcast_to(*times, {x.size(axis)}))});
  }
  const Tensor result = repeated(x, axis, call.scalar("repeats"), true);
  call.builder().require(equal(result.size(axis), call.scalar("output_size", result.size(axis))));
  return result;
}

Argument roll(Invocation& call) {
  const bool flat = !call.has("dims") || call.scalars("dims").empty();
  Tensor x = flat ? flatten(call.tensor()) : as_vector_if_scalar(call.tensor());
  const Shape shifts = call.scalars("shifts");
  const Axes axes = flat ? Axes{0} : call.repeatable_axes("dims", x.rank());
  const auto has_elements = [&](int axis) { return call.builder().proves(less(0, x.size(axis))); };
  if (axes.size() > 1 && axes == axis_range(axes[0], axes[0] + static_cast<int>(axes.size())) &&
      std::all_of(axes.begin(), axes.end(), has_elements)) {  // in one pass, not one for each
    Tensors positions;
    for (const int axis : axes) {
      const Expr extent = x.size(axis);
      const Expr back = extent - mod(shifts.at(positions.size()), extent);
      positions.push_back(map(Function::Remainder, {iota(call.builder(), extent) + back, extent}));
    }
    return rearrange(x, axes[0], positions);
  }
  for (size_t index = 0; index < axes.size(); ++index) {
    const int axis = axes[index];
    const Expr extent = x.size(axis);
    const Expr moved = call.builder().simplify(mod(shifts.at(index), max(extent, 1)));
    const Tensor tail = slice(x, axis, extent - moved, moved);
    x = concat({tail, slice(x, axis, 0, extent - moved)}, axis);
  }
  return reshape(x, call.tensor().shape());
}

Rule triangle_rule(bool lower) {
  return [=](Invocation& call) {
    const Tensor x = call.tensor();
    const Tensor column = iota(call.builder(), x.size(-1));
    const Tensor offset = column - iota_along(call.builder(), x.size(-2), 0, 2);
    const Expr diagonal = call.scalar("diagonal", 0);
    return where(lower ? offset <= diagonal : offset >= diagonal, x, 0);
  };
}

}  // namespace

void add_movement(Registry& registry) {
  registry.add("cat concat concatenate", cat);
  registry.add("stack", stack);
  registry.add("pad constant_pad_nd", pad_rule("constant"));
  registry.add("reflection_pad1d reflection_pad2d reflection_pad3d", pad_rule("reflect"));
  registry.add("replication_pad1d replication_pad2d replication_pad3d", pad_rule("replicate"));
  registry.add("repeat tile", repeat);
  registry.add("repeat_interleave", repeat_interleave);
  registry.add("roll", roll);
  registry.add("flip", [](Invocation& call) {
    Tensor x = call.tensor();
    for (const int axis : call.axes("dims", x.rank())) {
      x = flip(x, axis);
    }
    return x;
  });
  registry.add("fliplr", [](Invocation& call) { return flip(call.tensor(), 1); });
  registry.add("flipud", [](Invocation& call) { return flip(call.tensor(), 0); });
  registry.add("tril", triangle_rule(true));
  registry.add("triu", triangle_rule(false));
}

}  // namespace symtrace
