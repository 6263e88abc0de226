// Finds damage to weights and code. Weights are sealed: their last eight bytes are the checksum of
// the rest. The sources are in runtime/checksum, since models are compiled from all of this folder.
#pragma once

#include <symtrace/symtrace.h>

#include <string_view>

namespace symtrace::rt {

inline constexpr size_t kSealBytes = sizeof(uint64_t);

/// Runs tasks 0 to count - 1 on up to so many threads.
struct Sharing {
  int32_t threads = 1;
  void (*run)(int32_t threads, int64_t count, symtrace_task task, void* closure) = nullptr;
};

/// The sum, over blocks of 256 KiB, of the XXH64 of the block's XXH3, seeded with its number. What
/// is left after the last whole block adds its own XXH64, seeded likewise.
uint64_t checksum(std::string_view bytes, Sharing sharing = {});

/// `sealed` has at least the seal. In version 2 of a library or weights file that is one XXH64.
bool is_intact(std::string_view sealed, uint64_t version, Sharing sharing = {});

/// Of a library's code, constants and relocations: all that `strip` and `patchelf` leave alone,
/// less the weights.
uint64_t checksum_of_code(std::string_view library);

}  // namespace symtrace::rt
