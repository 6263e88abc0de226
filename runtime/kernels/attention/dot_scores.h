// Attention whose scores are products of int8 or bf16. The softmax stays in f32.
#pragma once

#include "runtime/kernels/attention/attention.h"
#include "runtime/kernels/quantized/quantized.h"

namespace symtrace::rt {

/// A head's width is also a whole number of runs.
inline constexpr int64_t kMostDotWidth = 256;

/// The values of some keys, each times its weights, to add to [width, result_row_step] results.
struct WeightedValues {
  const float* values;
  /// [panels, kKeyBlock, kPanel]. They may be overwritten.
  float* weights;
  float* results;
  int64_t result_row_step;
  int64_t width;
  int64_t keys;
  int64_t panels;
};

/// For instructions so quick that the product of weights and values should use them too.
struct DotValues {
  /// Around each task.
  void (*enter)();
  void (*leave)();
  /// From dense rows, into half the memory that kKeyBlock of them take.
  void (*pack)(float* to, const float* values, int64_t count, int64_t width);
  void (*add)(const WeightedValues& sum);
};

struct DotScores {
  /// In place, for a panel of [width, kPanel].
  void (*pack_queries)(float* panel, int64_t width, float scale);
  /// From dense rows, into no more memory than they take.
  void (*pack_keys)(void* to, const float* keys, int64_t count, int64_t width);
  /// All but where the result goes.
  DotStrip (*strip)(const void* keys, const float* queries, int64_t width);
  DotTile tile;
  /// If it is null, the values stay in f32.
  const DotValues* values = nullptr;
};

template <int kBits>
void pack_queries(float* panel, int64_t width, float scale);
template <int kBits>
void pack_keys(void* to, const float* keys, int64_t count, int64_t width);
template <int kBits>
DotStrip scores_strip(const void* keys, const float* queries, int64_t width);

template <Dot kDot, int kBits>
void dot_attention(const Workers& workers, const AttentionArguments& arguments) {
  static constexpr DotScores kScores{pack_queries<kBits>, pack_keys<kBits>, scores_strip<kBits>,
                                     multiply_words<kDot, kBits>};
  AttentionArguments with_scores = arguments;
  with_scores.dot_scores = &kScores;
  attention(workers, with_scores);
}
/// The values are as wide as the keys, a multiple of 32.
template <>
void dot_attention<Dot::Amx, 16>(const Workers& workers, const AttentionArguments& arguments);

}  // namespace symtrace::rt
