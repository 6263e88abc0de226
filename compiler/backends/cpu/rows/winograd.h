// Where Winograd's method may run a convolution, and what it then takes.
#pragma once

#include "compiler/plan/kernel_table.h"

namespace symtrace {

Claim winograd_conditions(const Problem& problem, int tile);
Cost winograd_cost(const Problem& problem, int tile);
Expr winograd_scratch(const Problem& problem, int tile);

}  // namespace symtrace
