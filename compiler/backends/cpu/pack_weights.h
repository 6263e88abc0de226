// Lays out the constant factor of each product in the panels that the tuned kernel streams.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// Each such factor becomes an Unpack of its packed form, which constant folding then computes.
Trace pack_weights(const Trace& trace, Precision precision,
                   const std::function<bool(const Operation&)>& uses_tuned_kernel);

/// The panels behind the second operand of a matmul or a convolution, if it is packed.
std::optional<Value> packed_factor(const Trace& trace, const Operation& product);

}  // namespace symtrace
