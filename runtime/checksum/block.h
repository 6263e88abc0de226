// The hash of one whole block, in the vector instructions that the including source is built for.
#pragma once

#include <cstdint>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace symtrace::rt {

/// A constant, so that the code for short inputs, which is most of XXH3, is left out.
inline constexpr size_t kBlockBytes = 256 << 10;

static inline uint64_t hash_block(const char* block) {
  return XXH3_64bits(block, kBlockBytes);
}

/// AVX2 already outruns the memory, so there is none for AVX-512.
uint64_t hash_block_with_avx2(const char* block);

}  // namespace symtrace::rt
