// The instructions that CUDA C++ has no words for. The tests' emulator has its own form of this.
#pragma once

#include <type_traits>

#include "runtime/common/element.h"

/// An entry point, which hands its one argument to a function. Unless told that one block for each
/// multiprocessor is enough, the assembler spills registers to fit more.
#define SYMTRACE_KERNEL(name, threads, Arguments, ...)     \
  extern "C" __global__ void __launch_bounds__(threads, 1) \
      name(const __grid_constant__ Arguments arguments) {  \
    __VA_ARGS__(arguments);                                \
  }

// Sizes are printed alike for the host and the GPU, and NVRTC lacks these.
#define __builtin_ceil ::ceil
#define __builtin_floor ::floor
#define __builtin_nearbyint ::nearbyint
#define __builtin_pow(a, b) ::pow(double(a), double(b))
#define __builtin_sqrt(a) ::sqrt(double(a))
#define __builtin_trunc ::trunc
#define __builtin_inf() __builtin_bit_cast(double, 0x7ff0000000000000UL)
#define __builtin_nan(payload) __builtin_bit_cast(double, 0x7ff8000000000000UL)

namespace symtrace::rt::device {

/// As many bytes as the launch asked for.
inline char* dynamic_shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}

/// Starts to copy 16 aligned bytes from global to shared memory, past the registers.
inline void start_copy(void* to, const void* from) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(address), "l"(__cvta_generic_to_global(from))
               : "memory");
}

/// For this thread's. Other threads see them after a barrier.
inline void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Loads four 8 by 8 matrices of 16-bit elements from shared memory. Each lane names one row.
template <bool kTransposes>
void load_fragments(uint32_t (&fragments)[4], const void* row) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
#define SYMTRACE_LDMATRIX(modifier)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];"   \
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3]) \
               : "r"(address)                                                                   \
               : "memory")
  if constexpr (kTransposes) {
    SYMTRACE_LDMATRIX(".trans");
  } else {
    SYMTRACE_LDMATRIX("");
  }
#undef SYMTRACE_LDMATRIX
}

/// Adds a 16 by 16 matrix times a 16 by 8 one to `sums`, on the tensor cores.
template <class Half>
void multiply_fragments(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_low,
                        uint32_t right_high) {
#define SYMTRACE_MMA(type)                                                               \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                    \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])              \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), \
                 "r"(right_high))
  if constexpr (std::is_same_v<Half, BFloat16>) {
    SYMTRACE_MMA("bf16");
  } else {
    SYMTRACE_MMA("f16");
  }
#undef SYMTRACE_MMA
}

}  // namespace symtrace::rt::device
