// Reads single columns out of packed weights.
#include "runtime/kernels/quantized/quantized.h"

#include "runtime/common/functions.h"

namespace symtrace::rt {
namespace {

template <int kBits>
void read_column(const DequantizeArguments& arguments, int64_t column, float* result) {
  constexpr int kParts = 32 / kBits;
  const Packing& packing = arguments.packing;
  const char* const panel =
      static_cast<const char*>(arguments.weights) + column / kPanel * packing.panel_bytes();
  const auto* words =
      reinterpret_cast<const uint32_t*>(panel + packing.words_offset()) + column % kPanel;
  for (int64_t first = 0; first < packing.depth; first += packing.group) {
    float x[Run::kMostInGroup * Run::kLength];
    for (int64_t at = 0; at < packing.group; at += kParts, words += kPanel) {
#pragma GCC unroll 8
      for (int part = 0; part < kParts; ++part) {
        const auto bits =
            static_cast<uint16_t>(*words >> place_in_word(kBits, part) & ((1U << kBits) - 1));
        x[at + part] =
            kBits == 16 ? widen(BFloat16{bits}) : static_cast<float>(bits - stored_zero(kBits));
      }
    }
    if (arguments.rotates) {
      rotate(x, packing.group);
    }
    const float scale = packing.scale_at(panel, first / packing.group * kPanel + column % kPanel);
    for (int64_t at = 0; at < smaller(packing.group, packing.depth - first); ++at) {
      result[first + at] = x[at] * scale;
    }
  }
}

}  // namespace

void dequantize_columns(const Workers& workers, const DequantizeArguments& arguments) {
  constexpr double kOperationsPerElement = 32;
  const int64_t depth = arguments.packing.depth;
  const int64_t bits = arguments.packing.bits;
  const auto read = bits == 16 ? read_column<16> : (bits == 8 ? read_column<8> : read_column<4>);
  for_each_unit(workers, arguments.count,
                kOperationsPerElement * static_cast<double>(arguments.count * depth),
                [&](int64_t index) {
                  read(arguments, wrapped_index(arguments.indices[index], arguments.columns),
                       arguments.result + index * depth);
                });
}

}  // namespace symtrace::rt
