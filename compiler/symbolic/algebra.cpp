// The operations on expressions, with the rewrites that hold for every value of the symbols.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "compiler/symbolic/expr.h"
#include "compiler/symbolic/interval.h"

namespace symtrace {
namespace {

using Kind = ExprKind;

int64_t checked_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) {
    throw ArithmeticError("a product of sizes overflows 64 bits");
  }
  return result;
}

int64_t constant_term(Expr expr) {
  const std::vector<Term>& terms = expr.terms();
  return !terms.empty() && terms.back().factors.empty() ? terms.back().coefficient : 0;
}

Expr variable_part(Expr expr) {
  std::vector<Term> terms = expr.terms();
  std::erase_if(terms, [](const Term& term) { return term.factors.empty(); });
  return Expr::sum(std::move(terms));
}

/// Divides each coefficient; only the constant term may leave a remainder, which is floored.
Expr scale_down(Expr expr, int64_t positive) {
  std::vector<Term> terms = expr.terms();
  for (Term& term : terms) {
    term.coefficient = floored_quotient(term.coefficient, positive);
  }
  return Expr::sum(std::move(terms));
}

/// Takes whole multiples of `positive` out, and leaves a constant term in [0, positive).
Division divide_by_constant(Expr dividend, int64_t positive) {
  std::vector<Term> quotient;
  std::vector<Term> remainder;
  for (const Term& term : dividend.terms()) {
    if (term.factors.empty()) {
      const int64_t left = term.coefficient % positive;
      quotient.push_back({floored_quotient(term.coefficient, positive), {}});
      remainder.push_back({left < 0 ? left + positive : left, {}});
    } else if (term.coefficient % positive == 0) {
      quotient.push_back({term.coefficient / positive, term.factors});
    } else {
      remainder.push_back(term);
    }
  }
  return {Expr::sum(std::move(quotient)), Expr::sum(std::move(remainder))};
}

std::optional<Term> divide_term(const Term& dividend, const Term& divisor) {
  if (divisor.coefficient != -1 && dividend.coefficient % divisor.coefficient != 0) {
    return std::nullopt;
  }
  Term quotient = dividend;
  quotient.coefficient = divisor.coefficient == -1 ? checked_product(dividend.coefficient, -1)
                                                   : dividend.coefficient / divisor.coefficient;
  for (const Expr factor : divisor.factors) {
    const auto found = std::find(quotient.factors.begin(), quotient.factors.end(), factor);
    if (found == quotient.factors.end()) {
      return std::nullopt;
    }
    quotient.factors.erase(found);
  }
  return quotient;
}

/// Polynomial division where it plainly simplifies: by one term, or with nothing left over.
Division divide_if_simpler(Expr dividend, Expr divisor) {
  const Division division = divide(dividend, divisor);
  return divisor.terms().size() == 1 || division.remainder == 0 ? division : Division{0, dividend};
}

int64_t positive_divisor_of(Expr atom, Kind kind) {
  return atom.kind() == kind ? std::max<int64_t>(atom.operands()[1].constant().value_or(0), 0) : 0;
}

template <class Fold>
Expr real_binary(Kind kind, Expr a, Expr b, Fold fold) {
  if (a.number() && b.number()) {
    const auto value = fold(*a.number(), *b.number());
    if constexpr (std::is_same_v<decltype(value), const bool>) {
      return value;
    } else {
      return Expr::real(value);
    }
  }
  return Expr::atom(kind, {to_real(a), to_real(b)});
}

Expr commutative(Kind kind, Expr a, Expr b) {
  return Expr::compare(a, b) < 0 ? Expr::atom(kind, {a, b}) : Expr::atom(kind, {b, a});
}

Expr extremum(Kind kind, Expr a, Expr b) {
  if (variable_part(a) == variable_part(b)) {
    return (constant_term(a) < constant_term(b)) == (kind == Kind::Min) ? a : b;
  }
  return commutative(kind, a, b);
}

Expr non_negative(Expr expr) {
  if (const auto value = expr.constant()) {
    return *value >= 0;
  }
  return Expr::atom(Kind::NonNegative, {scale_down(expr, known_divisor(variable_part(expr)))});
}

Expr connective(Kind kind, Expr a, Expr b) {
  a = truth(a);
  b = truth(b);
  const Expr deciding = kind == Kind::Or;
  if (a == deciding || b == deciding || a == negate(b)) {
    return deciding;
  }
  if (a.constant() || a == b) {
    return b;
  }
  return b.constant() ? a : commutative(kind, a, b);
}

