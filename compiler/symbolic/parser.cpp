#include "compiler/symbolic/parser.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include "compiler/support/text.h"
#include "compiler/symbolic/functions.h"

namespace symtrace {
namespace {

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

bool is_word(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  return std::isalnum(byte) != 0 || letter == '_' || byte >= 0x80;
}

class Parser {
 public:
  Parser(std::string_view& text, const Resolver& resolve) : rest_(text), resolve_(resolve) {}

  Expr conditional() {
    const Expr value = disjunction();
    if (!take("if")) {
      return value;
    }
    const Expr condition = disjunction();
    expect("else");
    const Nesting nesting(*this);
    return select(condition, value, conditional());
  }

  [[noreturn]] void fail(std::string_view expected) const {
    constexpr size_t kShown = 30;
    throw Unsupported("expected {} at '{}'", expected, one_line(rest_.substr(0, kShown)));
  }

 private:
  /// Bounds the recursion.
  class Nesting {
   public:
    explicit Nesting(Parser& parser) : depth_(parser.depth_) {
      constexpr int kDeepest = 400;
      if (++depth_ > kDeepest) {
        throw Unsupported("an expression is nested too deeply");
      }
    }
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  char peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    return rest_.empty() ? '\0' : rest_.front();
  }

  bool take(std::string_view token) {
    peek();
    if (!rest_.starts_with(token) ||
        (is_word(token.back()) && rest_.size() > token.size() && is_word(rest_[token.size()]))) {
      return false;
    }
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) {
      fail(fmt::format("'{}'", token));
    }
  }

  std::string take_front(size_t length) {
    std::string front(rest_.substr(0, length));
    rest_.remove_prefix(front.size());
    return front;
  }

  Expr disjunction() {
    Expr value = conjunction();
    while (take("or")) {
      value = either(value, conjunction());
    }
    return value;
  }

  Expr conjunction() {
    Expr value = inversion();
    while (take("and")) {
      value = both(value, inversion());
    }
    return value;
  }

  Expr inversion() {
    if (!take("not")) {
      return comparison();
    }
    const Nesting nesting(*this);
    return negate(inversion());
  }

  using Operators = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  const ScalarFunction* take_operator(Operators operators) {
    for (const auto& [token, function] : operators) {
      if (take(token)) {
        return find_scalar_function(function);
      }
    }
    return nullptr;
  }

  Expr comparison() {
    Expr left = bitwise();
    std::optional<Expr> chain;
    while (
        const ScalarFunction* compare = take_operator(
            {{"==", "eq"}, {"!=", "ne"}, {"<=", "le"}, {">=", "ge"}, {"<", "lt"}, {">", "gt"}})) {
      const Expr right = bitwise();
      chain = both(chain.value_or(1), (*compare)({left, right}));
      left = right;
    }
    return chain.value_or(left);
  }

  /// From the loosest operator to the shifts.
  Expr bitwise(int level = 0) {
    static const Operators kLevels[] = {
        {{"|", "or_"}}, {{"^", "xor"}}, {{"&", "and_"}}, {{"<<", "lshift"}, {">>", "rshift"}}};
    const auto operand = [&] {
      return level + 1 < std::ssize(kLevels) ? bitwise(level + 1) : sum();
    };
    Expr value = operand();
    while (const ScalarFunction* apply = take_operator(kLevels[level])) {
      value = (*apply)({value, operand()});
    }
    return value;
  }

  Expr sum() {
    Expr value = term();
    while (const ScalarFunction* apply = take_operator({{"+", "add"}, {"-", "sub"}})) {
      value = (*apply)({value, term()});
    }
    return value;
  }

  Expr term() {
    Expr value = factor();
    while (const ScalarFunction* apply =
               take_operator({{"*", "mul"}, {"//", "floordiv"}, {"/", "truediv"}, {"%", "mod"}})) {
      value = (*apply)({value, factor()});
    }
    return value;
  }

  Expr factor() {
    const Nesting nesting(*this);
    if (take("-9223372036854775808")) {  // its digits alone do not fit
      return INT64_MIN;
    }
    if (const ScalarFunction* apply = take_operator({{"-", "neg"}, {"+", "pos"}})) {
      return (*apply)({factor()});
    }
    const Expr base = primary();
    return take("**") ? power(base, factor()) : base;
  }

