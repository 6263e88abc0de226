// The register tile of products of narrow elements, over the instruction that multiplies them.
//
// A Step adds to each 32-bit lane of a sum the products of a word of weights and one of the left
// factor. A file whose Step needs more than the target has says so in SYMTRACE_DOT_TARGET.
#pragma once

#include <cstddef>
#include <initializer_list>

#include "runtime/kernels/micro/tile.h"
#include "runtime/kernels/quantized/word_tile.h"

#ifndef SYMTRACE_DOT_TARGET
#define SYMTRACE_DOT_TARGET
#endif

namespace symtrace::rt {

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
#if defined(__AVX2__) && !defined(SYMTRACE_LANES)
  Words words;  // a volatile read would go through two more registers
  asm volatile("vpbroadcastd %1, %0" : "=v"(words) : "m"(*reinterpret_cast<const int32_t*>(at)));
  return words;
#else
  return splat(*reinterpret_cast<const volatile int32_t*>(at));
#endif
}

/// A tile's part of the result. It is held in registers if some are left, and otherwise each group
/// is added to it where it lies.
template <int kRows, int kVectors>
class Totals {
 public:
  [[gnu::always_inline]] Totals(const DotStrip& strip, int64_t top)
      : strip_(strip), first_(static_cast<float*>(strip.result) + top * strip.result_row_step) {
    if (!strip.accumulate) {
      update([](int /*row*/, int /*v*/, Floats /*total*/) { return Floats{}; });
    } else if constexpr (kIsHeld) {
      each_place([&](int row, int v, const float* at) { held_[row][v] = load(at); });
    }
  }

  /// Replaces each with `next(row, v, total)`.
  template <class Next>
  [[gnu::always_inline]] void update(const Next& next) {
    if constexpr (kIsHeld) {
      for_each_sum<kRows, kVectors>(
          [&](int row, int v) { held_[row][v] = next(row, v, held_[row][v]); });
    } else {
      each_place([&](int row, int v, float* at) { store(at, next(row, v, load(at))); });
    }
  }

  [[gnu::always_inline]] void finish() const {
    if constexpr (kIsHeld) {
      each_place([&](int row, int v, float* at) { store(at, held_[row][v]); });
    }
  }

 private:
  static constexpr bool kIsHeld = 3 * kRows * kVectors <= kAccumulators;

  template <class Visit>
  [[gnu::always_inline]] void each_place(const Visit& visit) const {
    const int64_t row_step = strip_.result_row_step;
    // Only streams lie apart, and they take at most two panels.
    const int64_t panel_step = kVectors > 2 * kVectorsPerPanel ? kPanel : strip_.result_panel_step;
    float* line = opaque(first_);
    for_each_sum<kRows, kVectors>([&](int row, int v) {
      line = row > 0 && v == 0 ? opaque(line + row_step) : line;
      visit(row, v, line + in_panels(v, panel_step));
    });
  }

  const DotStrip& strip_;
  float* first_;
  Floats held_[kRows][kVectors] = {};
};

/// Where a tile is in each of its rows, or of its panels. If g++ saw how these are related, it
/// would work out an address for each word ahead of the loop, and keep them all on the stack.
template <int kCount>
class Cursors {
 public:
  [[gnu::always_inline]] Cursors(const char* first, int64_t apart) {
    for_each_sum<1, kCount>([&](int /*row*/, int index) { at_[index] = first + index * apart; });
  }

  [[gnu::always_inline]] const char* operator[](int index) const { return at_[index]; }
  [[gnu::always_inline]] void advance(int64_t bytes) {
    for_each_sum<1, kCount>(
        [&](int /*row*/, int index) { at_[index] = opaque(at_[index] + bytes); });
  }

 private:
  const char* at_[kCount];
};

/// Adds a run's products to the sums of a tile.
template <class Step, int kBits, int kPart = 0, int kRows, int kVectors, int kPanels>
[[gnu::always_inline]] inline void multiply_run(Sums<kBits> (&sums)[kRows][kVectors],
                                                const Cursors<kRows>& left,
                                                const Cursors<kPanels>& right) {
  constexpr auto kSigns = static_cast<int32_t>(Step::kIsSigned && kBits == 8 ? 0x80808080U : 0U);
  if constexpr (kPart + 1 < Step::kParts) {  // in turn, or both parts of a word take registers
    multiply_run<Step, kBits, kPart + 1>(sums, left, right);
  }
#pragma GCC unroll 8
  for (int step = 0; step < Run::kWords; ++step) {
    const auto weights_of = [&](int v) {
      const char* at = right[v / kVectorsPerPanel] + v % kVectorsPerPanel * sizeof(Words);
      return Step::right_part(weights_at<kBits>(at, step) ^ kSigns, kPart);
    };
    const auto factor_of = [&](int row) {
      return Step::left_part(splat_word(left[row] + 4 * step), kPart);
    };
    // The shorter side of the tile stays in registers while the other goes by.
    constexpr bool kHoldsRows = kRows < kVectors;
    constexpr int kHeld = kHoldsRows ? kRows : kVectors;
    Words held[kHeld];
    for_each_sum<1, kHeld>([&](int /*row*/, int index) {
      held[index] = kHoldsRows ? factor_of(index) : weights_of(index);
    });
    for_each_sum<kRows * kVectors / kHeld, 1>([&](int other, int /*v*/) {
      const Words passing = kHoldsRows ? weights_of(other) : factor_of(other);
      for_each_sum<1, kHeld>([&](int /*row*/, int index) {
        Sums<kBits>& sum = kHoldsRows ? sums[index][other] : sums[other][index];
        sum = kHoldsRows ? Step::add(sum, passing, held[index])
                         : Step::add(sum, held[index], passing);
      });
    });
  }
}

