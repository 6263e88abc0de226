// Defines the GPU kernel of a loop nest, and writes the host code that chooses a form and launches
// it.
#pragma once

#include "compiler/plan/step.h"

namespace symtrace {

/// For a step of generated loops. Its first kernel also checks what `host.unchecked()` holds.
void write_gpu_loops(HostCode& host, const Step& step);

/// Launches a kernel that only checks, if `host.unchecked()` holds anything.
void launch_checks(HostCode& host);

/// A product of factors of `dtype`, with the step's epilogue. `problem` names a struct of
/// runtime/device/arguments.h, and `fields` initialises it. The thin form is `multiply_thin`.
void launch_product(HostCode& host, const Step& step, DType dtype, std::string_view problem,
                    const std::string& fields);

}  // namespace symtrace
