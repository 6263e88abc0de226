// Attention that never holds all the scores.
#pragma once

#include "runtime/kernels/gemm/gemm.h"

namespace symtrace::rt {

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
  bool is_strict;
  float scale;
  void* result;
};

/// A query that sees no key gives zeros, as in PyTorch.
void attention(const Workers& workers, const AttentionArguments& arguments);

inline constexpr int64_t kQueryBlock = 128;
inline constexpr int64_t kKeyBlock = 96;
/// Attention needs the first of these, and the second for each unit of key_width + value_width.
inline constexpr int64_t kAttentionScratchBytes =
    4 * (kKeyBlock * (2 * kMostPanels + 2) * kPanel + 2 * kQueryBlock);
inline constexpr int64_t kAttentionScratchBytesPerWidth = 4 * (kQueryBlock + 2 * kKeyBlock);

}  // namespace symtrace::rt