/// Prefetches go out with each run, so that they spread over the whole strip.
struct Fetcher {
  template <int kPanels, int kLocality>
  [[gnu::always_inline]] void fetch() {
    int64_t line = 0;
    do {  // as often for each run, so that the branch is predicted
#pragma GCC unroll 4
      for (int panel = 0; panel < kPanels; ++panel) {
        __builtin_prefetch(at + line + panel * panel_bytes, 0, kLocality);
      }
      line += kAlignment;
    } while (line < step);
    at += step;
  }

  const char* at;
  int64_t step;
  int64_t panel_bytes;
};

/// Adds the sums of a group to the totals. `run` is where one of the group's runs lies in the rows.
template <int kBits, int kRows, int kVectors>
[[gnu::always_inline]] inline void finish_group(Totals<kRows, kVectors>& totals,
                                                const Sums<kBits> (&sums)[kRows][kVectors],
                                                const DotStrip& strip, const char* group_scales,
                                                const Cursors<kRows>& rows, int64_t run) {
  if (strip.scale_bytes == 0) {
    return totals.update([&](int row, int v, Floats total) {
      return __builtin_bit_cast(Floats, __builtin_bit_cast(Sums<kBits>, total) + sums[row][v]);
    });
  }
  Floats scales[kVectors];
  const auto read_scales = [&](int64_t scale_bytes) {
    for_each_sum<1, kVectors>([&](int /*row*/, int v) {
      scales[v] =
          load_scales(scale_bytes, group_scales + v / kVectorsPerPanel * strip.scales_panel_bytes,
                      v % kVectorsPerPanel * kLanes);
    });
  };
  strip.scale_bytes == sizeof(float) ? read_scales(sizeof(float)) : read_scales(sizeof(BFloat16));
  Floats scale = splat(1.0F);
  totals.update([&](int row, int v, Floats total) {
    if (kBits != 16 && v == 0) {
      scale = __builtin_bit_cast(Floats, own_splat(rows[row] + run + offsetof(Run, scale)));
    }
    const Floats real = __builtin_convertvector(sums[row][v], Floats);
    return multiply_add(real * scales[v], scale, total);
  });
}

/// Sums the groups of one tile.
template <class Step, int kBits, int kPanels, int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_groups(Totals<kRows, kVectors>& totals,
                                                   const DotStrip& strip, Cursors<kRows> left,
                                                   Fetcher& fetcher) {
  constexpr int64_t kLeftBytes = kBits == 16 ? Run::kLength : sizeof(Run);
  constexpr int64_t kRightBytes = run_bytes_of(kBits);
  constexpr bool kHasOffsets = kBits != 16 && !(Step::kIsSigned && kBits == 8);
  Cursors<kPanels> right(strip.words, strip.panel_bytes);
  const char* scales = strip.scales;
  Words spilled[kRows * kVectors];  // no registers are left for the sums of earlier runs
  for (int64_t to_do = strip.runs; to_do > 0; scales += kPanel * strip.scale_bytes) {
    int64_t runs = smaller(to_do, strip.runs_in_group);
    to_do -= runs;
    Sums<kBits> sums[kRows][kVectors];
    const auto start = [&](size_t field) {
      for_each_sum<kRows, kVectors>([&](int row, int v) {
        if constexpr (kHasOffsets) {
          sums[row][v] = own_splat(left[row] + field);
        } else {
          sums[row][v] = Sums<kBits>{};
        }
      });
    };
    const auto multiply = [&] {
      kPanels <= 2 && strip.streams ? fetcher.fetch<kPanels, 3>() : fetcher.fetch<kPanels, 2>();
      if constexpr (requires { Step::kMultipliesRuns; }) {
        Step::template multiply_run<kBits>(sums, left, right);
      } else {
        multiply_run<Step, kBits>(sums, left, right);
      }
      left.advance(kLeftBytes);
      right.advance(kRightBytes);
    };
    if constexpr (Step::kIsNarrow) {
      for (bool is_first = true;; is_first = false) {
        start(offsetof(Run, half_offsets));
        multiply();
        for_each_sum<kRows, kVectors>(
            [&](int row, int v) { sums[row][v] = Step::widen(sums[row][v]); });
        Words* const earlier = opaque(&spilled[0]);
        if (!is_first) {
          for_each_sum<kRows, kVectors>(
              [&](int row, int v) { sums[row][v] += earlier[row * kVectors + v]; });
        }
        if (--runs == 0) {
          break;
        }
        for_each_sum<kRows, kVectors>(
            [&](int row, int v) { earlier[row * kVectors + v] = sums[row][v]; });
      }
    } else {
      start(offsetof(Run, group_offset));
      do {
        multiply();
      } while (--runs > 0);
    }
    finish_group<kBits>(totals, sums, strip, scales, left, -kLeftBytes);
  }
}

