// Instructions beyond a target's, which a library uses if its CPU turns out to have them.
#pragma once

#include <cstdint>

namespace symtrace::rt {

// X(enumerator, the name in /proc/cpuinfo)
#define SYMTRACE_EXTENSIONS(X) \
  X(Avx512Vnni, "avx512_vnni") \
  X(Avx512Bf16, "avx512_bf16") \
  X(AvxVnni, "avx_vnni")       \
  X(AmxInt8, "amx_int8")       \
  X(AmxBf16, "amx_bf16")       \
  X(NeonDot, "asimddp")        \
  X(NeonI8mm, "i8mm")          \
  X(NeonBf16, "bf16")

enum class Extension : uint8_t {
#define X(enumerator, name) enumerator,
  SYMTRACE_EXTENSIONS(X)
#undef X
};

struct ExtensionInfo {
  Extension extension;
  const char* name;
  const char* enumerator;
};

inline constexpr ExtensionInfo kExtensions[] = {
#define X(enumerator, name) {Extension::enumerator, name, #enumerator},
    SYMTRACE_EXTENSIONS(X)
#undef X
};

constexpr const ExtensionInfo& info(Extension extension) {
  return kExtensions[static_cast<int>(extension)];
}

/// On a CPU that runs the extension's target. Only the first call asks the CPU. The first for AMX
/// also asks Linux to let this process use it.
bool has(Extension extension);

}  // namespace symtrace::rt
