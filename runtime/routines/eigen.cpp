// The special functions that Eigen computes. This is the only source that includes it.
#define EIGEN_MPL2_ONLY
#define EIGEN_NO_DEBUG
#define EIGEN_NO_IO
#include <unsupported/Eigen/SpecialFunctions>

#include "runtime/routines/special.h"

namespace symtrace::rt::routines {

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
