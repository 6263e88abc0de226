// The part of a trace that works out, at run time, which rows of a padded batch to keep.
#pragma once

#include "compiler/passes/row_axes.h"

namespace symtrace {

/// Which keys each query sees, as bool [sequences, heads, queries, keys], where all but the last
/// size may be 1. An added mask hides the keys that lie far below the query's greatest.
Tensor seen_keys(Tensor mask, Expr queries, Expr keys, bool is_causal);
/// The keys that are no padding, since the mask does not shut them out for every query. They are
/// bool [sequences, keys], where the first size may be 1.
Tensor unpadded_keys(Tensor mask);
/// Whether any element of each row is true, as [sequences, positions]. The rows are whole axes.
Tensor any_in_rows(Tensor flags, int position, std::optional<int> sequence);

/// One stretch of each sequence, laid end to end.
struct Packing {
  Expr rows;
  /// As a RaggedAttention takes them.
  Tensor starts;
  Tensor firsts;
  RowChoice pack;
  /// Where each row lies, as i64 [sequences, positions]. For one that is left out, the nearest
  /// does.
  Tensor places;
  /// Whether each row is there, as bool [sequences, positions].
  Tensor is_kept;
};

/// Keeps the rows that are `wanted`, bool [sequences, positions], and all that they see through any
/// number of the attentions whose `seen_keys` are given.
Packing pack_live_rows(Tensor wanted, const Tensors& seen);

}  // namespace symtrace
