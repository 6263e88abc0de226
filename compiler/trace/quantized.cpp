#include "compiler/trace/quantized.h"

namespace symtrace {

QuantizedFormat format_made_by(const Trace& trace, const Operation& pack) {
  const auto& [bits, group, rotates] = *pack.as<prim::PackQuantized>();
  const Shape& shape = trace.type(pack.operands[0]).shape;
  // Scales that the user gave keep all their bits.
  const int64_t scale_bytes = pack.operands.size() >= 3
                                  ? rt::size_of(trace.type(pack.operands[2]).dtype)
                                  : (pack.operands.size() == 1 && bits != 16 ? 2 : 0);
  return {{bits, group, scale_bytes, shape[1].constant().value()},
          rotates,
          shape[0].constant().value()};
}

std::optional<QuantizedFormat> quantized_format(const Trace& trace, const Operation& operation) {
  if (operation.is<prim::PackQuantized>()) {
    return format_made_by(trace, operation);
  }
  if (!operation.is<prim::Dequantize, prim::QuantizedMatMul, prim::QuantizedConvolution>()) {
    return std::nullopt;
  }
  return format_made_by(
      trace, *trace.producer(operation.operands[operation.is<prim::Dequantize>() ? 0 : 1]));
}

const Operation* rounding_behind(const Trace& trace, Value runs) {
  const Operation* producer = trace.producer(runs);
  while (producer != nullptr && producer->is<prim::Reshape>()) {
    producer = trace.producer(producer->operands[0]);
  }
  return producer != nullptr && producer->is<prim::Quantize>() ? producer : nullptr;
}

Expr run_bytes(Expr depth, int64_t group) {
  return ceil_div(depth, group) * (group / rt::Run::kLength * int64_t{sizeof(rt::Run)});
}

std::string to_string(const QuantizedFormat& format) {
  const rt::Packing& packing = format.packing;
  if (packing.bits == 16) {
    return "bf16";
  }
  return packing.scale_bytes == 0 ? fmt::format("i{}", packing.bits)
                                  : fmt::format("i{} in groups of {}{}", packing.bits,
                                                packing.group, format.rotates ? ", rotated" : "");
}

}  // namespace symtrace
