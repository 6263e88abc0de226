// Bessel, gamma and zeta functions, and orthogonal polynomials. They are computed in f64,
// unless the result is narrower and has a fitted formula.
#include <numbers>

#include "compiler/ops/fitted_functions.h"
#include "compiler/ops/formulas.h"
#include "compiler/trace/routines.h"
#include "runtime/common/special.h"

namespace symtrace {
namespace {

using rt::Special;
using Formula = std::function<Tensor(Tensor)>;

Tensor special(Special function, Tensor x, Tensor y) {
  return call_routine("special", broadcast_together({x, y}), {static_cast<int>(function)})[0];
}

Formula special(Special function) {
  return [=](Tensor x) { return special(function, x, x); };
}

Rule of_one(const Formula& formula) {
  return [=](Invocation& call) {
    const Tensor x = call.tensor("self|x");
    return convert(formula(convert(x, DType::F64)), float_type(x.dtype()));
  };
}

/// `fitted` takes f32, and `exact` f64.
Rule by_precision(const Formula& fitted, const Formula& exact) {
  return [=](Invocation& call) {
    const Tensor x = call.tensor("self|x");
    const DType dtype = float_type(x.dtype());
    return dtype == DType::F64 ? exact(x) : convert(fitted(convert(x, DType::F32)), dtype);
  };
}

Formula for_positive(const Formula& formula, double at_zero) {
  return [=](Tensor x) {
    return where(x > 0, formula(x), where(equals(x, 0), at_zero, Operand(NAN).beside(x)));
  };
}

void add_bessel_functions(Registry& registry, int order) {
  const auto add = [&](std::string_view names, Special first, const Formula& fitted,
                       std::optional<double> at_zero = {}) {
    const Formula exact = special(static_cast<Special>(static_cast<int>(first) + order));
    registry.add(fmt::format(fmt::runtime(names), order),
                 at_zero
                     ? by_precision(for_positive(fitted, *at_zero), for_positive(exact, *at_zero))
                     : by_precision(fitted, exact));
  };
  add(order == 0 ? "i0 special_i0 special_modified_bessel_i0"
                 : "special_i1 special_modified_bessel_i1",
      Special::BesselI0, [=](Tensor x) { return bessel_i(x, order, false); });
  add("special_i{}e", Special::ScaledI0, [=](Tensor x) { return bessel_i(x, order, true); });
  add("special_bessel_j{}", Special::BesselJ0, [=](Tensor x) { return bessel_j(x, order); });
  add(
      "special_bessel_y{}", Special::BesselY0, [=](Tensor x) { return bessel_y(x, order); },
      -INFINITY);
  add(
      "special_modified_bessel_k{}", Special::BesselK0,
      [=](Tensor x) { return bessel_k(x, order, false); }, INFINITY);
  add(
      "special_scaled_modified_bessel_k{}", Special::ScaledK0,
      [=](Tensor x) { return bessel_k(x, order, true); }, INFINITY);
}

Tensor fitted_normal_quantile(Tensor p) {
  const Tensor x = p * 2 - 1;
  const Tensor complement = p * 4 * (1 - p);
  const Tensor ratio = where(equals(complement, 0), INFINITY, inverse_erf_ratio(complement, true));
  return x * ratio * std::numbers::sqrt2;
}

/// The polynomial of `degree`, by the recurrence that runtime/routines/special.cpp runs, written
/// out.
Tensor unrolled_polynomial(Special family, Tensor x, int degree) {
  Tensor current = Operand(1).beside(x);
  Tensor previous = family == Special::ChebyshevT ? x : Operand(rt::before_first(family)).beside(x);
  for (int k = 0; k < degree; ++k) {
    const auto [slope, constant, back, divisor] = rt::recurrence_of(family, k);
    previous =
        std::exchange(current, ((x * slope + constant) * current - previous * back) / divisor);
  }
  return current;
}

Tensor polynomial(Special family, Tensor x, Tensor degree) {
  constexpr double kMostUnrolled = 24;
  const Tensor given = degree.from<prim::Convert>() != nullptr ? degree.operand() : degree;
  const double known = filler_of(given).value_or(-1).number().value_or(-1);
  return degree.rank() == 0 && known >= 0 && known <= kMostUnrolled && known == std::trunc(known)
             ? unrolled_polynomial(family, x, static_cast<int>(known))
             : special(family, x, degree);
}

Rule of_two(const Binary& formula) {
  return [=](Invocation& call) {
    const DType dtype = float_type(result_type({call["self|x"], call["other|n"]}));
    const auto operand = [&](std::string_view name) {
      return convert(as_tensor(call.builder(), call[name], dtype), DType::F64);
    };
    const Tensor first = operand("self|x");
    return convert(formula(first, operand("other|n")), dtype);
  };
}

/// exp(x^2) erfc(x). Far out, where the factors leave the range of f64, by its asymptotic series.
Tensor scaled_erfc(Tensor x) {
  constexpr int kTerms = 8;
  Tensor series = Operand(1).beside(x);
  for (int term = kTerms; term > 0; --term) {
    series = 1 - series * (term - 0.5) / (x * x);
  }
  return where(x > 20, series * std::numbers::inv_sqrtpi / x,
               exp(x * x) * map(Function::Erfc, {x}));
}

Tensor log_normal_probability(Tensor x) {
  const Tensor t = x * (std::numbers::sqrt2 / 2);
  return where(x < -1, log(scaled_erfc(-t) / 2) - t * t, log1p(map(Function::Erfc, {t}) / -2));
}

Tensor incomplete_gamma(Special side, Tensor a, Tensor x) {
  const double at_zero = side == Special::UpperGamma ? 1 : 0;
  const Tensor inside = special(side, a, x);
  const Tensor is_low = equals(x, 0) | equals(a, INFINITY);
  const Tensor is_high = equals(a, 0) | equals(x, INFINITY);
  const Tensor is_defined = (a >= 0) & (x >= 0) & ~(equals(a, x) & is_low & is_high);
  return where(is_defined, where(is_low, at_zero, where(is_high, 1 - at_zero, inside)), NAN);
}

/// Reflects to the positive side, steps up by ten, and sums the asymptotic series.
Tensor trigamma(Tensor x) {
  constexpr int kSteps = 10;
  Tensor z = where(x < 0.5, 1 - x, x);
  Tensor total = Operand(0).beside(x);
  for (int step = 0; step < kSteps; ++step, z = z + 1) {
    total = total + 1 / (z * z);
  }
  const Tensor inverse = 1 / z;
  Tensor series = Operand(0).beside(x);
  for (const double bernoulli :
       {7.0 / 6, -691.0 / 2730, 5.0 / 66, -1.0 / 30, 1.0 / 42, -1.0 / 30, 1.0 / 6}) {
    series = (series + bernoulli) * (inverse * inverse);
  }
  total = total + inverse * (1 + inverse * 0.5 + series);
  const Tensor term = std::numbers::pi / map(Function::Sin, {x * std::numbers::pi});
  return where(x < 0.5, term * term - total, total);
}

Argument polygamma(Invocation& call) {
  const int64_t order = call.integer("n");
  if (order == 0) {
    return invoke("digamma", call.tensor());
  }
  const double factor = std::tgamma(static_cast<double>(order) + 1) * (order % 2 == 1 ? 1 : -1);
  return of_one([&](Tensor x) {
    return order == 1 ? trigamma(x)
                      : special(Special::Zeta, Operand(Expr(order) + 1).beside(x), x) * factor;
  })(call);
}

Argument kaiser_window(Invocation& call) {
  Builder& builder = call.builder();
  const Expr length = call.scalar("window_length");
  const Expr period = call.flag("periodic", true) ? length : length - 1;
  const Tensor place = convert(iota(builder, length), DType::F64) * 2 / max(period, 1) - 1;
  const Tensor beta = fill(builder, call.scalar("beta", 12), DType::F64);
  const Formula bessel = special(Special::BesselI0);
  const Tensor value = bessel(beta * sqrt(1 - place * place)) / bessel(beta);
  return convert(where(fill(builder, equal(length, 1), DType::B8), 1, value),
                 call.dtype(DType::F32));
}

}  // namespace

void add_higher_functions(Registry& registry) {
  add_bessel_functions(registry, 0);
  add_bessel_functions(registry, 1);
  registry.add("special_airy_ai", of_one(special(Special::AiryAi)));
  registry.add("special_zeta",
               of_two([](Tensor x, Tensor y) { return special(Special::Zeta, x, y); }));
  constexpr std::pair<std::string_view, Special> kPolynomials[] = {
      {"chebyshev_polynomial_t", Special::ChebyshevT},
      {"chebyshev_polynomial_u", Special::ChebyshevU},
      {"chebyshev_polynomial_v", Special::ChebyshevV},
      {"chebyshev_polynomial_w", Special::ChebyshevW},
      {"hermite_polynomial_h", Special::HermiteH},
      {"hermite_polynomial_he", Special::HermiteHe},
      {"laguerre_polynomial_l", Special::Laguerre},
      {"legendre_polynomial_p", Special::Legendre}};
  for (const auto& entry : kPolynomials) {
    registry.add(fmt::format("special_{}", entry.first),
                 of_two([=](Tensor x, Tensor n) { return polynomial(entry.second, x, n); }));
    if (entry.first.starts_with("chebyshev")) {
      registry.add(fmt::format("special_shifted_{}", entry.first), of_two([=](Tensor x, Tensor n) {
                     return polynomial(entry.second, x * 2 - 1, n);
                   }));
    }
  }
  registry.add("igamma special_gammainc", of_two([](Tensor a, Tensor x) {
                 return incomplete_gamma(Special::LowerGamma, a, x);
               }));
  registry.add("igammac special_gammaincc", of_two([](Tensor a, Tensor x) {
                 return incomplete_gamma(Special::UpperGamma, a, x);
               }));
  registry.add("polygamma special_polygamma", polygamma);
  registry.add("special_ndtri", by_precision(fitted_normal_quantile, [](Tensor x) {
                 return where((x >= 0) & (x <= 1), special(Special::NormalQuantile)(x), NAN);
               }));
  registry.add("special_erfcx", of_one(scaled_erfc));
  registry.add("special_log_ndtr", of_one(log_normal_probability));
  registry.add("special_spherical_bessel_j0", of_one([](Tensor x) {
                 return where(equals(x, 0), 1,
                              where(is_infinite(x), 0, map(Function::Sin, {x}) / x));
               }));
  registry.add("kaiser_window", kaiser_window);
}

}  // namespace symtrace
