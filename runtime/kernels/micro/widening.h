// Widens quantised weights to f32: into a panel for many rows, or in the registers of a tile for a
// few. A group's scale multiplies its sum, and not each weight. Both ways give the same bits.
#pragma once

#include "runtime/kernels/micro/tile.h"
#include "runtime/kernels/quantized/panels.h"

namespace symtrace::rt {

/// What an integer weight of 1 is widened to. No weight is then over 1 / kLargestGroup, so that a
/// group's sum is finite wherever its activations are.
template <int kBits>
inline constexpr float kWidenedUnit = 1.0F / (kLargestGroup << (kBits - 1));

/// A vector of what the sums of a group are multiplied by, from scale `index` of a panel on.
template <int kBits>
Floats widened_scales(const Packing& packing, const char* panel, int64_t index) {
  if constexpr (kBits == 16) {
    return splat(1.0F);
  } else {
    return load_scales(packing.scale_bytes, panel, index) * (1 / kWidenedUnit<kBits>);
  }
}

/// Writes part of a panel as [depth, kPanel], up to the end of its last word.
template <int kBits>
void widen_panel(const Packing& packing, const char* panel, float* to, Range depth);

/// Enough sums to hide the latency of FMA, and few enough to leave registers for the widening.
constexpr int64_t widened_panels_for(int64_t rows) {
  const int64_t fitting = kAccumulators * 2 / 3 / kVectorsPerPanel / rows;
  return fitting >= 4 && kVectorsPerPanel == 1 ? 4 : (fitting >= 2 ? 2 : 1);
}

/// A few rows, and the panels that stream past them. They are `spacing` panels apart.
struct WidenedStrip {
  /// With zeros up to the end of the last word.
  const float* left;
  int64_t left_step;
  const Packing& packing;
  const char* panel;
  int64_t spacing;
  /// Whole groups. Its sums are added to the result, unless it is the first.
  Range depth;
  float* result;
  int64_t result_step;
};

/// For at most kTileRows rows.
template <int kBits>
void multiply_widened(const WidenedStrip& strip, int64_t rows, int64_t panels);

}  // namespace symtrace::rt
