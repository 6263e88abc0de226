// The one description of a processor: its features, its vectors, and how toolchains name it.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "runtime/common/target.h"

namespace symtrace {

/// A set of enumerators that are each below 32.
template <class Enum>
class EnumSet {
 public:
  constexpr EnumSet() = default;
  constexpr EnumSet(std::initializer_list<Enum> members) {
    for (const Enum member : members) {
      bits_ |= 1U << static_cast<unsigned>(member);
    }
  }

  constexpr bool contains(Enum member) const { return includes({member}); }
  constexpr bool includes(EnumSet other) const { return (other.bits_ & ~bits_) == 0; }
  std::vector<Enum> members() const {
    std::vector<Enum> all;
    for (unsigned bit = 0; bit < 32; ++bit) {
      if ((bits_ >> bit & 1U) != 0) {
        all.push_back(static_cast<Enum>(bit));
      }
    }
    return all;
  }

 private:
  uint32_t bits_ = 0;
};

enum class Feature : uint8_t { Sse42, Avx2, Fma, F16c, Avx512, Neon, Cuda };
using Features = EnumSet<Feature>;

/// "{avx2, fma}"
std::string to_string(Features features);

struct Target {
  /// As --target spells it.
  std::string name;
  Features features;
  /// The f32 elements of a vector.
  int lanes = 0;
  /// What a library stores, for the loader to ask its CPU about. With a GPU, that of the host code.
  rt::Target level{};
  /// As in -march.
  std::string architecture;

  /// The f32 operations of a core in a cycle, at best: two multiply-adds of vectors.
  double peak() const { return 4.0 * lanes; }
};

/// Each family from its least to its best.
const std::vector<Target>& cpu_targets();
/// The best that this CPU runs.
const Target& native_target();
/// Its host code only launches kernels, and so is for the least CPU of this family.
Target cuda_target();

}  // namespace symtrace
