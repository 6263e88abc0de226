// Reading an image at the positions that a grid gives.
#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

enum class Method : uint8_t { Linear, Nearest, Cubic };
enum class Border : uint8_t { Zeros, Repeat, Reflect };

struct Tap {
  Tensor position;  // a whole number, perhaps outside the image
  Tensor weight;
};

/// The elements along one axis that each sample is made of.
std::vector<Tap> taps_for(Invocation& call, Tensor coordinate, Expr extent) {
  const auto border = static_cast<Border>(call.integer("padding_mode"));
  const bool aligns = call.flag("align_corners");
  const auto bounded = [&](Tensor x) {
    if (border == Border::Reflect) {
      const double low = aligns ? 0 : -0.5;
      const Expr span = max(aligns ? extent - 1 : extent, 1);
      x = span - abs(span - map(Function::Remainder, {abs(x - low), 2 * span})) + low;
    }
    // PyTorch's two kernels clip a NaN to opposite ends.
    const Expr nan_place = call.tensor("grid").rank() == 4 ? 0 : extent - 1;
    return border == Border::Zeros ? x : where(is_nan(x), nan_place, clamp(x, 0, extent - 1));
  };
  // A position that rounds the other way reads another element, so it is rounded as in PyTorch.
  const auto rounded = [&](Tensor value) {
    return widen(convert(value, call.tensor("grid").dtype()));
  };
  const Tensor scaled =
      rounded(rounded(coordinate + 1) * true_div(aligns ? extent - 1 : extent, 2));
  const Tensor x = aligns ? scaled : rounded(scaled - 0.5);
  switch (static_cast<Method>(call.integer("interpolation_mode"))) {
    case Method::Nearest:
      return {{map(Function::Rint, {bounded(x)}), Operand(1).beside(x)}};
    case Method::Linear: {
      const Tensor first = floor(bounded(x));
      return {{first, first + 1 - bounded(x)}, {first + 1, bounded(x) - first}};
    }
    default: {
      constexpr double kSharpness = -0.75;
      std::vector<Tap> taps;
      for (int offset = -1; offset <= 2; ++offset) {
        taps.push_back(
            {bounded(floor(x) + offset), cubic_filter(abs(x - floor(x) - offset), kSharpness)});
      }
      return taps;
    }
  }
}

/// A tap along each of the axes so far.
struct Corner {
  Tensors indices;
  Tensor weight;
  Tensor inside;
};

/// Each of `corners` with each of `taps` along one more axis.
std::vector<Corner> extended(const std::vector<Corner>& corners, const std::vector<Tap>& taps,
                             Expr extent) {
  // Joining them has them stored, and so computed once, with vectors.
  Tensors rows;
  for (const Tap& tap : taps) {
    rows = joined(std::move(rows), {insert_axis(tap.position, 0), insert_axis(tap.weight, 0)});
  }
  const Tensor table = concat(rows, 0);
  std::vector<Corner> result;
  for (const Corner& corner : corners) {
    for (size_t tap = 0; tap < taps.size(); ++tap) {
      const Tensor position = pick(table, 0, 2 * tap);
      result.push_back({joined(corner.indices, {as_index(position)}),
                        corner.weight * pick(table, 0, 2 * tap + 1),
                        corner.inside & (position >= 0) & (position < extent)});
    }
  }
  return result;
}

Argument grid_sample(Invocation& call) {
  const Tensor grid = widen(call.tensor("grid"));
  const int spatial = grid.rank() - 2;
  return on_images(call.tensor(), spatial, [&](Tensor image) {
    call.builder().require(both(equal(grid.size(0), image.size(0)), equal(grid.size(-1), spatial)));
    std::vector<Corner> corners = {{{iota_along(call.builder(), image.size(0), 0, spatial + 1)},
                                    fill(call.builder(), 1, grid.dtype()),
                                    fill(call.builder(), 1, DType::B8)}};
    for (int axis = 0; axis < spatial; ++axis) {
      const Expr extent = image.size(axis + 1);
      call.builder().require(less(0, extent));
      corners = extended(
          corners, taps_for(call, pick(grid, spatial + 1, spatial - 1 - axis), extent), extent);
    }
    // The sum is written out, so that a pixel's places and weights serve all its channels.
    std::optional<Tensor> total;
    for (const auto& [indices, weight, inside] : corners) {
      const Tensor values =
          where(insert_axis(inside, spatial + 1), widen(gather(image, 0, indices)), 0);
      // In three dimensions, a NaN outside adds nothing.
      const Tensor share =
          values * insert_axis(spatial == 3 ? where(inside, weight, 0) : weight, spatial + 1);
      total = total ? *total + share : share;
    }
    return Tensors{convert(*total, image.dtype())};
  })[0];
}

Argument affine_grid(Invocation& call) {
  const Tensor matrices = widen(call.tensor("theta"));
  const Shape size = sublist(call.scalars("size"), 2);
  const int spatial = static_cast<int>(size.size());
  const auto column = [&](int index) {
    return reshape(pick(matrices, 2, index),
                   joined(joined({matrices.size(0)}, Shape(spatial, 1)), {spatial}));
  };
  call.builder().require(equal(matrices.size(2), spatial + 1));
  Tensor grid = column(spatial);
  for (int axis = 0; axis < spatial; ++axis) {
    const Tensor step =
        convert(iota_along(call.builder(), size[axis], axis + 1, spatial + 2), matrices.dtype());
    const Tensor place = (step * 2 - (size[axis] - 1)) /
                         max(call.flag("align_corners") ? size[axis] - 1 : size[axis], 1);
    grid = grid + place * column(spatial - 1 - axis);
  }
  return convert(grid, call.tensor("theta").dtype());
}

}  // namespace

void add_sampling(Registry& registry) {
  registry.add("grid_sampler grid_sampler_2d grid_sampler_3d", grid_sample);
  registry.add("affine_grid_generator", affine_grid);
}

}  // namespace symtrace
