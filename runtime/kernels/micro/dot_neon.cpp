// Products of bytes with NEON's dot product or i8mm, and of bf16 with its BF16.
#if defined(__aarch64__) && !defined(SYMTRACE_LANES)

#include "runtime/kernels/micro/dot_tile.h"
#include "runtime/simd/shuffle.h"

// Only the assembler may know of them, or the compiler could use them where nothing has checked.
#define SYMTRACE_EXTENDED(instruction) ".arch armv8.2-a+dotprod+i8mm+bf16\n" instruction

namespace symtrace::rt {

template <>
struct StepOf<Dot::NeonDot> : PlainStep {
  static constexpr bool kIsSigned = true;

  static Words add(Words sum, Words weights, Words left) {
    asm(SYMTRACE_EXTENDED("sdot %0.4s, %1.16b, %2.16b") : "+w"(sum) : "w"(weights), "w"(left));
    return sum;
  }
};

template <>
struct StepOf<Dot::Bf16> : PlainStep {
  static Floats add(Floats sum, Words weights, Words left) {
    asm(SYMTRACE_EXTENDED("bfdot %0.4s, %1.8h, %2.8h") : "+w"(sum) : "w"(weights), "w"(left));
    return sum;
  }
};

/// Its instruction multiplies two columns by two rows, over two words of the depth.
template <>
struct StepOf<Dot::NeonI8mm> : PlainStep {
  static constexpr bool kMultipliesRuns = true;

  template <int kHalf>
  static Words interleaved(Words a, Words b) {
    return shuffle(a, b, [](int lane) { return 2 * kHalf + lane / 2 + lane % 2 * kLanes; });
  }

  template <int kBits, int kRows, int kVectors, int kPanels>
  [[gnu::always_inline]] static void multiply_run(Words (&sums)[kRows][kVectors],
                                                  const Cursors<kRows>& left,
                                                  const Cursors<kPanels>& right) {
    constexpr int kPairs = (kRows + 1) / 2;
    const auto second_of = [](int pair) { return 2 * pair + 1 < kRows ? 2 * pair + 1 : 2 * pair; };
    Words squares[kPairs][kVectors][2];
    for_each_sum<kPairs, kVectors>([&](int pair, int v) {
      squares[pair][v][0] = interleaved<0>(sums[2 * pair][v], sums[second_of(pair)][v]);
      squares[pair][v][1] = interleaved<1>(sums[2 * pair][v], sums[second_of(pair)][v]);
    });
#pragma GCC unroll 4
    for (int step = 0; step < Run::kWords; step += 2) {
      Words rows[kPairs];
      for_each_sum<kPairs, 1>([&](int pair, int /*v*/) {
        int64_t words[2];
        __builtin_memcpy(words, left[2 * pair] + 4 * step, sizeof words[0]);
        __builtin_memcpy(words + 1, left[second_of(pair)] + 4 * step, sizeof words[1]);
        rows[pair] = __builtin_bit_cast(Words, (HalfVector<int64_t>{words[0], words[1]}));
      });
      for_each_sum<1, kVectors>([&](int /*row*/, int v) {
        const char* at = right[v / kVectorsPerPanel] + v % kVectorsPerPanel * sizeof(Words);
        const Words first = weights_at<kBits>(at, step);
        const Words second = weights_at<kBits>(at, step + 1);
        const Words columns[] = {interleaved<0>(first, second), interleaved<1>(first, second)};
        for_each_sum<kPairs, 2>([&](int pair, int half) {
          asm volatile(SYMTRACE_EXTENDED("usmmla %0.4s, %1.16b, %2.16b")
                       : "+w"(squares[pair][v][half])
                       : "w"(columns[half]), "w"(rows[pair]));
        });
      });
    }
    for_each_sum<kRows, kVectors>([&](int row, int v) {
      const Words(&square)[2] = squares[row / 2][v];
      sums[row][v] = row % 2 == 0 ? lanes_of<kLanes, 0, 2>(square[0], square[1])
                                  : lanes_of<kLanes, 1, 2>(square[0], square[1]);
    });
  }
};

SYMTRACE_FOR_INTEGERS(SYMTRACE_DOT_KERNELS, NeonDot);
SYMTRACE_FOR_INTEGERS(SYMTRACE_DOT_KERNELS, NeonI8mm);
SYMTRACE_DOT_KERNELS(Bf16, 16);

}  // namespace symtrace::rt

#endif
