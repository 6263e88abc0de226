// The loop of a recurrent layer.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

/// Gives the last state, and then the first part of each step's state, in the order of time. Where
/// `is_present` [steps, batch] is false, a sequence keeps its state.
Tensors recur_over_time(Expr steps, const Tensors& initial, bool is_reversed,
                        const std::optional<Tensor>& is_present,
                        const std::function<Tensors(Expr time, const Tensors& state)>& step);

}  // namespace symtrace
