#include "runtime/kernels/micro/widening.h"

namespace symtrace::rt {
namespace {

using Bits = Vector<uint32_t>;

/// An integer becomes the low digits of a float's mantissa, which saves converting it. With these
/// bits set, one mask picks an integer and its exponent.
constexpr uint32_t kExponents = 0xffU << 23U;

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
[[gnu::always_inline]] inline Floats weight_in(Bits half, int part) {
  if constexpr (kBits == 16) {
    return __builtin_bit_cast(Floats, half);
  } else {
    const int low = place_in_word(kBits, part) % 16;
    const float base = static_cast<float>(1 << (23 - low)) * kWidenedUnit<kBits>;
    const uint32_t mask = ((1U << kBits) - 1) << low | __builtin_bit_cast(uint32_t, base);
    return __builtin_bit_cast(Floats, half & mask) -
           (base + stored_zero(kBits) * kWidenedUnit<kBits>);
  }
}

/// Adds the products of one word of each column.
template <int kBits, int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_word(Floats (&sums)[kRows][kVectors], const float* left,
                                                 int64_t left_step, const char* words,
                                                 int64_t panel_bytes) {
  Bits halves[kVectors];
  Floats weights[kVectors];
  for_each_sum<weights_in_word(kBits), 1>([&](int part, int /*v*/) {
    const bool begins_half = part == 0 || half_with(kBits, part) != half_with(kBits, part - 1);
    // With 16 registers, none is left to hold a word for its next half.
    words = begins_half && kLanes < 16 ? opaque(words) : words;
    for_each_sum<1, kVectors>([&](int /*row*/, int v) {
      const char* at =
          words + v / kVectorsPerPanel * panel_bytes + v % kVectorsPerPanel * sizeof(Words);
      if (begins_half) {
        halves[v] = pinned(half_of<kBits>(load_words(at), half_with(kBits, part)));
      }
      weights[v] = weight_in<kBits>(halves[v], part);
      if constexpr (kRows < kVectors) {
        for_each_sum<kRows, 1>([&](int row, int /*v*/) {
          add_product(sums[row][v], splat(left[row * left_step + part]), weights[v]);
        });
      }
    });
    for_each_sum < kRows<kVectors ? 0 : kRows, kVectors>([&](int row, int v) {
      add_product(sums[row][v], splat(left[row * left_step + part]), weights[v]);
    });
  });
}

template <int kBits, int kRows, int kPanels>
[[gnu::flatten]] void multiply_tile(const WidenedStrip& strip, int64_t first_panel) {
  constexpr int kParts = weights_in_word(kBits);
  constexpr int kVectors = kPanels * kVectorsPerPanel;
  const Packing packing = strip.packing;
  const int64_t panel_bytes = strip.spacing * packing.panel_bytes();
  const char* const panel = strip.panel + first_panel * panel_bytes;
  const int64_t end = strip.depth.first + strip.depth.count;
  const char* words = panel + packing.offset_of(strip.depth.first);
  const float* const left = strip.left;
  const int64_t left_step = strip.left_step;
  const int64_t result_panel_step = strip.spacing * kPanel;
  const auto each_result = [&](const auto& body) {
    float* line = opaque(strip.result + first_panel * result_panel_step);
    for_each_sum<kRows, kVectors>([&](int row, int v) {
      line = row > 0 && v == 0 ? opaque(line + strip.result_step) : line;
      body(row, v, line + in_panels(v, result_panel_step));
    });
  };
  if (strip.depth.first == 0) {
    each_result([](int /*row*/, int /*v*/, float* to) { store(to, Floats{}); });
  }
  for (int64_t at = strip.depth.first, group = at / packing.group; at < end; ++group) {
    Floats sums[kRows][kVectors] = {};
    const int64_t stop = kBits == 16 ? end : smaller(end, at + packing.group);
    const auto fetch = [&](int64_t line) {
      for_each_sum<kPanels, 1>([&](int index, int /*v*/) {
        __builtin_prefetch(words + line * Packing::kRowBytes + index * panel_bytes +
                           kStreamLead / kPanels);
      });
    };
    if constexpr (is_split(kBits)) {
      for (; at < stop; words += run_bytes_of(kBits)) {
        alignas(kAlignment) char bytes[kPanels][run_bytes_of(8)];
        for (int index = 0; index < kPanels; ++index) {
          unpack_run<kBits>(bytes[index], words + index * panel_bytes);
        }
        for (int line = 0; line < Run::kWords && at < stop; ++line, at += kParts) {
          fetch(smaller(line, kBits));
          multiply_word<kBits>(sums, left + at, left_step, bytes[0] + line * Packing::kRowBytes,
                               sizeof bytes[0]);
        }
      }
    } else {
      for (; at < stop; at += kParts, words += Packing::kRowBytes) {
        fetch(0);
        multiply_word<kBits>(sums, left + at, left_step, words, panel_bytes);
      }
    }
    Floats scales[kVectors];
    for_each_sum<1, kVectors>([&](int /*row*/, int v) {
      const char* const own = panel + v / kVectorsPerPanel * panel_bytes;
      scales[v] =
          widened_scales<kBits>(packing, own, group * kPanel + v % kVectorsPerPanel * kLanes);
    });
    each_result([&](int row, int v, float* to) {
      store(to, multiply_add(sums[row][v], scales[v], load(to)));
    });
  }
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
  constexpr int kParts = weights_in_word(kBits);
  const int64_t next_strip = panels_for(kTileRows) * packing.panel_bytes();
  const char* const upcoming = panel + packing.words_offset() + next_strip;
  alignas(kAlignment) char bytes[run_bytes_of(8)];
  const char* words = panel + packing.offset_of(depth.first);
  for (int64_t at = depth.first; at < depth.first + depth.count; at += kParts) {
    __builtin_prefetch(upcoming + at * (kBits * kPanel / 8), 0, 2);
    if constexpr (is_split(kBits)) {
      if (const int64_t in_run = at % Run::kLength; in_run == 0 || at == depth.first) {
        unpack_run<kBits>(bytes, panel + packing.offset_of(at - in_run));
        words = bytes + in_run / kParts * Packing::kRowBytes;
      }
    }
    for_each_sum<kVectorsPerPanel, kParts>([&](int v, int part) {
      const Bits half =
          half_of<kBits>(load_words(words + v * sizeof(Words)), half_with(kBits, part));
      store(to + part * kPanel + v * kLanes, weight_in<kBits>(half, part));
    });
    words += Packing::kRowBytes;
    to += kParts * kPanel;
  }
}

#define SYMTRACE_WIDENING(bits)                                                \
  template void multiply_widened<bits>(const WidenedStrip&, int64_t, int64_t); \
  template void widen_panel<bits>(const Packing&, const char*, float*, Range)
SYMTRACE_WIDENING(4);
SYMTRACE_WIDENING(5);
SYMTRACE_WIDENING(6);
SYMTRACE_WIDENING(8);
SYMTRACE_WIDENING(16);
#undef SYMTRACE_WIDENING

}  // namespace symtrace::rt
