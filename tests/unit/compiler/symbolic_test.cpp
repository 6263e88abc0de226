#include <cmath>
#include <map>
#include <random>

#include "compiler/symbolic/facts.h"
#include "compiler/symbolic/parser.h"
#include "compiler/symbolic/printer.h"
#include "tests/unit/catch.h"

namespace symtrace {
namespace {

Expr parse(std::string_view text) {
  return parse_expression(text, [](const std::string& name) { return Expr::symbol(name); });
}

Facts given(std::string_view condition) {
  Facts facts;
  for (const char* name : {"n", "m", "k"}) {
    facts.declare(Expr::symbol(name));
  }
  facts.assume(parse(condition));
  return facts;
}

using Point = std::map<std::string, int64_t>;

/// An expression, and its meaning computed with no help from the code under test.
struct Sample {
  Expr expr;
  std::function<std::optional<int64_t>(const Point&)> direct;
};

std::optional<int64_t> apply_directly(int operation, int64_t a, int64_t b) {
  const auto floored = [&] {
    return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
  };
  switch (operation) {
    case 0:
      return a + b;
    case 1:
      return a - b;
    case 2:
      return a * b;
    case 3:
      return b == 0 ? std::nullopt : std::optional(floored());
    case 4:
      return b == 0 ? std::nullopt : std::optional(a - floored() * b);
    case 5:
      return std::min(a, b);
    case 6:
      return std::max(a, b);
    case 7:
      return a <= b;
    case 8:
      return a == b;
    case 9:
      return a != b;
    case 10:
      return a != 0 && b != 0;
    default:
      return a != 0 || b != 0;
  }
}

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  Sample integer(int depth) {
    return depth == 0 || between(0, 5) == 0 ? leaf() : node(between(0, 13) % 8, depth);
  }
  Sample condition(int depth) { return node(between(7, 14) < 12 ? between(7, 11) : 7, depth); }

 private:
  Sample leaf() {
    if (between(0, 4) < 2) {
      const int value = between(-4, 8);
      return {value, [=](const Point&) { return value; }};
    }
    const std::string name(1, "nmki"[between(0, 3)]);
    return {Expr::symbol(name), [=](const Point& point) { return point.at(name); }};
  }

  Sample node(int operation, int depth) {
    constexpr Expr (*kOperations[])(Expr, Expr) = {operator+, operator-, operator*, floor_div,
                                                   mod,       min,       max,       less_equal,
                                                   equal,     not_equal, both,      either};
    const auto operand = [&] {
      return operation >= 10 && depth > 1 ? condition(depth - 1) : integer(depth - 1);
    };
    Sample a = operand();
    const Sample b = operand();
    if (b.expr == 0 && (operation == 3 || operation == 4)) {
      return a;
    }
    return {kOperations[operation](a.expr, b.expr), [=](const Point& point) {
              const auto x = a.direct(point);
              const auto y = b.direct(point);
              return x && y ? apply_directly(operation, *x, *y) : std::nullopt;
            }};
  }

