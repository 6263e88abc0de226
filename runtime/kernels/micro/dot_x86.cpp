// Products of bytes with AVX-512 VNNI or AVX-VNNI, and of bf16 with AVX-512 BF16.
#if defined(__AVX2__) && !defined(SYMTRACE_LANES)

#include "runtime/kernels/micro/dot_tile.h"

namespace symtrace::rt {

template <>
struct StepOf<Dot::Vnni> : PlainStep {
  static void add(Words& sum, Words weights, Words left) {
#if defined(SYMTRACE_AVX512)
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(left));
#else
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(left));
#endif
  }
};

SYMTRACE_DOT_KERNELS(Vnni, 4);
SYMTRACE_DOT_KERNELS(Vnni, 8);

#if defined(SYMTRACE_AVX512)

template <>
struct StepOf<Dot::Bf16> : PlainStep {
  static void add(Words& sum, Words weights, Words left) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(left));
  }
};

SYMTRACE_DOT_KERNELS(Bf16, 16);

#endif

}  // namespace symtrace::rt

#endif
