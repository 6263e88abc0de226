// Products of bytes with AVX-512 VNNI, or with AVX-VNNI.
#if defined(__AVX2__) && !defined(SYMTRACE_LANES)

#include <immintrin.h>

#if defined(__AVX512F__)
#define SYMTRACE_DOT_TARGET [[gnu::target("avx512vnni")]]
#else
#define SYMTRACE_DOT_TARGET [[gnu::target("avxvnni")]]
#endif
#include "runtime/kernels/micro/dot_tile.h"

namespace symtrace::rt {

template <>
struct StepOf<Dot::Vnni> : PlainStep {
  SYMTRACE_DOT_TARGET static Words add(Words sum, Words weights, Words left) {
#if defined(__AVX512F__)
    return Words(_mm512_dpbusd_epi32(__m512i(sum), __m512i(weights), __m512i(left)));
#else
    return Words(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(weights), __m256i(left)));
#endif
  }
};

SYMTRACE_FOR_INTEGERS(SYMTRACE_DOT_KERNELS, Vnni);

}  // namespace symtrace::rt

#endif
