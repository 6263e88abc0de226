// Rounds the matrices of one family to suit the rows that it has seen.
#pragma once

#include "compiler/calibration/families.h"
#include "compiler/calibration/sweep.h"

namespace symtrace::calibration {

/// The weights that a matrix's integers and scales stand for, as f32[columns, depth].
using Restored = std::map<const Matrix*, Buffer>;

/// Gives each of `matrices` its outcome, in its format. The sweep must be where the family is
/// ready. The run `left_out` does not count, unless it alone has rows. Fills the entries that
/// `restored` has, and removes those of the matrices that were not fitted.
void round_family(Numerics& numerics, Interpreter& interpreter, Family& family,
                  const std::vector<Matrix*>& matrices, const Sweep& sweep,
                  std::optional<size_t> left_out, Restored& restored);

}  // namespace symtrace::calibration
