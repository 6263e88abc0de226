// Fits a trace's matrices, and chooses their bits.
//
// A first sweep rounds each as the flag asks. Beside it the *probe*, which is the smallest call, is
// run to the end once for each unit, with only that unit rounded. That is its effect. The bytes
// then go where they take away most of it, and a second sweep rounds again what has changed.
#pragma once

#include "compiler/calibration/families.h"

namespace symtrace::calibration {

struct FittingOptions {
  /// Measures the effects even if there is nothing to choose.
  bool explains = false;
  /// Gets the part of the work that is done, from 0 to 1.
  std::function<void(double)> on_progress;
};

/// Sets each matrix's outcome. There must be a run.
void fit_matrices(Numerics& numerics, Interpreter& interpreter, const std::vector<Run>& runs,
                  std::span<Matrix> matrices, const FittingOptions& options);

}  // namespace symtrace::calibration
