// Puts each constant weight in the encoding that its cheapest kernel reads.
#pragma once

#include "compiler/plan/kernel_table.h"

namespace symtrace {

/// Each such weight becomes an Unpack of its stored form, which constant folding then computes.
Trace pack_weights(const Trace& trace, std::span<const KernelRow> rows, const Tuning& tuning,
                   const std::function<bool(const Operation&)>& is_mine);

/// The encodings that the second operand can be put in. `constants` are those of its trace.
Encodings possible_encodings(const Problem& problem, const std::set<Value>& constants);

}  // namespace symtrace
