// What the products and attention share of AMX.
#pragma once

#include "runtime/kernels/amx/instructions.h"
#include "runtime/kernels/quantized/word_tile.h"

namespace symtrace::rt::amx {

/// Fetches weights into L2 a few lines at a time, so that they arrive while tiles multiply.
class Prefetcher {
 public:
  Prefetcher() = default;
  /// `bytes` from `start` on take `calls` calls.
  Prefetcher(const char* start, int64_t bytes, int64_t calls)
      : at_(start), lines_(ceil_div(bytes, larger(calls, 1) * kAlignment)) {}

  [[gnu::always_inline]] void fetch(int64_t offset = 0) const {
    for (int64_t line = 0; line < lines_; ++line) {
      __builtin_prefetch(at_ + offset + line * kAlignment, 0, 2);
    }
  }
  [[gnu::always_inline]] void advance() { at_ += lines_ * kAlignment; }

 private:
  const char* at_ = nullptr;
  int64_t lines_ = 0;
};

/// A product of bf16 in whole tiles. A band is kLines rows. Distances are in bytes.
struct TileProduct {
  int64_t bands;
  int64_t panels;
  /// Each is 32 elements of the depth.
  int64_t steps;
  const char* left;
  int64_t left_row_bytes;
  int64_t left_step_bytes;
  int64_t left_band_bytes;
  const char* right;
  int64_t panel_bytes;
  float* result;
  int64_t result_row_bytes;
  bool accumulate;
  /// The panels to fetch from memory during the last ones, or null if all are in the cache.
  const char* upcoming = nullptr;
};

/// The registers must have been configured.
void multiply_bf16(const TileProduct& product);

}  // namespace symtrace::rt::amx
