// The executor of fused, vectorised, threaded loops and of the tuned kernels.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

std::shared_ptr<const Executor> make_cpu_executor(Tuning tuning);

}  // namespace symtrace
