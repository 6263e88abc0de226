#include "runtime/common/extensions.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <sys/auxv.h>
#endif

namespace symtrace::rt {
namespace {

uint32_t flag_of(Extension extension, uint64_t bits = 1, unsigned place = 0) {
  return static_cast<uint32_t>(bits >> place & 1U) << static_cast<unsigned>(extension);
}

uint32_t ask_the_cpu() {
#if defined(__x86_64__)
  unsigned last_part = 0;
  unsigned first_part = 0;
  unsigned second_part = 0;
  unsigned tiles = 0;
  unsigned unused = 0;
  __get_cpuid_count(7, 0, &last_part, &unused, &first_part, &tiles);
  if (last_part >= 1) {
    __get_cpuid_count(7, 1, &second_part, &unused, &unused, &unused);
  }
  // The kernels for AMX use the vector instructions of the same type too.
  return flag_of(Extension::AmxInt8, (tiles >> 25U) & (first_part >> 11U)) |
         flag_of(Extension::AmxBf16, (tiles >> 22U) & (second_part >> 5U)) |
         flag_of(Extension::Avx512Vnni, first_part, 11) |
         flag_of(Extension::AvxVnni, second_part, 4) |
         flag_of(Extension::Avx512Bf16, second_part, 5);
#else
  // The places are Linux's, which older C libraries do not name.
  return flag_of(Extension::NeonDot, getauxval(AT_HWCAP), 20) |
         flag_of(Extension::NeonI8mm, getauxval(AT_HWCAP2), 13) |
         flag_of(Extension::NeonBf16, getauxval(AT_HWCAP2), 14);
#endif
}

/// Linux refuses if it is older than 5.16, or if a thread's signal stack could not hold the tiles.
uint32_t ask_for_tiles() {
#if defined(__x86_64__)
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0 ? 1 : 0;
#else
  return 0;
#endif
}

template <uint32_t (*kAsk)()>
uint32_t remembered() {
  constexpr uint32_t kAsked = 1U << 31U;
  static uint32_t known = 0;
  uint32_t flags = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (flags == 0) {
    // All threads take the first answer, so that no result depends on which one computes it.
    const uint32_t answer = kAsk() | kAsked;
    if (__atomic_compare_exchange_n(&known, &flags, answer, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED)) {
      flags = answer;
    }
  }
  return flags & ~kAsked;
}

}  // namespace

bool has(Extension extension) {
  const bool uses_tiles = extension == Extension::AmxInt8 || extension == Extension::AmxBf16;
  return (remembered<ask_the_cpu>() & flag_of(extension)) != 0 &&
         (!uses_tiles || remembered<ask_for_tiles>() != 0);
}

}  // namespace symtrace::rt
