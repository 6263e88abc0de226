// Writes a loop nest as a vectorised C++ function, and the host code that calls it.
#pragma once

#include "compiler/plan/step.h"

namespace symtrace {

/// Runs the loops of a step, and its rounding if it has one.
void write_loops_step(HostCode& host, const Step& step);

/// Declares the arguments of a library kernel's epilogue, and gives the Epilogue to pass. One that
/// `stays_in_block` leaves its results in place of the product, for a rounding that follows.
std::string write_epilogue(HostCode& host, const ScheduledKernel& kernel, std::string_view variable,
                           bool stays_in_block = false);

}  // namespace symtrace
