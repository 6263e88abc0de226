// Defines the GPU kernel of a loop nest, and writes the host code that chooses a form and launches
// it.
#pragma once

#include "compiler/loops/fusion.h"
#include "compiler/plan/host_code.h"

namespace symtrace {

/// The kernel also checks what `host.unchecked()` holds.
void launch_loops(HostCode& host, const Kernel& kernel, const LoopNest& nest);

/// Launches a kernel that only checks, if `host.unchecked()` holds anything.
void launch_checks(HostCode& host);

/// A product of factors of `dtype`, with the kernel's epilogue. `problem` names a struct of
/// runtime/device/arguments.h, and `fields` initialises it.
void launch_product(HostCode& host, const Kernel& kernel, DType dtype, std::string_view problem,
                    const std::string& fields);

}  // namespace symtrace
