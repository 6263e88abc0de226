// torchvision's operators.
#include "compiler/ops/formulas.h"
#include "compiler/trace/routines.h"

namespace symtrace {
namespace {

Argument suppress(Invocation& call) {
  const Tensor boxes = widen(call.tensor("dets"));
  const Tensor scores = call.tensor("scores");
  call.builder().require(equal(scores.size(0), boxes.size(0)));
  const Tensor order = call.builder().emit(prim::ArgSort{true, scores.size(0)}, {scores});
  const Tensor is_kept = call_routine("suppress_overlaps", {gather(boxes, 0, {order})},
                                      {call.scalar("iou_threshold")})[0];
  return gather(order, 0, nonzero_coordinates(is_kept));
}

Tensors pool_regions(Invocation& call, std::string_view routine, const Shape& options) {
  const Tensor image = widen(call.tensor());
  const Tensor regions = convert(call.tensor("rois"), image.dtype());
  expect_within(as_index(pick(regions, 1, 0)), 0, image.size(0) - 1, "number of an image");
  Tensors results = call_routine(routine, {to_channels_last(image), regions},
                                 joined({call.scalar("pooled_height"), call.scalar("pooled_width"),
                                         call.scalar("spatial_scale")},
                                        options));
  std::transform(results.begin(), results.end(), results.begin(), to_channels_first);
  results[0] = convert(results[0], call.tensor().dtype());
  return results;
}

/// Reads [batch, height, width, groups, channels] between its pixels, with zeros around it. The
/// places are [batch, rows, columns, taps, groups].
Tensor sampled(Tensor image, Tensor y, Tensor x) {
  const auto by_channel = [](Tensor each) { return insert_axis(each, each.rank()); };
  Tensor total = fill(*image.builder, 0, image.dtype());
  for (const int corner : {0, 1, 2, 3}) {
    const Tensor row = floor(y) + corner / 2;
    const Tensor column = floor(x) + corner % 2;
    const Tensor is_inside =
        (row >= 0) & (row < image.size(1)) & (column >= 0) & (column < image.size(2));
    const Tensor pixels = gather(image, 0,
                                 {positions_along(y, 0), as_index(where(is_inside, row, 0)),
                                  as_index(where(is_inside, column, 0)), positions_along(y, 4)});
    const Tensor weight = (1 - abs(y - row)) * (1 - abs(x - column));
    total = total + where(by_channel(is_inside), pixels * by_channel(weight), 0);
  }
  return total;
}

/// Samples the patches, and multiplies them by the weights.
Argument deformed_convolution(Invocation& call) {
  Builder& builder = call.builder();
  const Tensor image = to_channels_last(widen(call.tensor()));
  const Tensor weights = widen(call.tensor("weight"));
  const Tensor offsets = widen(call.tensor("offset"));
  const Expr groups = call.scalar("groups");
  const Expr offset_groups = call.scalar("offset_groups");
  const Expr taps = weights.size(2) * weights.size(3);
  const Expr batch = image.size(0);
  const Shape grid = sublist(offsets.shape(), 2);
  const auto by_tap = [&](Tensor x, Expr parts) {
    builder.require(both(equal(x.size(0), batch), equal(x.size(1), offset_groups * taps * parts)));
    return permute(reshape(widen(x), joined({batch, offset_groups, taps, parts}, grid)),
                   {0, 4, 5, 2, 1, 3});
  };
  const Tensor tap = iota_along(builder, taps, 3, 5);
  Tensors places;
  for (const int axis : {0, 1}) {
    const auto option = [&](std::string name) {
      return call.scalar(name += axis == 0 ? "_h" : "_w");
    };
    builder.require(equal(
        grid.at(axis), window_count(image.size(axis + 1) + 2 * option("pad"),
                                    weights.size(axis + 2), option("stride"), option("dilation"))));
    const Tensor step =
        axis == 0 ? tap / weights.size(3) : map(Function::Remainder, {tap, weights.size(3)});
    const Tensor regular = iota_along(builder, grid[axis], axis + 1, 5) * option("stride") -
                           option("pad") + step * option("dilation");
    places.push_back(convert(regular, offsets.dtype()) + pick(by_tap(offsets, 2), 5, axis));
  }
  builder.require(equal(image.size(3), groups * weights.size(1)));
  Tensor patches =
      sampled(reshape(image, joined(sublist(image.shape(), 0, 3),
                                    {offset_groups, floor_div(image.size(3), offset_groups)})),
              places[0], places[1]);
  const Argument& mask = call["mask"];
  patches = call.flag("use_mask") ? patches * by_tap(as_tensor(builder, mask, image.dtype()), 1)
                                  : patches;
  const Expr pixels = batch * product(grid);
  const Expr depth = taps * weights.size(1);
  const Expr filters = floor_div(weights.size(0), groups);
  const Tensor left =
      permute(reshape(patches, {pixels, taps, groups, weights.size(1)}), {2, 0, 1, 3});
  const Tensor right =
      permute(reshape(weights, {groups, filters, weights.size(1), taps}), {0, 3, 2, 1});
  const Shape leading = groups == 1 ? Shape() : Shape{groups};
  const Tensor products =
      builder.emit(prim::MatMul{}, {reshape(left, joined(leading, {pixels, depth})),
                                    reshape(right, joined(leading, {depth, filters}))});
  const Tensor result = reshape(transpose(reshape(products, {groups, pixels, filters}), 0, 1),
                                {batch, grid[0], grid[1], weights.size(0)});
  return convert(to_channels_first(result + widen(call.tensor("bias"))), call.tensor().dtype());
}

}  // namespace

void add_boxes(Registry& registry) {
  registry.add("torchvision.nms", suppress);
  registry.add("torchvision.roi_align", [](Invocation& call) {
    return pool_regions(call, "roi_align",
                        {call.scalar("sampling_ratio"), call.scalar("aligned")})[0];
  });
  registry.add("torchvision.roi_pool",
               [](Invocation& call) { return pool_regions(call, "roi_pool", {}); });
  registry.add("torchvision.deform_conv2d", deformed_convolution);
}

}  // namespace symtrace
