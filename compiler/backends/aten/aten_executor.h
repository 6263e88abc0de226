// The executor that hands whole operators to LibTorch's dispatcher.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

std::shared_ptr<const Executor> make_aten_executor();

}  // namespace symtrace
