// Kernels sweep more of the arena and the weights than the TLB covers in small pages. The system
// may decline either request.
#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace symtrace::rt {

inline void advise_huge_pages(const void* memory, int64_t bytes, int advice) {
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t skipped = -reinterpret_cast<intptr_t>(memory) & (kHugePage - 1);
  if (bytes - skipped >= kHugePage) {
    madvise(const_cast<char*>(static_cast<const char*>(memory)) + skipped,
            static_cast<size_t>((bytes - skipped) & -kHugePage), advice);
  }
}

/// For the pages that are yet to be touched, or read from a file.
inline void ask_for_huge_pages(const void* memory, int64_t bytes) {
  advise_huge_pages(memory, bytes, MADV_HUGEPAGE);
}

/// For a file that the system holds in small pages already. It copies them, once for all processes.
inline void gather_into_huge_pages(const void* memory, int64_t bytes) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older C libraries do not name
  advise_huge_pages(memory, bytes, kCollapse);
}

}  // namespace symtrace::rt