Expr rebuild_atom(Kind kind, const std::vector<Expr>& operands) {
  const Expr a = operands.front();
  const Expr b = operands.back();
  switch (kind) {
    case Kind::FloorDiv:
      return floor_div(a, b);
    case Kind::Mod:
      return mod(a, b);
    case Kind::Min:
    case Kind::RealMin:
      return min(a, b);
    case Kind::Max:
    case Kind::RealMax:
      return max(a, b);
    case Kind::Truncate:
    case Kind::Floor:
    case Kind::Ceil:
    case Kind::Round:
      return to_integer(kind, a);
    case Kind::NonNegative:
      return non_negative(a);
    case Kind::Zero:
      return equal(a, 0);
    case Kind::NonZero:
      return not_equal(a, 0);
    case Kind::And:
      return both(a, b);
    case Kind::Or:
      return either(a, b);
    case Kind::RealLess:
      return less(a, b);
    case Kind::RealLessEqual:
      return less_equal(a, b);
    case Kind::RealEqual:
      return equal(a, b);
    case Kind::ToReal:
      return to_real(a);
    case Kind::RealAdd:
      return a + b;
    case Kind::RealSubtract:
      return a - b;
    case Kind::RealMultiply:
      return a * b;
    case Kind::RealDivide:
      return true_div(a, b);
    case Kind::RealPower:
      return power(a, b);
    case Kind::RealSqrt:
      return sqrt(a);
    case Kind::RealSelect:
      return select(a, operands[1], b);
    default:
      throw InternalError("an expression without operands cannot be rebuilt");
  }
}

}  // namespace

Expr operator+(Expr a, Expr b) {
  if (a.is_real() || b.is_real()) {
    return real_binary(Kind::RealAdd, a, b, std::plus());
  }
  if (a == 0 || b == 0) {
    return a == 0 ? b : a;
  }
  std::vector<Term> terms = a.terms();
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Expr::sum(std::move(terms));
}

Expr operator-(Expr a, Expr b) {
  return a.is_real() || b.is_real() ? real_binary(Kind::RealSubtract, a, b, std::minus()) : a + -b;
}

Expr operator-(Expr a) {
  return a * -1;
}

Expr operator*(Expr a, Expr b) {
  if (a.is_real() || b.is_real()) {
    return real_binary(Kind::RealMultiply, a, b, std::multiplies());
  }
  if (a == 1 || b == 1) {
    return a == 1 ? b : a;
  }
  constexpr size_t kMostPairs = 1U << 16U;
  if (a.terms().size() * b.terms().size() > kMostPairs) {
    throw ExpressionTooLarge("a product would be multiplied out to more than {} terms", kMostPairs);
  }
  std::vector<Term> terms;
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) {
      Term& term = terms.emplace_back(left);
      term.coefficient = checked_product(left.coefficient, right.coefficient);
      term.factors.insert(term.factors.end(), right.factors.begin(), right.factors.end());
    }
  }
  return Expr::sum(std::move(terms));
}

Division divide(Expr dividend, Expr divisor) {
  if (divisor == 0) {
    throw ArithmeticError("a size is divided by zero");
  }
  Division division{0, dividend};
  for (size_t next = 0; next < division.remainder.terms().size();) {
    if (const auto term = divide_term(division.remainder.terms()[next], divisor.terms()[0])) {
      const Expr part = Expr::sum({*term});
      division = {division.quotient + part, division.remainder - part * divisor};
    } else {
      ++next;  // a step changes only this term and those after it
    }
  }
  return division;
}

Expr floor_div(Expr a, Expr b) {
  if (a.is_real() || b.is_real()) {
    throw ArithmeticError("floor division of real numbers is not supported");
  }
  const int64_t divisor = b.constant().value_or(0);
  if (divisor == 0) {
    const auto [quotient, remainder] = divide_if_simpler(a, b);
    return remainder == 0 ? quotient : quotient + Expr::atom(Kind::FloorDiv, {remainder, b});
  }
  if (divisor < 0) {
    return floor_div(-a, -b);
  }
  const auto [quotient, remainder] = divide_by_constant(a, divisor);
  if (remainder.constant()) {
    return quotient;
  }
  const Expr variable = variable_part(remainder);
  if (const int64_t common = std::gcd(known_divisor(variable), divisor); common > 1) {
    return quotient + floor_div(scale_down(remainder, common), divisor / common);
  }
  if (const int64_t inner = positive_divisor_of(variable, Kind::FloorDiv)) {
    return quotient +
           floor_div(variable.operands()[0] + Expr(constant_term(remainder)) * inner, b * inner);
  }
  return quotient + Expr::atom(Kind::FloorDiv, {remainder, b});
}

