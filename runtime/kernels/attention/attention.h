// Attention that never holds all the scores.
#pragma once

#include "runtime/kernels/gemm/gemm.h"

namespace symtrace::rt {

struct DotScores;

/// Operands are [batch, heads, length, width]. The result is dense [batch, queries, heads, width].
struct AttentionArguments {
  int64_t batch;
  int64_t heads;
  int64_t key_heads;  // divides `heads`
  int64_t queries;
  int64_t keys;
  int64_t key_width;
  int64_t value_width;
  Strided query;
  Strided key;
  Strided value;
  Strided mask;  // [batch, heads, queries, keys], bool or added; absent if `data` is null
  bool causal;
  /// Whether to compute even the keys that a mask hides, so that a NaN among them spreads.
  /// Otherwise a hidden key's score is dropped, whatever it is.
  bool is_strict;
  float scale;
  void* result;
  /// As in prim::Attention.
  bool plain_softmax = false;
  /// Whether a query's bits must not depend on how many queries and hidden keys follow.
  bool ignores_padding = false;
  /// If set, only some positions of each sequence exist, one sequence after another. Those of
  /// sequence b are rows `starts[b]` up to `starts[b + 1]` of the operands and the result, which
  /// have `rows` rows and no batch, and lie from position `firsts[b]` on in the mask.
  const int64_t* starts = nullptr;
  const int64_t* firsts = nullptr;
  int64_t rows = 0;
  const DotScores* dot_scores = nullptr;

  /// The result of a query that gives no key any weight.
  float unweighted() const { return plain_softmax && keys > 0 ? __builtin_nanf("") : 0; }
};

void attention(const Workers& workers, const AttentionArguments& arguments);

/// The most that a task takes, and that it copies at a time.
inline constexpr int64_t kQueryBlock = 512;
inline constexpr int64_t kKeyBlock = 96;
/// Attention needs the first of these, and the second for each unit of key_width + value_width.
inline constexpr int64_t kAttentionScratchBytes =
    4 * (kKeyBlock * (2 * kMostPanels + 2) * kPanel + 2 * kQueryBlock);
inline constexpr int64_t kAttentionScratchBytesPerWidth = 4 * (kQueryBlock + 2 * kKeyBlock);

}  // namespace symtrace::rt