  std::mt19937 random_;
};

Expr evaluate(Expr expr, const Point& point) {
  return substitute(expr, [&](Expr symbol) { return point.at(symbol.name()); });
}

TEST_CASE("equal forms are one expression") {
  CHECK(parse("(n + 1)*(n - 1)") == parse("n*n - 1"));
  CHECK(parse("(4*n + 6) // 2") == parse("2*n + 3"));
  CHECK(parse("(n // 2) // 3") == parse("n // 6"));
  CHECK(parse("(6*n*m + 3*m) // (2*n + 1)") == parse("3*m"));
  CHECK(parse("2*n >= 3") == parse("n > 1"));
  CHECK(parse("not (n < m or m == 2)") == parse("m != 2 and m <= n"));
}

TEST_CASE("division and modulo follow Python") {
  CHECK(parse("-7 // 2") == -4);
  CHECK(parse("7 // -2") == -4);
  CHECK(parse("-7 % 3") == 2);
  CHECK(parse("7 % -3") == -2);
  CHECK_THROWS_AS(parse("n // 0"), ArithmeticError);
  CHECK_THROWS_AS(parse("4611686018427387904 * 2"), ArithmeticError);
}

TEST_CASE("the parser reads guards and SymPy's forms") {
  CHECK(parse("Add(Mul(Integer(2), Symbol('n', positive=True, integer=True)), Integer(-1))") ==
        parse("2*n - 1"));
  CHECK(parse("Piecewise(ExprCondPair(Integer(1), LessThan(Integer(3), Integer(3))), "
              "ExprCondPair(Integer(2), true))") == 1);
  CHECK(parse("math.trunc(0.7*torch.sym_float(10)) == 7") == 1);
  CHECK(parse("5 if 1 < 2 <= 2 else 6") == 5);
  CHECK(parse("-2**2") == -4);
  for (const int64_t n : {0, 13, 182, -7}) {
    const auto at_n = [&](const char* text) { return substitute(parse(text), parse("n"), n); };
    CHECK(at_n("n & 1 << 2 | 96") + at_n("n ^ 45") == ((n & 4) | 96) + (n ^ 45));
    CHECK(at_n("(n + 7 & -8) + (n & n - 1)") == ((n + 7) & -8) + (n & (n - 1)));
  }
  CHECK(parse("L['a b'].size()[0] + 0").name() == "L['a b'].size()[0]");
  for (const char* text :
       {"", "n +", "n m", "__import__('os')", "(n", "n[m]", "99999999999999999999", "max()"}) {
    CHECK_THROWS_AS(parse(text), Unsupported);
  }
  CHECK_THROWS_WITH(parse(std::string(100000, '(')), CONTAINS("nested too deeply"));
}

TEST_CASE("the prover knows ranges, relations and divisibility") {
  CHECK(given("0 <= n and n <= 512").simplify(parse("min(n, 512)")) == parse("n"));
  CHECK(given("n >= 0").proves(parse("n - min(n, 1) == max(n - 1, 0)")));
  CHECK(given("n % 4 == 0").proves(parse("4*(n // 4) == n")));
  CHECK(given("m >= 0 and k >= 0 and m + k <= n").proves(parse("m <= n")));
  CHECK(given("m == n + 1").simplify(parse("m - n")) == 1);
  CHECK(given("n >= 0 and n != 0").proves(parse("n >= 1")));
  CHECK(given("n // 4 >= 2").range(parse("n")).low == 8);
  CHECK_FALSE(given("n >= 0").proves(parse("n >= 1")));
  CHECK_FALSE(given("n >= 0").proves(parse("4*(n // 4) == n")));
}

TEST_CASE("a loop's bound is a symbolic fact") {
  Facts facts = given("n >= 0 and m >= 0 and k >= 0");
  facts.declare_counter(parse("i"), parse("n // 2 + 1"));
  facts.declare_counter(parse("j"), parse("n"));
  CHECK(facts.simplify(parse("(k*n + j) // n")) == parse("k"));
  CHECK(facts.simplify(parse("(k*(n // 2 + 1) + i) % (n // 2 + 1)")) == parse("i"));
  CHECK(facts.simplify(parse("(k*n + j) // (n*m)")) == parse("k // m"));
}

TEST_CASE("forms, ranges and proofs agree with direct evaluation") {
  int points = 0;
  int proofs = 0;
  for (unsigned seed = 0; seed < 4000; ++seed) {
    Generator generate(seed);
    Facts facts = given("n >= 0 and m >= 0 and m <= 6");
    facts.declare_counter(parse("i"), parse("n"));
    const Sample first = generate.condition(2);
    const Sample second = generate.condition(1);
    facts.assume(first.expr);
    facts.assume(second.expr);
    const Sample sample = seed % 2 == 0 ? generate.integer(3) : generate.condition(3);
    const Expr simple = facts.simplify(sample.expr);
    const Interval range = facts.range(sample.expr);
    proofs += static_cast<int>(simple.is_static() && !sample.expr.is_static());
    INFO("seed " << seed << ": given " << to_string(first.expr) << "; " << to_string(second.expr)
                 << ": " << to_string(sample.expr) << " became " << to_string(simple));
    REQUIRE(parse(to_string(sample.expr)) == sample.expr);
    for (int attempt = 0; attempt < 40; ++attempt) {
      const int n = generate.between(1, 9);
      const Point point = {{"n", n},
                           {"m", generate.between(0, 6)},
                           {"k", generate.between(-9, 9)},
                           {"i", generate.between(0, n - 1)}};
      const std::optional<int64_t> value = sample.direct(point);
      if (!value || first.direct(point).value_or(0) == 0 || second.direct(point).value_or(0) == 0) {
        continue;
      }
      ++points;
      INFO("at n, m, k, i = " << n << ", " << point.at("m") << ", " << point.at("k") << ", "
                              << point.at("i"));
      REQUIRE(evaluate(sample.expr, point) == *value);
      REQUIRE(evaluate(simple, point) == *value);
      REQUIRE((range.low <= *value && *value <= range.high));
    }
  }
  CHECK(points > 20000);
  CHECK(proofs > 200);
}

}  // namespace
}  // namespace symtrace
