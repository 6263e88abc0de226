#include "block.h"

namespace symtrace::rt {

uint64_t hash_block_with_avx2(const char* block) {
  return hash_block(block);
}

}  // namespace symtrace::rt
