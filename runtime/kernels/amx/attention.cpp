// Both products of attention in bf16, with AMX.
#if defined(__AVX512F__) && !defined(SYMTRACE_LANES)

#include <immintrin.h>

#include "runtime/kernels/amx/tiles.h"
#include "runtime/kernels/attention/dot_scores.h"
#include "runtime/simd/shuffle.h"

namespace symtrace::rt {
namespace amx {
namespace {

constexpr int64_t kKeysInStep = 2 * kLines;
static_assert(kKeyBlock % kKeysInStep == 0);

/// Rounds rows `first` and the next of a matrix of `count` rows, and pairs their elements in words.
[[gnu::target("avx512bf16")]] inline Floats paired(const float* from, int64_t step, int64_t first,
                                                   int64_t count) {
  using Halves = VectorOf<int16_t, 2 * kLanes>::Type;
  const Floats low = first < count ? load(from + first * step) : Floats{};
  const Floats high = first + 1 < count ? load(from + (first + 1) * step) : Floats{};
  const auto both = __builtin_bit_cast(Halves, _mm512_cvtne2ps_pbh(high, low));
  return __builtin_bit_cast(
      Floats, shuffle(both, both, [](int lane) { return lane / 2 + lane % 2 * kLanes; }));
}

/// Writes whole bands, for which the scores have room.
void multiply_scores(const DotStrip& strip, int64_t keys, int64_t panels) {
  auto* const scores = static_cast<float*>(strip.result);
  multiply_bf16({.bands = ceil_div(keys, kLines),
                 .panels = panels,
                 .steps = strip.left_row_bytes / kLineBytes,
                 .left = static_cast<const char*>(strip.left),
                 .left_row_bytes = strip.left_row_bytes,
                 .left_step_bytes = kLineBytes,
                 .left_band_bytes = kLines * strip.left_row_bytes,
                 .right = strip.words,
                 .panel_bytes = strip.panel_bytes,
                 .result = scores,
                 .result_row_bytes = strip.result_row_step * 4,
                 .accumulate = false});
  const Floats scale = load_scales(strip.scale_bytes, strip.scales, 0);
  for (int64_t key = 0; key < keys; ++key) {
    for (int64_t panel = 0; panel < panels; ++panel) {
      float* const at = scores + key * strip.result_row_step + panel * kPanel;
      store(at, load(at) * scale);
    }
  }
}

/// Transposes them into tiles, as [width / kLines, kKeyBlock / kKeysInStep].
[[gnu::target("avx512bf16"), gnu::flatten]] void pack_values(float* to, const float* values,
                                                             int64_t count, int64_t width) {
  for (int64_t column = 0; column < width; column += kLines) {
    for (int64_t key = 0; key < count; key += kKeysInStep) {
      Floats square[kLines];
#pragma GCC unroll 16
      for (int64_t pair = 0; pair < kLines; ++pair) {
        square[pair] = paired(values + column, width, key + 2 * pair, count);
      }
      transpose(square);
      float* const tile = to + (column * kKeyBlock + key * kLines) / 2;
#pragma GCC unroll 16
      for (int64_t line = 0; line < kLines; ++line) {
        store(tile + line * kLanes, square[line]);
      }
    }
  }
}

[[gnu::target("avx512bf16"), gnu::flatten]] void add_values(const WeightedValues& sum) {
  const int64_t steps = ceil_div(sum.keys, kKeysInStep);
  for (int64_t panel = 0; panel < sum.panels; ++panel) {
    float* const weights = sum.weights + panel * kKeyBlock * kPanel;
    for (int64_t pair = 0; pair < steps * kLines; ++pair) {
      store(weights + pair * kPanel, paired(weights, kPanel, 2 * pair, sum.keys));
    }
  }
  multiply_bf16({.bands = sum.width / kLines,
                 .panels = sum.panels,
                 .steps = steps,
                 .left = reinterpret_cast<const char*>(sum.values),
                 .left_row_bytes = kLineBytes,
                 .left_step_bytes = kTileBytes,
                 .left_band_bytes = kKeyBlock / kKeysInStep * kTileBytes,
                 .right = reinterpret_cast<const char*>(sum.weights),
                 .panel_bytes = kKeyBlock * kLineBytes,
                 .result = sum.results,
                 .result_row_bytes = sum.result_row_step * 4,
                 .accumulate = true});
}

}  // namespace
}  // namespace amx

template <>
void dot_attention<Dot::Amx, 16>(const Workers& workers, const AttentionArguments& arguments) {
  static constexpr DotValues kValues{[] { amx::configure(); }, amx::release, amx::pack_values,
                                     amx::add_values};
  static constexpr DotScores kScores{pack_queries<16>, pack_keys<16>, scores_strip<16>,
                                     amx::multiply_scores, &kValues};
  AttentionArguments with_scores = arguments;
  with_scores.dot_scores = &kScores;
  attention(workers, with_scores);
}

}  // namespace symtrace::rt

#endif
