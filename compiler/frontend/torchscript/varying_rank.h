// A tensor whose rank depends on a branch. It is a container of the tensor, with leading axes of
// size 1 up to the greatest rank, and of its true rank. The keys are the ranks that it may have.
#pragma once

#include "compiler/frontend/torchscript/values.h"

namespace symtrace {

bool has_varying_rank(const ScriptValue& value);

/// Whether a tensor of one may have a rank that its counterpart in the other has not.
bool ranks_differ(const ScriptValue& a, const ScriptValue& b);
/// `value`, with each such tensor in the form that its counterpart in `other` gets too.
ScriptValue with_ranks_of(const ScriptValue& value, const ScriptValue& other, Builder& builder);

/// Takes one apart: if the condition holds it is `least`, and otherwise `rest`.
struct RankCases {
  explicit RankCases(const ScriptValue& value);

  Expr condition() const;
  ScriptValue least() const;
  ScriptValue rest() const;
  /// The tensor's sizes, in the same form with a list in place of the tensor.
  ScriptValue shape() const;

 private:
  const Container& whole_;
};

}  // namespace symtrace
