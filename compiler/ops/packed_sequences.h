// Sequences of unequal lengths, packed step by step as torch.nn.utils.rnn does.
#pragma once

#include "compiler/trace/tensor_ops.h"

namespace symtrace {

struct PackedSteps {
  /// `batch_sizes` says how many sequences reach each step.
  PackedSteps(Tensor batch_sizes, Expr batch, Expr rows);

  /// From [rows, ...] to [steps, batch, ...].
  Tensor padded(Tensor data, Expr value = 0) const;
  Tensor packed(Tensor steps) const;

  /// [steps, batch]: whether a sequence reaches a step, and if so its row there.
  Tensor is_present;
  Tensor row;
  Expr rows;
};

}  // namespace symtrace
