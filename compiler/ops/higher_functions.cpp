// Bessel, gamma and zeta functions, and orthogonal polynomials. They are computed in f64.
#include <numbers>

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

Argument polygamma(Invocation& call) {
  const int64_t order = call.integer("n");
  if (order == 0) {
    return invoke("digamma", call.tensor());
  }
  const double factor = std::tgamma(static_cast<double>(order) + 1) * (order % 2 == 1 ? 1 : -1);
  return of_one([&](Tensor x) {
    const Tensor exponent = Operand(Expr(order) + 1).beside(x);
    if (order != 1) {
      return special(Special::Zeta, exponent, x) * factor;
    }
    // Zeta would step all the way up from a negative number.
    const Tensor mirrored = special(Special::Zeta, exponent, where(x < 0.5, 1 - x, x));
    const Tensor term = std::numbers::pi / map(Function::Sin, {x * std::numbers::pi});
    return where(x < 0.5, term * term - mirrored, mirrored);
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
  constexpr std::pair<std::string_view, Special> kOfOne[] = {
      {"i0 special_i0 special_modified_bessel_i0", Special::BesselI0},
      {"special_i1 special_modified_bessel_i1", Special::BesselI1},
      {"special_i0e", Special::ScaledI0},
      {"special_i1e", Special::ScaledI1},
      {"special_bessel_j0", Special::BesselJ0},
      {"special_bessel_j1", Special::BesselJ1},
      {"special_airy_ai", Special::AiryAi}};
  for (const auto& [names, function] : kOfOne) {
    registry.add(names, of_one(special(function)));
  }
  constexpr std::pair<std::string_view, Special> kOfPositive[] = {
      {"special_modified_bessel_k0", Special::BesselK0},
      {"special_modified_bessel_k1", Special::BesselK1},
      {"special_scaled_modified_bessel_k0", Special::ScaledK0},
      {"special_scaled_modified_bessel_k1", Special::ScaledK1},
      {"special_bessel_y0", Special::BesselY0},
      {"special_bessel_y1", Special::BesselY1}};
  for (const auto& [names, function] : kOfPositive) {
    const double at_zero = function >= Special::BesselY0 ? -INFINITY : INFINITY;
    registry.add(names, of_one([at_zero, formula = special(function)](Tensor x) {
                   return where(x > 0, formula(x),
                                where(equals(x, 0), at_zero, Operand(NAN).beside(x)));
                 }));
  }
  constexpr std::pair<std::string_view, Special> kOfTwo[] = {
      {"zeta", Special::Zeta},
      {"chebyshev_polynomial_t", Special::ChebyshevT},
      {"chebyshev_polynomial_u", Special::ChebyshevU},
      {"chebyshev_polynomial_v", Special::ChebyshevV},
      {"chebyshev_polynomial_w", Special::ChebyshevW},
      {"hermite_polynomial_h", Special::HermiteH},
      {"hermite_polynomial_he", Special::HermiteHe},
      {"laguerre_polynomial_l", Special::Laguerre},
      {"legendre_polynomial_p", Special::Legendre}};
  for (const auto& entry : kOfTwo) {
    registry.add(fmt::format("special_{}", entry.first),
                 of_two([=](Tensor x, Tensor y) { return special(entry.second, x, y); }));
    if (entry.first.starts_with("chebyshev")) {
      registry.add(fmt::format("special_shifted_{}", entry.first),
                   of_two([=](Tensor x, Tensor n) { return special(entry.second, x * 2 - 1, n); }));
    }
  }
  registry.add("igamma special_gammainc", of_two([](Tensor a, Tensor x) {
                 return incomplete_gamma(Special::LowerGamma, a, x);
               }));
  registry.add("igammac special_gammaincc", of_two([](Tensor a, Tensor x) {
                 return incomplete_gamma(Special::UpperGamma, a, x);
               }));
  registry.add("polygamma special_polygamma", polygamma);
  registry.add("special_ndtri", of_one([](Tensor x) {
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
