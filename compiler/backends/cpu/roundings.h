// Lets the step that makes activations round them too, while they are in the cache.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// The merged step runs where the Quantize stood, so nothing may read the activations before that.
void merge_roundings(const Assignment& assignment, Schedule& schedule);

}  // namespace symtrace
