// The special functions of one element.
#pragma once

#include "runtime/common/special.h"
#include "runtime/routines/routines.h"

namespace symtrace::rt::routines {

/// Those that Eigen has. NaN for any other.
double special_from_eigen(Special function, double x, double y);

}  // namespace symtrace::rt::routines
