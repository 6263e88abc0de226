// Merges each depthwise convolution with its neighbours, where they can share a kernel.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// `results` and `aliases` are those of the assignment's steps. The last step of a group does the
/// work of all, and the others only claim their buffers.
void merge_separable(const Assignment& assignment, const std::vector<Value>& results,
                     const std::vector<Value>& aliases, std::span<const KernelRow> rows,
                     Schedule& schedule);

}  // namespace symtrace
