// The instruction sets that a model can be compiled for.
#pragma once

#include <cstdint>

namespace symtrace::rt {

/// Compiled libraries store these numbers.
enum class Target : uint32_t { X86V2 = 0, X86V3 = 1, X86V4 = 2, AArch64 = 3 };

/// From worst to best within an architecture.
inline constexpr Target kTargets[] = {Target::X86V2, Target::X86V3, Target::X86V4, Target::AArch64};

constexpr const char* name_of(Target target) {
  switch (target) {
    case Target::X86V2:
      return "x86-64-v2";
    case Target::X86V3:
      return "x86-64-v3";
    case Target::X86V4:
      return "x86-64-v4";
    case Target::AArch64:
      return "aarch64";
  }
  return "an unknown target";
}

/// As toolchains spell it.
constexpr const char* family_of(Target target) {
  return target == Target::AArch64 ? "aarch64" : "x86_64";
}

/// Whether this program is for the same family of processors.
constexpr bool is_of_own_family(Target target) {
#if defined(__aarch64__)
  return target == Target::AArch64;
#else
  return target != Target::AArch64;
#endif
}

/// Whether this CPU and its system have every instruction that `target` allows.
bool runs_here(Target target);

}  // namespace symtrace::rt
