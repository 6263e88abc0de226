// The less common functions of each element.
#include <cfloat>
#include <numbers>

#include "compiler/ops/fitted_functions.h"
#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

using std::numbers::pi;

Tensor in_double(Tensor x, const std::function<Tensor(Tensor)>& formula) {
  return convert(formula(convert(x, DType::F64)), x.dtype());
}

Tensor copy_sign(Operand size, Tensor sign) {
  return map(Function::CopySign, {size, sign});
}

/// In f64, a step of Halley's iteration follows, on whichever of erf and erfc is accurate there.
Tensor inverse_erf(Tensor x) {
  const bool is_double = x.dtype() == DType::F64;
  const Tensor size = abs(x);
  Tensor y = size * inverse_erf_ratio((1 - size) * (1 + size), is_double);
  if (is_double) {
    const Tensor error =
        where(size < 0.5, map(Function::Erf, {y}) - size, (1 - size) - map(Function::Erfc, {y}));
    y = y - error / (exp(-y * y) * (2 * std::numbers::inv_sqrtpi) + y * error);
  }
  return copy_sign(where(equals(size, 1), INFINITY, y), x);
}

/// Reflects to the positive side, steps up by ten, and sums the asymptotic series.
Tensor digamma(Tensor x) {
  constexpr int kSteps = 10;
  Tensor z = where(x < 0, 1 - x, x);
  Tensor result = where(x < 0, -pi / map(Function::Tan, {(x - floor(x)) * pi}), 0);
  for (int step = 0; step < kSteps; ++step, z = z + 1) {
    result = result - 1 / z;
  }
  const Tensor inverse_square = 1 / (z * z);
  Tensor series = Operand(0).beside(z);
  for (const double term :
       {-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12}) {
    series = (series + term) * inverse_square;
  }
  return where((x < 0) & equals(x, floor(x)), NAN, result + log(z) - 0.5 / z - series);
}

/// x * 2^exponent, in two factors so that neither overflows by itself.
Tensor times_power_of_two(Tensor x, Tensor exponent) {
  const Tensor half = where(is_infinite(exponent), 0, floor(exponent / 2));
  return x * map(Function::Power, {2, half}) * map(Function::Power, {2, exponent - half});
}

Argument split_exponent(Invocation& call) {
  const Tensor x = convert(call.tensor(), DType::F64);
  const Tensor raw = map(Function::LogB, {x}) + 1;
  const Tensor exponent = where(abs(raw) < INFINITY, raw, 0);
  return Tensors{convert(times_power_of_two(x, -exponent), call.tensor().dtype()),
                 convert(exponent, DType::I32)};
}

Rule log_add_exp_rule(double log_of_base) {
  return arithmetic_rule(
      [=](Tensor a, Tensor b) {
        const Tensor gap = where(equals(a, b), 0, -abs(a - b));
        return maximum(a, b) + log1p(exp(gap * log_of_base)) / log_of_base;
      },
      true);
}

Rule times_logarithm_rule(Tensor (*logarithm)(Tensor)) {
  return arithmetic_rule(
      [=](Tensor a, Tensor b) { return where(equals(a, 0) & ~is_nan(b), 0, a * logarithm(b)); },
      true);
}

Argument nan_to_num(Invocation& call) {
  const DType dtype = call.tensor().dtype();
  if (!is_float(dtype)) {
    return call.tensor();
  }
  constexpr double kLargest[] = {DBL_MAX, FLT_MAX, 65504, 0x1.fep127};
  const Expr largest = Expr::real(kLargest[static_cast<int>(dtype)]);
  const Tensor x = widen(call.tensor());
  const Tensor bounded = where(equals(x, INFINITY), call.scalar("posinf", largest),
                               where(equals(x, -INFINITY), call.scalar("neginf", -largest), x));
  return convert(where(is_nan(x), call.scalar("nan", 0), bounded), dtype);
}

Argument is_close(Invocation& call) {
  const DType dtype = float_type(call.tensor().dtype());
  const auto rounded = [&](Tensor x) { return widen(convert(x, dtype)); };
  const Tensor a = rounded(call.tensor());
  const Tensor b = rounded(call.tensor("other"));
  const Tensor error = abs(rounded(a - b));
  const Expr relative = call.scalar("rtol", Expr::real(1e-5));
  const Expr absolute = call.scalar("atol", Expr::real(1e-8));
  const Tensor allowed = rounded(abs(rounded(b * relative)) + absolute);
  const Tensor has_room = fill(call.builder(), either(truth(relative), truth(absolute)), DType::B8);
  const Tensor close = invoke("eq", call.tensor(), {{"other", call["other"]}}) |
                       (has_room & (error < INFINITY) & (error <= allowed));
  return call.flag("equal_nan") ? close | (is_nan(a) & is_nan(b)) : close;
}

