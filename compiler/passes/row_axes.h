// Where a tensor holds the rows of a batch of sequences, and how to take some of them.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

/// The part `coordinate / inner % extent` of an axis, which a reshape may have merged with others.
struct AxisPart {
  int axis = 0;
  Expr extent;
  Expr inner = 1;

  bool operator==(const AxisPart&) const = default;
};

/// A row is all the elements that share a position and a sequence.
struct RowAxes {
  AxisPart position;
  /// Absent if there is one sequence, or if all are treated alike.
  std::optional<AxisPart> sequence;

  Expr sequences() const { return sequence ? sequence->extent : 1; }
  bool operator==(const RowAxes&) const = default;
};

/// Whole axes of `shape`.
RowAxes row_axes(const Shape& shape, int position, std::optional<int> sequence = {});

/// Nothing stands for an operand that is needed whole.
using OperandRows = std::vector<std::optional<RowAxes>>;

/// The rows of each operand that `rows` of the result are made from, if none depends on another.
/// Unless the sequences stay apart, no operand may vary with the sequence alone.
std::optional<OperandRows> rows_of_operands(const Trace& trace, const Operation& operation,
                                            const RowAxes& rows, bool sequences_stay_apart);
/// The rows of the result that are made from `rows` of one operand, if none depends on another.
std::optional<RowAxes> rows_of_result(const Trace& trace, const Operation& operation,
                                      size_t operand, const RowAxes& rows);

/// Some rows, as a new batch of sequences.
class RowChoice {
 public:
  /// The same positions of each sequence.
  explicit RowChoice(const prim::Slice& range) : range_(range) {}
  /// Both are i64 [sequences, positions], and are read as by a Gather.
  RowChoice(Tensor sequences, Tensor positions) : indices_{sequences, positions} {}

  bool is_prefix() const { return range_ && range_->start == 0 && range_->step == 1; }
  /// What `whole` becomes.
  Shape shape(Shape whole, const RowAxes& rows) const;
  Tensor take(Tensor x, const RowAxes& rows) const;

 private:
  std::optional<prim::Slice> range_;
  Tensors indices_;
};

/// A tensor of `shape` whose rows come from `places`, which is [sequences, positions], in one
/// sequence of `length`.
Tensor spread_rows(Tensor packed, Expr length, Tensor places, const Shape& shape,
                   const RowAxes& rows);

/// A tensor of `shape` whose rows each repeat one element of `x`, which is [sequences, positions].
Tensor along_rows(Tensor x, const Shape& shape, const RowAxes& rows);

/// What `x` repeats, with the same rank.
Tensor distinct_part(Tensor x);
Shape distinct_shape(const Trace& trace, Value value);

}  // namespace symtrace
