// The instructions that multiply a word of an image's unsigned bytes by one of signed weights, and
// add the four products to a sum. None of them can saturate.
#pragma once

#include "runtime/kernels/bytes/bytes.h"
#include "runtime/kernels/micro/tile.h"
#include "runtime/kernels/quantized/panels.h"

namespace symtrace::rt {

struct WholeWords {
  /// How many instructions a word takes. Each gets its part of both factors.
  static constexpr int kParts = 1;
  /// Whether `image_part` takes 128 from each byte.
  static constexpr bool kIsSigned = false;
  /// Whether it has `add_two`.
  static constexpr bool kTakesTwo = false;

  static Words image_part(Words image, int /*part*/) { return image; }
  static Words weight_part(Words weights, int /*part*/) { return weights; }
};

/// The even bytes of both factors, and then the odd ones, as 16 bits each.
struct HalfWords : WholeWords {
  using Signed = VectorOf<int16_t, 2 * kLanes>::Type;
  using Unsigned = VectorOf<uint16_t, 2 * kLanes>::Type;
  static constexpr int kParts = 2;

  static Words image_part(Words image, int part) {
    const auto pairs = __builtin_bit_cast(Unsigned, image);
    return __builtin_bit_cast(Words, part == 0 ? pairs & 0xff : pairs >> 8);
  }
  static Words weight_part(Words weights, int part) {
    const auto pairs = __builtin_bit_cast(Signed, weights);
    return __builtin_bit_cast(Words, (part == 0 ? pairs << 8 : pairs) >> 8);
  }
  static Words add(Words sum, Words image, Words weights) {
#if defined(SYMTRACE_AVX512) || defined(SYMTRACE_AVX2)
    Words products;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(products)
                 : "v"(image), "v"(weights));
#elif defined(__x86_64__) && !defined(SYMTRACE_LANES)
    asm volatile("pmaddwd %2, %1; paddd %1, %0" : "+x"(sum), "+&x"(image) : "x"(weights));
#else
    // The product of two bytes fits in 16 bits.
    const auto products = __builtin_bit_cast(
        Words, __builtin_bit_cast(Signed, image) * __builtin_bit_cast(Signed, weights));
    sum += (products << 16 >> 16) + (products >> 16);
#endif
    return sum;
  }
};

template <Dot kDot>
struct ByteStep : HalfWords {};

#if defined(__x86_64__) && !defined(SYMTRACE_LANES)

/// It adds each pair of products in 16 bits. With small sums that is at most 255 * 128.
template <>
struct ByteStep<Dot::Narrow> : WholeWords {
  static constexpr Words kOnes = Words{} + 0x10001;

  static Words add(Words sum, Words image, Words weights) {
#if defined(__AVX2__)
    Words products;
    asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(products)
                 : "v"(image), "v"(weights), "m"(kOnes));
#else
    asm volatile("pmaddubsw %2, %1; pmaddwd %3, %1; paddd %1, %0"
                 : "+x"(sum), "+&x"(image)
                 : "x"(weights), "m"(kOnes));
#endif
    return sum;
  }

#if defined(SYMTRACE_AVX2)
  /// Two words share one widening, which saves a quarter of the multiplications.
  static constexpr bool kTakesTwo = true;

  static Words add_two(Words sum, Words image, Words weights, Words next, Words next_weights) {
    Words first;
    Words second;
    asm volatile(
        "vpmaddubsw %4, %3, %1; vpmaddubsw %6, %5, %2; vpaddw %2, %1, %1;"
        "vpmaddwd %7, %1, %1; vpaddd %1, %0, %0"
        : "+x"(sum), "=&x"(first), "=&x"(second)
        : "x"(image), "x"(weights), "x"(next), "x"(next_weights), "m"(kOnes));
    return sum;
  }
#endif
};

#endif

// Only the assembler knows of the next two, so the compiler cannot use them where nothing has
// checked. SYMTRACE_BYTE_DOTS lists all that the target has.
#if defined(__AVX2__) && !defined(SYMTRACE_LANES)

template <>
struct ByteStep<Dot::Vnni> : WholeWords {
  static Words add(Words sum, Words image, Words weights) {
#if defined(__AVX512F__)
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(image), "v"(weights));
#else
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(image), "x"(weights));
#endif
    return sum;
  }
};
#define SYMTRACE_BYTE_DOTS(X) X(Narrow) X(Wide) X(Vnni)

#elif defined(__aarch64__) && !defined(SYMTRACE_LANES)

template <>
struct ByteStep<Dot::NeonDot> : WholeWords {
  static constexpr bool kIsSigned = true;

  static Words image_part(Words image, int /*part*/) {
    return image ^ static_cast<int32_t>(0x80808080U);
  }
  static Words add(Words sum, Words image, Words weights) {
    asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum)
        : "w"(image), "w"(weights));
    return sum;
  }
};
#define SYMTRACE_BYTE_DOTS(X) X(Narrow) X(Wide) X(NeonDot)

#else
#define SYMTRACE_BYTE_DOTS(X) X(Narrow) X(Wide)
#endif

/// What the sums of a vector of filters start from: what a signed Step takes away from them.
template <class Step>
Words first_sum(const char* weights, int64_t words) {
  Words taken{};
  for (int64_t word = 0; Step::kIsSigned && word < words; ++word) {
    taken = Step::add(taken, Step::image_part(Words{}, 0),
                      load_words(weights + word * Packing::kRowBytes));
  }
  return -taken;
}

/// Adds a word of the depth to a tile, from `image_of(row)` and `weights_of(vector)`.
template <class Step, int kPart = 0, int kRows, int kVectors, class Image, class Weights>
[[gnu::always_inline]] inline void multiply_word(Words (&sums)[kRows][kVectors],
                                                 const Image& image_of, const Weights& weights_of) {
  Words held[kVectors];
  for_each_sum<1, kVectors>(
      [&](int /*row*/, int v) { held[v] = Step::weight_part(weights_of(v), kPart); });
  for_each_sum<kRows, 1>([&](int row, int /*v*/) {
    const Words image = Step::image_part(image_of(row), kPart);
    for_each_sum<1, kVectors>(
        [&](int /*row*/, int v) { sums[row][v] = Step::add(sums[row][v], image, held[v]); });
  });
  if constexpr (kPart + 1 < Step::kParts) {
    asm volatile("" ::: "memory");  // or both factors would wait in registers for the next part
    multiply_word<Step, kPart + 1>(sums, image_of, weights_of);
  }
}

/// The same for two words, from `image_of(row, word)` and `weights_of(vector, word)`.
template <class Step, int kRows, int kVectors, class Image, class Weights>
[[gnu::always_inline]] inline void multiply_two_words(Words (&sums)[kRows][kVectors],
                                                      const Image& image_of,
                                                      const Weights& weights_of) {
  Words held[2][kVectors];
  for_each_sum<2, kVectors>([&](int word, int v) { held[word][v] = pinned(weights_of(v, word)); });
  for_each_sum<kRows, 1>([&](int row, int /*v*/) {
    const Words first = image_of(row, 0);
    const Words second = image_of(row, 1);
    for_each_sum<1, kVectors>([&](int /*row*/, int v) {
      sums[row][v] = Step::add_two(sums[row][v], first, held[0][v], second, held[1][v]);
    });
  });
}

}  // namespace symtrace::rt
