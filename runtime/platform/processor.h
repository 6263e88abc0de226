// The instructions that threads need in order to work as one.
#pragma once

#include <cstdint>

namespace symtrace::rt {

/// For a loop that spins. It leaves the core to its other thread.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

/// How this thread rounds, and whether it flushes subnormal numbers to zero.
inline uint64_t float_mode() {
#if defined(__x86_64__)
  constexpr uint32_t kExceptionFlags = 0x3f;
  return __builtin_ia32_stmxcsr() & ~kExceptionFlags;
#else
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
#endif
}

inline void set_float_mode(uint64_t mode) {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(static_cast<uint32_t>(mode));
#else
  asm volatile("msr fpcr, %0" : : "r"(mode));
#endif
}

}  // namespace symtrace::rt
