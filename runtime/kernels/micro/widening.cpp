#include "runtime/kernels/micro/widening.h"

namespace symtrace::rt {
namespace {

using Bits = Vector<uint32_t>;

/// An integer becomes the low digits of a float's mantissa, which saves converting it. This has the
/// bits of every exponent that is needed, so one mask picks an integer and its exponent.
constexpr uint32_t kExponents = 0x9eU << 23U;

/// One half of each word, as `weight_in` wants it.
template <int kBits>
[[gnu::always_inline]] inline Bits half_of(Words words, int half) {
  const auto bits = __builtin_bit_cast(Bits, words);
  if constexpr (kBits == 16) {
    return half == 0 ? bits << 16U : bits & 0xffff0000U;
  } else {
    return (half == 0 ? bits : bits >> 16U) | kExponents;
  }
}

constexpr int half_with(int bits, int part) {
  return place_in_word(bits, part) / 16;
}

template <int kBits>
[[gnu::always_inline]] inline Floats weight_in(Bits half, int part, Floats scale) {
  if constexpr (kBits == 16) {
    return __builtin_bit_cast(Floats, half);
  } else {
    const int low = place_in_word(kBits, part) % 16;
    const auto base = static_cast<float>(1 << (23 - low));
    const uint32_t mask = ((1U << kBits) - 1) << low | __builtin_bit_cast(uint32_t, base);
    return (__builtin_bit_cast(Floats, half & mask) - (base + stored_zero(kBits))) * scale;
  }
}

/// Adds the products of one word of each column.
template <int kBits, int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_word(Floats (&sums)[kRows][kVectors], const float* left,
                                                 int64_t left_step, const char* words,
                                                 int64_t panel_bytes,
                                                 const Floats (&scales)[kVectors]) {
  Bits halves[kVectors];
  for_each_sum<32 / kBits, kVectors>([&](int part, int v) {
    if (part == 0 || half_with(kBits, part) != half_with(kBits, part - 1)) {
      // With 16 registers, none is left to hold a word for its next half.
      words = kLanes < 16 && v == 0 ? opaque(words) : words;
      const char* at = words + v / kVectorsPerPanel * panel_bytes;
      halves[v] = pinned(half_of<kBits>(load_words(at + v % kVectorsPerPanel * sizeof(Words)),
                                        half_with(kBits, part)));
    }
    const Floats weight = weight_in<kBits>(halves[v], part, scales[v]);
    for_each_sum<kRows, 1>([&](int row, int /*v*/) {
      sums[row][v] =
          pinned(multiply_add(splat(left[row * left_step + part]), weight, sums[row][v]));
    });
  });
}

template <int kBits, int kRows, int kPanels>
[[gnu::flatten]] void multiply_tile(const WidenedStrip& strip, int64_t first_panel) {
  constexpr int kParts = 32 / kBits;
  constexpr int kVectors = kPanels * kVectorsPerPanel;
  const Packing packing = strip.packing;
  const int64_t panel_bytes = strip.spacing * packing.panel_bytes();
  const char* const panel = strip.panel + first_panel * panel_bytes;
  const int64_t end = strip.depth.first + strip.depth.count;
  const char* words =
      panel + packing.words_offset() + strip.depth.first / kParts * Packing::kRowBytes;
  const float* const left = strip.left;
  const int64_t left_step = strip.left_step;
  Floats sums[kRows][kVectors] = {};
  for (int64_t at = strip.depth.first, group = at / packing.group; at < end; ++group) {
    Floats scales[kVectors] = {};
    for_each_sum<kBits == 16 ? 0 : 1, kVectors>([&](int /*row*/, int v) {
      const char* const own = panel + v / kVectorsPerPanel * panel_bytes;
      scales[v] =
          load_scales(packing.scale_bytes, own, group * kPanel + v % kVectorsPerPanel * kLanes);
    });
    const int64_t stop = kBits == 16 ? end : smaller(end, (group + 1) * packing.group);
    for (; at < stop; at += kParts, words += Packing::kRowBytes) {
      for_each_sum<kPanels, 1>([&](int index, int /*v*/) {
        __builtin_prefetch(words + index * panel_bytes + kStreamLead / kPanels);
      });
      multiply_word<kBits>(sums, left + at, left_step, words, panel_bytes, scales);
    }
  }
  const int64_t result_panel_step = strip.spacing * kPanel;
  float* const result = strip.result + first_panel * result_panel_step;
  for_each_sum<kRows, kVectors>([&](int row, int v) {
    float* to = result + row * strip.result_step + in_panels(v, result_panel_step);
    store(to, strip.depth.first > 0 ? load(to) + sums[row][v] : sums[row][v]);
  });
}

/// To save code, a tile is as wide as it can be, or one panel.
template <int kBits, int kRows = kTileRows>
void multiply_rows(const WidenedStrip& strip, int64_t rows, int64_t panels) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      return multiply_rows<kBits, kRows - 1>(strip, rows, panels);
    }
  }
  constexpr int kWide = widened_panels_for(kRows);
  int64_t panel = 0;
  for (; panel + kWide <= panels; panel += kWide) {
    multiply_tile<kBits, kRows, kWide>(strip, panel);
  }
  for (; panel < panels; ++panel) {
    multiply_tile<kBits, kRows, 1>(strip, panel);
  }
}

}  // namespace

template <int kBits>
void multiply_widened(const WidenedStrip& strip, int64_t rows, int64_t panels) {
  multiply_rows<kBits>(strip, rows, panels);
}

template <int kBits>
[[gnu::flatten]] void widen_panel(const Packing& packing, const char* panel, float* to,
                                  Range depth) {
  constexpr int kParts = 32 / kBits;
  const int64_t next_strip = panels_for(kTileRows) * packing.panel_bytes();
  const char* words = panel + packing.words_offset() + depth.first / kParts * Packing::kRowBytes;
  const int64_t end = depth.first + depth.count;
  for (int64_t at = depth.first, group = at / packing.group; at < end; ++group) {
    Floats scales[kVectorsPerPanel] = {};
    for (int v = 0; v < kVectorsPerPanel && kBits != 16; ++v) {
      scales[v] = load_scales(packing.scale_bytes, panel, group * kPanel + v * kLanes);
    }
    for (const int64_t stop = smaller(end, (group + 1) * packing.group); at < stop; at += kParts) {
      __builtin_prefetch(words + next_strip, 0, 2);
      for_each_sum<kVectorsPerPanel, kParts>([&](int v, int part) {
        const Bits half =
            half_of<kBits>(load_words(words + v * sizeof(Words)), half_with(kBits, part));
        store(to + part * kPanel + v * kLanes, weight_in<kBits>(half, part, scales[v]));
      });
      words += Packing::kRowBytes;
      to += kParts * kPanel;
    }
  }
}

#define SYMTRACE_WIDENING(bits)                                                \
  template void multiply_widened<bits>(const WidenedStrip&, int64_t, int64_t); \
  template void widen_panel<bits>(const Packing&, const char*, float*, Range)
SYMTRACE_WIDENING(4);
SYMTRACE_WIDENING(8);
SYMTRACE_WIDENING(16);
#undef SYMTRACE_WIDENING

}  // namespace symtrace::rt
