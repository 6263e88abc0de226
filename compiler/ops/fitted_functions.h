// Special functions of f32 as piecewise polynomials, which fuse and take vectors like any formula.
// Their errors are a few units in the last place, so f64 needs other methods.
#pragma once

#include "compiler/trace/tensor_ops.h"

namespace symtrace {

/// erfinv(x) / x, given 1 - x^2, which is at least 2^-149. `reaches_far` says whether it may be
/// below 2^-23, as it cannot for an x of f32.
Tensor inverse_erf_ratio(Tensor complement, bool reaches_far);

// The order is 0 or 1. Those of the second kind are for a positive x. A scaled I has the factor
// exp(-|x|), and a scaled K has exp(x).

Tensor bessel_i(Tensor x, int order, bool is_scaled);
Tensor bessel_k(Tensor x, int order, bool is_scaled);
Tensor bessel_j(Tensor x, int order);
Tensor bessel_y(Tensor x, int order);

}  // namespace symtrace
