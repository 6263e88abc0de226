#include "compiler/symbolic/printer.h"

#include <algorithm>
#include <cmath>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

using Kind = ExprKind;

enum class Binding { Or, And, Comparison, Sum, Product, Primary };

struct Printed {
  std::string text;
  Binding binding = Binding::Primary;
};

class Printer {
 public:
  Printer(const Namer& namer, const CppStyle* cpp) : namer_(namer), cpp_(cpp) {}

  Printed print(Expr expr) const {
    if (const auto value = expr.constant()) {
      return integer(*value);
    }
    if (const auto name = namer_ ? namer_(expr) : std::nullopt) {
      return {*name};
    }
    switch (expr.kind()) {
      case Kind::Sum:
        return checks(expr) ? checked_sum(expr) : sum(expr);
      case Kind::Symbol:
      case Kind::RealSymbol:
        if (cpp_ != nullptr) {
          throw InternalError("the symbol '{}' has no value in generated code", expr.name());
        }
        return {expr.name()};
      case Kind::FloorDiv:
        return cpp_ != nullptr ? fallible("floor_div", expr) : infix("//", expr, Binding::Product);
      case Kind::Mod:
        return cpp_ != nullptr ? fallible("floor_mod", expr) : infix("%", expr, Binding::Product);
      case Kind::Min:
        return call("min", "smaller", expr);
      case Kind::Max:
        return call("max", "larger", expr);
      case Kind::Truncate:
        return rounded("trunc", "__builtin_trunc", expr);
      case Kind::Floor:
        return rounded("floor", "__builtin_floor", expr);
      case Kind::Ceil:
        return rounded("ceil", "__builtin_ceil", expr);
      case Kind::Round:
        return rounded("round", "__builtin_nearbyint", expr);
      case Kind::NonNegative:
        return comparison("<=", ">=", expr.operands()[0]);
      case Kind::Zero:
        return comparison("==", "==", expr.operands()[0]);
      case Kind::NonZero:
        return comparison("!=", "!=", expr.operands()[0]);
      case Kind::And:
        return infix(cpp_ != nullptr ? "&&" : "and", expr, Binding::And);
      case Kind::Or:
        return infix(cpp_ != nullptr ? "||" : "or", expr, Binding::Or);
      case Kind::RealLess:
        return infix("<", expr, Binding::Comparison);
      case Kind::RealLessEqual:
        return infix("<=", expr, Binding::Comparison);
      case Kind::RealEqual:
        return infix("==", expr, Binding::Comparison);
      case Kind::RealConstant:
        return real(*expr.number());
      case Kind::ToReal:
        return call("float", "double", expr);
      case Kind::RealAdd:
        return infix("+", expr, Binding::Sum);
      case Kind::RealSubtract:
        return infix("-", expr, Binding::Sum);
      case Kind::RealMultiply:
        return infix("*", expr, Binding::Product);
      case Kind::RealDivide:
        return infix("/", expr, Binding::Product);
      case Kind::RealPower:
        return call("pow", "__builtin_pow", expr);
      case Kind::RealMin:
        return call("min", "smaller_real", expr);
      case Kind::RealMax:
        return call("max", "larger_real", expr);
      case Kind::RealSqrt:
        return call("sqrt", "__builtin_sqrt", expr);
      case Kind::RealSelect:
        return call("select", "select_real", expr);
    }
    throw InternalError("an expression of unknown kind");
  }

 private:
  bool checking() const { return cpp_ != nullptr && cpp_->may_overflow; }
  bool checks(Expr sum) const { return checking() && cpp_->may_overflow(sum); }

  std::string tighter_than(Binding binding, Expr expr) const {
    const Printed printed = print(expr);
    return printed.binding > binding ? printed.text : "(" + printed.text + ")";
  }

  Printed integer(int64_t value) const {
    if (value == INT64_MIN && cpp_ != nullptr) {
      return {"INT64_MIN"};
    }
    return {std::to_string(value), value < 0 ? Binding::Product : Binding::Primary};
  }

  Printed real(double value) const {
    const Binding binding = std::signbit(value) ? Binding::Product : Binding::Primary;
    if (cpp_ == nullptr || std::isfinite(value)) {
      return {real_literal(value), binding};
    }
    if (std::isnan(value)) {
      return {"__builtin_nan(\"\")"};
    }
    return {value < 0 ? "-__builtin_inf()" : "__builtin_inf()", binding};
  }

