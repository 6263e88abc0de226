// Products of bytes with the instructions that every CPU of a target has.
#include "runtime/kernels/micro/dot_tile.h"

namespace symtrace::rt {
namespace {

using Halves = VectorOf<int16_t, 2 * kLanes>::Type;
using UnsignedHalves = VectorOf<uint16_t, 2 * kLanes>::Type;

Halves halves_of(Words words) {
  return __builtin_bit_cast(Halves, words);
}

/// The even bytes of both factors, and then the odd ones, as 16 bits each.
struct SplitStep : PlainStep {
  static constexpr int kParts = 2;

  static Words left_part(Words left, int part) {
    return __builtin_bit_cast(Words, (part == 0 ? halves_of(left) << 8 : halves_of(left)) >> 8);
  }
  static Words right_part(Words right, int part) {
    const auto pairs = __builtin_bit_cast(UnsignedHalves, right);
    return __builtin_bit_cast(Words, part == 0 ? pairs & 0xff : pairs >> 8);
  }
};

/// The sum of the products of each lane's two halves.
Words multiply_halves(Words a, Words b) {
#if defined(SYMTRACE_AVX512) || defined(SYMTRACE_AVX2)
  asm volatile("vpmaddwd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return a;
#elif defined(__x86_64__) && !defined(SYMTRACE_LANES)
  return __builtin_ia32_pmaddwd128(halves_of(a), halves_of(b));
#else
  return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

}  // namespace

template <>
struct StepOf<Dot::Wide> : SplitStep {
  static Words add(Words sum, Words weights, Words left) {
#if defined(SYMTRACE_AVX512) || defined(SYMTRACE_AVX2)
    // As one statement, or additions are regrouped and need more registers than there are.
    Words products;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(products)
                 : "v"(weights), "v"(left));
#else
    sum += multiply_halves(weights, left);
#endif
    return sum;
  }
};

#if defined(__x86_64__) && !defined(SYMTRACE_LANES)

template <>
struct StepOf<Dot::Narrow> : PlainStep {
  static constexpr bool kIsNarrow = true;

  static Words add(Words sum, Words weights, Words left) {
#if defined(__AVX2__)
    Words products;
    asm volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                 : "+v"(sum), "=&v"(products)
                 : "v"(weights), "v"(left));
#else
    asm volatile("pmaddubsw %2, %1; paddw %1, %0" : "+x"(sum), "+&x"(weights) : "x"(left));
#endif
    return sum;
  }
  static Words widen(Words sum) {
    return multiply_halves(sum, splat(0x10001));
  }
};

#else

template <>
struct StepOf<Dot::Narrow> : SplitStep {
  static constexpr bool kIsNarrow = true;

  static Words add(Words sum, Words weights, Words left) {
    sum = __builtin_bit_cast(Words, halves_of(sum) + halves_of(weights) * halves_of(left));
    return sum;
  }
  static Words widen(Words sum) { return (sum << 16 >> 16) + (sum >> 16); }
};

#endif

SYMTRACE_FOR_INTEGERS(SYMTRACE_DOT_KERNELS, Narrow);
SYMTRACE_DOT_KERNELS(Wide, 8);

}  // namespace symtrace::rt
