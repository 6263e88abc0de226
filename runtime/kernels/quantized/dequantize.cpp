// Reads single columns out of packed weights.
#include "runtime/kernels/quantized/quantized.h"

#include "runtime/common/functions.h"

namespace symtrace::rt {
namespace {

void read_column(const DequantizeArguments& arguments, int64_t column, float* result) {
  const Packing& packing = arguments.packing;
  const char* const panel =
      static_cast<const char*>(arguments.weights) + column / kPanel * packing.panel_bytes();
  for (int64_t first = 0; first < packing.depth; first += packing.group) {
    float x[Run::kMostInGroup * Run::kLength];
    read_weights(x, packing, panel, column % kPanel, first / packing.group);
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
  for_each_unit(workers, arguments.count,
                kOperationsPerElement * static_cast<double>(arguments.count * depth),
                [&](int64_t index) {
                  read_column(arguments, wrapped_index(arguments.indices[index], arguments.columns),
                              arguments.result + index * depth);
                });
}

}  // namespace symtrace::rt
