// Stands in for the header of this name, so that AMX's kernels are tested on CPUs without it. Each
// function does what Intel's manual says of its instruction, and traps where that would fault.
#pragma once

#include <cstring>

#include "runtime/kernels/amx/registers.h"

namespace symtrace::rt::amx {

struct Register {
  int64_t lines = 0;
  int64_t bytes = 0;
  char data[kLines][kLineBytes] = {};
};
inline thread_local Register registers[kRight + 2];

inline Register& configured(int tile) {
  if (registers[tile].lines == 0) {
    __builtin_trap();
  }
  return registers[tile];
}

inline void configure(int64_t depth_bytes = kLineBytes) {
  for (int tile = 0; tile < kRight + 2; ++tile) {
    registers[tile] = {tile >= kRight ? depth_bytes / 4 : kLines,
                       tile >= kLeft && tile < kRight ? depth_bytes : kLineBytes};
  }
}

inline void release() {
  for (Register& each : registers) {
    each = {};
  }
}

template <int kTile>
void clear() {
  std::memset(configured(kTile).data, 0, kTileBytes);
}

template <int kTile>
void read(const void* from, int64_t step = kLineBytes) {
  Register& tile = configured(kTile);
  for (int64_t line = 0; line < tile.lines; ++line) {
    std::memcpy(tile.data[line], static_cast<const char*>(from) + line * step, tile.bytes);
  }
}

template <int kTile>
void read_once(const void* from, int64_t step = kLineBytes) {
  read<kTile>(from, step);
}

template <int kTile>
void write(void* to, int64_t step = kLineBytes) {
  const Register& tile = configured(kTile);
  for (int64_t line = 0; line < tile.lines; ++line) {
    std::memcpy(static_cast<char*>(to) + line * step, tile.data[line], tile.bytes);
  }
}

/// Word k of a left line meets line k on the right, which has a word for each column.
template <class Total, class Left, class Right, class Widen>
void add_products(Register& sums, const Register& left, const Register& right, Widen widened) {
  constexpr int64_t kInWord = 4 / sizeof(Left);
  for (int64_t row = 0; row < kLines; ++row) {
    for (int64_t column = 0; column < kLines; ++column) {
      for (int64_t at = 0; at < right.lines * kInWord; ++at) {
        reinterpret_cast<Total*>(sums.data[row])[column] +=
            widened(reinterpret_cast<const Left*>(left.data[row])[at]) *
            widened(reinterpret_cast<const Right*>(
                right.data[at / kInWord])[column * kInWord + at % kInWord]);
      }
    }
  }
}

template <int kSum, int kLeftTile, int kRightTile>
void add_byte_products() {
  add_products<int32_t, int8_t, uint8_t>(configured(kSum), configured(kLeftTile),
                                         configured(kRightTile), [](int32_t byte) { return byte; });
}

template <int kSum, int kLeftTile, int kRightTile>
void add_bf16_products() {
  add_products<float, BFloat16, BFloat16>(configured(kSum), configured(kLeftTile),
                                          configured(kRightTile),
                                          [](BFloat16 half) { return widen(half); });
}

}  // namespace symtrace::rt::amx
