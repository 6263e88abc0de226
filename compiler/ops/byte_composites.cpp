#include "compiler/ops/byte_composites.h"

#include "compiler/trace/byte_filters.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

using rt::ByteLoss;
using rt::ByteTable;

Tensor nearest(Tensor x) {
  return map(Function::Rint, {x});
}

Tensor over_each_image(Tensor x, Combiner how) {
  return reduce(x, how, axis_range(1, x.rank()));
}

/// The bytes and the losses of whole numbers. `is_lost` has an element for each image.
Tensors clipped_to_bytes(Tensor whole, Tensor table, std::optional<Tensor> is_lost = {}) {
  const Tensor bounded =
      clamp(whole, pick(table, 0, ByteTable::kLow), pick(table, 0, ByteTable::kHigh));
  const Tensor bytes = where(bounded > 0, minimum(bounded, UINT8_MAX), 0);
  const Tensor is_near = abs(bounded - bytes) <= ByteLoss::kMostExcess;
  const Tensor excess = convert(where(is_near, bounded - bytes, 0), DType::I64);
  const Tensor has_far = over_each_image(~is_near, Combiner::Max);
  const Tensor losses =
      over_each_image(excess * excess, Combiner::Sum) +
      convert(is_lost ? has_far | *is_lost : has_far, DType::I64) * Expr(ByteLoss::kLost);
  return {convert(bytes, DType::U8), reshape(losses, {whole.size(0)})};
}

Tensors rounded_to_bytes(const prim::RoundToBytes& rounding, Tensor x, Tensor table) {
  const Tensor steps = x * pick(table, 0, ByteTable::kScale);
  const Tensor peak = over_each_image(abs(steps), Combiner::Max);
  const Tensor is_faint = (peak > 0) & (peak < static_cast<double>(ByteLoss::kLeastPeak));
  Tensors results = clipped_to_bytes(nearest(steps) + pick(table, 0, ByteTable::kShift), table,
                                     rounding.notes_faint ? std::optional(is_faint) : std::nullopt);
  results[0] = pad(results[0], x.rank() - 1, 0, max(rt::kBytesInWord - x.size(-1), 0));
  return results;
}

Tensors fitted_to_bytes(Tensor x) {
  const Tensor above = maximum(over_each_image(x, Combiner::Max), 0);
  const Tensor below = maximum(-over_each_image(x, Combiner::Min), 0);
  const Tensor step =
      maximum(above / UINT8_MAX + below / UINT8_MAX, static_cast<double>(rt::kLeastByteStep));
  const auto byte_of = [](Tensor whole) { return where(whole > 0, minimum(whole, UINT8_MAX), 0); };
  const Tensor zero = byte_of(nearest(below / step));
  const Shape column = {x.size(0), 1};
  return {convert(byte_of(nearest(x * (1 / step)) + zero), DType::U8),
          concat({reshape(step, column), reshape(zero, column)}, 1)};
}

Tensors convolved_bytes(const prim::ByteConvolution& convolution, const Tensors& operands) {
  Tensor image = convert(operands[0], DType::I32);
  const int last = image.rank() - 1;
  const Shape pixel =
      replaced(replaced(Shape(image.rank(), 1), 0, image.size(0)), last, image.size(last));
  const Tensor filler = reshape(convert(operands[2], DType::I32), pixel);
  prim::Convolution geometry = convolution.geometry();
  for (int axis = 1; axis < last; ++axis) {
    const auto border = [&](Expr& width) {
      const Shape shape = replaced(image.shape(), axis, width);
      width = 0;
      return shape[axis] == 0 ? Tensors() : Tensors{broadcast_to(filler, shape)};
    };
    const Tensors front = joined(border(geometry.padding_before[axis - 1]), {image});
    image = concat(joined(front, border(geometry.padding_after[axis - 1])), axis);
  }
  const Tensor filters = unpack_filters(operands[1], FilterLayout(convolution, image.size(last)));
  const Tensor sums = image.builder->emit(geometry, {image, convert(filters, DType::I32)});
  if (operands.size() == 3) {
    return {sums};
  }
  const Tensor table = operands[3];
  Tensor steps = convert(sums, DType::F32) * pick(table, 0, ByteTable::kScale) +
                 pick(table, 0, ByteTable::kShift);
  if (operands.size() == 5) {
    steps = steps + convert(operands[4], DType::F32) * pick(table, 0, ByteTable::kWeight);
  }
  return clipped_to_bytes(nearest(steps), table);
}

}  // namespace

Tensors decompose_byte_image(const Operation& composite, const Tensors& operands) {
  if (const auto* rounding = composite.as<prim::RoundToBytes>()) {
    return rounded_to_bytes(*rounding, operands[0], operands[1]);
  }
  if (composite.is<prim::FitToBytes>()) {
    return fitted_to_bytes(operands[0] * operands[1]);
  }
  const auto* convolution = composite.as<prim::ByteConvolution>();
  return convolution != nullptr ? convolved_bytes(*convolution, operands) : Tensors();
}

}  // namespace symtrace
