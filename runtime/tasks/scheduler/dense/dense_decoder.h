// The decoder for a model whose step takes a dense array for each layer's keys and values.
#pragma once

#include "runtime/tasks/scheduler/budget.h"
#include "runtime/tasks/scheduler/decoder.h"
#include "runtime/tasks/scheduler/dense/layout.h"
#include "runtime/tasks/scheduler/programs.h"

namespace symtrace::tasks::scheduling {

/// Requests that wait together and are alike form a cohort, and cohorts take turns.
std::unique_ptr<Decoder> dense_decoder(std::unique_ptr<Programs> programs, DenseLayout layout,
                                       Budget budget);

}  // namespace symtrace::tasks::scheduling
