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

/// What a panel has for one Run of the left factor.
constexpr int64_t run_bytes_of(int64_t bits) {
  return (bits < 8 ? bits : Run::kWords) * Packing::kRowBytes;
}

/// The weights that meet word `step` of a run, as bytes or bf16.
template <int kBits>
[[gnu::always_inline]] inline Words weights_at(const char* run, int step) {
  const auto stored = [run](int index) { return load_words(run + index * Packing::kRowBytes); };
  if constexpr (is_split(kBits)) {
    return joined_word<kBits>(step, stored);
  } else if constexpr (kBits == 4) {
    return stored(step / 2) >> (step % 2 * 4) & 0x0f0f0f0f;
  } else {
    return stored(step);
  }
}

/// Gives each weight of one run of a panel a byte of its own.
template <int kBits>
[[gnu::always_inline]] inline void unpack_run(char* to, const char* from) {
#pragma GCC unroll 4
  for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
    Words words[Run::kWords];  // all are read first, since a store could change any
#pragma GCC unroll 8
    for (int step = 0; step < Run::kWords; ++step) {
      words[step] = weights_at<kBits>(from + 4 * lane, step);
    }
#pragma GCC unroll 8
    for (int step = 0; step < Run::kWords; ++step) {
      store(reinterpret_cast<int32_t*>(to) + step * kPanel + lane, words[step]);
    }
  }
}

/// The same for several, of weights that have fewer than 8 bits.
void unpack_runs(char* to, const char* from, int64_t bits, int64_t runs);

/// Runs a product of packed weights, or each group of one that has `ends`.
inline void for_each_packed_group(const Workers& workers, const MatMulArguments& arguments,
                                  ProductKernel kernel) {
  arguments.ends == nullptr
      ? kernel(workers, arguments)
      : for_each_group(workers, arguments, kernel, arguments.packing.panel_bytes() / kPanel);
}

}  // namespace symtrace::rt
