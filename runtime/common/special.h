// The functions that the routine `special` computes. Text traces hold their numbers.
#pragma once

#include <cstdint>

namespace symtrace::rt {

enum class Special : uint8_t {
  // Of the first operand.
  BesselI0,
  BesselI1,
  ScaledI0,
  ScaledI1,
  BesselJ0,
  BesselJ1,
  BesselK0,
  BesselK1,
  ScaledK0,
  ScaledK1,
  BesselY0,
  BesselY1,
  NormalQuantile,
  AiryAi,
  // Of both.
  LowerGamma,
  UpperGamma,
  Zeta,
  // Polynomials, whose degree is the second.
  ChebyshevT,
  ChebyshevU,
  ChebyshevV,
  ChebyshevW,
  HermiteH,
  HermiteHe,
  Laguerre,
  Legendre,
};

/// The polynomial of degree k + 1 is ((slope x + constant) p(k) - back p(k - 1)) / divisor.
struct Recurrence {
  double slope;
  double constant;
  double back;
  double divisor;
};

constexpr Recurrence recurrence_of(Special family, double k) {
  switch (family) {
    case Special::HermiteH:
      return {2, 0, 2 * k, 1};
    case Special::HermiteHe:
      return {1, 0, k, 1};
    case Special::Laguerre:
      return {-1, 2 * k + 1, k, k + 1};
    case Special::Legendre:
      return {2 * k + 1, 0, k, k + 1};
    default:
      return {2, 0, 1, 1};
  }
}

/// What takes the place of degree -1 in the recurrence. For ChebyshevT that is x itself.
constexpr double before_first(Special family) {
  return family == Special::ChebyshevV ? 1 : (family == Special::ChebyshevW ? -1 : 0);
}

}  // namespace symtrace::rt
