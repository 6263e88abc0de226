#include "runtime/routines/special.h"

#include <cmath>
#include <numbers>
#include <utility>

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
    // Where the terms are this small, they have long been falling.
    for (int power = 3; std::abs(even) + std::abs(odd) > 0x1p-70; power += 3) {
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

template <Special kFamily>
double polynomial(double x, double degree) {
  constexpr int64_t kLongestRecurrence = 64;
  if (!(degree > -1 && degree < 0x1p63)) {
    return 0;
  }
  const auto steps = static_cast<int64_t>(degree);
  degree = static_cast<double>(steps);
  double previous = kFamily == Special::ChebyshevT ? x : before_first(kFamily);
  if (kFamily <= Special::ChebyshevW && steps > kLongestRecurrence && std::abs(x) <= 1) {
    // Each is a combination of two of the second kind.
    const auto second_kind = [&](double n) {
      return std::abs(x) == 1 ? (n + 1) * std::pow(x, n)
                              : std::sin((n + 1) * std::acos(x)) / std::sin(std::acos(x));
    };
    return second_kind(degree) - previous * second_kind(degree - 1);
  }
  double current = 1;
  for (int64_t k = 0; k < steps && (k < kLongestRecurrence || !std::isnan(current)); ++k) {
    const auto [slope, constant, back, divisor] = recurrence_of(kFamily, static_cast<double>(k));
    const double factor = kFamily == Special::Laguerre ? constant - x : slope * x;
    previous = std::exchange(current, (factor * current - back * previous) / divisor);
  }
  return current;
}

using Polynomial = double (*)(double x, double degree);

/// From ChebyshevT on.
constexpr Polynomial kPolynomials[] = {
    polynomial<Special::ChebyshevT>, polynomial<Special::ChebyshevU>,
    polynomial<Special::ChebyshevV>, polynomial<Special::ChebyshevW>,
    polynomial<Special::HermiteH>,   polynomial<Special::HermiteHe>,
    polynomial<Special::Laguerre>,   polynomial<Special::Legendre>};

}  // namespace

void special(const Workers& workers, const Arguments& arguments) {
  constexpr double kWork = 200;
  const auto function = static_cast<Special>(arguments.scalars[0]);
  const double* x = reference::elements<double>(arguments.operands[0]);
  const double* y = reference::elements<double>(arguments.operands[1]);
  double* result = reference::elements<double>(arguments.results[0]);
  const int64_t count = reference::count_of(arguments.results[0]);
  for_each_unit(workers, count, kWork * static_cast<double>(count), [&](int64_t at) {
    if (function >= Special::ChebyshevT && function <= Special::Legendre) {
      result[at] = kPolynomials[static_cast<int>(function) - static_cast<int>(Special::ChebyshevT)](
          x[at], y[at]);
    } else {
      result[at] =
          function == Special::AiryAi ? airy(x[at]) : special_from_eigen(function, x[at], y[at]);
    }
  });
}

}  // namespace symtrace::rt::routines
