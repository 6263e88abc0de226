// The register tile of products of narrow elements, over the instruction that multiplies them.
//
// A Step adds to each 32-bit lane of a sum the products of a word of weights and one of the left
// factor. A file whose Step needs more than the target has says so in SYMTRACE_DOT_TARGET.
#pragma once

#include <cstddef>

#include "runtime/kernels/micro/tile.h"
#include "runtime/kernels/quantized/drivers.h"

#ifndef SYMTRACE_DOT_TARGET
#define SYMTRACE_DOT_TARGET
#endif

namespace symtrace::rt {

using Words = Vector<int32_t>;
template <int kBits>
using Sums = std::conditional_t<kBits == 16, Floats, Words>;

/// What a Step has unless it says otherwise.
struct PlainStep {
  /// Whether its sums are two of 16 bits in each lane, which `widen` adds up after each run.
  static constexpr bool kIsNarrow = false;
  /// Whether it wants the weights signed, and so no offsets.
  static constexpr bool kIsSigned = false;
  /// How many instructions a word takes. Each gets its part of both factors.
  static constexpr int kParts = 1;

  static Words left_part(Words left, int /*part*/) { return left; }
  static Words right_part(Words right, int /*part*/) { return right; }
};

inline Words splat_word(const char* at) {
  int32_t word = 0;
  __builtin_memcpy(&word, at, sizeof word);
  return splat(word);
}

/// One that is not shared with an equal, since g++ would then copy each sum at every step.
inline Words own_splat(const char* at) {
  return splat(*reinterpret_cast<const volatile int32_t*>(at));
}

/// The weights of step `step` of a run, as bytes or bf16.
template <int kBits>
[[gnu::always_inline]] inline Words weights_at(const char* run, int64_t step) {
  const Words words = load(
      reinterpret_cast<const int32_t*>(run + (kBits == 4 ? step / 2 : step) * Packing::kRowBytes));
  return kBits == 4 ? (step % 2 == 0 ? words : words >> 4) & 0x0f0f0f0f : words;
}

/// Adds a run's products to the sums of a tile.
template <class Step, int kBits, int kPart = 0, int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_run(Sums<kBits> (&sums)[kRows][kVectors],
                                                const char* left, int64_t row_bytes,
                                                const char* right, int64_t panel_bytes) {
  constexpr int kAtOnce = kRows * kVectors > 12 ? 2 : 4;
  constexpr auto kSigns = static_cast<int32_t>(Step::kIsSigned && kBits == 8 ? 0x80808080U : 0U);
  if constexpr (kPart + 1 < Step::kParts) {  // in turn, or both parts of a word take registers
    multiply_run<Step, kBits, kPart + 1>(sums, left, row_bytes, right, panel_bytes);
  }
#pragma GCC unroll 1
  for (int done = 0; done < Run::kWords; done += kAtOnce) {
#pragma GCC unroll 8
    for (int step = 0; step < kAtOnce; ++step) {
      Words weights[kVectors];
      for_each_sum<1, kVectors>([&](int /*row*/, int v) {
        const char* at =
            right + v / kVectorsPerPanel * panel_bytes + v % kVectorsPerPanel * sizeof(Words);
        weights[v] = Step::right_part(weights_at<kBits>(at, step) ^ kSigns, kPart);
      });
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const Words factor = Step::left_part(splat_word(left + row * row_bytes + 4 * step), kPart);
        for_each_sum<1, kVectors>([&](int /*row*/, int v) {
          sums[row][v] = Step::add(sums[row][v], weights[v], factor);
        });
      }
    }
    left += 4 * kAtOnce;
    right += (kBits == 4 ? kAtOnce / 2 : kAtOnce) * Packing::kRowBytes;
  }
}

/// Where a tile is in its strip.
template <int kBits>
struct TileCursor {
  static constexpr int64_t kLeftBytes = kBits == 16 ? Run::kLength : sizeof(Run);
  static constexpr int64_t kRightBytes = (kBits == 4 ? 4 : 8) * Packing::kRowBytes;

  void advance() {
    left += kLeftBytes;
    right += kRightBytes;
  }

  const char* left;
  const char* right;
};

/// Prefetches go out with each run, so that they spread over the whole strip.
struct Fetcher {
  template <int kPanels>
  [[gnu::always_inline]] void fetch(int64_t panel_bytes) {
    for (int64_t line = 0; line < step; line += kAlignment) {
#pragma GCC unroll 4
      for (int panel = 0; panel < kPanels; ++panel) {
        __builtin_prefetch(at + line + panel * panel_bytes, 0, 2);
      }
    }
    at += step;
  }

  const char* at;
  int64_t step;
};

/// Adds the sums of a group to the result. `run` is one of the group's.
template <int kBits, int kRows, int kVectors>
[[gnu::always_inline]] inline void finish_group(const Sums<kBits> (&sums)[kRows][kVectors],
                                                const DotStrip& strip, int64_t top, int64_t group,
                                                const char* run) {
  alignas(kAlignment) static constexpr float kZeros[kMostPanels * kPanel] = {};
  const int64_t step = strip.result_row_step;
  float* result = static_cast<float*>(strip.result) + top * step;
  const bool is_first = group == 0 && !strip.accumulate;
  const float* before = is_first ? kZeros : result;
  const int64_t before_step = is_first ? 0 : step;
  const auto each_row = [&](auto sum_of) {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Floats scale = kBits == 16
                               ? splat(1.0F)
                               : __builtin_bit_cast(Floats, splat_word(run + offsetof(Run, scale)));
      for_each_sum<1, kVectors>([&](int /*row*/, int v) {
        store(result + v * kLanes, sum_of(sums[row][v], v, scale, load(before + v * kLanes)));
      });
      result += step;
      before += before_step;
      run += strip.left_row_bytes;
    }
  };
  if (strip.scales == nullptr) {
    return each_row([](Sums<kBits> sum, int /*v*/, Floats /*scale*/, Floats earlier) {
      return __builtin_bit_cast(Floats, __builtin_bit_cast(Sums<kBits>, earlier) + sum);
    });
  }
  const float* const scales = strip.scales + group * kPanel;
  const int64_t scales_step = strip.scales_panel_step;
  each_row([&](Sums<kBits> sum, int v, Floats scale, Floats earlier) {
    const Floats real = __builtin_convertvector(sum, Floats);
    const float* at = scales + v / kVectorsPerPanel * scales_step + v % kVectorsPerPanel * kLanes;
    return multiply_add(real * load(at), scale, earlier);
  });
}

