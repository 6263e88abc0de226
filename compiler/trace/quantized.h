// What a trace says of the bytes that its quantised products read.
#pragma once

#include "compiler/trace/trace.h"
#include "runtime/common/quantized.h"

namespace symtrace {

/// Of integers that were rounded elsewhere.
inline constexpr int64_t kLargestKeptGroup = rt::Run::kMostInGroup * rt::Run::kLength;
/// Weights of bf16 have no scales, and a group only pads their depth.
inline constexpr int kGroupOfBFloat16 = rt::Run::kLength / 2;

struct QuantizedFormat {
  rt::Packing packing;
  bool rotates = false;
  int64_t columns = 0;

  DType result_type() const {
    return packing.bits == 16 || packing.scale_bytes != 0 ? DType::F32 : DType::I32;
  }
};

/// Of a PackQuantized.
QuantizedFormat format_made_by(const Trace& trace, const Operation& pack);
/// Of the weights that an operation packs or reads, if they are quantised.
std::optional<QuantizedFormat> quantized_format(const Trace& trace, const Operation& operation);

/// The Quantize whose result `runs` is, perhaps reshaped; or null.
const Operation* rounding_behind(const Trace& trace, Value runs);

/// Of a row of `depth` activations.
Expr run_bytes(Expr depth, int64_t group);

/// "i8 in groups of 64, rotated"
std::string to_string(const QuantizedFormat& format);

}  // namespace symtrace
