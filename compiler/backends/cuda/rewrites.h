// Rewrites that suit a GPU, where a launch is dear and one block is a hundredth of the machine.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// Makes a choice between its pieces of a small concatenation that pointwise operations read, as in
/// a rotary embedding. It then costs no launch.
Trace inline_concatenations(const Trace& trace);

/// What must be stored if fusion is not to put the stages of a long reduction, or all the elements
/// that their result is spread over, back into one block.
std::set<Value> stages_to_store(const Assignment& assignment);

}  // namespace symtrace
