#include "compiler/target/target.h"

#include <algorithm>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

template <class Iterator>
const Target& first_to_run_here(Iterator begin, Iterator end) {
  const auto found =
      std::find_if(begin, end, [](const Target& each) { return rt::runs_here(each.level); });
  if (found == end) {
    throw SystemError("this CPU is older than x86-64-v2; name a target with --target");
  }
  return *found;
}

}  // namespace

std::string to_string(Features features) {
  constexpr const char* kNames[] = {"sse4.2", "avx2", "fma", "f16c", "avx512", "neon", "cuda"};
  return fmt::format("{{{}}}", join(features.members(), ", ", [&](Feature feature) {
                       return kNames[static_cast<int>(feature)];
                     }));
}

const std::vector<Target>& cpu_targets() {
  using enum Feature;
  const auto cpu = [](rt::Target level, Features features, int lanes) {
    return Target{rt::name_of(level), features, lanes, level,
                  features.contains(Neon) ? "armv8-a" : rt::name_of(level)};
  };
  static const std::vector<Target> targets = {
      cpu(rt::Target::X86V2, {Sse42}, 4), cpu(rt::Target::X86V3, {Sse42, Avx2, Fma, F16c}, 8),
      cpu(rt::Target::X86V4, {Sse42, Avx2, Fma, F16c, Avx512}, 16),
      cpu(rt::Target::AArch64, {Neon, Fma}, 4)};
  return targets;
}

const Target& native_target() {
  return first_to_run_here(cpu_targets().rbegin(), cpu_targets().rend());
}

Target cuda_target() {
  constexpr int kWarp = 32;
  const Target& host = first_to_run_here(cpu_targets().begin(), cpu_targets().end());
  return {"cuda", {Feature::Cuda}, kWarp, host.level, host.architecture};
}

}  // namespace symtrace
