// Finds damage to weights. They are sealed: their last eight bytes are the checksum of the rest.
#pragma once

#include <cstring>
#include <string_view>

// XXH64 keeps up with memory, in a fraction of the code of XXH3.
#define XXH_INLINE_ALL
#define XXH_NO_XXH3
#include <xxhash.h>

namespace symtrace::rt {

inline constexpr size_t kSealBytes = sizeof(uint64_t);

static inline uint64_t checksum(std::string_view bytes) {
  return XXH64(bytes.data(), bytes.size(), 0);
}

/// `sealed` has at least the seal.
static inline bool is_intact(std::string_view sealed) {
  sealed.remove_suffix(kSealBytes);
  const uint64_t found = checksum(sealed);
  return std::memcmp(&found, sealed.data() + sealed.size(), kSealBytes) == 0;
}

}  // namespace symtrace::rt