/// Multiplies `tiles` tiles of kRows rows, from row `first` on.
template <class Step, int kBits, int kRows, int kPanels>
SYMTRACE_DOT_TARGET [[gnu::flatten]] void multiply_dot_tiles(const DotStrip& strip, int64_t first,
                                                             int64_t tiles,
                                                             Fetcher& shared_fetcher) {
  constexpr int kVectors = kPanels * kVectorsPerPanel;
  Fetcher fetcher = shared_fetcher;
  for (int64_t top = first; top < first + tiles * kRows; top += kRows) {
    Totals<kRows, kVectors> totals(strip, top);
    const char* const left = static_cast<const char*>(strip.left) + top * strip.left_row_bytes;
    multiply_groups<Step, kBits, kPanels>(totals, strip, Cursors<kRows>(left, strip.left_row_bytes),
                                          fetcher);
    totals.finish();
  }
  shared_fetcher = fetcher;
}

/// To save code, a tile has a width of `word_panels_for`, or one panel.
template <class Step, int kBits, int kRows = kMostStreamedRows>
auto dot_tile_function(int64_t rows, int64_t panels) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      return dot_tile_function<Step, kBits, kRows - 1>(rows, panels);
    }
  }
  constexpr int kBlocked = word_panels_for(kRows, false);
  constexpr int kStreamed = word_panels_for(kRows, true);
  if (panels == kBlocked) {
    return &multiply_dot_tiles<Step, kBits, kRows, kBlocked>;
  }
  return panels == kStreamed ? &multiply_dot_tiles<Step, kBits, kRows, kStreamed>
                             : &multiply_dot_tiles<Step, kBits, kRows, 1>;
}

/// Multiplies the first of the panels, as many as one tile spans, and says how many those were.
template <class Step, int kBits>
int64_t multiply_first_panels(const DotStrip& strip, int64_t rows, int64_t panels) {
  const auto [tiles, short_rows, tall_tiles] =
      strip.streams ? TileRows(rows, rows) : TileRows(rows);
  const int64_t tall_rows = short_rows + (tall_tiles > 0 ? 1 : 0);
  int64_t spanned = 1;
  for (const bool streams : {true, strip.streams}) {
    const int64_t width = word_panels_for(short_rows, streams);
    spanned = width <= panels && width == word_panels_for(tall_rows, streams) ? width : spanned;
  }
  const auto [start, panel_bytes, bytes] = strip.upcoming;
  Fetcher fetcher{bytes > 0 ? start : strip.words, ceil_div(bytes, tiles * larger(strip.runs, 1)),
                  panel_bytes};
  if (tall_tiles > 0) {
    dot_tile_function<Step, kBits>(tall_rows, spanned)(strip, 0, tall_tiles, fetcher);
  }
  dot_tile_function<Step, kBits>(short_rows, spanned)(strip, tall_tiles * tall_rows,
                                                      tiles - tall_tiles, fetcher);
  return spanned;
}

/// Each file of steps says which Step a Dot is.
template <Dot kDot>
struct StepOf;

template <Dot kDot, int kBits>
void multiply_words(const DotStrip& strip, int64_t rows, int64_t panels) {
  const int64_t done = multiply_first_panels<StepOf<kDot>, kBits>(strip, rows, panels);
  if (done < panels) {
    DotStrip rest = strip;
    rest.words += done * strip.panel_bytes;
    rest.scales += done * strip.scales_panel_bytes;
    rest.result = static_cast<float*>(strip.result) + done * strip.result_panel_step;
    rest.upcoming.start += done * strip.upcoming.panel_bytes;
    multiply_words<kDot, kBits>(rest, rows, panels - done);
  }
}

}  // namespace symtrace::rt
