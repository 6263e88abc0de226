#include "compiler/frontend/onnx/element_arithmetic.h"

#include <cmath>
#include <numeric>

namespace symtrace::from_onnx {
namespace {

using Maybe = std::optional<Element>;

/// An f32 holds every integer below this, also when it is divided by a power of two. The quotient
/// of two such numbers rounds to no integer but its own.
constexpr int64_t kExactInFloat = 1 << 24;
constexpr int64_t kFinestFraction = 1 << 10;

Element bounded(Element x, int64_t least, int64_t greatest) {
  x.proviso = both(x.proviso, both(less_equal(least, x.value), less_equal(x.value, greatest)));
  return x;
}

Element exact_float(const Element& x) {
  return bounded(x, 1 - kExactInFloat, kExactInFloat - 1);
}

bool is_exact(const Element& x) {
  return std::has_single_bit(static_cast<uint64_t>(x.divisor));
}

Maybe as_fraction(const Element& x) {
  if (!x.value.is_real()) {
    return x;
  }
  const double scaled = x.value.number().value_or(NAN) * kFinestFraction;
  if (scaled != std::trunc(scaled) || std::abs(scaled) >= kExactInFloat * kFinestFraction) {
    return std::nullopt;
  }
  const int64_t common = std::gcd(static_cast<int64_t>(scaled), kFinestFraction);
  return Element{static_cast<int64_t>(scaled) / common, kFinestFraction / common, x.proviso};
}

Expr truncated_quotient(const Facts& facts, Expr a, Expr b) {
  if (facts.proves(both(less_equal(0, a), less(0, b)))) {
    return floor_div(a, b);
  }
  return facts.proves(less(0, b))
             ? floor_div(max(a, 0), b) - floor_div(max(-a, 0), b)
             : select(equal(less(a, 0), less(b, 0)), 1, -1) * floor_div(abs(a), max(abs(b), 1));
}

std::optional<Expr> on_integers(const Facts& facts, Function function, Expr a, Expr b) {
  using enum Function;
  switch (function) {
    case Negate:
      return -a;
    case Abs:
      return abs(a);
    case Add:
      return a + b;
    case Subtract:
      return a - b;
    case Multiply:
      return a * b;
    case Divide:
      return truncated_quotient(facts, a, b);
    case Remainder:
      return a - b * truncated_quotient(facts, a, b);
    case Maximum:
      return max(a, b);
    case Minimum:
      return min(a, b);
    case Equal:
      return equal(a, b);
    case NotEqual:
      return not_equal(a, b);
    case Less:
      return less(a, b);
    case LessEqual:
      return less_equal(a, b);
    default:
      return std::nullopt;
  }
}

std::optional<Expr> on_conditions(Function function, Expr a, Expr b) {
  switch (function) {
    case Function::BitNot:
      return negate(a);
    case Function::BitAnd:
      return both(a, b);
    case Function::BitOr:
      return either(a, b);
    case Function::BitXor:
      return either(both(a, negate(b)), both(negate(a), b));
    default:
      return std::nullopt;
  }
}

/// Only the functions that every library rounds alike. Rounding them twice, by way of f64, does
/// too.
std::optional<Expr> on_constants(Function function, double a, double b) {
  using enum Function;
  switch (function) {
    case Negate:
      return Expr::real(-a);
    case Abs:
      return Expr::real(std::abs(a));
    case Add:
      return Expr::real(a + b);
    case Subtract:
      return Expr::real(a - b);
    case Multiply:
      return Expr::real(a * b);
    case Divide:
      return Expr::real(a / b);
    case Sqrt:
      return Expr::real(std::sqrt(a));
    case Floor:
      return Expr::real(std::floor(a));
    case Ceil:
      return Expr::real(std::ceil(a));
    case Trunc:
      return Expr::real(std::trunc(a));
    case Rint:
      return Expr::real(std::rint(a));
    case Maximum:
      return Expr::real(rt::fn::maximum(a, b));
    case Minimum:
      return Expr::real(rt::fn::minimum(a, b));
    case Equal:
      return Expr(a == b);
    case NotEqual:
      return Expr(a != b);
    case Less:
      return Expr(a < b);
    case LessEqual:
      return Expr(a <= b);
    default:
      return std::nullopt;
  }
}

/// A quotient that is not exact can only be rounded to an integer.
Maybe on_fractions(const Facts& facts, Function function, const Element& a, const Element& b) {
  using enum Function;
  const Expr proviso = both(a.proviso, b.proviso);
  if (function == Floor || function == Ceil || function == Trunc) {
    return Element{function == Trunc   ? truncated_quotient(facts, a.value, a.divisor)
                   : function == Floor ? floor_div(a.value, a.divisor)
                                       : ceil_div(a.value, a.divisor),
                   1, proviso};
  }
  if (!is_exact(a) || !is_exact(b) || std::max(a.divisor, b.divisor) > kFinestFraction) {
    return std::nullopt;
  }
  if (function == Multiply) {
    return exact_float({a.value * b.value, a.divisor * b.divisor, proviso});
  }
  if (function == Divide) {
    const int64_t by = b.value.constant().value_or(0);
    return by > 0 && by < kExactInFloat / a.divisor
               ? Maybe(exact_float({a.value * b.divisor, a.divisor * by, proviso}))
               : std::nullopt;
  }
  const int64_t common = std::max(a.divisor, b.divisor);
  const std::optional<Expr> result =
      on_integers(facts, function, a.value * (common / a.divisor), b.value * (common / b.divisor));
  if (result && rt::info(function).domain == rt::Domain::Comparison) {
    return Element{*result, 1, proviso};
  }
  return result ? Maybe(exact_float({*result, common, proviso})) : std::nullopt;
}

Maybe chosen(const Facts& facts, const std::vector<Element>& operands, DType dtype) {
  const Expr condition = facts.simplify(is_true(operands[0].value));
  Element result = operands[condition == 0 ? 2 : 1];
  if (!condition.is_static()) {
    if (is_float(dtype)) {
      return std::nullopt;
    }
    result = {select(condition, operands[1].value, operands[2].value), 1,
              both(operands[1].proviso, operands[2].proviso)};
  }
  result.proviso = both(result.proviso, operands[0].proviso);
  return result;
}

}  // namespace

Maybe converted(const Element& x, DType from, DType to) {
  if (x.value.is_static() && x.divisor == 1) {
    Element result = x;
    rt::with_storage_type(to, [&]<class Storage>(Storage) {
      const auto value = x.value.is_real() ? rt::fn::convert<Storage>(*x.value.number())
                                           : rt::fn::convert<Storage>(*x.value.constant());
      if constexpr (std::is_floating_point_v<decltype(value)>) {
        result.value = Expr::real(value);
      } else {
        result.value = Expr(value);
      }
    });
    return result;
  }
  if (x.value.is_real() || is_half(to)) {
    return std::nullopt;
  }
  if (is_float(to)) {
    return !is_float(from) ? Maybe(exact_float(x)) : (is_exact(x) ? Maybe(x) : std::nullopt);
  }
  const Element whole{x.divisor == 1 ? x.value : truncated_quotient({}, x.value, x.divisor), 1,
                      x.proviso};
  if (to == DType::I64 || to == DType::I32) {
    return to == DType::I64 ? whole : bounded(whole, INT32_MIN, INT32_MAX);
  }
  return std::nullopt;
}

Maybe mapped(const Facts& facts, Function function, const std::vector<Element>& operands,
             DType dtype) {
  if (function == Function::Where) {
    return chosen(facts, operands, dtype);
  }
  const Element& a = operands.front();
  const Element& b = operands.back();
  const bool are_constant = a.value.is_real() && b.value.is_real();
  if (is_float(dtype) && !are_constant) {
    const Maybe left = as_fraction(a);
    const Maybe right = as_fraction(b);
    return left && right ? on_fractions(facts, function, *left, *right) : std::nullopt;
  }
  const std::optional<Expr> value =
      dtype == DType::B8 ? on_conditions(function, is_true(a.value), is_true(b.value))
      : are_constant     ? on_constants(function, *a.value.number(), *b.value.number())
                         : on_integers(facts, function, a.value, b.value);
  if (!value) {
    return std::nullopt;
  }
  const Element result{*value, 1, both(a.proviso, b.proviso)};
  return dtype == DType::B8 || rt::info(function).domain == rt::Domain::Comparison
             ? result
             : converted(result, are_constant ? DType::F64 : DType::I64, dtype);
}

}  // namespace symtrace::from_onnx
