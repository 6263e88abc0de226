// Stacking, splitting and rearranging, beyond the basic views and joins.
#include "compiler/ops/formulas.h"
#include "compiler/trace/meta.h"

namespace symtrace {
namespace {

Tensor at_least(Tensor x, int rank) {
  if (x.rank() >= rank) {
    return x;
  }
  const Tensor row = rank == 1 ? flatten(x) : (x.rank() < 2 ? reshape(x, {1, x.count()}) : x);
  return padded_to_rank(row, rank);
}

Tensors each_of(Tensors tensors, const std::function<Tensor(Tensor)>& change) {
  std::transform(tensors.begin(), tensors.end(), tensors.begin(), change);
  return tensors;
}

Tensor join_along(const Tensors& pieces, int axis) {
  return *invoke_all(*pieces.at(0).builder, "cat", {{"tensors", pieces}, {"dim", Expr(axis)}})
              .as<Tensor>();
}

/// Gives each piece at least `rank` axes, and joins along `axis`, or the only axis of vectors.
Rule stacking_rule(int rank, int axis) {
  return [=](Invocation& call) {
    const Tensors pieces =
        each_of(call.tensors("tensors"), [&](Tensor x) { return at_least(x, rank); });
    return join_along(pieces, std::min(axis, pieces.at(0).rank() - 1));
  };
}

/// `fixed_axis` is that of `hsplit` and its like, which also insist on equal parts.
Rule splitting_rule(std::optional<int> fixed_axis) {
  return [=](Invocation& call) {
    const Tensor x = call.tensor();
    const int axis = fixed_axis ? (*fixed_axis == 1 && x.rank() == 1 ? 0 : *fixed_axis)
                                : call.axis("dim", x.rank(), 0);
    const Expr extent = x.size(axis);
    Shape cuts;
    if (call.has("sections")) {
      const int64_t parts = call.integer("sections");
      call.builder().require(both(less(0, parts), fixed_axis ? equal(mod(extent, parts), 0) : 1));
      for (int64_t part = 1; part < parts; ++part) {
        cuts.push_back(part * floor_div(extent, parts) + min(mod(extent, parts), part));
      }
    } else if (const auto* given = call["tensor_indices_or_sections"].as<Tensor>()) {
      if (given->rank() != 1 || !given->count().constant()) {
        throw Unsupported("the number of its results depends on data");
      }
      while (std::ssize(cuts) < *given->count().constant()) {
        cuts.push_back(item(pick(*given, 0, cuts.size())));
      }
    } else {
      cuts = call.scalars("indices");
    }
    Tensors pieces;
    Expr start = 0;
    for (const Expr end : joined(cuts, {extent})) {
      pieces.push_back(invoke("slice", x,
                              {{"dim", Expr(axis)},
                               {"start", Number{std::exchange(start, end)}},
                               {"end", Number{end}}}));
    }
    return pieces;
  };
}

Tensors grids(Tensors vectors, bool swaps_first_two) {
  const int rank = static_cast<int>(vectors.size());
  for (int index = 0; index < rank; ++index) {
    const int axis = swaps_first_two && rank > 1 && index < 2 ? 1 - index : index;
    vectors[index] =
        reshape(vectors[index], replaced(Shape(rank, 1), axis, vectors[index].count()));
  }
  return broadcast_together(vectors);
}

/// They have one shape. Flattening them last keeps divisions out of the loops.
Tensor as_columns(const Tensors& tensors) {
  if (const int rank = tensors.at(0).rank(); rank < rt::kMaxRank) {
    const Tensors columns = each_of(tensors, [&](Tensor x) { return insert_axis(x, rank); });
    return reshape(concat(columns, rank), {tensors[0].count(), std::ssize(tensors)});
  }
  return concat(each_of(tensors, [](Tensor x) { return reshape(x, {x.count(), 1}); }), 1);
}

Argument combinations(Invocation& call) {
  const Tensor x = call.tensor();
  const int64_t count = call.integer("r", 2);
  const bool repeats = call.flag("with_replacement");
  if (count <= 0 || count > rt::kMaxRank) {
    return slice(x, 0, 0, count == 0 ? 0 : -1);
  }
  const Tensors places = grids(Tensors(count, positions_along(x, 0)), false);
  Tensor rises = fill(call.builder(), 1, DType::B8, places[0].shape());
  for (size_t index = 1; index < places.size(); ++index) {
    rises =
        rises & (repeats ? places[index - 1] <= places[index] : places[index - 1] < places[index]);
  }
  return gather(x, 0, {as_columns(nonzero_coordinates(rises))});
}

Argument block_diagonal(Invocation& call) {
  Tensors blocks =
      each_of(in_common_type(call.tensors("tensors")), [](Tensor x) { return at_least(x, 2); });
  Expr width = 0;
  for (const Tensor block : blocks) {
    width = width + block.size(1);
  }
  Expr left = 0;
  return concat(each_of(blocks,
                        [&](Tensor block) {
                          const Expr before = std::exchange(left, left + block.size(1));
                          return pad(block, 1, before, width - left);
                        }),
                0);
}

/// The last axis of `x` as a diagonal of two new last axes.
Tensor embedded(Tensor x, Expr offset) {
  const int last = x.rank() - 1;
  const Tensor line = pad(x, last, max(offset, 0), max(-offset, 0));
  const Tensor column = iota(*x.builder, line.size(last));
  return where(equals(column - insert_axis(column, 1), offset), insert_axis(line, last), 0);
}

Argument rotate(Invocation& call) {
  const Tensor x = call.tensor();
  const Axes plane = call.has("dims") ? call.axes("dims", x.rank()) : Axes{0, 1};
  const int64_t turns = (call.integer("k", 1) % 4 + 4) % 4;
  if (turns % 2 == 1) {
    return transpose(flip(x, plane.at(turns == 1 ? 1 : 0)), plane[0], plane.at(1));
  }
  return turns == 0 ? x : flip(flip(x, plane.at(0)), plane.at(1));
}

/// Splits the last three axes as `parts`, puts those in `order`, and merges them into `merged`.
Tensor regrouped(Tensor x, const Shape& parts, Axes order, const Shape& merged) {
  const Shape leading = sublist(x.shape(), 0, -3);
  const int skipped = static_cast<int>(leading.size());
  std::for_each(order.begin(), order.end(), [&](int& axis) { axis += skipped; });
  return reshape(permute(reshape(x, joined(leading, parts)), joined(axis_range(0, skipped), order)),
                 joined(leading, merged));
}

Expr exact_quotient(Builder& builder, Expr size, Expr divisor) {
  builder.require(both(less(0, divisor), equal(mod(size, max(divisor, 1)), 0)));
  return floor_div(size, divisor);
}

Argument pixel_shuffle(Invocation& call) {
  const Tensor x = call.tensor();
  const Expr factor = call.scalar("upscale_factor");
  const Expr channels = exact_quotient(call.builder(), x.size(-3), factor * factor);
  return regrouped(x, {channels, factor, factor, x.size(-2), x.size(-1)}, {0, 3, 1, 4, 2},
                   {channels, x.size(-2) * factor, x.size(-1) * factor});
}

Argument pixel_unshuffle(Invocation& call) {
  const Tensor x = call.tensor();
  const Expr factor = call.scalar("downscale_factor");
  const Expr height = exact_quotient(call.builder(), x.size(-2), factor);
  const Expr width = exact_quotient(call.builder(), x.size(-1), factor);
  return regrouped(x, {x.size(-3), height, factor, width, factor}, {0, 2, 4, 1, 3},
                   {x.size(-3) * factor * factor, height, width});
}

/// Where the patches of `im2col` lie in a padded image: two of [kernel h, kernel w, rows, columns].
Tensors patch_positions(Invocation& call, const Shape& padded) {
  Builder& builder = call.builder();
  const Shape kernel = call.per_axis("kernel_size", 2);
  const Shape stride = call.per_axis("stride", 2);
  const Shape dilation = call.per_axis("dilation", 2);
  Tensors positions;
  for (const int axis : {0, 1}) {
    const Expr count = window_count(padded[axis], kernel[axis], stride[axis], dilation[axis]);
    builder.require(less(0, count));
    positions.push_back(iota_along(builder, kernel[axis], axis, 4) * dilation[axis] +
                        iota_along(builder, count, axis + 2, 4) * stride[axis]);
  }
  return broadcast_together(positions);
}

Argument image_to_columns(Invocation& call) {
  const Shape padding = call.per_axis("padding", 2);
  const int first = call.tensor().rank() - 2;
  const Tensor x =
      pad(pad(call.tensor(), first, padding[0], padding[0]), first + 1, padding[1], padding[1]);
  const Tensor patches = gather(x, first, patch_positions(call, sublist(x.shape(), -2)));
  const Shape shape = patches.shape();
  return reshape(patches, joined(sublist(shape, 0, -5),
                                 {product(sublist(shape, -5, -2)), product(sublist(shape, -2))}));
}

/// For one axis of `col2im`, as [taps, pixels]: the taps of the windows that may cover each pixel.
struct Covering {
  Tensor tap;
  Tensor window;
  /// Negative where that window does not cover the pixel, or does not exist.
  Tensor margin;
};

Covering windows_covering(Builder& builder, Expr pixels, const WindowAxis& axis) {
  // Without dilation, only every `stride`th tap can fall on a pixel.
  const bool skips = axis.dilation == 1 && axis.stride != 1;
  const Tensor pixel = iota_along(builder, pixels, 1, 2) + axis.padding;
  const Tensor step =
      iota_along(builder, skips ? ceil_div(axis.kernel, axis.stride) : axis.kernel, 0, 2);
  const Tensor tap = skips ? pixel - pixel / axis.stride * axis.stride + step * axis.stride : step;
  const Tensor start = pixel - tap * axis.dilation;
  const Tensor window = axis.stride == 1 ? start : start / axis.stride;
  Tensor margin = minimum(window, (axis.count - 1) - window);
  if (axis.stride != 1) {
    margin = minimum(margin, skips ? (axis.kernel - 1) - tap : -abs(start - window * axis.stride));
  }
  return {minimum(tap, axis.kernel - 1), clamp(window, 0, axis.count - 1), margin};
}

/// Each pixel gathers what falls on it, so no two threads add to one element.
Argument columns_to_image(Invocation& call) {
  Builder& builder = call.builder();
  const Tensor x = widen(call.tensor());
  const Shape size = call.per_axis("output_size", 2);
  const Shape padding = call.per_axis("padding", 2);
  const Shape patches =
      patch_positions(call, {size[0] + 2 * padding[0], size[1] + 2 * padding[1]})[0].shape();
  const Shape leading = joined(sublist(x.shape(), 0, -2),
                               {exact_quotient(builder, x.size(-2), patches[0] * patches[1])});
  Tensors indices(4);
  Tensor is_covered = fill(builder, 1, DType::B8);
  for (const int axis : {0, 1}) {
    const Covering covering =
        windows_covering(builder, size[axis],
                         {patches[axis + 2], patches[axis], call.per_axis("stride", 2)[axis],
                          padding[axis], call.per_axis("dilation", 2)[axis]});
    const auto spread = [&](Tensor table) {
      return reshape(table,
                     replaced(replaced(Shape(4, 1), axis, table.size(0)), axis + 2, table.size(1)));
    };
    indices[axis] = spread(covering.tap);
    indices[axis + 2] = spread(covering.window);
    is_covered = is_covered & (spread(covering.margin) >= 0);
  }
  const int first = static_cast<int>(leading.size());
  const Tensor terms = gather(reshape(x, joined(leading, patches)), first, indices);
  const Axes taps = {first, first + 1};
  return convert(remove_axes(sum(where(is_covered, terms, 0), taps), taps), call.tensor().dtype());
}

Argument chunk_and_join(Invocation& call) {
  const Expr chunks = call.scalar("num_chunks");
  const Tensors tensors = call.tensors("tensors");
  const int axis = call.axis("dim", tensors.at(0).rank());
  return concat(each_of(tensors,
                        [&](Tensor x) {
                          const Expr length = ceil_div(x.size(axis), chunks);
                          return reshape(
                              pad(x, axis, 0, length * chunks - x.size(axis)),
                              joined(sublist(x.shape(), 0, axis),
                                     {chunks, length * product(sublist(x.shape(), axis + 1))}));
                        }),
                axis + 1);
}

}  // namespace

void add_arranging(Registry& registry) {
  for (const int rank : {1, 2, 3}) {
    registry.add(
        fmt::format("atleast_{}d", rank),
        [=](Invocation& call) -> Argument {
          const auto raise = [=](Tensor x) { return at_least(x, rank); };
          return call.has("self") ? Argument(raise(call.tensor()))
                                  : each_of(call.tensors("tensors"), raise);
        },
        Aliasing::Always);
  }
  registry.add(
      "broadcast_tensors",
      [](Invocation& call) { return broadcast_together(call.tensors("tensors")); },
      Aliasing::Always);
  registry.add(
      "meshgrid",
      [](Invocation& call) {
        return grids(call.tensors("tensors"), call.text("indexing", "ij") == "xy");
      },
      Aliasing::Always);
  registry.add("tensor_split", splitting_rule(std::nullopt), Aliasing::Always);
  registry.add("vsplit", splitting_rule(0), Aliasing::Always);
  registry.add("hsplit", splitting_rule(1), Aliasing::Always);
  registry.add("dsplit", splitting_rule(2), Aliasing::Always);
  registry.add("hstack", stacking_rule(1, 1));
  registry.add("vstack row_stack", stacking_rule(2, 0));
  registry.add("dstack", stacking_rule(3, 2));
  registry.add("column_stack", [](Invocation& call) {
    return join_along(
        each_of(call.tensors("tensors"), [](Tensor x) { return padded_to_rank(x, 2); }), 1);
  });
  registry.add(
      "cartesian_prod",
      [](Invocation& call) {
        const Tensors vectors = call.tensors("tensors");
        return vectors.size() == 1 ? vectors[0] : as_columns(grids(vectors, false));
      },
      Aliasing::Always);
  registry.add("combinations", combinations);
  registry.add("block_diag", block_diagonal);
  registry.add("diag", [](Invocation& call) {
    const Expr offset = call.scalar("diagonal", 0);
    return call.tensor().rank() == 1 ? embedded(call.tensor(), offset)
                                     : invoke("diagonal", call.tensor(), {{"offset", offset}});
  });
  registry.add("diagflat", [](Invocation& call) {
    return embedded(flatten(call.tensor()), call.scalar("offset", 0));
  });
  registry.add("diag_embed", [](Invocation& call) {
    return invoke(
        "movedim", embedded(call.tensor(), call.scalar("offset", 0)),
        {{"source", numbers(Axes{-2, -1})},
         {"destination", numbers(Shape{call.scalar("dim1", -2), call.scalar("dim2", -1)})}});
  });
  registry.add("rot90", rotate);
  registry.add("pixel_shuffle", pixel_shuffle);
  registry.add("pixel_unshuffle", pixel_unshuffle);
  registry.add("channel_shuffle native_channel_shuffle", [](Invocation& call) {
    const Tensor x = call.tensor();
    const Expr groups = call.scalar("groups");
    const Shape parts =
        joined({x.size(0), groups, exact_quotient(call.builder(), x.size(1), groups)},
               sublist(x.shape(), 2));
    return reshape(transpose(reshape(x, parts), 1, 2), x.shape());
  });
  registry.add("im2col", image_to_columns);
  registry.add("col2im", columns_to_image);
  registry.add("_chunk_cat", chunk_and_join);
}

}  // namespace symtrace
