// Narrow pages are multiplied as 16-bit integers, which most CPUs do at twice the rate of f32.
#include "runtime/kernels/attention/page_product.h"

#include "runtime/common/extensions.h"
#include "runtime/simd/native.h"

#if defined(SYMTRACE_AVX512) || defined(SYMTRACE_AVX2)
#define SYMTRACE_AVX
#elif defined(__aarch64__) && !defined(SYMTRACE_LANES)
#define SYMTRACE_NEON
#endif

namespace symtrace::rt {
namespace {

using Words = Vector<int32_t>;
using Halves = VectorOf<int16_t, 2 * kLanes>::Type;
using Bytes = VectorOf<int8_t, 2 * kLanes>::Type;

constexpr int kVectorsOfPanel = kPagePanel / kLanes;
#if defined(SYMTRACE_NEON)
constexpr int kMostRows = 5;
#else
constexpr int kMostRows = kLanes == 4 ? 2 : 6;
#endif
constexpr int kMostPanels = kLanes == 16 ? 4 : 1;

struct FloatStep {
  using Word = float;
  static constexpr int64_t kVectorBytes = 4 * kLanes;

  static Floats read(const uint8_t* from) { return load_register<Floats>(from, AllLanes()); }
  static Floats add(Floats sum, Floats left, Floats right) {
    return multiply_add(left, right, sum);
  }
};

template <int kBits, bool kHasVnni>
struct PairStep {
  using Word = int32_t;
  static constexpr int64_t kVectorBytes = kLanes * kBits / 4;

  static Words read(const uint8_t* from) {
    Halves pairs;
    if constexpr (kBits == 16) {
      pairs = load_register<Halves>(from, AllLanes());
    } else {
#if defined(SYMTRACE_AVX)
      asm("vpmovsxbw %1, %0"
          : "=v"(pairs)
          : "m"(*reinterpret_cast<const uint8_t(*)[kVectorBytes]>(from)));
#else
      pairs = __builtin_convertvector(load_register<Bytes>(from, AllLanes()), Halves);
#endif
    }
#if defined(SYMTRACE_NEON)  // which multiplies each half of a vector by one element
    pairs = __builtin_shufflevector(pairs, pairs, 0, 2, 4, 6, 1, 3, 5, 7);
#endif
    return __builtin_bit_cast(Words, pairs);
  }

  static Words add(Words sum, Words left, Words right) {
#if defined(SYMTRACE_AVX)
    // Only the assembler may know of VNNI, or the compiler could use it where nothing has checked.
    if constexpr (kHasVnni && kLanes == 16) {
      asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
    } else if constexpr (kHasVnni) {
      asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(left), "x"(right));
    } else {
      // As one statement, or additions are regrouped and need more registers than there are.
      Words products;
      asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                   : "+v"(sum), "=&v"(products)
                   : "v"(left), "v"(right));
    }
    return sum;
#elif defined(SYMTRACE_NEON)
    asm("smlal %0.4s, %2.4h, %1.h[0]; smlal2 %0.4s, %2.8h, %1.h[1]"
        : "+&w"(sum)
        : "x"(left), "w"(right));
    return sum;
#elif defined(__x86_64__) && !defined(SYMTRACE_LANES)
    return sum + __builtin_ia32_pmaddwd128(__builtin_bit_cast(Halves, left),
                                           __builtin_bit_cast(Halves, right));
#else
    return sum + (left << 16 >> 16) * (right << 16 >> 16) + (left >> 16) * (right >> 16);
#endif
  }
};

template <int kCount, class Body>
[[gnu::always_inline]] inline void unrolled(const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
    (body(kIndex), ...);
  }
  (std::make_integer_sequence<int, kCount>());
}

template <class Step, int kRows, int kPanels>
[[gnu::flatten]] void tile(const PageProduct& p, int64_t first_row, int64_t first_panel) {
  using Word = typename Step::Word;
  using Sums = Vector<Word>;
  constexpr int kVectors = kPanels * kVectorsOfPanel;
  constexpr int64_t kStepBytes = kVectorsOfPanel * Step::kVectorBytes;
  const Word* left = static_cast<const Word*>(p.left) + first_row * p.left_row_words;
  const uint8_t* right = p.panels + first_panel * p.panel_bytes;
  const uint8_t* ahead = first_row == 0 ? p.ahead + first_panel * p.panel_bytes : right;
  float* const results = p.sums + first_row * p.sum_row_words + first_panel * kPagePanel;
  const int64_t left_row = p.left_row_words;
  const int64_t sum_row = p.sum_row_words;
  const int64_t panel_bytes = p.panel_bytes;

  Sums sums[kRows * kVectors] = {};
  const auto place = [&](int index) {
    return results + index / kVectors * sum_row + index % kVectors * kLanes;
  };
  if (p.adds) {
    unrolled<kRows * kVectors>(
        [&](int index) { sums[index] = load_register<Sums>(place(index), AllLanes()); });
  }
  for (const Word* end = left + p.steps; left < end; ++left, right += kStepBytes) {
    Sums columns[kVectors];
    unrolled<kVectors>([&](int vector) {
      columns[vector] = Step::read(right + vector / kVectorsOfPanel * panel_bytes +
                                   vector % kVectorsOfPanel * Step::kVectorBytes);
    });
    // The panels lie side by side, so one pass in order fetches what all of them will read.
    unrolled<(kPanels * kStepBytes + 63) / 64>(
        [&](int line) { __builtin_prefetch(ahead + 64 * line); });
    ahead += kPanels * kStepBytes;
    unrolled<kRows>([&](int row) {
      const Sums word = splat(left[row * left_row]);
      unrolled<kVectors>([&](int vector) {
        Sums& sum = sums[row * kVectors + vector];
        sum = Step::add(sum, word, columns[vector]);
      });
    });
  }
  unrolled<kRows * kVectors>(
      [&](int index) { store_register(place(index), sums[index], AllLanes()); });
}

template <class Step, int kPanels, int kRows = kMostRows>
void multiply_rows(const PageProduct& product, int64_t row, int64_t rows, int64_t panel) {
  for (; row + kRows <= rows; row += kRows) {
    tile<Step, kRows, kPanels>(product, row, panel);
  }
  if constexpr (kRows > 1) {
    if (row < rows) {
      multiply_rows<Step, kPanels, kRows - 1>(product, row, rows, panel);
    }
  }
}

template <class Step, int kPanels = kMostPanels>
void multiply_from(const PageProduct& product, int64_t rows, int64_t panel, int64_t panels) {
  for (; panel + kPanels <= panels; panel += kPanels) {
    multiply_rows<Step, kPanels>(product, 0, rows, panel);
  }
  if constexpr (kPanels > 1) {
    multiply_from<Step, kPanels / 2>(product, rows, panel, panels);
  }
}

template <class Step>
void multiply(const PageProduct& product, int64_t rows, int64_t panels) {
  multiply_from<Step>(product, rows, 0, panels);
}

}  // namespace

MultiplyPage page_multiplier(int64_t bits, [[maybe_unused]] bool may_use_extensions) {
  if (bits == 32) {
    return multiply<FloatStep>;
  }
#if defined(SYMTRACE_AVX)
  if (may_use_extensions && has(kLanes == 16 ? Extension::Avx512Vnni : Extension::AvxVnni)) {
    return bits == 16 ? multiply<PairStep<16, true>> : multiply<PairStep<8, true>>;
  }
#endif
  return bits == 16 ? multiply<PairStep<16, false>> : multiply<PairStep<8, false>>;
}

}  // namespace symtrace::rt