  Expr primary() {
    if (take("(")) {
      const Expr value = conditional();
      expect(")");
      return value;
    }
    if (is_digit(peek())) {
      return number();
    }
    const std::string name = dotted_name();
    if (peek() == '(' && (name == "Symbol" || name == "Float")) {
      return sympy_leaf(name);
    }
    if (name == "Piecewise" && take("(")) {
      return piecewise();
    }
    if (const ScalarFunction* function = find_scalar_function(name); function && take("(")) {
      std::vector<Expr> arguments;
      do {
        arguments.push_back(conditional());
      } while (take(","));
      expect(")");
      return (*function)(arguments);
    }
    static const std::map<std::string, Expr> constants = {{"True", 1},
                                                          {"true", 1},
                                                          {"False", 0},
                                                          {"false", 0},
                                                          {"inf", Expr::real(INFINITY)},
                                                          {"math.inf", Expr::real(INFINITY)},
                                                          {"nan", Expr::real(NAN)}};
    const auto constant = constants.find(name);
    return constant != constants.end() ? constant->second : resolve_(name + trailers());
  }

  Expr number() {
    const char* end = rest_.data() + rest_.size();
    int64_t integer = 0;
    double real = 0;
    const auto as_integer = std::from_chars(rest_.data(), end, integer);
    const auto as_real = std::from_chars(rest_.data(), end, real);
    const bool is_real = as_real.ptr != as_integer.ptr;
    if ((is_real ? as_real.ec : as_integer.ec) != std::errc()) {
      fail("a number that fits in 64 bits");
    }
    rest_.remove_prefix(static_cast<size_t>(as_real.ptr - rest_.data()));
    return is_real ? Expr::real(real) : Expr(integer);
  }

  std::string dotted_name() {
    if (!is_word(peek())) {
      fail("a name or a number");
    }
    size_t length = 0;
    while (length < rest_.size() && (is_word(rest_[length]) || rest_[length] == '.')) {
      ++length;
    }
    return take_front(length);
  }

  /// A string literal, with its quotes.
  std::string string() {
    const char mark = peek();
    size_t end = 1;
    while (end < rest_.size() && rest_[end] != mark) {
      end += rest_[end] == '\\' ? 2 : 1;
    }
    if ((mark != '\'' && mark != '"') || end >= rest_.size()) {
      fail("a string");
    }
    return take_front(end + 1);
  }

  /// The subscripts, attributes and empty calls that directly follow a name.
  std::string trailers() {
    std::string text;
    while (true) {
      if (rest_.starts_with("()")) {
        text += take_front(2);
      } else if (rest_.starts_with('.')) {
        text += take_front(1);
        text += dotted_name();
      } else if (rest_.starts_with('[')) {
        text += take_front(1);
        text += is_digit(peek()) ? subscript(number()) : string();
        expect("]");
        text += ']';
      } else {
        return text;
      }
    }
  }

  std::string subscript(Expr index) const {
    if (!index.constant()) {
      fail("an integer subscript");
    }
    return std::to_string(*index.constant());
  }

  /// `Symbol('s0', positive=True)` or `Float('1.5', precision=53)`. The keywords are not facts:
  /// `positive` is there even where the range starts at 0.
  Expr sympy_leaf(const std::string& head) {
    expect("(");
    const std::string quoted = string();
    const std::string text = quoted.substr(1, quoted.size() - 2);
    take_front(rest_.find(')'));
    expect(")");
    return head == "Symbol" ? resolve_(text) : to_real(parse_expression(text, resolve_));
  }

  Expr piecewise() {
    const Nesting nesting(*this);
    expect("ExprCondPair");
    expect("(");
    const Expr value = conditional();
    expect(",");
    const Expr condition = conditional();
    expect(")");
    if (take(",")) {
      return select(condition, value, piecewise());
    }
    expect(")");
    return value;
  }

  std::string_view& rest_;
  const Resolver& resolve_;
  int depth_ = 0;
};

}  // namespace

Expr parse_expression(std::string_view text, const Resolver& resolve) {
  Parser parser(text, resolve);
  const Expr expr = parser.conditional();
  if (!trim(text).empty()) {
    parser.fail("the end of the expression");
  }
  return expr;
}

Expr take_expression(std::string_view& text, const Resolver& resolve) {
  return Parser(text, resolve).conditional();
}

}  // namespace symtrace