Expr ceil_div(Expr a, Expr b) {
  return b.constant().value_or(0) > 0 ? floor_div(a + b - 1, b) : -floor_div(-a, b);
}

Expr mod(Expr a, Expr b) {
  if (a.is_real() || b.is_real()) {
    throw ArithmeticError("the remainder of real numbers is not supported");
  }
  const int64_t divisor = b.constant().value_or(0);
  if (divisor == 0) {
    const Expr remainder = divide_if_simpler(a, b).remainder;
    return remainder == 0 ? remainder : Expr::atom(Kind::Mod, {remainder, b});
  }
  if (divisor < 0) {
    return -mod(-a, -b);
  }
  const Expr remainder = divide_by_constant(a, divisor).remainder;
  if (remainder.constant()) {
    return remainder;
  }
  const int64_t inner = positive_divisor_of(remainder, Kind::Mod);
  if (inner != 0 && inner % divisor == 0) {
    return mod(remainder.operands()[0], b);
  }
  return Expr::atom(Kind::Mod, {remainder, b});
}

Expr min(Expr a, Expr b) {
  if (a.is_real() || b.is_real()) {
    return real_binary(Kind::RealMin, a, b, [](double x, double y) { return y < x ? y : x; });
  }
  return extremum(Kind::Min, a, b);
}

Expr max(Expr a, Expr b) {
  if (a.is_real() || b.is_real()) {
    return real_binary(Kind::RealMax, a, b, [](double x, double y) { return y > x ? y : x; });
  }
  return extremum(Kind::Max, a, b);
}

Expr abs(Expr a) {
  return max(a, -a);
}

Expr power(Expr base, Expr exponent) {
  if (base.is_real() || exponent.is_real() || exponent.constant().value_or(0) < 0) {
    return real_binary(Kind::RealPower, base, exponent,
                       [](double x, double y) { return std::pow(x, y); });
  }
  constexpr int64_t kMostFactors = 64;
  const int64_t count = exponent.constant().value_or(kMostFactors);
  if (count >= kMostFactors) {
    throw ArithmeticError("an integer power needs a constant exponent below {}", kMostFactors);
  }
  return product(std::vector<Expr>(static_cast<size_t>(count), base));
}

Expr true_div(Expr a, Expr b) {
  return real_binary(Kind::RealDivide, a, b, std::divides());
}

Expr sqrt(Expr a) {
  return a.number() ? Expr::real(std::sqrt(*a.number())) : Expr::atom(Kind::RealSqrt, {to_real(a)});
}

Expr to_real(Expr a) {
  if (a.is_real()) {
    return a;
  }
  return a.number() ? Expr::real(*a.number()) : Expr::atom(Kind::ToReal, {a});
}

Expr to_integer(ExprKind how, Expr a) {
  if (!a.is_real()) {
    return a;
  }
  if (!a.number()) {
    return Expr::atom(how, {a});
  }
  const double value = *a.number();
  if (!(std::abs(value) < 0x1p63)) {
    throw ArithmeticError("{} does not fit in a 64-bit integer", value);
  }
  switch (how) {
    case Kind::Floor:
      return static_cast<int64_t>(std::floor(value));
    case Kind::Ceil:
      return static_cast<int64_t>(std::ceil(value));
    case Kind::Round:
      return static_cast<int64_t>(std::nearbyint(value));
    default:
      return static_cast<int64_t>(value);
  }
}

Expr product(std::span<const Expr> factors) {
  return std::accumulate(factors.begin(), factors.end(), Expr(1), std::multiplies());
}

Expr equal(Expr a, Expr b) {
  if (a.is_real() || b.is_real()) {
    return real_binary(Kind::RealEqual, a, b, std::equal_to());
  }
  if (a.constant() && b.constant()) {
    return a == b;
  }
  Expr difference = a - b;
  if (difference.constant()) {
    return difference == 0;
  }
  if (difference.terms()[0].coefficient < 0) {
    difference = -difference;
  }
  const int64_t divisor = known_divisor(variable_part(difference));
  if (constant_term(difference) % divisor != 0) {
    return false;
  }
  return Expr::atom(Kind::Zero, {scale_down(difference, divisor)});
}

Expr not_equal(Expr a, Expr b) {
  return negate(equal(a, b));
}

