// Functions of each element of a complex tensor.
#include <numbers>

#include "compiler/ops/complex.h"

namespace symtrace {
namespace {

Parts constant_like(const Parts& z, double real) {
  return {Operand(real).beside(z.real), Operand(0).beside(z.real)};
}

Parts chosen(Tensor condition, const Parts& a, const Parts& b) {
  return {where(condition, a.real, b.real), where(condition, a.imaginary, b.imaginary)};
}

Parts scaled(const Parts& z, Operand factor) {
  return {z.real * factor, z.imaginary * factor};
}

Parts times_i(const Parts& z) {
  return {-z.imaginary, z.real};
}

Parts over_i(const Parts& z) {
  return {z.imaginary, -z.real};
}

Tensor size_of(const Parts& z) {
  return map(Function::Hypot, {z.real, z.imaginary});
}

Tensor angle_of(const Parts& z) {
  return map(Function::Atan2, {z.imaginary, z.real});
}

Tensor is_zero(const Parts& z) {
  return equals(z.real, 0) & equals(z.imaginary, 0);
}

Parts multiply(const Parts& a, const Parts& b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

/// By Smith's method, so that no square overflows or vanishes.
Parts divide(const Parts& a, const Parts& b) {
  const Tensor is_flat = abs(b.real) >= abs(b.imaginary);
  const Tensor larger = where(is_flat, b.real, b.imaginary);
  const Tensor smaller = where(is_flat, b.imaginary, b.real);
  const Tensor ratio = where(equals(larger, 0), 0, smaller / larger);
  const Tensor divisor = where(equals(larger, 0), 0, larger + smaller * ratio);
  return {where(is_flat, a.real + a.imaginary * ratio, a.real * ratio + a.imaginary) / divisor,
          where(is_flat, a.imaginary - a.real * ratio, a.imaginary * ratio - a.real) / divisor};
}

Parts reciprocal(const Parts& z) {
  return divide(constant_like(z, 1), z);
}

Parts exponential(const Parts& z) {
  return from_polar(exp(z.real), z.imaginary);
}

Parts logarithm(const Parts& z) {
  return {log(size_of(z)), angle_of(z)};
}

Parts logarithm_of_successor(const Parts& z) {
  const Parts far = logarithm({z.real + 1, z.imaginary});
  const Tensor near = log1p(z.real * (z.real + 2) + z.imaginary * z.imaginary) / 2;
  return {where(size_of(z) < 0.5, near, far.real), far.imaginary};
}

Parts exponential_less_one(const Parts& z) {
  const Tensor half_sine = map(Function::Sin, {z.imaginary / 2});
  return {map(Function::Expm1, {z.real}) * map(Function::Cos, {z.imaginary}) -
              half_sine * half_sine * 2,
          exponential(z).imaginary};
}

/// The larger part comes from a sum that cannot cancel, and the other from that.
Parts root(const Parts& z) {
  const Tensor larger = sqrt(size_of(z) / 2 + abs(z.real) / 2);
  const Tensor smaller = where(
      equals(larger, 0), 0, where(is_infinite(z.imaginary), larger, abs(z.imaginary) / larger / 2));
  return {where(z.real >= 0, larger, smaller),
          map(Function::CopySign, {where(z.real >= 0, smaller, larger), z.imaginary})};
}

Parts hyperbolic_sine(const Parts& z) {
  return {map(Function::Sinh, {z.real}) * map(Function::Cos, {z.imaginary}),
          map(Function::Cosh, {z.real}) * map(Function::Sin, {z.imaginary})};
}

Parts hyperbolic_cosine(const Parts& z) {
  return {map(Function::Cosh, {z.real}) * map(Function::Cos, {z.imaginary}),
          map(Function::Sinh, {z.real}) * map(Function::Sin, {z.imaginary})};
}

/// By the addition theorem, whose terms do not overflow.
Parts hyperbolic_tangent(const Parts& z) {
  const Tensor along = tanh(z.real);
  const Tensor across = map(Function::Tan, {z.imaginary});
  return divide({along, across}, {Operand(1).beside(along), along * across});
}

Parts power(const Parts& base, const Parts& exponent) {
  const Parts general = exponential(multiply(exponent, logarithm(base)));
  const Tensor vanishes = is_zero(base) & (exponent.real > 0) & equals(exponent.imaginary, 0);
  return chosen(vanishes, constant_like(general, 0), general);
}

Parts argument_parts(Invocation& call) {
  return parts_of(call.get<Complex>("self"));
}

/// In the type that they promote to.
std::pair<Parts, Parts> both_arguments(Invocation& call) {
  const Argument& other = call["other|exponent"];
  const DType dtype = part_type({call["self"], other});
  const Parts first = parts_of(as_complex(call.builder(), call["self"], dtype));
  return {first, parts_of(as_complex(call.builder(), other, dtype))};
}

Rule binary_rule(Parts (*formula)(const Parts& a, const Parts& b)) {
  return [=](Invocation& call) {
    const auto [a, b] = both_arguments(call);
    return joined_parts(formula(a, b));
  };
}

/// The common exponents get the operations that eager uses for them.
Argument raise(Invocation& call) {
  const auto* number = call["exponent"].as<Number>();
  const double exponent = number != nullptr ? number->value.number().value_or(NAN) : NAN;
  const auto [z, other] = both_arguments(call);
  const double size = std::abs(exponent);
  if (size == 0) {
    return joined_parts(constant_like(z, 1));
  }
  if (size != 0.5 && size != 1 && size != 2 && size != 3) {
    return joined_parts(power(z, other));
  }
  Parts result = size == 0.5 ? root(z) : z;
  for (int factors = 1; factors < size; ++factors) {
    result = multiply(result, z);
  }
  return joined_parts(exponent < 0 ? reciprocal(result) : result);
}

Tensor are_equal(Invocation& call) {
  const auto [a, b] = both_arguments(call);
  return equals(a.real, b.real) & equals(a.imaginary, b.imaginary);
}

}  // namespace

void add_complex_functions(Registry& registry) {
  const auto add = [&](std::string_view names, Parts (*formula)(const Parts&)) {
    registry.add_complex(
        names, [=](Invocation& call) { return joined_parts(formula(argument_parts(call))); });
  };
  add("exp", exponential);
  add("expm1", exponential_less_one);
  add("log", logarithm);
  add("log1p", logarithm_of_successor);
  add("log2", [](const Parts& z) { return scaled(logarithm(z), std::numbers::log2e); });
  add("log10", [](const Parts& z) { return scaled(logarithm(z), std::numbers::log10e); });
  add("sqrt", root);
  add("rsqrt", [](const Parts& z) { return reciprocal(root(z)); });
  add("reciprocal", reciprocal);
  add("square", [](const Parts& z) { return multiply(z, z); });
  add("sgn", [](const Parts& z) {
    return chosen(is_zero(z), constant_like(z, 0), {z.real / size_of(z), z.imaginary / size_of(z)});
  });
  add("sinh", hyperbolic_sine);
  add("cosh", hyperbolic_cosine);
  add("tanh", hyperbolic_tangent);
  add("sin", [](const Parts& z) { return over_i(hyperbolic_sine(times_i(z))); });
  add("cos", [](const Parts& z) { return hyperbolic_cosine(times_i(z)); });
  add("tan", [](const Parts& z) { return over_i(hyperbolic_tangent(times_i(z))); });
  add("sigmoid", [](const Parts& z) {
    const Parts term = exponential(scaled(z, -1));
    return reciprocal({term.real + 1, term.imaginary});
  });

  const auto add_real = [&](std::string_view names, Tensor (*formula)(const Parts&)) {
    registry.add_complex(names, [=](Invocation& call) { return formula(argument_parts(call)); });
  };
  add_real("abs absolute", size_of);
  add_real("angle", angle_of);
  add_real("isnan", [](const Parts& z) { return is_nan(z.real) | is_nan(z.imaginary); });
  add_real("isinf", [](const Parts& z) { return is_infinite(z.real) | is_infinite(z.imaginary); });
  add_real("isfinite",
           [](const Parts& z) { return (abs(z.real) < INFINITY) & (abs(z.imaginary) < INFINITY); });
  add_real("isreal", [](const Parts& z) { return equals(z.imaginary, 0); });

  registry.add_complex("mul multiply", binary_rule(multiply));
  registry.add_complex("div divide true_divide", binary_rule(divide));
  registry.add_complex("pow", raise);
  registry.add_complex("eq", are_equal);
  registry.add_complex("ne", [](Invocation& call) { return ~are_equal(call); });
}

}  // namespace symtrace
