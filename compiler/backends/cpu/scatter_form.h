// Finds what a scatter's operands are made from, so that those need not be stored.
#pragma once

#include "compiler/loops/fusion.h"

namespace symtrace {

struct ScatterForm {
  ScatterForm(const Trace& trace, const Operation& scatter);

  struct Index {
    Value value;
    /// Of the axis that it indexes.
    Expr extent;
    Expr step;
  };

  /// What the base or the values are filled with, if that is how they are made.
  std::optional<Expr> base_filler;
  std::optional<Expr> values_filler;
  /// The values, or the table that `source` gathers their first axis from.
  Value values;
  std::optional<Value> source;
  /// If set, these multiply the values.
  std::optional<Value> weights;
  /// For each axis of the values. An index that is only the position along one is counted here.
  Shape result_strides;
  std::vector<Index> indices;
};

}  // namespace symtrace