  Printed infix(std::string_view sign, Expr expr, Binding binding) const {
    return {fmt::format("{} {} {}", tighter_than(binding, expr.operands()[0]), sign,
                        tighter_than(binding, expr.operands()[1])),
            binding};
  }

  Printed call(std::string_view python, std::string_view cpp, Expr expr) const {
    return {fmt::format("{}({})", cpp_ != nullptr ? cpp : python,
                        join(expr.operands(), ", ", [&](Expr part) { return print(part).text; }))};
  }

  Printed fallible(const std::string& function, Expr expr) const {
    const bool checked = checking() && !expr.operands()[1].constant();
    return call("", checked ? "sizes." + function : function, expr);
  }

  Printed rounded(std::string_view python, std::string_view cpp, Expr expr) const {
    Printed inner = call(python, cpp, expr);
    if (cpp_ == nullptr) {
      return inner;
    }
    return {fmt::format("{}({})", checking() ? "sizes.integer" : "int64_t", inner.text)};
  }

  Printed sum(Expr expr) const {
    std::vector<Term> terms = expr.terms();
    std::stable_partition(terms.begin(), terms.end(),
                          [](const Term& term) { return term.coefficient > 0; });
    // C++ would add small literals and conditions in 32 bits.
    constexpr int64_t kSmall = 1 << 18;
    const bool widens =
        cpp_ != nullptr && std::any_of(terms.begin(), terms.end(), [](const Term& term) {
          return term.coefficient > kSmall || term.coefficient < -kSmall;
        });
    std::string text;
    for (const Term& term : terms) {
      std::string magnitude = integer(term.coefficient).text;
      const bool negative = magnitude.starts_with('-');
      magnitude.erase(0, negative ? 1 : 0);
      if (widens &&
          std::all_of(term.factors.begin(), term.factors.end(), std::mem_fn(&Expr::is_condition))) {
        magnitude = fmt::format("int64_t{{{}}}", magnitude);
      }
      const bool bare = magnitude == "1" && !term.factors.empty();
      // `a - b // 2` needs no brackets, but `-(b // 2)` and `3*(b // 2)` do.
      const bool alone = bare && term.factors.size() == 1 && !(negative && text.empty());
      std::vector<std::string> factors(bare ? 0 : 1, magnitude);
      for (const Expr factor : term.factors) {
        factors.push_back(tighter_than(alone ? Binding::Sum : Binding::Product, factor));
      }
      if (text.empty()) {
        text = negative ? "-" : "";
      } else {
        text += negative ? " - " : " + ";
      }
      text += join(factors, cpp_ != nullptr ? " * " : "*");
    }
    return {text, terms.size() > 1 ? Binding::Sum : Binding::Product};
  }

  Printed checked_sum(Expr expr) const {
    std::string total;
    for (const Term& term : expr.terms()) {
      std::string product = term.coefficient == 1 && !term.factors.empty()
                                ? std::string()
                                : integer(term.coefficient).text;
      for (const Expr factor : term.factors) {
        const std::string text = print(factor).text;
        product = product.empty() ? text : fmt::format("sizes.mul({}, {})", product, text);
      }
      total = total.empty() ? product : fmt::format("sizes.add({}, {})", total, product);
    }
    return {total};
  }

  /// Writes `difference ? 0` with the negative terms moved across.
  Printed comparison(std::string_view reversed, std::string_view sign, Expr difference) const {
    std::vector<Term> kept = difference.terms();
    std::erase_if(kept, [](const Term& term) {
      return term.coefficient < 0 && term.coefficient != INT64_MIN;
    });
    const Expr left = Expr::sum(kept);
    const Expr right = left - difference;
    const std::string a = tighter_than(Binding::Comparison, left);
    const std::string b = tighter_than(Binding::Comparison, right);
    return {right.constant() ? fmt::format("{} {} {}", a, sign, b)
                             : fmt::format("{} {} {}", b, reversed, a),
            Binding::Comparison};
  }

  const Namer& namer_;
  const CppStyle* cpp_;
};

}  // namespace

std::string to_string(Expr expr, const Namer& namer) {
  return Printer(namer, nullptr).print(expr).text;
}

std::string to_cpp(Expr expr, const CppStyle& style) {
  return Printer(style.namer, &style).print(expr).text;
}

}  // namespace symtrace