Expr less(Expr a, Expr b) {
  return a.is_real() || b.is_real() ? real_binary(Kind::RealLess, a, b, std::less())
                                    : negate(less_equal(b, a));
}

Expr less_equal(Expr a, Expr b) {
  if (a.is_real() || b.is_real()) {
    return real_binary(Kind::RealLessEqual, a, b, std::less_equal());
  }
  return a.constant() && b.constant() ? Expr(*a.constant() <= *b.constant()) : non_negative(b - a);
}

Expr both(Expr a, Expr b) {
  return connective(Kind::And, a, b);
}

Expr either(Expr a, Expr b) {
  return connective(Kind::Or, a, b);
}

Expr negate(Expr condition) {
  condition = truth(condition);
  if (condition.constant()) {
    return condition == 0;
  }
  const Expr a = condition.operands().front();
  const Expr b = condition.operands().back();
  switch (condition.kind()) {
    case Kind::NonNegative:
      return non_negative(-1 - a);
    case Kind::Zero:
      return a.is_condition() ? a : Expr::atom(Kind::NonZero, {a});
    case Kind::NonZero:
      return Expr::atom(Kind::Zero, {a});
    case Kind::And:
      return commutative(Kind::Or, negate(a), negate(b));
    case Kind::Or:
      return commutative(Kind::And, negate(a), negate(b));
    default:
      return Expr::atom(Kind::Zero, {condition});  // NaN forbids turning it round
  }
}

Expr truth(Expr a) {
  if (a.number()) {
    return *a.number() != 0;
  }
  return a.is_condition() ? a : not_equal(a, 0);
}

Expr select(Expr condition, Expr if_true, Expr if_false) {
  condition = truth(condition);
  if (if_true.is_real() || if_false.is_real()) {
    return condition.constant()
               ? to_real(condition == 1 ? if_true : if_false)
               : Expr::atom(Kind::RealSelect, {condition, to_real(if_true), to_real(if_false)});
  }
  return if_false + condition * (if_true - if_false);
}

std::optional<Linear> linear_in(Expr expr, Expr atom) {
  std::vector<Term> slope;
  std::vector<Term> rest;
  for (Term term : expr.terms()) {
    const size_t degree = std::erase(term.factors, atom);
    if (degree > 1) {
      return std::nullopt;
    }
    (degree == 1 ? slope : rest).push_back(std::move(term));
  }
  return Linear{Expr::sum(std::move(slope)), Expr::sum(std::move(rest))};
}

int64_t known_divisor(Expr expr) {
  int64_t divisor = 0;
  for (const Term& term : expr.terms()) {
    // std::gcd cannot take the least integer, and half of it has the same divisors but one.
    divisor = std::gcd(divisor, term.coefficient == INT64_MIN ? INT64_MIN / 2 : term.coefficient);
  }
  return divisor;
}

Expr map_parts(Expr expr, const std::function<Expr(Expr)>& change) {
  if (expr.kind() != Kind::Sum) {
    std::vector<Expr> operands = expr.operands();
    std::transform(operands.begin(), operands.end(), operands.begin(), change);
    return operands == expr.operands() ? expr : rebuild_atom(expr.kind(), operands);
  }
  std::vector<Term> terms;
  for (const Term& term : expr.terms()) {
    Expr changed = term.coefficient;
    for (const Expr factor : term.factors) {
      changed = changed * change(factor);
    }
    terms.insert(terms.end(), changed.terms().begin(), changed.terms().end());
  }
  return Expr::sum(std::move(terms));
}

Expr substitute(Expr expr, const std::function<Expr(Expr)>& value_of) {
  if (expr.is_static()) {
    return expr;
  }
  if (expr.is_symbol()) {
    return value_of(expr);
  }
  // A long expression may be a few parts, each of which is used many times.
  constexpr size_t kShort = 32;
  std::unordered_map<Expr, Expr> done;
  const std::function<Expr(Expr)> in_part = [&](Expr part) {
    if (part.length() <= kShort) {
      return substitute(part, value_of);
    }
    const auto found = done.find(part);
    return found != done.end() ? found->second
                               : done.emplace(part, map_parts(part, in_part)).first->second;
  };
  return map_parts(expr, in_part);
}

Expr substitute(Expr expr, Expr symbol, Expr value) {
  if (!expr.mentions(symbol)) {
    return expr;
  }
  return substitute(expr, [&](Expr found) { return found == symbol ? value : found; });
}

}  // namespace symtrace
