// Finds the padded batches of a trace, and the operations that do not read their padding.
#pragma once

#include "compiler/passes/row_demand.h"

namespace symtrace {

/// Attentions of one size share their live rows. The union is right even for unrelated ones.
struct Batch {
  Expr sequences;
  Expr length;

  bool operator==(const Batch&) const = default;
};

/// An operation that needs only some rows of an operand, whatever is wanted of its result.
struct SparseUse {
  enum class Kind : uint8_t {
    Range,      // a slice
    Indexed,    // a gather
    Weighted,   // a factor that is 0 in the other rows
    WhereTrue,  // a choice by a condition
    WhereFalse,
    Keys,  // the keys or values of an attention with other queries
  };

  Kind kind{};
  size_t operand = 0;
  /// Its choice is the number of the batch.
  Wish wish;
  /// Where another operand says which rows are needed: that one, and its own rows.
  size_t guide = 0;
  int guide_position = 0;
  std::optional<int> guide_sequence;
};

class PaddedBatches {
 public:
  using Picks = std::function<bool(const Operation&)>;

  /// Looks only at the outermost region, and at the attentions that `is_eligible` picks.
  PaddedBatches(const Trace& trace, const Picks& is_eligible);

  const std::vector<Batch>& batches() const { return batches_; }
  /// Where `value` holds the rows of a batch, if it follows from an attention row by row.
  std::optional<Wish> rows_of(Value value) const;
  /// Whether the attention could run on the live rows of the batch alone.
  bool can_be_ragged(const Operation& attention, const Wish& wish) const;
  /// Whether it is such an attention, with a mask that an input decides.
  bool masks_padding(const Operation& operation) const;
  std::span<const SparseUse> sparse_uses(const Operation& operation) const;
  /// The last operation that mixes the rows of a batch, padding and all. Null if there is none.
  const Operation* last_mixer(size_t batch) const;
  /// Whether the elements of an input decide `value`.
  bool depends_on_inputs(Value value) const { return !fixed_.contains(value); }

 private:
  bool is_early(Value value) const { return early_.contains(value); }
  void note_sources(const Operation& operation);
  Wish batch_of(const Shape& shape, int position);
  void note_attention(const Operation& attention);
  void follow_rows(const Operation& operation);
  std::optional<SparseUse> sparse_use(const Operation& operation, size_t operand,
                                      const Wish& wish) const;
  std::optional<SparseUse> guided_use(SparseUse use, const Operation& operation,
                                      const RowAxes& guide_rows) const;

  const Trace& trace_;
  std::vector<Batch> batches_;
  /// What can be worked out before the first layer, and what no input's elements decide.
  std::unordered_set<Value> early_;
  std::unordered_set<Value> fixed_;
  std::unordered_map<Value, Wish> rows_;
  std::unordered_set<const Operation*> self_attentions_;
  std::unordered_map<const Operation*, std::vector<SparseUse>> uses_;
  std::map<size_t, const Operation*> mixers_;
};

}  // namespace symtrace
