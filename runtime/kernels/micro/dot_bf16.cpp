// Products of bf16 with AVX-512 BF16.
#if defined(__AVX512F__) && !defined(SYMTRACE_LANES)

#include <immintrin.h>

#define SYMTRACE_DOT_TARGET [[gnu::target("avx512bf16")]]
#include "runtime/kernels/micro/dot_tile.h"

namespace symtrace::rt {

template <>
struct StepOf<Dot::Bf16> : PlainStep {
  SYMTRACE_DOT_TARGET static Floats add(Floats sum, Words weights, Words left) {
    return _mm512_dpbf16_ps(sum, __m512bh(weights), __m512bh(left));
  }
};

SYMTRACE_DOT_KERNELS(Bf16, 16);

}  // namespace symtrace::rt

#endif
