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

}  // namespace

void multiply_pixels(const PixelStrip& strip, int64_t filters, int64_t vectors) {
  multiply_some(strip, filters, vectors);
}

}  // namespace symtrace::rt
