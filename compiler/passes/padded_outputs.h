// Finds the outputs whose rows a mask declares to be padding, for --skip-padding.
#pragma once

#include "compiler/passes/padded_batches.h"

namespace symtrace {

struct PaddedOutput {
  Wish wish;
  /// Of the self-attentions that its rows have gone through. Padding is what all of them hide.
  std::set<Value> masks;
};

/// Equal sizes do not make two sequences one. So an output counts only if its rows are made from
/// the very rows that a masked attention takes as both its queries and its keys, and from no
/// others.
std::map<Value, PaddedOutput> padded_outputs(const Trace& trace, const PaddedBatches& batches);

}  // namespace symtrace