/// Multiplies `tiles` tiles of kRows rows, from row `first` on.
template <class Step, int kBits, int kRows, int kPanels>
SYMTRACE_DOT_TARGET [[gnu::flatten]] void multiply_dot_tiles(const DotStrip& strip, int64_t first,
                                                             int64_t tiles,
                                                             Fetcher& shared_fetcher) {
  constexpr int kVectors = kPanels * kVectorsPerPanel;
  constexpr bool kHasOffsets = kBits != 16 && !(Step::kIsSigned && kBits == 8);
  const int64_t row_bytes = strip.left_row_bytes;
  const int64_t panel_bytes = strip.panel_bytes;
  Fetcher fetcher = shared_fetcher;
  Words totals[kRows][kVectors];
  asm volatile("" : : "r"(totals) : "memory");  // there are no registers left for these
  for (int64_t top = first; top < first + tiles * kRows; top += kRows) {
    TileCursor<kBits> at{static_cast<const char*>(strip.left) + top * row_bytes, strip.words};
    for (int64_t group = 0, left = strip.runs; left > 0; ++group) {
      const int64_t runs = smaller(left, strip.runs_in_group);
      left -= runs;
      Sums<kBits> sums[kRows][kVectors];
      const auto start = [&](size_t field) {
        for_each_sum<kRows, kVectors>([&](int row, int v) {
          if constexpr (kHasOffsets) {
            sums[row][v] = own_splat(at.left + row * row_bytes + field);
          } else {
            sums[row][v] = Sums<kBits>{};
          }
        });
      };
      const auto multiply = [&] {
        fetcher.fetch<kPanels>(panel_bytes);
        if constexpr (requires { Step::kMultipliesRuns; }) {
          Step::template multiply_run<kBits>(sums, at.left, row_bytes, at.right, panel_bytes);
        } else {
          multiply_run<Step, kBits>(sums, at.left, row_bytes, at.right, panel_bytes);
        }
        at.advance();
      };
      if constexpr (Step::kIsNarrow) {
        for (int64_t run = 0;; ++run) {
          start(offsetof(Run, half_offsets));
          multiply();
          for_each_sum<kRows, kVectors>(
              [&](int row, int v) { sums[row][v] = Step::widen(sums[row][v]); });
          if (run > 0) {
            for_each_sum<kRows, kVectors>([&](int row, int v) { sums[row][v] += totals[row][v]; });
          }
          if (run + 1 == runs) {
            break;
          }
          for_each_sum<kRows, kVectors>([&](int row, int v) { totals[row][v] = sums[row][v]; });
        }
      } else {
        start(offsetof(Run, group_offset));
        int64_t run = 0;
        do {
          multiply();
        } while (++run < runs);
      }
      finish_group<kBits>(sums, strip, top, group, at.left - at.kLeftBytes);
    }
  }
  shared_fetcher = fetcher;
}

/// To save code, a tile is as wide as it can be, or one panel.
template <class Step, int kBits, int kRows = kTileRows>
auto dot_tile_function(int64_t rows, bool is_wide) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      return dot_tile_function<Step, kBits, kRows - 1>(rows, is_wide);
    }
  }
  return is_wide ? &multiply_dot_tiles<Step, kBits, kRows, panels_for(kRows)>
                 : &multiply_dot_tiles<Step, kBits, kRows, 1>;
}

/// `multiply_words`, with that Step.
template <class Step, int kBits>
void multiply_with(DotStrip strip, int64_t rows, int64_t panels) {
  const auto [tiles, short_rows, tall_tiles] = TileRows(rows);
  const bool is_wide =
      panels == panels_for(short_rows) && (tall_tiles == 0 || panels == panels_for(short_rows + 1));
  const int64_t fetch_step = ceil_div(TileCursor<kBits>::kRightBytes, tiles);
  for (int64_t panel = 0; panel < (is_wide ? 1 : panels); ++panel) {
    Fetcher fetcher{strip.upcoming + panel * strip.panel_bytes,
                    strip.upcoming == nullptr ? 0 : fetch_step};
    if (tall_tiles > 0) {
      dot_tile_function<Step, kBits>(short_rows + 1, is_wide)(strip, 0, tall_tiles, fetcher);
    }
    dot_tile_function<Step, kBits>(short_rows, is_wide)(strip, tall_tiles * (short_rows + 1),
                                                        tiles - tall_tiles, fetcher);
    strip.words += strip.panel_bytes;
    strip.scales += strip.scales == nullptr ? 0 : strip.scales_panel_step;
    strip.result = static_cast<float*>(strip.result) + kPanel;
  }
}

/// Each file of steps says which Step a Dot is.
template <Dot kDot>
struct StepOf;

template <Dot kDot, int kBits>
void multiply_words(const DotStrip& strip, int64_t rows, int64_t panels) {
  multiply_with<StepOf<kDot>, kBits>(strip, rows, panels);
}

}  // namespace symtrace::rt
