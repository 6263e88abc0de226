#include "compiler/plan/encoding.h"

#include "compiler/trace/quantized.h"
#include "compiler/trace/tensor_ops.h"
#include "compiler/trace/winograd.h"
#include "runtime/kernels/operands.h"

namespace symtrace {
namespace {

Tensor packed(Tensor factor) {
  const Shape shape = factor.shape();
  const int last = factor.rank() - 1;
  const Expr panels = ceil_div(shape[last], rt::kPanel);
  // Cutting the columns where they lie in the file makes the packing a single copy.
  const auto* permutation = factor.from<prim::Permute>();
  const Axes order = permutation != nullptr ? permutation->order : axis_range(0, factor.rank());
  const int axis = order[last];
  const Tensor padded = pad(permutation != nullptr ? factor.operand() : factor, axis, 0,
                            panels * rt::kPanel - shape[last]);
  Shape cut = replaced(padded.shape(), axis, rt::kPanel);
  cut.insert(cut.begin() + axis, panels);
  Axes layout = {axis};
  for (const int each : order) {
    layout.push_back(each < axis ? each : each + 1);
  }
  const Tensor stored = reshape(permute(reshape(padded, cut), layout),
                                {panels, product(sublist(shape, 0, last)), rt::kPanel});
  return reshape(factor.builder->emit(prim::Unpack{shape[last]}, {stored}), shape);
}

/// The panels that `factor` is unpacked from, perhaps with a widening or a reshape between.
std::optional<Value> panels_behind(const Trace& trace, Value factor, bool is_convolution) {
  const Operation* producer = trace.producer(factor);
  if (producer != nullptr && producer->is<prim::Convert>() && !is_convolution) {
    const DType stored = trace.type(producer->operands[0]).dtype;
    const bool widens =
        trace.type(factor).dtype == DType::F32 && (is_half(stored) || stored == DType::I8);
    producer = widens ? trace.producer(producer->operands[0]) : nullptr;
  }
  if (producer != nullptr && producer->is<prim::Reshape>() && is_convolution) {
    producer = trace.producer(producer->operands[0]);
  }
  const auto* unpack = producer != nullptr ? producer->as<prim::Unpack>() : nullptr;
  if (unpack == nullptr || unpack->columns != trace.type(factor).shape.back() ||
      trace.type(producer->operands[0]).shape[2] != rt::kPanel) {
    return std::nullopt;
  }
  return producer->operands[0];
}

}  // namespace

Encoding Encoding::panels(DType element) {
  return {Layout::Panels, element, rt::kPanel};
}

Encoding Encoding::winograd(int tile) {
  return {Layout::Winograd, DType::F32, rt::kPanel, tile};
}

Encoding Encoding::words(int bits) {
  return {Layout::Words, bits == 16 ? DType::BF16 : DType::I8, rt::kPanel, 0, bits};
}

std::string to_string(const Encoding& encoding) {
  if (encoding.is_plain()) {
    return "plain";
  }
  const std::string element = encoding.bits % 8 == 0 ? std::string(name_of(encoding.element))
                                                     : fmt::format("i{}", encoding.bits);
  return fmt::format(
      "{}{} panels(n={}{})",
      encoding.tile == 0 ? "" : fmt::format("winograd(tile={}) ", encoding.tile), element,
      encoding.width,
      encoding.bits == 0 ? "" : fmt::format(", k={}", rt::weights_in_word(encoding.bits)));
}

Tensor encode(Tensor weights, const Encoding& encoding) {
  return encoding.is_plain() ? weights : packed(weights);
}

std::optional<StoredWeight> stored_weight(const Trace& trace, const Operation& operation) {
  if (operation.is<prim::QuantizedMatMul, prim::QuantizedConvolution>()) {
    const int64_t bits = quantized_format(trace, operation)->packing.bits;
    return StoredWeight{operation.operands[1], Encoding::words(static_cast<int>(bits))};
  }
  if (!operation.is<prim::MatMul, prim::GroupedMatMul, prim::Convolution, prim::Winograd>()) {
    return std::nullopt;
  }
  const std::optional<Value> panels =
      panels_behind(trace, operation.operands[1], operation.is<prim::Convolution>());
  if (!panels) {
    return std::nullopt;
  }
  const DType element = trace.type(*panels).dtype;
  const auto* winograd = operation.as<prim::Winograd>();
  if (winograd == nullptr) {
    return StoredWeight{*panels, Encoding::panels(element)};
  }
  const Shape& transformed = trace.type(operation.operands[1]).shape;
  const PlainForm plain(*winograd, trace.type(operation.operands[0]).shape, transformed);
  const Expr columns =
      plain.cut.value().points() * ceil_div(winograd->filters, rt::kPanel) * rt::kPanel;
  return element == DType::F32 && transformed[1] == columns
             ? std::optional(StoredWeight{*panels, Encoding::winograd(winograd->tile)})
             : std::nullopt;
}

}  // namespace symtrace
