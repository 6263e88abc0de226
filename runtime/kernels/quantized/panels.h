// Reads the panels of quantised weights, for the tiles that multiply them.
#pragma once

#include "runtime/kernels/quantized/quantized.h"
#include "runtime/simd/vector.h"

namespace symtrace::rt {

using Words = Vector<int32_t>;

/// How far ahead a task fetches its weights, in all its streams together. It covers the latency of
/// memory at what one core can read.
inline constexpr int64_t kStreamLead = 6 << 10;

inline const char* panel_at(const MatMulArguments& arguments, int64_t column) {
  return static_cast<const char*>(arguments.right.data) +
         column / kPanel * arguments.packing.panel_bytes();
}

inline Words load_words(const char* from) {
  return load(reinterpret_cast<const int32_t*>(from));
}

/// A vector of scales of f32 or bf16, from scale `index` on.
inline Floats load_scales(int64_t scale_bytes, const char* scales, int64_t index) {
  return scale_bytes == sizeof(float) ? load(reinterpret_cast<const float*>(scales) + index)
                                      : load(reinterpret_cast<const BFloat16*>(scales) + index);
}

/// Each row of words of nibbles becomes two rows of words of bytes.
void unpack_nibbles(char* to, const char* from, int64_t bytes);

/// Runs a product of packed weights, or each group of one that has `ends`.
inline void for_each_packed_group(const Workers& workers, const MatMulArguments& arguments,
                                  ProductKernel kernel) {
  arguments.ends == nullptr
      ? kernel(workers, arguments)
      : for_each_group(workers, arguments, kernel, arguments.packing.panel_bytes() / kPanel);
}

}  // namespace symtrace::rt
