// The implicit QR iteration, which makes a tridiagonal or a bidiagonal matrix diagonal.
#pragma once

#include "runtime/kernels/linalg/matrices.h"

namespace symtrace::rt::linalg {

/// Rotations of neighbouring rows of a matrix. They are kept for some sweeps, so that each strip of
/// the matrix goes through many while it is in the cache.
class Rotations {
 public:
  struct Turn {
    double cosine;
    double sine;
  };

  static constexpr int64_t kMostSweeps = 16;

  /// The rows of `x` are padded to whole vectors. With no columns, it does nothing. It takes
  /// kMostSweeps Turns for each row from `scratch`.
  Rotations(const Workers& workers, Matrix x, Scratch& scratch)
      : workers_(workers), x_(x), turns_(scratch.take<Turn>(kMostSweeps * x.rows)) {}

  /// Room for a sweep, indexed by row. Turn i mixes rows i and i + 1, for each i of `rows`.
  Turn* add_sweep(Range rows);
  /// Applies those that it has kept.
  void flush();

 private:
  template <int kVectors>
  void rotate_strip(int64_t column) const;

  const Workers& workers_;
  Matrix x_;
  Turn* turns_;
  Range sweeps_[kMostSweeps];
  int64_t count_ = 0;
};

/// Its greatest element is not far from 1.
struct Band {
  double* diagonal;
  double* beside;  // between each element of the diagonal and the next
  int64_t order;
};

// These are false if they did not converge.

/// Of a symmetric matrix. If `vectors` began as the identity, its rows become the eigenvectors.
bool diagonalize_symmetric(Band band, Rotations& vectors);
/// Of an upper bidiagonal matrix. The singular values come out with either sign.
bool diagonalize_bidiagonal(Band band, Rotations& left, Rotations& right);

}  // namespace symtrace::rt::linalg
