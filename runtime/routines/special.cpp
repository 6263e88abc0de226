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

constexpr int64_t kLongestRecurrence = 64;

/// T is double, or a vector of them.
template <Special kFamily, class T>
struct Polynomials {
  Polynomials() = default;
  explicit Polynomials(T at)
      : x(at), previous(kFamily == Special::ChebyshevT ? at : before_first(kFamily) + T{}) {}

  /// From degree `k` to the next.
  void advance(double k) {
    const auto [slope, constant, back, divisor] = recurrence_of(kFamily, k);
    const T factor = kFamily == Special::Laguerre ? constant - x : slope * x;
    previous = std::exchange(current, (factor * current - back * previous) / divisor);
  }

  T x;
  T previous;
  T current = 1 + T{};
};

template <Special kFamily>
double polynomial(double x, double degree) {
  degree = std::trunc(degree);
  if (!(degree >= 0 && degree < 0x1p63)) {
    return 0;
  }
  Polynomials<kFamily, double> terms(x);
  if (kFamily <= Special::ChebyshevW && degree > kLongestRecurrence && std::abs(x) <= 1) {
    // Each is a combination of two of the second kind.
    const auto second_kind = [&](double n) {
      return std::abs(x) == 1 ? (n + 1) * std::pow(x, n)
                              : std::sin((n + 1) * std::acos(x)) / std::sin(std::acos(x));
    };
    return second_kind(degree) - terms.previous * second_kind(degree - 1);
  }
  for (double k = 0; k < degree && !std::isnan(terms.current); ++k) {
    terms.advance(k);
  }
  return terms.current;
}

constexpr int64_t kBlock = 8;

/// A block of low degrees goes up to its highest together, since the processor cannot foresee where
/// the loop of one element ends.
template <Special kFamily>
void polynomials(double* result, const double* x, const double* degrees, int64_t count) {
  using Pair = double __attribute__((vector_size(2 * sizeof(double))));
  bool are_low = count == kBlock;
  double highest = 0;
  for (int64_t at = 0; at < count; ++at) {
    are_low &= degrees[at] >= 0 && degrees[at] <= kLongestRecurrence;
    highest = std::max(highest, degrees[at]);
  }
  if (!are_low) {
    std::transform(x, x + count, degrees, result, polynomial<kFamily>);
    return;
  }
  Polynomials<kFamily, Pair> terms[kBlock / 2];
  Pair all[kLongestRecurrence + 1][kBlock / 2];
  for (int64_t pair = 0; pair < kBlock / 2; ++pair) {
    terms[pair] = Polynomials<kFamily, Pair>(Pair{x[2 * pair], x[2 * pair + 1]});
  }
  for (int64_t k = 0; k <= static_cast<int64_t>(highest); ++k) {
#pragma GCC unroll 4
    for (int64_t pair = 0; pair < kBlock / 2; ++pair) {
      all[k][pair] = terms[pair].current;
      terms[pair].advance(static_cast<double>(k));
    }
  }
  for (int64_t at = 0; at < kBlock; ++at) {
    result[at] = all[static_cast<int64_t>(degrees[at])][at / 2][at % 2];
  }
}

/// From ChebyshevT on.
constexpr void (*kPolynomials[])(double*, const double*, const double*, int64_t) = {
    polynomials<Special::ChebyshevT>, polynomials<Special::ChebyshevU>,
    polynomials<Special::ChebyshevV>, polynomials<Special::ChebyshevW>,
    polynomials<Special::HermiteH>,   polynomials<Special::HermiteHe>,
    polynomials<Special::Laguerre>,   polynomials<Special::Legendre>};

}  // namespace

void special(const Workers& workers, const Arguments& arguments) {
  constexpr double kWork = 200;
  const auto function = static_cast<Special>(arguments.scalars[0]);
  const double* x = reference::elements<double>(arguments.operands[0]);
  const double* y = reference::elements<double>(arguments.operands[1]);
  double* result = reference::elements<double>(arguments.results[0]);
  const int64_t count = reference::count_of(arguments.results[0]);
  for_each_unit(
      workers, ceil_div(count, kBlock), kWork * static_cast<double>(count), [&](int64_t block) {
        const int64_t first = block * kBlock;
        const int64_t end = smaller(first + kBlock, count);
        if (function >= Special::ChebyshevT && function <= Special::Legendre) {
          const int family = static_cast<int>(function) - static_cast<int>(Special::ChebyshevT);
          return kPolynomials[family](result + first, x + first, y + first, end - first);
        }
        for (int64_t at = first; at < end; ++at) {
          result[at] = function == Special::AiryAi ? airy(x[at])
                                                   : special_from_eigen(function, x[at], y[at]);
        }
      });
}

}  // namespace symtrace::rt::routines
