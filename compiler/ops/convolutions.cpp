// Convolutions, plain and transposed, in any number of dimensions.
#include "compiler/ops/formulas.h"
#include "compiler/ops/transposed_convolution.h"

namespace symtrace {
namespace {

/// Of [filters, channels, kernel...].
Tensor kernel_first(Tensor weight) {
  return permute(weight, joined(axis_range(2, weight.rank()), {1, 0}));
}

Tensor plain(Invocation& call, Tensor image, Tensor weight, prim::Convolution geometry) {
  const int spatial = weight.rank() - 2;
  if (const auto* named = call["padding"].as<std::string>()) {
    for (int axis = 0; axis < spatial; ++axis) {
      const Expr total =
          *named == "same" ? geometry.dilations[axis] * (weight.size(axis + 2) - 1) : 0;
      geometry.padding_before.push_back(floor_div(total, 2));
      geometry.padding_after.push_back(total - floor_div(total, 2));
    }
  } else {
    geometry.padding_before = call.per_axis("padding", spatial, {0});
    // Only ONNX pads the two ends differently.
    geometry.padding_after = call.per_axis("padding_after", spatial, geometry.padding_before);
  }
  call.ignore("output_padding");
  return call.builder().emit(geometry, {image, kernel_first(weight)});
}

Rule convolution_rule(bool always_transposed) {
  return [=](Invocation& call) {
    const Tensor weight = call.tensor("weight");
    const int spatial = weight.rank() - 2;
    call.ignore("benchmark deterministic cudnn_enabled allow_tf32");
    const prim::Convolution geometry{.strides = call.per_axis("stride", spatial, {1}),
                                     .dilations = call.per_axis("dilation", spatial, {1}),
                                     .groups = call.scalar("groups", 1)};
    const auto convolve = [&](Tensor image) {
      return Tensors{always_transposed || call.flag("transposed")
                         ? transposed_convolution(image, weight, geometry,
                                                  call.per_axis("padding", spatial, {0}),
                                                  call.per_axis("output_padding", spatial, {0}))
                         : plain(call, image, weight, geometry)};
    };
    Tensor result = on_images(call.tensor(), spatial, convolve)[0];
    if (const auto bias = call.optional_tensor("bias")) {
      result = result + padded_to_rank(widen(*bias), spatial + 1);
    }
    return convert(result, call.tensor().dtype());
  };
}

}  // namespace

void add_convolutions(Registry& registry) {
  registry.add("convolution _convolution _convolution_mode conv1d conv2d conv3d cudnn_convolution",
               convolution_rule(false));
  registry.add("conv_transpose1d conv_transpose2d conv_transpose3d", convolution_rule(true));
}

}  // namespace symtrace