Argument next_after(Invocation& call) {
  const DType dtype = result_type({call["self"], call["other"]});
  return arithmetic(
      call,
      [&](Tensor a, Tensor b) {
        const Tensor wide = map(Function::NextAfter, {a, b});
        if (!is_half(dtype)) {
          return wide;
        }
        // The gap to the next value is that of the binade which the step leads into.
        const bool is_brain = dtype == DType::BF16;
        const Tensor binade = maximum(
            map(Function::LogB,
                {convert(where(is_infinite(a), wide, minimum(abs(a), abs(wide))), DType::F64)}),
            is_brain ? -126 : -14);
        const Tensor gap =
            convert(map(Function::Power, {2, binade - (is_brain ? 7 : 10)}), a.dtype());
        const Tensor from_infinity = copy_sign(is_brain ? 0x1.fep127 : 65504.0, a);
        return where((a < b) | (b < a),
                     where(is_infinite(a), from_infinity, a + copy_sign(gap, b - a)), wide);
      },
      true);
}

}  // namespace

void add_special_functions(Registry& registry) {
  const auto add = [&](std::string_view names, Tensor (*formula)(Tensor)) {
    registry.add(names, float_rule(formula));
  };
  add("deg2rad", [](Tensor x) { return x * (pi / 180); });
  add("rad2deg", [](Tensor x) { return x * (180 / pi); });
  add("sinc special_sinc",
      [](Tensor x) { return where(equals(x, 0), 1, map(Function::Sin, {x * pi}) / (x * pi)); });
  add("angle", [](Tensor x) { return where(is_nan(x), x, convert(x < 0, x.dtype()) * pi); });
  add("erfinv special_erfinv", inverse_erf);
  add("digamma special_digamma special_psi", [](Tensor x) { return in_double(x, digamma); });
  add("special_gammaln", [](Tensor x) { return map(Function::LogGamma, {x}); });
  add("special_ndtr",
      [](Tensor x) { return 0.5 * map(Function::Erfc, {x * (-std::numbers::sqrt2 / 2)}); });
  add("special_entr",
      [](Tensor x) { return where(x < 0, -INFINITY, where(equals(x, 0), 0, -x * log(x))); });
  registry.add("logit special_logit", float_rule([](Tensor x, Invocation& call) {
                 const Expr margin = call.scalar("eps", -1);
                 const DType dtype = float_type(call.tensor().dtype());
                 const Tensor least = rounded_to(Operand(margin).beside(x), dtype);
                 x = margin.number().value_or(0) < 0
                         ? x
                         : where(x < least, least, minimum(x, rounded_to(1 - least, dtype)));
                 return log(rounded_to(x / rounded_to(1 - x, dtype), dtype));
               }));
  registry.add("mvlgamma special_multigammaln", float_rule([](Tensor x, Invocation& call) {
                 const Expr terms = call.scalar("p");
                 const Tensor shifted =
                     insert_axis(x, x.rank()) - convert(iota(call.builder(), terms), x.dtype()) / 2;
                 return remove_axes(sum(map(Function::LogGamma, {shifted}), {x.rank()}),
                                    {x.rank()}) +
                        terms * (terms - 1) * Expr::real(std::log(pi) / 4);
               }));
  registry.add("signbit", [](Invocation& call) {
    const Tensor x = widen(call.tensor());
    return (is_float(x.dtype()) ? copy_sign(1, x) : x) < 0;
  });
  registry.add("isreal", [](Invocation& call) {
    return fill(call.builder(), 1, DType::B8, call.tensor().shape());
  });
  registry.add("frexp", split_exponent);
  registry.add("nan_to_num", nan_to_num);
  registry.add("isclose", is_close);
  registry.add("nextafter", next_after);
  registry.add("hypot", arithmetic_rule(
                            [](Tensor a, Tensor b) {
                              return map(Function::Hypot, {a, b});
                            },
                            true));
  registry.add("heaviside", arithmetic_rule([](Tensor a, Tensor b) {
                 return where(equals(a, 0), b, convert(a > 0, a.dtype()));
               }));
  registry.add(
      "fmax", arithmetic_rule([](Tensor a, Tensor b) { return where(is_nan(a) | (a < b), b, a); }));
  registry.add(
      "fmin", arithmetic_rule([](Tensor a, Tensor b) { return where(is_nan(a) | (b < a), b, a); }));
  registry.add("gcd", arithmetic_rule([](Tensor a, Tensor b) {
                 return map(Function::Gcd, {a, b});
               }));
  registry.add("lcm", arithmetic_rule([](Tensor a, Tensor b) {
                 return abs(a / map(Function::Gcd, {a, b}) * b);
               }));
  registry.add("logaddexp", log_add_exp_rule(1));
  registry.add("logaddexp2", log_add_exp_rule(std::numbers::ln2));
  registry.add("xlogy special_xlogy", times_logarithm_rule(log));
  registry.add("special_xlog1py", times_logarithm_rule(log1p));
  registry.add("ldexp", arithmetic_rule(
                            [](Tensor a, Tensor b) {
                              return in_double(a, [&](Tensor wide) {
                                return times_power_of_two(wide, convert(b, DType::F64));
                              });
                            },
                            true));
  registry.add("float_power", [](Invocation& call) {
    return pow(as_tensor(call.builder(), call["self"], DType::F64),
               as_tensor(call.builder(), call["exponent"], DType::F64));
  });
}

}  // namespace symtrace
