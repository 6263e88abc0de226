// Routines, which are linked only into the models that call them. compiler/trace/routines.cpp has
// the types of each. All tensors are dense. Linear algebra is built for each instruction set, under
// runtime/kernels/linalg, and the rest once.
#pragma once

#include "runtime/reference/reference.h"
#include "runtime/threads/workers.h"

namespace symtrace::rt::routines {

struct Arguments {
  const reference::Tensor* results;
  const reference::Tensor* operands;
  const double* scalars;
};

using Routine = void(const Workers& workers, const Arguments& arguments);

/// With partial pivoting: both factors in one matrix, and the row that each step swapped with.
Routine lu;
/// The rows 0 up to the scalar, after those swaps.
Routine order_after_swaps;
/// Scalars: whether the triangle is the upper one, and whether its diagonal is taken to be ones.
Routine solve_triangle;
/// Reads only the lower triangle of its first operand, as do the next and `symmetric_eigen`.
Routine solve_lower;
/// The lower factor, and the order of the first leading minor that is not positive, or 0.
Routine cholesky;
/// The upper factor with Householder's vectors under it, and their coefficients.
Routine qr;
/// Multiplies the third operand by such reflections, or if the scalar is 1 by their transpose.
Routine reflect;
/// Rising eigenvalues, and as many eigenvectors as the scalar says.
Routine symmetric_eigen;
/// The scalars say how many left and right singular vectors to give.
Routine svd;

/// The scalar is a Special.
Routine special;

/// Copies the bytes.
Routine reinterpret;

/// Which boxes are kept, if each that is drops the later ones whose intersection over union with it
/// exceeds the scalar.
Routine suppress_overlaps;
/// torchvision's, on channels-last images. Scalars: height, width, scale, samples, whether aligned.
Routine roi_align;
/// Scalars: height, width, scale. It also gives the place of each maximum, or -1.
Routine roi_pool;

}  // namespace symtrace::rt::routines
