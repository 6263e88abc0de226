#include "runtime/routines/special.h"

#include <cmath>
#include <numbers>

#include "runtime/reference/access.h"

namespace symtrace::rt::routines {
namespace {

using std::numbers::pi;

/// Maclaurin's series near 0 (DLMF 9.4.1), and the asymptotic ones further out (9.7.5 and 9.7.9).
double airy(double x) {
  constexpr double kAtZero = 0.355028053887817239;
  constexpr double kSlopeAtZero = -0.258819403792806798;
  if (x > -7 && x < 6) {
    double even = kAtZero;
    double odd = kSlopeAtZero * x;
    double total = even + odd;
    for (int power = 3; power < 150; power += 3) {
      even *= x * x * x / (power * (power - 1));
      odd *= x * x * x / (power * (power + 1));
      total += even + odd;
    }
    return total;
  }
  if (!std::isfinite(x)) {
    return NAN;
  }
  const double zeta = 2 * std::pow(std::abs(x), 1.5) / 3;
  double sums[4] = {};  // of the terms, by their number modulo 4
  double term = 1;
  for (int k = 1; k <= 20; ++k) {  // about where they are smallest, at the least zeta
    sums[(k - 1) % 4] += term;
    term *= (6 * k - 5) * (6 * k - 1) / (72 * k * zeta);
  }
  const double scale = std::numbers::inv_sqrtpi / std::pow(std::abs(x), 0.25);
  if (x > 0) {
    return scale / 2 * std::exp(-zeta) * (sums[0] - sums[1] + sums[2] - sums[3]);
  }
  return scale * (std::cos(zeta - pi / 4) * (sums[0] - sums[2]) +
                  std::sin(zeta - pi / 4) * (sums[1] - sums[3]));
}

/// The polynomial of degree k + 1, from those of degrees k and k - 1.
double next_polynomial(Special family, double x, double k, double current, double previous) {
  switch (family) {
    case Special::HermiteH:
      return 2 * x * current - 2 * k * previous;
    case Special::HermiteHe:
      return x * current - k * previous;
    case Special::Laguerre:
      return ((2 * k + 1 - x) * current - k * previous) / (k + 1);
    case Special::Legendre:
      return ((2 * k + 1) * x * current - k * previous) / (k + 1);
    default:
      return 2 * x * current - previous;
  }
}

/// What takes the place of degree -1 in the recurrence.
double before_first(Special family, double x) {
  switch (family) {
    case Special::ChebyshevT:
      return x;
    case Special::ChebyshevV:
      return 1;
    case Special::ChebyshevW:
      return -1;
    default:
      return 0;
  }
}

double polynomial(Special family, double x, double degree) {
  constexpr double kLongestRecurrence = 64;
  degree = std::trunc(degree);
  if (!(degree >= 0 && degree < 0x1p63)) {
    return 0;
  }
  double previous = before_first(family, x);
  if (family <= Special::ChebyshevW && degree > kLongestRecurrence && std::abs(x) <= 1) {
    // Each is a combination of two of the second kind.
    const auto second_kind = [&](double n) {
      return std::abs(x) == 1 ? (n + 1) * std::pow(x, n)
                              : std::sin((n + 1) * std::acos(x)) / std::sin(std::acos(x));
    };
    return second_kind(degree) - previous * second_kind(degree - 1);
  }
  double current = 1;
  for (double k = 0; k < degree && !std::isnan(current); ++k) {
    const double next = next_polynomial(family, x, k, current, previous);
    previous = current;
    current = next;
  }
  return current;
}

}  // namespace

bool special(const Workers& workers, const Arguments& arguments) {
  constexpr double kWork = 200;
  const auto function = static_cast<Special>(arguments.scalars[0]);
  const double* x = reference::elements<double>(arguments.operands[0]);
  const double* y = reference::elements<double>(arguments.operands[1]);
  double* result = reference::elements<double>(arguments.results[0]);
  const int64_t count = reference::count_of(arguments.results[0]);
  for_each_unit(workers, count, kWork * static_cast<double>(count), [&](int64_t at) {
    if (function >= Special::ChebyshevT) {
      result[at] = polynomial(function, x[at], y[at]);
    } else {
      result[at] =
          function == Special::AiryAi ? airy(x[at]) : special_from_eigen(function, x[at], y[at]);
    }
  });
  return true;
}

}  // namespace symtrace::rt::routines
