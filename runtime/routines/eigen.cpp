// The routines that Eigen computes. This is the only source that includes it, since it is slow to
// compile, and it uses one type of matrix throughout.
#define EIGEN_MPL2_ONLY
#define EIGEN_NO_DEBUG
#define EIGEN_NO_IO
// Blocks are then the same on every processor, and so is the rounding.
#define EIGEN_NO_CPUID
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <unsupported/Eigen/SpecialFunctions>

#include "runtime/reference/access.h"
#include "runtime/routines/special.h"

/// Eigen calls this when malloc has failed, and a model has no C++ runtime to throw with. So
/// `for_each_matrix` first makes sure that the memory can be had.
void* operator new(size_t /*bytes*/) {
  __builtin_trap();
}

namespace symtrace::rt::routines {
namespace {

using Eigen::MatrixXd;
using Stored = Eigen::Map<Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;
using StoredVector = Eigen::Map<Eigen::VectorXd>;

int64_t rows_of(const reference::Tensor& x) {
  return x.shape[x.rank - 2];
}

int64_t columns_of(const reference::Tensor& x) {
  return x.shape[x.rank - 1];
}

Stored matrix(const reference::Tensor& x, int64_t index) {
  return {reference::elements<double>(x) + index * rows_of(x) * columns_of(x), rows_of(x),
          columns_of(x)};
}

StoredVector vector(const reference::Tensor& x, int64_t index) {
  return {reference::elements<double>(x) + index * columns_of(x), columns_of(x)};
}

/// Calls `solve(state, index)` for each matrix of the first operand. A State serves many in turn,
/// so small matrices cost no allocation each. `elements` is the size of the largest that it holds.
template <class State, class Solve>
bool for_each_matrix(const Workers& workers, const Arguments& arguments, int64_t elements,
                     const Solve& solve) {
  constexpr double kMostCopies = 6;
  constexpr double kWorkPerMatrix = 1000;
  const reference::Tensor& first = arguments.operands[0];
  const int64_t count = element_count(first.shape, first.rank - 2);
  const auto depth = static_cast<double>(smaller(rows_of(first), columns_of(first)));
  const double work =
      static_cast<double>(count) * (kWorkPerMatrix + static_cast<double>(elements) * depth);
  const int64_t threads = smaller(count, workers.useful(work));
  // A State holds memory, so a task cannot be left in its middle.
  const int64_t parts = smaller(count, workers.briefly(threads, work));
  const double bytes = kMostCopies * sizeof(double) * static_cast<double>(elements) *
                       static_cast<double>(smaller(parts, workers.count()));
  void* volatile room = bytes < 0x1p62 ? std::malloc(static_cast<size_t>(bytes) + 1) : nullptr;
  if (room == nullptr) {
    return false;
  }
  std::free(room);
  workers.run(threads, parts, [&](int64_t part, void* /*scratch*/) {
    State state;
    const auto start = [&](int64_t at) { return count / parts * at + smaller(at, count % parts); };
    for (int64_t index = start(part); index < start(part + 1); ++index) {
      solve(state, index);
    }
  });
  return true;
}

int64_t size_of_matrix(const reference::Tensor& x) {
  return rows_of(x) * columns_of(x);
}

template <class Solver>
struct Solving {
  MatrixXd given;
  Solver solver;
};

/// As much of `from` as fits.
void copy_corner(Stored to, const MatrixXd& from) {
  const int64_t rows = smaller(to.rows(), from.rows());
  const int64_t columns = smaller(to.cols(), from.cols());
  to.topLeftCorner(rows, columns) = from.topLeftCorner(rows, columns);
}

}  // namespace

bool lu(const Workers& workers, const Arguments& arguments) {
  const int64_t rows = rows_of(arguments.operands[0]);
  const int64_t columns = columns_of(arguments.operands[0]);
  const int64_t side = larger(rows, columns);
  const int64_t steps = smaller(rows, columns);
  using State = Solving<Eigen::PartialPivLU<MatrixXd>>;
  return steps == 0 ||
         for_each_matrix<State>(workers, arguments, side * side, [&](State& s, int64_t index) {
           // Eigen takes only squares. Rows of zeros are never chosen as pivots.
           s.given.setZero(side, side);
           s.given.topLeftCorner(rows, columns) = matrix(arguments.operands[0], index);
           s.solver.compute(s.given);
           copy_corner(matrix(arguments.results[0], index), s.solver.matrixLU());
           // Each step swapped in the row that ends up there, from where the earlier ones left it.
           int64_t* swaps = reference::elements<int64_t>(arguments.results[1]) + index * steps;
           const auto& final_places = s.solver.permutationP().indices();
           for (int64_t row = 0; row < side; ++row) {
             if (final_places[row] < steps) {
               swaps[final_places[row]] = row;
             }
           }
           for (int64_t step = 0; step < steps; ++step) {
             while (swaps[step] < step) {
               swaps[step] = swaps[swaps[step]];
             }
           }
         });
}

bool solve_lower(const Workers& workers, const Arguments& arguments) {
  const int64_t elements =
      larger(size_of_matrix(arguments.operands[0]), size_of_matrix(arguments.results[0]));
  using State = Solving<MatrixXd>;
  return size_of_matrix(arguments.results[0]) == 0 ||
         for_each_matrix<State>(workers, arguments, elements, [&](State& s, int64_t index) {
           s.solver = matrix(arguments.operands[0], index);
           s.given = matrix(arguments.operands[1], index);
           s.solver.triangularView<Eigen::Lower>().solveInPlace(s.given);
           copy_corner(matrix(arguments.results[0], index), s.given);
         });
}

bool cholesky(const Workers& workers, const Arguments& arguments) {
  const int64_t side = rows_of(arguments.operands[0]);
  using State = Solving<Eigen::LLT<MatrixXd>>;
  return for_each_matrix<State>(workers, arguments, side * side, [&](State& s, int64_t index) {
    Stored factor = matrix(arguments.results[0], index);
    const auto is_positive = [&](int64_t order) {
      s.given = matrix(arguments.operands[0], index).topLeftCorner(order, order);
      return order == 0 || (s.solver.compute(s.given).info() == Eigen::Success &&
                            !s.solver.matrixLLT().diagonal().hasNaN());
    };
    int64_t failing = is_positive(side) ? 0 : side;
    if (side > 0) {
      copy_corner(factor, s.solver.matrixLLT());
    }
    for (int64_t passing = 0; passing + 1 < failing;) {
      const int64_t middle = (passing + failing) / 2;
      (is_positive(middle) ? passing : failing) = middle;
    }
    reference::elements<int32_t>(arguments.results[1])[index] = static_cast<int32_t>(failing);
  });
}

bool qr(const Workers& workers, const Arguments& arguments) {
  const int64_t elements = size_of_matrix(arguments.operands[0]);
  using State = Solving<Eigen::HouseholderQR<MatrixXd>>;
  return elements == 0 ||
         for_each_matrix<State>(workers, arguments, elements, [&](State& s, int64_t index) {
           s.given = matrix(arguments.operands[0], index);
           copy_corner(matrix(arguments.results[0], index), s.solver.compute(s.given).matrixQR());
           vector(arguments.results[1], index) = s.solver.hCoeffs();
         });
}

bool reflect(const Workers& workers, const Arguments& arguments) {
  const int64_t rows = rows_of(arguments.operands[0]);
  const int64_t count =
      smaller(columns_of(arguments.operands[1]), smaller(rows, columns_of(arguments.operands[0])));
  const int64_t elements = size_of_matrix(arguments.results[0]);
  using State = Solving<Eigen::VectorXd>;
  return elements == 0 ||
         for_each_matrix<State>(workers, arguments, elements, [&](State& s, int64_t index) {
           s.given = matrix(arguments.operands[2], index);
           s.solver.resize(rows);
           for (int64_t turn = 0; turn < count; ++turn) {
             const int64_t step = arguments.scalars[0] != 0 ? turn : count - 1 - turn;
             auto normal = s.solver.head(rows - step);
             normal = matrix(arguments.operands[0], index).col(step).tail(rows - step);
             normal[0] = 1;
             const double coefficient = vector(arguments.operands[1], index)[step];
             for (int64_t column = 0; column < s.given.cols(); ++column) {
               auto line = s.given.col(column).tail(rows - step);
               line -= coefficient * normal.dot(line) * normal;
             }
           }
           copy_corner(matrix(arguments.results[0], index), s.given);
         });
}

bool symmetric_eigen(const Workers& workers, const Arguments& arguments) {
  const int64_t elements = size_of_matrix(arguments.operands[0]);
  const bool has_vectors = columns_of(arguments.results[1]) > 0;
  using State = Solving<Eigen::SelfAdjointEigenSolver<MatrixXd>>;
  return elements == 0 ||
         for_each_matrix<State>(workers, arguments, elements, [&](State& s, int64_t index) {
           s.given = matrix(arguments.operands[0], index);
           s.solver.compute(s.given,
                            has_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
           if (s.solver.info() != Eigen::Success) {
             vector(arguments.results[0], index).setConstant(NAN);
             matrix(arguments.results[1], index).setConstant(NAN);
             return;
           }
           vector(arguments.results[0], index) = s.solver.eigenvalues();
           if (has_vectors) {
             copy_corner(matrix(arguments.results[1], index), s.solver.eigenvectors());
           }
         });
}

bool svd(const Workers& workers, const Arguments& arguments) {
  const reference::Tensor* results = arguments.results;
  const int64_t count = columns_of(results[1]);
  const auto option = [&](int64_t wanted, unsigned thin, unsigned full) {
    return wanted == 0 ? 0 : (wanted > count ? full : thin);
  };
  const unsigned options =
      option(columns_of(results[0]), Eigen::ComputeThinU, Eigen::ComputeFullU) |
      option(rows_of(results[2]), Eigen::ComputeThinV, Eigen::ComputeFullV);
  const int64_t elements = larger(size_of_matrix(arguments.operands[0]),
                                  larger(size_of_matrix(results[0]), size_of_matrix(results[2])));
  using State = Solving<Eigen::JacobiSVD<MatrixXd, Eigen::HouseholderQRPreconditioner>>;
  return for_each_matrix<State>(workers, arguments, elements, [&](State& s, int64_t index) {
    Stored left = matrix(results[0], index);
    Stored right = matrix(results[2], index);
    left.setIdentity();
    right.setIdentity();
    s.given = matrix(arguments.operands[0], index);
    if (count == 0 || s.solver.compute(s.given, options).info() != Eigen::Success) {
      vector(results[1], index).setConstant(NAN);
      return;
    }
    vector(results[1], index) = s.solver.singularValues();
    if (left.cols() > 0) {
      copy_corner(left, s.solver.matrixU());
    }
    if (right.rows() > 0) {
      s.given = s.solver.matrixV().transpose();
      copy_corner(right, s.given);
    }
  });
}

double special_from_eigen(Special function, double x, double y) {
  namespace math = Eigen::numext;
  switch (function) {
    case Special::BesselI0:
      return math::bessel_i0(x);
    case Special::BesselI1:
      return math::bessel_i1(x);
    case Special::ScaledI0:
      return math::bessel_i0e(x);
    case Special::ScaledI1:
      return math::bessel_i1e(x);
    case Special::BesselJ0:
      return math::bessel_j0(x);
    case Special::BesselJ1:
      return math::bessel_j1(x);
    case Special::BesselK0:
      return math::bessel_k0(x);
    case Special::BesselK1:
      return math::bessel_k1(x);
    case Special::ScaledK0:
      return math::bessel_k0e(x);
    case Special::ScaledK1:
      return math::bessel_k1e(x);
    case Special::BesselY0:
      return math::bessel_y0(x);
    case Special::BesselY1:
      return math::bessel_y1(x);
    case Special::NormalQuantile:
      return math::ndtri(x);
    case Special::LowerGamma:
      return math::igamma(x, y);
    case Special::UpperGamma:
      return math::igammac(x, y);
    case Special::Zeta:
      return math::zeta(x, y);
    default:
      return NAN;
  }
}

}  // namespace symtrace::rt::routines
