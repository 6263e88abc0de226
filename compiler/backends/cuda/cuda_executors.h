// The executors for NVIDIA's GPUs.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// `cublas`, `cudnn` and `cuda`. The last schedules for all three, since it fuses around the
/// others' calls; so they cannot do without it.
Executors make_cuda_executors(Tuning tuning);

}  // namespace symtrace
