#include "compiler/trace/specialization.h"

#include <cmath>
#include <set>

#include "compiler/support/text.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/scanner.h"

namespace symtrace {
namespace {

/// The symbols and the scalar inputs, by name.
std::map<std::string, Expr> scalars_of(const Trace& trace) {
  std::map<std::string, Expr> scalars;
  for (const Port& input : trace.inputs) {
    for (const Expr expr : trace.expressions_of(input)) {
      for (const Expr symbol : expr.symbols()) {
        scalars[symbol.name()] = symbol;
      }
    }
    if (input.is_scalar()) {
      scalars.try_emplace(input.name, input.scalar);
    }
  }
  return scalars;
}

Shape conditions_in(std::string_view text, const std::map<std::string, Expr>& scalars) {
  const Resolver resolve = [&](const std::string& name) {
    if (!scalars.contains(name)) {
      throw InvalidTrace("the model has no size or scalar input '{}'; it has {}", name,
                         scalars.empty() ? "none" : join(scalars, ", ", [](const auto& each) {
                           return each.first;
                         }));
    }
    return scalars.at(name);
  };
  Shape conditions;
  Scanner scanner(text);
  do {
    Scanner ahead = scanner;
    const std::string name = ahead.name_precedes("=") ? ahead.name() : "";
    if (!name.empty() && ahead.take("=") && ahead.take("[")) {
      scanner = ahead;
      size_t count = 0;
      const auto element = [&](size_t index) { return fmt::format("{}.{}", name, index); };
      scanner.list("]", [&] {
        conditions.push_back(equal(resolve(element(count++)), scanner.expression(resolve)));
      });
      if (count == 0 || scalars.contains(element(count))) {
        throw InvalidTrace("'{}' is not a list of {}", name, counted(count, "number"));
      }
    } else if (const Expr left = scanner.expression(resolve); scanner.take("=")) {
      conditions.push_back(equal(left, scanner.expression(resolve)));
    } else if (left.is_condition()) {
      conditions.push_back(left);
    } else {
      scanner.fail("'=' and a value");
    }
  } while (scanner.take(","));
  scanner.expect_end();
  return conditions;
}

/// `n == 2.0` becomes `n == 2`, which the prover can use. `n == 2.5` is refused.
Expr in_whole_numbers(Expr condition) {
  if (condition.kind() == ExprKind::And || condition.kind() == ExprKind::Or) {
    return map_parts(condition, in_whole_numbers);
  }
  for (size_t side = 0; side < 2 && condition.kind() == ExprKind::RealEqual; ++side) {
    const Expr integer = condition.operands()[side];
    const Expr value = condition.operands()[1 - side];
    if (integer.kind() != ExprKind::ToReal || !value.number()) {
      continue;
    }
    if (*value.number() != std::floor(*value.number())) {
      throw InvalidTrace("{} is an integer, and cannot be {}", to_string(integer.operands()[0]),
                         to_string(value));
    }
    return equal(integer.operands()[0], to_integer(ExprKind::Floor, value));
  }
  return condition;
}

class Specializer : public Rewriter {
 public:
  Specializer(const Trace& trace, const Specialization& specialization)
      : Rewriter(trace), specialization_(specialization) {}

 private:
  void begin() override { specialization_.apply(builder()); }
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    return keep(operation, operands);
  }

  const Specialization& specialization_;
};

}  // namespace

void Specialization::apply(Builder& builder) const {
  try {
    for (const Expr given :
         text.empty() ? Shape() : conditions_in(text, scalars_of(builder.trace()))) {
      const Expr condition = in_whole_numbers(given);
      if (builder.simplify(condition) == 0) {
        throw InvalidTrace("the model refuses every such input");
      }
      builder.prefer({condition, owner, "--specialize " + one_line(text)});
    }
  } catch (const Error& error) {
    throw BadInput("--specialize '{}': {}", one_line(text), error.what());
  }
}

Trace Specialization::applied_to(const Trace& trace) const {
  try {
    return text.empty() ? trace : Specializer(trace, *this).run("specialize");
  } catch (const InvalidTrace& error) {
    throw BadInput("--specialize '{}': {}", one_line(text), error.what());
  }
}

}  // namespace symtrace
