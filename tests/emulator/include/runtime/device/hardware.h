// Stands in for the header of this name, and for CUDA's built-ins, when g++ compiles the kernels.
// The fragments' layouts are those of the PTX manual for ldmatrix and mma.m16n8k16.
#pragma once

#include "../../../machine.h"
#include "runtime/common/element.h"

extern "C" {
[[gnu::visibility("default"), gnu::used]] inline emulator::Machine* machine;
}

#define SYMTRACE_KERNEL(name, threads, Arguments, ...)                   \
  extern "C" [[gnu::visibility("default")]] const emulator::Kernel name{ \
      threads, sizeof(Arguments),                                        \
      [](const void* argument) { __VA_ARGS__(*static_cast<const Arguments*>(argument)); }};

#define __forceinline__ inline
#define __shared__ static
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define gridDim (machine->grid)
#define expf __builtin_expf
#define __expf __builtin_expf
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf

inline void __syncthreads() {
  machine->wait_for_block();
}

inline int __syncthreads_or(int condition) {
  static int any;
  __syncthreads();
  any = 0;
  __syncthreads();
  any |= condition;
  __syncthreads();
  return any;
}

inline void __syncwarp() {
  machine->gather("", 0);
}

template <class T>
T from_slot(const emulator::Slot& slot) {
  T value;
  __builtin_memcpy(&value, slot.bytes, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned /*all_lanes*/, T value, int distance) {
  const unsigned other = threadIdx.x % 32 ^ distance;
  return from_slot<T>(machine->gather(&value, sizeof value)[other]);
}

// Threads take turns, so a plain read and write is atomic.

template <class T>
T atomicCAS(T* target, T expected, T next) {
  const T old = *target;
  *target = old == expected ? next : old;
  return old;
}

template <class T>
T atomicAdd(T* target, T value) {
  return atomicCAS(target, *target, *target + value);
}

template <class T>
T atomicMax(T* target, T value) {
  return atomicCAS(target, *target, *target > value ? *target : value);
}

namespace symtrace::rt::device {

inline char* dynamic_shared_memory() {
  return machine->shared;
}

/// A copy spoils its target at once, and fills it only when its thread waits.
struct PendingCopies {
  int count;
  struct {
    void* to;
    const void* from;
  } all[128];
};
inline PendingCopies pending_copies[128];

inline void start_copy(void* to, const void* from) {
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 16 != 0) {
    __builtin_trap();
  }
  __builtin_memset(to, 0xff, 16);
  PendingCopies& own = pending_copies[threadIdx.x];
  own.all[own.count++] = {to, from};
}

inline void wait_for_copies() {
  for (PendingCopies& own = pending_copies[threadIdx.x]; own.count > 0; --own.count) {
    __builtin_memcpy(own.all[own.count - 1].to, own.all[own.count - 1].from, 16);
  }
}

template <bool kTransposes>
void load_fragments(uint32_t (&fragments)[4], const void* row) {
  struct alignas(16) Row {
    uint16_t elements[8];
  };
  const Row own = *static_cast<const Row*>(row);
  const emulator::Slot* rows = machine->gather(&own, sizeof own);
  const unsigned lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](unsigned column) -> uint32_t {
      return from_slot<Row>(rows[8 * matrix + (kTransposes ? column : lane / 4)])
          .elements[kTransposes ? lane / 4 : column];
    };
    fragments[matrix] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16U;
  }
}

template <class Half>
void multiply_fragments(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_low,
                        uint32_t right_high) {
  const uint32_t own[] = {left[0], left[1], left[2], left[3], right_low, right_high};
  const emulator::Slot* lanes = machine->gather(own, sizeof own);
  const auto element = [&](unsigned line, unsigned first_register, unsigned step, unsigned depth) {
    const auto* halves = reinterpret_cast<const Half*>(lanes[line % 8 * 4 + depth % 8 / 2].bytes);
    return widen(halves[2 * (first_register + depth / 8 * step) + depth % 2]);
  };
  const unsigned lane = threadIdx.x % 32;
  for (unsigned part = 0; part < 4; ++part) {
    for (unsigned depth = 0; depth < 16; ++depth) {
      sums[part] +=
          element(lane / 4, part / 2, 2, depth) * element(lane % 4 * 2 + part % 2, 4, 1, depth);
    }
  }
}

}  // namespace symtrace::rt::device
