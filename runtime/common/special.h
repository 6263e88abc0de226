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

}  // namespace symtrace::rt
