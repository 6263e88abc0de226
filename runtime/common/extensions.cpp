#include "runtime/common/extensions.h"

#if defined(__x86_64__)
#include <cpuid.h>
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
  unsigned unused = 0;
  __get_cpuid_count(7, 0, &last_part, &unused, &first_part, &unused);
  if (last_part >= 1) {
    __get_cpuid_count(7, 1, &second_part, &unused, &unused, &unused);
  }
  return flag_of(Extension::Avx512Vnni, first_part, 11) |
         flag_of(Extension::AvxVnni, second_part, 4) |
         flag_of(Extension::Avx512Bf16, second_part, 5);
#else
  // The places are Linux's, which older C libraries do not name.
  return flag_of(Extension::NeonDot, getauxval(AT_HWCAP), 20) |
         flag_of(Extension::NeonI8mm, getauxval(AT_HWCAP2), 13) |
         flag_of(Extension::NeonBf16, getauxval(AT_HWCAP2), 14);
#endif
}

}  // namespace

bool has(Extension extension) {
  constexpr uint32_t kAsked = 1U << 31U;
  static uint32_t known = 0;
  uint32_t flags = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (flags == 0) {
    flags = ask_the_cpu() | kAsked;
    __atomic_store_n(&known, flags, __ATOMIC_RELAXED);
  }
  return (flags & flag_of(extension)) != 0;
}

}  // namespace symtrace::rt
