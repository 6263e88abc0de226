#include "runtime/kernels/micro/pixel_tile.h"

namespace symtrace::rt {
namespace {

/// Eight sums hide the latency of FMA, and more vectors would only crowd the registers.
constexpr int vectors_for(int filters) {
  return kAccumulators / filters < 8 ? kAccumulators / filters : 8;
}

template <int kFilters, int kVectors>
[[gnu::always_inline]] inline void multiply_tile(const PixelStrip& strip, int64_t pixel) {
  Floats sums[kFilters][kVectors] = {};
  const float* const image = strip.image + pixel;
  const int32_t* const offsets = strip.offsets;
  const float* weights = strip.weights;
  const int64_t depth = strip.depth;
  for (int64_t step = 0; step < depth; ++step, weights += kTileFilters) {
    const float* from = image + offsets[step];
    // Whichever side is smaller stays in registers while the other passes through.
#pragma GCC unroll 24
    for (int each = 0; each < kFilters * kVectors; ++each) {
      const int filter = kFilters > kVectors ? each / kVectors : each % kFilters;
      const int vector = kFilters > kVectors ? each % kVectors : each / kFilters;
      sums[filter][vector] =
          multiply_add(splat(weights[filter]), load(from + vector * kLanes), sums[filter][vector]);
    }
  }
  float* const result = strip.result + pixel;
  const int64_t result_step = strip.result_step;
  const bool accumulate = strip.accumulate;
#pragma GCC unroll 24
  for (int each = 0; each < kFilters * kVectors; ++each) {
    float* at = result + each / kVectors * result_step + each % kVectors * kLanes;
    const Floats sum = sums[each / kVectors][each % kVectors];
    store(at, accumulate ? load(at) + sum : sum);
  }
}

template <int kFilters, int kVectors = vectors_for(kFilters)>
void multiply_from(const PixelStrip& strip, int64_t vector, int64_t vectors) {
  for (; vector + kVectors <= vectors; vector += kVectors) {
    multiply_tile<kFilters, kVectors>(strip, vector * kLanes);
  }
  if constexpr (kVectors > 1) {
    multiply_from<kFilters, (kVectors + 1) / 2>(strip, vector, vectors);
  }
}

template <int kFilters = kTileFilters>
void multiply_some(const PixelStrip& strip, int64_t filters, int64_t vectors) {
  if constexpr (kFilters > 1) {
    if (filters < kFilters) {
      return multiply_some<kFilters - 1>(strip, filters, vectors);
    }
  }
  multiply_from<kFilters>(strip, 0, vectors);
}

template <int kHeight, int kLines>
[[gnu::always_inline]] inline void slide_tile(const PixelStrip& strip, const PixelLines& shape,
                                              int64_t pixel) {
  const int64_t width = shape.width;
  const int64_t tap_step = strip.offsets[width] - strip.offsets[0];
  Floats sums[kLines] = {};
  for (int64_t slice = 0; slice < strip.depth; slice += kHeight * width) {
    for (int64_t step = slice; step < slice + width; ++step) {
      Floats taps[kHeight];
#pragma GCC unroll 7
      for (int tap = 0; tap < kHeight; ++tap) {
        taps[tap] = splat(strip.weights[(step + tap * width) * kTileFilters]);
      }
      const float* from = strip.image + strip.offsets[step] + pixel;
#pragma GCC unroll 13
      for (int at = 0; at < kLines + kHeight - 1; ++at, from += tap_step) {
        const Floats value = pinned(load(from));
#pragma GCC unroll 7
        for (int line = 0; line < kLines; ++line) {
          if (at >= line && at - line < kHeight) {
            sums[line] = multiply_add(taps[at - line], value, sums[line]);
          }
        }
      }
    }
  }
  float* const result = strip.result + pixel;
  const int64_t line_step = shape.line_step;
#pragma GCC unroll 7
  for (int line = 0; line < kLines; ++line) {
    store(result + line * line_step, sums[line]);
  }
}

/// The last tile goes back over lines that are done. What a line's last vector writes into the next
/// line is right for that one.
template <int kHeight, int kLines = kSlidingLines>
void slide_tiles(const PixelStrip& strip, const PixelLines& shape) {
  if constexpr (kLines > 1) {
    if (shape.lines < kLines) {
      return slide_tiles<kHeight, kLines / 2>(strip, shape);
    }
  }
  for (int64_t line = 0; line < shape.lines; line += kLines) {
    const int64_t first = smaller(line, shape.lines - kLines) * shape.line_step;
    for (int64_t vector = 0; vector < shape.vectors; ++vector) {
      slide_tile<kHeight, kLines>(strip, shape, first + vector * kLanes);
    }
  }
}

}  // namespace

void slide_down(const PixelStrip& strip, const PixelLines& lines) {
  (lines.height == 3 ? slide_tiles<3> : (lines.height == 5 ? slide_tiles<5> : slide_tiles<7>))(
      strip, lines);
}

void multiply_pixels(const PixelStrip& strip, int64_t filters, int64_t vectors) {
  multiply_some(strip, filters, vectors);
}

}  // namespace symtrace::rt
