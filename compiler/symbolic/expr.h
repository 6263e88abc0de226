// Interned scalar expressions in canonical form, so that equal forms are equal pointers.
//
// An integer expression is a sum of products of atoms. A condition is an integer expression whose
// value is 0 or 1. Division and modulo round towards minus infinity, as in Python. Real
// expressions keep the order of operations that they were written in, since it decides rounding.
// Nothing here knows the range of a symbol; see facts.h.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/error.h"

namespace symtrace {

/// A constant in an expression does not fit in 64 bits, or is divided by zero.
class ArithmeticError : public Error {
  using Error::Error;
};

/// An expression is past a limit on its form, whatever its value.
class ExpressionTooLarge : public ArithmeticError {
  using ArithmeticError::ArithmeticError;
};

enum class ExprKind : uint8_t {
  Sum,  // of terms; constants too
  // Integer atoms.
  Symbol,
  FloorDiv,
  Mod,
  Min,
  Max,
  Truncate,  // these four turn a real into an integer
  Floor,
  Ceil,
  Round,
  // Conditions.
  NonNegative,
  Zero,
  NonZero,
  And,
  Or,
  RealLess,
  RealLessEqual,
  RealEqual,
  // Reals.
  RealConstant,
  RealSymbol,
  ToReal,
  RealAdd,
  RealSubtract,
  RealMultiply,
  RealDivide,
  RealPower,
  RealMin,
  RealMax,
  RealSqrt,
  RealSelect,
};

struct Term;

class Expr {
 public:
  Expr() : Expr(0) {}
  template <std::integral Integer>
  Expr(Integer value)  // NOLINT(google-explicit-constructor): integers are expressions
      : Expr(from_integer(static_cast<int64_t>(value))) {}

  static Expr symbol(std::string_view name);
  static Expr real_symbol(std::string_view name);
  static Expr real(double value);
  /// The canonical sum of `terms`, whose factors are atoms.
  static Expr sum(std::vector<Term> terms);
  /// An atom exactly as given. The functions below put theirs in canonical form first.
  static Expr atom(ExprKind kind, std::vector<Expr> operands);

  ExprKind kind() const;
  bool is_real() const { return kind() >= ExprKind::RealConstant; }
  bool is_condition() const { return kind() >= ExprKind::NonNegative && !is_real(); }
  bool is_symbol() const { return kind() == ExprKind::Symbol || kind() == ExprKind::RealSymbol; }
  /// Whether it mentions no symbol.
  bool is_static() const { return symbols().empty(); }

  std::optional<int64_t> constant() const;
  /// The value of an integer or real constant.
  std::optional<double> number() const;
  const std::string& name() const;
  const std::vector<Expr>& operands() const;
  /// Highest degree first, so a constant term is last. An atom is its own single term.
  const std::vector<Term>& terms() const;
  const std::vector<Expr>& symbols() const;
  bool mentions(Expr symbol) const;

  /// How many parts it has when it is written out.
  size_t length() const;
  size_t hash() const;
  bool operator==(const Expr&) const = default;
  /// A structural order, the same in every run.
  static int compare(Expr a, Expr b);

  struct Node;

 private:
  explicit Expr(const Node* node) : node_(node) {}
  static Expr from_integer(int64_t value);
  static Expr intern(Node node);

  const Node* node_;
};

struct Term {
  int64_t coefficient = 0;
  std::vector<Expr> factors;

  bool operator==(const Term&) const = default;
};

struct ExprOrder {
  bool operator()(Expr a, Expr b) const { return Expr::compare(a, b) < 0; }
};

// Arithmetic. As in Python, an integer beside a real is converted.
Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator-(Expr a);
Expr operator*(Expr a, Expr b);
Expr floor_div(Expr a, Expr b);
Expr ceil_div(Expr a, Expr b);
Expr mod(Expr a, Expr b);
Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);
Expr abs(Expr a);
Expr power(Expr base, Expr exponent);
Expr true_div(Expr a, Expr b);
Expr sqrt(Expr a);
Expr to_real(Expr a);
/// `how` is Truncate, Floor, Ceil or Round (to even).
Expr to_integer(ExprKind how, Expr a);
Expr product(std::span<const Expr> factors);

// Conditions.
Expr equal(Expr a, Expr b);
Expr not_equal(Expr a, Expr b);
Expr less(Expr a, Expr b);
Expr less_equal(Expr a, Expr b);
Expr both(Expr a, Expr b);
Expr either(Expr a, Expr b);
Expr negate(Expr condition);
/// The condition that `a` is not zero.
Expr truth(Expr a);
Expr select(Expr condition, Expr if_true, Expr if_false);

/// `dividend == quotient * divisor + remainder`, as polynomials.
struct Division {
  Expr quotient;
  Expr remainder;
};
Division divide(Expr dividend, Expr divisor);

/// `expr == slope * atom + rest`, where neither part has `atom` as a factor.
struct Linear {
  Expr slope;
  Expr rest;
};
std::optional<Linear> linear_in(Expr expr, Expr atom);

/// The greatest integer that divides every coefficient; 0 for the expression 0.
int64_t known_divisor(Expr expr);

/// Rebuilds `expr` with `change` applied to each operand of an atom, or to each atom of a sum.
Expr map_parts(Expr expr, const std::function<Expr(Expr)>& change);

/// Replaces each symbol by `value_of(symbol)`. With constants for values, this evaluates.
Expr substitute(Expr expr, const std::function<Expr(Expr)>& value_of);
Expr substitute(Expr expr, Expr symbol, Expr value);

}  // namespace symtrace

template <>
struct std::hash<symtrace::Expr> {
  size_t operator()(symtrace::Expr expr) const { return expr.hash(); }
};
