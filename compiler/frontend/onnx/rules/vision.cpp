// Sampling images, and boxes.
#include "compiler/frontend/onnx/rules.h"
#include "compiler/ops/regions.h"

namespace symtrace::from_onnx {
namespace {

Wires grid_sample(Node& node) {
  const int mode =
      std::array{0, 0, 1, 2, 2}.at(node.choice("mode", "linear bilinear nearest cubic bicubic"));
  return invoke("grid_sampler", node.tensor(),
                {{"grid", convert(ranked(node.tensor(1), 3, rt::kMaxRank), node.tensor().dtype())},
                 {"interpolation_mode", Expr(mode)},
                 {"padding_mode", Expr(node.choice("padding_mode", "zeros border reflection"))},
                 {"align_corners", Expr(node.flag("align_corners"))}});
}

Wires align_regions(Node& node) {
  node.choice("mode", "avg");
  const bool is_centred =
      node.choice("coordinate_transformation_mode", "half_pixel output_half_pixel") == 0 &&
      node.version() >= 16;
  const Tensor boxes = ranked(node.tensor(1), 2);
  const Tensor images = insert_axis(convert(ranked(node.tensor(2), 1), boxes.dtype()), 1);
  return invoke("torchvision.roi_align", node.tensor(),
                {{"rois", concat({images, boxes}, 1)},
                 {"pooled_height", Expr(node.positive("output_height", 1))},
                 {"pooled_width", Expr(node.positive("output_width", 1))},
                 {"spatial_scale", real(node.real("spatial_scale", 1))},
                 {"sampling_ratio", Expr(node.integer("sampling_ratio", 0))},
                 {"aligned", Expr(is_centred)}});
}

Wires deformed_convolution(Node& node) {
  const Tensor weight = node.tensor(1);
  if (weight.rank() != 4) {
    throw Unsupported("only images of two dimensions are supported");
  }
  const Shape pads = node.integers("pads", 4, 0);
  const Shape strides = node.integers("strides", 2, 1);
  const Shape dilations = node.integers("dilations", 2, 1);
  node.ignore("kernel_shape");  // the weight says it
  const Tensor x = pad(pad(ranked(node.tensor(), 4), 2, pads[0], pads[2]), 3, pads[1], pads[3]);
  const Tensor bias =
      node.has(3) ? node.tensor(3) : fill(node.builder(), 0, x.dtype(), {weight.size(0)});
  return invoke("torchvision.deform_conv2d", x,
                {{"weight", weight},
                 {"offset", ranked(node.tensor(2), 4)},
                 {"bias", bias},
                 {"mask", node.argument(4)},
                 {"use_mask", Expr(node.has(4))},
                 {"groups", Expr(node.positive("group", 1))},
                 {"offset_groups", Expr(node.positive("offset_group", 1))},
                 {"pad_h", Expr(0)},
                 {"pad_w", Expr(0)},
                 {"stride_h", strides[0]},
                 {"stride_w", strides[1]},
                 {"dilation_h", dilations[0]},
                 {"dilation_w", dilations[1]}});
}

Wires columns_to_image(Node& node) {
  const Shape size = node.sizes(1);
  if (size.size() != 2) {
    throw Unsupported("only images of two dimensions are supported");
  }
  const Shape pads = node.integers("pads", 4, 0);
  const Tensor padded = invoke(
      "col2im", ranked(node.tensor(), 3),
      {{"output_size", numbers(Shape{size[0] + pads[0] + pads[2], size[1] + pads[1] + pads[3]})},
       {"kernel_size", numbers(node.sizes(2))},
       {"padding", Expr(0)},
       {"stride", numbers(node.integers("strides", 2, 1))},
       {"dilation", numbers(node.integers("dilations", 2, 1))}});
  return slice(slice(padded, 2, pads[0], size[0]), 3, pads[1], size[1]);
}

/// The lesser corner of each box, and then the greater.
Tensor corners_of(Node& node) {
  const Tensor boxes = ranked(node.tensor(), 3);
  node.require(equal(boxes.size(2), 4));
  const Tensor first = slice(boxes, 2, 0, 2);
  const Tensor second = slice(boxes, 2, 2, 2);
  return node.flag("center_point_box")
             ? concat({first - second / 2, first + second / 2}, 2)
             : concat({minimum(first, second), maximum(first, second)}, 2);
}

/// Gives a row of image, class and box for each that is kept.
Wires suppress_overlaps(Node& node) {
  Builder& builder = node.builder();
  const Tensor boxes = corners_of(node);
  const Tensor scores = ranked(node.tensor(1), 3);
  node.require(both(equal(scores.size(0), boxes.size(0)), equal(scores.size(2), boxes.size(1))));
  const Expr most = max(node.has(2) ? node.size(2) : 0, 0);
  const Expr overlap = node.has(3) ? node.scalar(3) : Expr::real(0);
  const Tensor is_candidate = node.has(4) ? scores > reshape(node.tensor(4), {})
                                          : fill(builder, 1, DType::B8, scores.shape());
  const Expr classes = max(scores.size(1), 1);
  const auto one_class = [&](Expr trip, const Arguments& kept) -> Arguments {
    const Expr image = floor_div(trip, classes);
    const auto own = [&](Tensor x) {
      return pick(reshape(x, {x.size(0) * x.size(1), x.size(2)}), 0, trip);
    };
    const Tensor candidates = nonzero_coordinates(own(is_candidate))[0];
    const Tensor order =
        invoke_each(builder, "torchvision.nms",
                    {{"dets", gather(boxes, 0, {fill(builder, image, DType::I64), candidates})},
                     {"scores", gather(own(scores), 0, {candidates})},
                     {"iou_threshold", overlap}})[0];
    const Tensor chosen =
        insert_axis(gather(candidates, 0, {slice(order, 0, 0, min(order.size(0), most))}), 1);
    const Tensor rows = concat(
        {Operand(image).beside(chosen), Operand(mod(trip, classes)).beside(chosen), chosen}, 1);
    return {concat({*kept[0].as<Tensor>(), rows}, 0)};
  };
  return *emit_for(builder, scores.size(0) * scores.size(1), {fill(builder, 0, DType::I64, {0, 3})},
                   one_class)[0]
              .as<Tensor>();
}

}  // namespace

void add_vision(Rules& table) {
  table.add("GridSample ms.GridSample", grid_sample);
  table.add("AffineGrid", [](Node& node) {
    const Shape size = node.sizes(1);
    node.require(equal(size.at(0), node.tensor().size(0)) * Expr(size.size() > 2));
    return invoke_each(node.builder(), "affine_grid_generator",
                       {{"theta", node.tensor()},
                        {"size", numbers(size)},
                        {"align_corners", Expr(node.flag("align_corners"))}});
  });
  table.add("RoiAlign", align_regions);
  table.add("DeformConv", deformed_convolution);
  table.add("Col2Im", columns_to_image);
  table.add("NonMaxSuppression", suppress_overlaps);
}

}  // namespace symtrace::from_onnx
