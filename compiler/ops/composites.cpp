#include "compiler/ops/composites.h"

#include "compiler/ops/byte_composites.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/resampling.h"
#include "compiler/ops/sequence_composites.h"

namespace symtrace {
namespace {

Tensor softmax(Tensor x, int axis) {
  const Tensor weights = exp(x - reduce(x, Combiner::Max, {axis}));
  return weights * (1 / sum(weights, {axis}));
}

Tensor normalize(Tensor x, const prim::Normalize& normalize) {
  const Tensor centred = x - centre_of(x, normalize.axes);
  return centred * (1 / sqrt(mean(centred * centred, normalize.axes) + normalize.epsilon));
}

Tensor attention(const prim::Attention& attention, const Tensors& operands) {
  Builder& builder = *operands[0].builder;
  const Tensor query = widen(operands[0]);
  const auto for_each_head = [&](Tensor x) {
    if (builder.facts().proves_equal(x.size(1), query.size(1))) {
      return widen(x);
    }
    return reshape(repeated(widen(x), 1, floor_div(query.size(1), x.size(1)), true),
                   replaced(x.shape(), 1, query.size(1)));
  };
  Tensor scores =
      builder.emit(prim::MatMul{}, {query, transpose(for_each_head(operands[1]), 2, 3)});
  scores = scores * attention.scale;
  if (operands.size() == 4) {
    const Tensor mask = operands[3];
    scores = scores + (mask.dtype() == DType::B8
                           ? where(mask, fill(builder, 0, scores.dtype()), -INFINITY)
                           : convert(mask, scores.dtype()));
  }
  if (attention.causal) {
    const Tensor row = iota_along(builder, scores.size(2), 0, 2);
    scores = where(iota(builder, scores.size(3)) <= row, scores, -INFINITY);
  }
  const Tensor weights =
      attention.plain_softmax ? builder.emit(prim::Softmax{3}, {scores}) : safe_softmax(scores, 3);
  const Tensor result = builder.emit(prim::MatMul{}, {weights, for_each_head(operands[2])});
  return convert(transpose(result, 1, 2), operands[0].dtype());
}

/// One attention over all the rows, in which a row sees only those of its own sequence.
Tensor ragged_attention(const prim::RaggedAttention& ragged, const Tensors& operands) {
  Builder& builder = *operands[0].builder;
  const Tensor starts = operands[4];
  const Tensor row = iota(builder, operands[0].size(2));
  const Tensor ends = slice(starts, 0, 1, operands[5].size(0));
  const Tensor sequence = flatten(sum(convert(ends <= insert_axis(row, 1), DType::I64), {1}));
  const Tensor position = row - gather(starts, 0, {sequence}) + gather(operands[5], 0, {sequence});
  const Tensor mask = gather(transpose(operands[3], 0, 1), 1,
                             {insert_axis(sequence, 1), insert_axis(position, 1), position});
  const Tensor together = equals(insert_axis(sequence, 1), sequence);
  const Tensor own = mask.dtype() == DType::B8 ? mask & together : where(together, mask, -INFINITY);
  return builder.emit(ragged.whole(), joined(sublist(operands, 0, 3), {insert_axis(own, 0)}));
}

/// Of a convolution whose result has that shape.
Windows windows_of(const auto& geometry, Tensor image, const Shape& kernel, const Shape& shape) {
  std::vector<WindowAxis> axes;
  for (int axis = 0; axis < std::ssize(kernel); ++axis) {
    image = pad(image, axis + 1, geometry.padding_before[axis], geometry.padding_after[axis]);
    axes.push_back(
        {shape[axis + 1], kernel[axis], geometry.strides[axis], 0, geometry.dilations[axis]});
  }
  return sliding_windows(image, axes);
}

Tensor quantized_convolution(const prim::QuantizedConvolution& geometry, const Tensors& operands) {
  Builder& builder = *operands[0].builder;
  const Shape shape = builder.emit(geometry, operands).shape();
  const Tensor patches =
      reshape(windows_of(geometry, operands[0], geometry.kernel, shape).elements,
              {product(sublist(shape, 0, -1)), product(geometry.kernel) * operands[0].size(-1)});
  return reshape(builder.emit(prim::QuantizedMatMul{}, {patches, operands[1]}), shape);
}

Tensor convolution(const prim::Convolution& geometry, Tensor image, Tensor weights,
                   const Shape& shape) {
  Builder& builder = *image.builder;
  const int spatial = image.rank() - 2;
  const Windows windows = windows_of(geometry, image, sublist(weights.shape(), 0, -2), shape);
  const Expr groups = geometry.groups;
  const Expr channels = weights.size(-2);
  if (channels == 1 && weights.size(-1) == groups) {  // depthwise: a loop over channels, no product
    const Tensor taps = remove_axes(weights, {spatial});
    return reshape(sum(widen(windows.elements) * widen(taps), windows.kernel_axes), shape);
  }
  const Expr pixels = product(sublist(shape, 0, -1));
  const Expr taps = product(sublist(weights.shape(), 0, spatial));
  const Expr filters = floor_div(weights.size(-1), groups);
  const Tensor patches =
      permute(reshape(windows.elements, {pixels, taps, groups, channels}), {2, 0, 1, 3});
  const Tensor left = reshape(patches, {groups, pixels, taps * channels});
  const Tensor right = transpose(reshape(weights, {taps * channels, groups, filters}), 0, 1);
  return reshape(transpose(builder.emit(prim::MatMul{}, {left, right}), 0, 1), shape);
}

Tensor grouped_product(Tensor left, Tensor right, Tensor ends) {
  const Expr groups = ends.size(0);
  const Tensor row = iota_along(*left.builder, left.size(0), 0, 2);
  const Tensor group = sum(convert(ends <= row, DType::I64), {1});
  const Tensor by_group = reshape(right, {right.size(0), groups, floor_div(right.size(1), groups)});
  const Tensor factors = gather(transpose(by_group, 0, 1), 0, {flatten(group)});
  return where(
      group < groups,
      remove_axes(left.builder->emit(prim::MatMul{}, {insert_axis(left, 1), factors}), {1}), 0);
}

Tensor unpack(Tensor panels, Expr columns) {
  const Shape padded = {panels.size(1), panels.size(0) * panels.size(2)};
  return slice(reshape(transpose(panels, 0, 1), padded), 1, 0, columns);
}

Tensor only_result(const Operation& composite, const Tensors& operands) {
  const Tensor x = operands[0];
  if (const auto* typed = composite.as<prim::Softmax>()) {
    return convert(softmax(widen(x), typed->axis), x.dtype());
  }
  if (const auto* typed = composite.as<prim::Normalize>()) {
    return convert(normalize(widen(x), *typed), x.dtype());
  }
  if (const auto* typed = composite.as<prim::Attention>()) {
    return attention(*typed, operands);
  }
  if (const auto* typed = composite.as<prim::Convolution>()) {
    return convolution(*typed, x, operands[1], x.builder->emit(*typed, operands).shape());
  }
  if (const auto* typed = composite.as<prim::RaggedAttention>()) {
    return ragged_attention(*typed, operands);
  }
  if (const auto* typed = composite.as<prim::QuantizedConvolution>()) {
    return quantized_convolution(*typed, operands);
  }
  if (const auto* typed = composite.as<prim::Resample>()) {
    return decompose_resample(*typed, operands);
  }
  if (composite.is<prim::GroupedMatMul>()) {
    return grouped_product(x, operands[1], operands[2]);
  }
  return unpack(x, std::get<prim::Unpack>(composite.primitive).columns);
}

}  // namespace

Tensors decompose(const Operation& composite, const Tensors& operands) {
  if (Tensors results = decompose_sequence(composite, operands); !results.empty()) {
    return results;
  }
  if (Tensors results = decompose_byte_image(composite, operands); !results.empty()) {
    return results;
  }
  return {only_result(composite, operands)};
}

}  // namespace symtrace
