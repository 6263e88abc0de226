#include "compiler/backends/convolution_shape.h"

#include "compiler/trace/winograd.h"

namespace symtrace {

ConvolutionShape::ConvolutionShape(const Trace& trace, const Operation& operation) {
  const Shape& image = trace.type(operation.operands[0]).shape;
  Shape weights = trace.type(operation.operands[1]).shape;
  if (const auto* winograd = operation.as<prim::Winograd>()) {
    const PlainForm plain(*winograd, image, weights);
    geometry = plain.geometry;
    weights = plain.weights;
  } else if (const auto* planar = operation.as<prim::PlanarConvolution>()) {
    geometry = {planar->strides, planar->padding_before, planar->padding_after, planar->dilations,
                planar->groups};
    is_planar = true;
  } else if (const auto* quantized = operation.as<prim::QuantizedConvolution>()) {
    geometry = {quantized->strides, quantized->padding_before, quantized->padding_after,
                quantized->dilations, 1};
    weights =
        joined(quantized->kernel, {image.back(), trace.type(operation.results[0]).shape.back()});
  } else if (const auto* bytes = operation.as<prim::ByteConvolution>()) {
    geometry = bytes->geometry();
    weights = joined(bytes->kernel, {floor_div(image.back(), bytes->groups), bytes->filters});
  } else {
    geometry = *operation.as<prim::Convolution>();
  }
  const auto spatial_axes = [&](const Shape& shape) {
    return is_planar ? sublist(shape, 2) : sublist(shape, 1, -1);
  };
  batch = image[0];
  channels = is_planar ? image[1] : image.back();
  group_channels = weights[weights.size() - 2];
  filters = weights.back();
  input = spatial_axes(image);
  output = spatial_axes(trace.type(operation.results[0]).shape);
  kernel = sublist(weights, 0, -2);
}

bool ConvolutionShape::is_depthwise() const {
  return geometry.groups != 1 && group_channels == 1 && filters == geometry.groups;
}

bool ConvolutionShape::is_pointwise() const {
  const Shape ones(spatial(), 1);
  const Shape zeros(spatial(), 0);
  return kernel == ones && geometry.strides == ones && geometry.padding_before == zeros &&
         geometry.padding_after == zeros;
}

std::string ConvolutionShape::window(const HostCode& host, int axis) const {
  return "{" +
         host.scalars(axis < 0
                          ? Shape{1, 1, 1, 1, 0, 1}
                          : Shape{input[axis], output[axis], kernel[axis], geometry.strides[axis],
                                  geometry.padding_before[axis], geometry.dilations[axis]}) +
         "}";
}

}  // namespace symtrace
