// AMX's eight tile registers. Each holds 16 lines of up to 64 bytes.
//
// The instructions are written out, since g++'s intrinsics take no template argument as a register
// and do not say that they read memory.
#pragma once

#include "runtime/kernels/quantized/drivers.h"

namespace symtrace::rt::amx {

inline constexpr int64_t kLines = 16;
inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kTileBytes = kLines * kLineBytes;
static_assert(kLineBytes == Packing::kRowBytes && kBlockRows % kLines == 0);

/// Registers 0 to 3 hold sums. The left factor and the weights have two each, from these on.
inline constexpr int kLeft = 4;
inline constexpr int kRight = 6;

/// Shapes the registers for products whose left rows are `depth_bytes` long.
inline void configure(int64_t depth_bytes = kLineBytes) {
  struct alignas(kAlignment) {
    uint8_t palette = 1;
    uint8_t unused[15] = {};
    uint16_t bytes[16] = {};
    uint8_t lines[16] = {};
  } shapes;
  for (int tile = 0; tile < kRight + 2; ++tile) {
    const bool is_left = tile >= kLeft && tile < kRight;
    shapes.bytes[tile] = static_cast<uint16_t>(is_left ? depth_bytes : kLineBytes);
    shapes.lines[tile] = static_cast<uint8_t>(tile >= kRight ? depth_bytes / 4 : kLines);
  }
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}

/// Until this, each switch of threads saves 8 KB more, and the core cannot sleep deeply.
inline void release() {
  asm volatile("tilerelease");
}

template <int kTile>
[[gnu::always_inline]] inline void clear() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
[[gnu::always_inline]] inline void read(const void* from, int64_t step = kLineBytes) {
  asm volatile("tileloadd (%1,%2,1), %%tmm%c0" : : "i"(kTile), "r"(from), "r"(step) : "memory");
}

/// For what is not wanted again soon, and so should not push the other factor out of L1.
template <int kTile>
[[gnu::always_inline]] inline void read_once(const void* from, int64_t step = kLineBytes) {
  asm volatile("tileloaddt1 (%1,%2,1), %%tmm%c0" : : "i"(kTile), "r"(from), "r"(step) : "memory");
}

template <int kTile>
[[gnu::always_inline]] inline void write(void* to, int64_t step = kLineBytes) {
  asm volatile("tilestored %%tmm%c0, (%1,%2,1)" : : "i"(kTile), "r"(to), "r"(step) : "memory");
}

/// Signed bytes on the left, and unsigned ones on the right.
template <int kSum, int kLeftTile, int kRightTile>
[[gnu::always_inline]] inline void add_byte_products() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0"
               :
               : "i"(kSum), "i"(kLeftTile), "i"(kRightTile));
}

template <int kSum, int kLeftTile, int kRightTile>
[[gnu::always_inline]] inline void add_bf16_products() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0"
               :
               : "i"(kSum), "i"(kLeftTile), "i"(kRightTile));
}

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
