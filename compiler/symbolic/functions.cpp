#include "compiler/symbolic/functions.h"

#include <bit>
#include <map>
#include <numeric>
#include <string>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

using Arguments = std::vector<Expr>;
using Table = std::map<std::string, ScalarFunction, std::less<>>;

const Arguments& exactly(size_t count, const Arguments& arguments) {
  if (arguments.size() != count) {
    throw Unsupported("a scalar function takes {}, not {}", counted(count, "argument"),
                      arguments.size());
  }
  return arguments;
}

ScalarFunction unary(std::function<Expr(Expr)> function) {
  return
      [function = std::move(function)](const Arguments& a) { return function(exactly(1, a)[0]); };
}

ScalarFunction binary(Expr (*function)(Expr, Expr)) {
  return [=](const Arguments& a) { return function(exactly(2, a)[0], a.back()); };
}

ScalarFunction folded(Expr (*function)(Expr, Expr)) {
  return [=](const Arguments& a) {
    return a.empty() ? exactly(1, a)[0] : std::accumulate(a.begin() + 1, a.end(), a[0], function);
  };
}

ScalarFunction rounding(ExprKind how) {
  return unary([=](Expr a) { return to_integer(how, a); });
}

bool is_logical(Expr a) {
  return a.is_condition() || a == 0 || a == 1;
}

constexpr int kBits = 63;  // and then the sign

Expr bits_of(Expr x, int first, int count) {
  return mod(floor_div(x, int64_t{1} << first), int64_t{1} << count);
}

/// `x & mask`, with a term for each run of ones.
Expr masked(Expr x, int64_t mask) {
  if (mask < 0) {
    return x - masked(x, ~mask);
  }
  Expr total = 0;
  while (mask != 0) {
    const int first = std::countr_zero(static_cast<uint64_t>(mask));
    const int count = std::min(std::countr_one(static_cast<uint64_t>(mask >> first)), kBits - 1);
    total = total + bits_of(x, first, count) * (int64_t{1} << first);
    mask = mask >> (first + count) << (first + count);
  }
  return total;
}

/// Python's `&`, `|` or `^`, as arithmetic. `logic` is its meaning for one bit.
ScalarFunction bitwise(Expr (*logic)(Expr, Expr)) {
  const auto apply = [=](Expr a, Expr b) {
    if (is_logical(a) && is_logical(b)) {
      return logic(a, b);
    }
    if (a.is_real() || b.is_real()) {
      throw Unsupported("a bitwise operation is applied to a float");
    }
    if (a.constant() || b.constant()) {
      const Expr shared = b.constant() ? masked(a, *b.constant()) : masked(b, *a.constant());
      return shared * logic(1, 1) + (logic(0, 1) == 0 ? 0 : (a - shared) + (b - shared));
    }
    Expr total = logic(less(a, 0), less(b, 0)) * INT64_MIN;
    for (int bit = 0; bit < kBits; ++bit) {
      total =
          total + logic(truth(bits_of(a, bit, 1)), truth(bits_of(b, bit, 1))) * (int64_t{1} << bit);
    }
    return total;
  };
  return [=](const Arguments& a) {
    return a.empty() ? exactly(1, a)[0] : std::accumulate(a.begin() + 1, a.end(), a[0], apply);
  };
}

Table make_table() {
  Table table;
  const auto add = [&](std::string_view names, const ScalarFunction& function) {
    for (const std::string& name : split(names, ' ')) {
      table[name] = function;
    }
  };
  add("add Add sym_sum", folded([](Expr a, Expr b) { return a + b; }));
  add("sub", binary([](Expr a, Expr b) { return a - b; }));
  add("mul Mul", folded([](Expr a, Expr b) { return a * b; }));
  add("neg", unary([](Expr a) { return -a; }));
  add("pos Integer Identity", unary([](Expr a) { return a; }));
  add("abs Abs", unary([](Expr a) { return abs(a); }));
  add("floordiv FloorDiv CleanDiv", binary(floor_div));
  add("CeilDiv", binary(ceil_div));
  add("mod Mod PythonMod", binary(mod));
  add("truediv IntTrueDiv FloatTrueDiv Rational", binary(true_div));
  add("pow Pow PowByNatural FloatPow", binary(power));
  add("lshift LShift", binary([](Expr a, Expr b) { return a * power(2, b); }));
  add("rshift RShift", binary([](Expr a, Expr b) { return floor_div(a, power(2, b)); }));
  add("min sym_min Min", folded(min));
  add("max sym_max Max", folded(max));
  add("sqrt sym_sqrt _sym_sqrt OpaqueUnaryFn_sqrt", unary([](Expr a) { return sqrt(a); }));
  add("float sym_float ToFloat Float", unary(to_real));
  add("int trunc sym_int TruncToInt", rounding(ExprKind::Truncate));
  add("floor FloorToInt", rounding(ExprKind::Floor));
  add("ceil ceiling CeilToInt", rounding(ExprKind::Ceil));
  add("round RoundToInt", rounding(ExprKind::Round));
  add("eq Eq Equality", binary(equal));
  add("ne Ne Unequality", binary(not_equal));
  add("lt StrictLessThan", binary(less));
  add("le LessThan", binary(less_equal));
  add("gt StrictGreaterThan", binary([](Expr a, Expr b) { return less(b, a); }));
  add("ge GreaterThan", binary([](Expr a, Expr b) { return less_equal(b, a); }));
  add("and_ And BitwiseFn_bitwise_and", bitwise(both));
  add("or_ Or BitwiseFn_bitwise_or", bitwise(either));
  add("xor BitwiseFn_bitwise_xor", bitwise(not_equal));
  add("not_ sym_not Not", unary(negate));
  add("select sym_ite Where", [](const Arguments& a) {
    exactly(3, a);
    return select(a[0], a[1], a[2]);
  });
  add("ModularIndexing", [](const Arguments& a) {
    exactly(3, a);
    return mod(floor_div(a[0], a[1]), a[2]);
  });
  return table;
}

}  // namespace

const ScalarFunction* find_scalar_function(std::string_view name) {
  static const Table table = make_table();
  for (const std::string_view module : {"torch.", "math.", "_operator.", "builtins."}) {
    if (name.starts_with(module)) {
      name.remove_prefix(module.size());
    }
  }
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace symtrace
