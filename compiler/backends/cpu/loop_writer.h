// Writes a loop nest as a vectorised C++ function, and the host code that calls it.
#pragma once

#include "compiler/loops/fusion.h"
#include "compiler/plan/host_code.h"

namespace symtrace {

/// Runs `nest`, one of `kernel`'s, on the workers.
void write_loops(HostCode& host, const Kernel& kernel, const LoopNest& nest);

/// Declares the arguments of a library kernel's epilogue, and gives the Epilogue to pass.
std::string write_epilogue(HostCode& host, const Kernel& kernel, std::string_view variable);

}  // namespace symtrace
