// AMX's eight tile registers. Each holds 16 lines of up to 64 bytes.
//
// The instructions are written out, since g++'s intrinsics take no template argument as a register
// and do not say that they read memory. The tests have another file of this name, which emulates
// them.
#pragma once

#include "runtime/kernels/amx/registers.h"

namespace symtrace::rt::amx {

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

}  // namespace symtrace::rt::amx
