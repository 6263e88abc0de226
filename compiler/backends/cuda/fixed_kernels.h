// The GPU kernels that are templates of runtime/device, with no generated part.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// Gives the host code's name for the kernel that calls `function`.
std::string define_fixed_kernel(HostCode& host, std::string_view arguments,
                                const std::string& function, int threads, int shared_bytes = 0);

}  // namespace symtrace
