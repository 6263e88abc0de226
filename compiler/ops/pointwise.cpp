// Arithmetic, comparison and logic on each element.
#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

Binary primitive(Function function) {
  return [=](Tensor a, Tensor b) { return map(function, {a, b}); };
}

/// `formula(a, alpha * b)`, with the operands swapped first for `rsub`.
Rule scaled_rule(Function function, bool swapped = false) {
  return [=](Invocation& call) {
    const Expr alpha = call.scalar("alpha", 1);
    const DType dtype = result_type({call["self"], call["other"]});
    return arithmetic(call, [&](Tensor a, Tensor b) {
      const Tensor scaled = swapped ? a : b;
      return map(
          function,
          {swapped ? b : a,
           alpha.number() == 1 ? scaled : scaled * widen(fill(call.builder(), alpha, dtype))});
    });
  };
}

Rule comparison_rule(Function function, bool swapped = false) {
  return [=](Invocation& call) {
    const DType dtype = result_type({call["self"], call["other"]});
    const Tensor a = widen(as_tensor(call.builder(), call["self"], dtype));
    const Tensor b = widen(as_tensor(call.builder(), call["other"], dtype));
    return map(function, {swapped ? b : a, swapped ? a : b});
  };
}

Rule logical_rule(Function function) {
  return [=](Invocation& call) {
    return map(function,
               {convert(call.tensor(), DType::B8), convert(call.tensor("other"), DType::B8)});
  };
}

template <Function kFunction>
Tensor whole(Tensor x) {
  return is_float(x.dtype()) ? map(kFunction, {x}) : x;
}

Tensor nonzero_divisor(Tensor a, Tensor b) {
  const auto* filled = b.from<prim::Fill>();
  if (filled != nullptr && b.dtype() == DType::I64) {
    b.builder->require(either(not_equal(filled->value, 0), equal(a.count(), 0)));
  } else if (!is_float(b.dtype())) {
    expect_within(differs(b, 0), 1, 1, "an integer is divided by zero");
  }
  return b;
}

Tensor truncated_remainder(Tensor a, Tensor b) {
  return map(Function::Remainder, {a, nonzero_divisor(a, b)});
}

/// Where the truncated remainder has the wrong sign for a floored one.
Tensor needs_flooring(Tensor remainder, Tensor b) {
  return differs(remainder, 0) & differs(remainder < 0, b < 0);
}

Tensor floored_remainder(Tensor a, Tensor b) {
  const Tensor remainder = truncated_remainder(a, b);
  return where(needs_flooring(remainder, b), remainder + b, remainder);
}

/// Each step is rounded to `steps`.
Tensor floored_quotient(Tensor a, Tensor b, DType steps) {
  const Tensor remainder = truncated_remainder(a, b);
  const Tensor step = convert(needs_flooring(remainder, b), a.dtype());
  if (!is_float(a.dtype())) {
    return a / b - step;
  }
  // floor(a / b) would be one too many where the division rounds up to a whole number.
  const Tensor near =
      rounded_to(rounded_to(rounded_to(a - remainder, steps) / b, steps) - step, steps);
  const Tensor nearest = floor(near) + convert(near - floor(near) > 0.5, a.dtype());
  return where(equals(b, 0), a / b,
               where(equals(near, 0), map(Function::CopySign, {0, a / b}), nearest));
}

/// Eager multiplies and divides by a number, or by a tensor of one element, without rounding it or
/// the steps between to half precision. `formula` is also given the type of those steps.
Tensor scaling(Invocation& call, const std::function<Tensor(Tensor, Tensor, DType)>& formula,
               bool to_float = false) {
  const Argument& other = call["other"];
  const bool is_single = other.as<Tensor>() == nullptr || other.as<Tensor>()->count() == 1;
  const DType steps = result_type({call["self"], other});
  return arithmetic(
      call,
      [&](Tensor a, Tensor b) {
        return is_single ? formula(a, as_tensor(call.builder(), other, b.dtype()), b.dtype())
                         : formula(a, b, steps);
      },
      to_float);
}

Argument multiply(Invocation& call) {
  return scaling(call, [](Tensor a, Tensor b, DType /*steps*/) { return a * b; });
}

Argument divide(Invocation& call) {
  const std::string mode = call.text("rounding_mode", "");
  if (mode == "floor") {
    return scaling(call, floored_quotient);
  }
  if (mode == "trunc") {
    return scaling(call, [](Tensor a, Tensor b, DType steps) {
      return whole<Function::Trunc>(rounded_to(a / nonzero_divisor(a, b), steps));
    });
  }
  return scaling(
      call, [](Tensor a, Tensor b, DType /*steps*/) { return a / b; }, true);
}

Tensor multiplied_out(Tensor x, int exponent) {
  if (exponent == 1) {
    return x;
  }
  const Tensor root = multiplied_out(x, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * x;
}

/// The common exponents get the exact operations that PyTorch uses for them. Other small whole ones
/// are multiplied out too, which is within a few units in the last place.
Argument raise(Invocation& call) {
  const auto* number = call["exponent"].as<Number>();
  const double exponent = number != nullptr ? number->value.number().value_or(NAN) : NAN;
  return arithmetic(call, [&](Tensor x, Tensor power) {
    if (number != nullptr && !is_float(x.dtype())) {
      call.builder().require(less_equal(0, number->value));
    }
    const double size = std::abs(exponent);
    const bool is_small = exponent >= -2 && exponent <= 6 && exponent != 0;
    if (size != 0.5 && !(is_small && size == std::floor(size))) {
      return map(Function::Power, {x, power});
    }
    const Tensor result = size == 0.5 ? sqrt(x) : multiplied_out(x, static_cast<int>(size));
    return exponent < 0 ? 1 / result : result;
  });
}

Argument clamp_between(Invocation& call) {
  const DType dtype = result_type({call["self"], call["min"], call["max"]});
  Tensor x = as_operand(call.builder(), call["self"], dtype);
  if (call.has("min")) {
    x = maximum(x, as_operand(call.builder(), fitting(call.builder(), call["min"], dtype), dtype));
  }
  if (call.has("max")) {
    x = minimum(x, as_operand(call.builder(), fitting(call.builder(), call["max"], dtype), dtype));
  }
  return convert(x, dtype);
}

/// self + value * formula(tensor1, tensor2)
Rule accumulating_rule(Function function) {
  return [=](Invocation& call) {
    const DType dtype = result_type({call["self"], call["tensor1"], call["tensor2"]});
    const auto operand = [&](const char* name) {
      return as_operand(call.builder(), call[name], dtype);
    };
    const Tensor scaled = operand("tensor1") * call.scalar("value", 1);
    const Tensor term = map(function, {scaled, operand("tensor2")});
    return convert(operand("self") + term, dtype);
  };
}

/// False for every integer.
Rule float_test_rule(Tensor (*test)(Tensor x)) {
  return [=](Invocation& call) {
    const Tensor x = widen(call.tensor());
    return is_float(x.dtype()) ? test(x) : fill(call.builder(), 0, DType::B8, x.shape());
  };
}

Argument round_to_decimals(Invocation& call) {
  const Tensor x = widen(call.tensor());
  const int64_t decimals = call.integer("decimals", 0);
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  const Tensor rounded = decimals == 0 || !is_float(x.dtype())
                             ? whole<Function::Rint>(x)
                             : (decimals > 0 ? whole<Function::Rint>(x * scale) / scale
                                             : whole<Function::Rint>(x / scale) * scale);
  return convert(rounded, call.tensor().dtype());
}

void add_unary(Registry& registry) {
  for (const Function function :
       {Function::Exp,   Function::Expm1,   Function::Log,   Function::Log1p, Function::Log2,
        Function::Log10, Function::Sqrt,    Function::Sin,   Function::Cos,   Function::Tan,
        Function::Asin,  Function::Acos,    Function::Atan,  Function::Sinh,  Function::Cosh,
        Function::Tanh,  Function::Asinh,   Function::Acosh, Function::Atanh, Function::Erf,
        Function::Erfc,  Function::LogGamma}) {
    const std::string name = rt::info(function).name;
    const bool is_special = name.starts_with("erf") || name == "expm1" || name == "log1p";
    registry.add(
        name + (name[0] == 'a' ? " arc" + name.substr(1) : (is_special ? " special_" + name : "")),
        float_rule([=](Tensor x, Invocation& /*call*/) { return map(function, {x}); }));
  }
  registry.add("rsqrt", float_rule(+[](Tensor x) { return 1 / sqrt(x); }));
  registry.add("reciprocal", float_rule(+[](Tensor x) { return 1 / x; }));
  registry.add("exp2 special_exp2", float_rule(+[](Tensor x) {
                 return map(Function::Power, {2, x});
               }));
  registry.add("neg negative", unary_rule([](Tensor x) { return -x; }));
  registry.add("abs absolute", unary_rule(abs));
  registry.add("square", [](Invocation& call) {
    return invoke("pow", call.tensor(), {{"exponent", Expr(2)}});
  });
  registry.add("floor", unary_rule(whole<Function::Floor>));
  registry.add("ceil", unary_rule(whole<Function::Ceil>));
  registry.add("round special_round", round_to_decimals);
  registry.add("trunc fix", unary_rule(whole<Function::Trunc>));
  registry.add("frac", unary_rule([](Tensor x) { return x - whole<Function::Trunc>(x); }));
  registry.add(
      "sign sgn", unary_rule([](Tensor x) {
        return x.dtype() == DType::B8 ? x : convert(x > 0, x.dtype()) - convert(x < 0, x.dtype());
      }));
  registry.add("bitwise_not __invert__", unary_rule([](Tensor x) { return ~x; }));
  registry.add("logical_not", [](Invocation& call) { return ~convert(call.tensor(), DType::B8); });
  registry.add("isnan", [](Invocation& call) { return is_nan(call.tensor()); });
  registry.add("isinf", float_test_rule(is_infinite));
  registry.add("isposinf", float_test_rule([](Tensor x) { return equals(x, INFINITY); }));
  registry.add("isneginf", float_test_rule([](Tensor x) { return equals(x, -INFINITY); }));
  registry.add("isfinite", [](Invocation& call) {
    return ~(is_nan(call.tensor()) | invoke("isinf", call.tensor()));
  });
}

void add_binary(Registry& registry) {
  registry.add("add", scaled_rule(Function::Add));
  registry.add("sub subtract", scaled_rule(Function::Subtract));
  registry.add("rsub", scaled_rule(Function::Subtract, true));
  registry.add("mul multiply", multiply);
  registry.add("div divide true_divide", divide);
  registry.add("floor_divide", [](Invocation& call) { return scaling(call, floored_quotient); });
  registry.add("remainder", arithmetic_rule(floored_remainder));
  registry.add("fmod", arithmetic_rule(truncated_remainder));
  registry.add("pow", raise);
  registry.add("atan2 arctan2", arithmetic_rule(primitive(Function::Atan2), true));
  registry.add("copysign", arithmetic_rule(primitive(Function::CopySign), true));
  registry.add("maximum", arithmetic_rule(primitive(Function::Maximum)));
  registry.add("minimum", arithmetic_rule(primitive(Function::Minimum)));
  registry.add("bitwise_and __and__", arithmetic_rule(primitive(Function::BitAnd)));
  registry.add("bitwise_or __or__", arithmetic_rule(primitive(Function::BitOr)));
  registry.add("bitwise_xor __xor__", arithmetic_rule(primitive(Function::BitXor)));
  registry.add("bitwise_left_shift __lshift__", arithmetic_rule(primitive(Function::ShiftLeft)));
  registry.add("bitwise_right_shift __rshift__", arithmetic_rule(primitive(Function::ShiftRight)));
  registry.add("logical_and", logical_rule(Function::BitAnd));
  registry.add("logical_or", logical_rule(Function::BitOr));
  registry.add("logical_xor", logical_rule(Function::BitXor));
  registry.add("eq", comparison_rule(Function::Equal));
  registry.add("ne not_equal", comparison_rule(Function::NotEqual));
  registry.add("lt less", comparison_rule(Function::Less));
  registry.add("le less_equal", comparison_rule(Function::LessEqual));
  registry.add("gt greater", comparison_rule(Function::Less, true));
  registry.add("ge greater_equal", comparison_rule(Function::LessEqual, true));
}

}  // namespace

void add_pointwise(Registry& registry) {
  add_unary(registry);
  add_binary(registry);
  registry.add("clamp clip clamp_min clamp_max", clamp_between);
  registry.add("addcmul", accumulating_rule(Function::Multiply));
  registry.add("addcdiv", accumulating_rule(Function::Divide));
  registry.add("lerp", float_rule([](Tensor start, Invocation& call) {
                 const Tensor end = as_operand(call.builder(), call["end"], start.dtype());
                 const Tensor weight = as_operand(call.builder(), call["weight"], start.dtype());
                 return where(abs(weight) < 0.5, start + weight * (end - start),
                              end - (end - start) * (1 - weight));
               }));
  registry.add("where", [](Invocation& call) -> Argument {
    const Tensor condition = convert(call.tensor("condition"), DType::B8);
    if (!call.has("self")) {
      return nonzero_coordinates(as_vector_if_scalar(condition));
    }
    const DType dtype = result_type({call["self"], call["other"]});
    const Tensor if_true = as_tensor(call.builder(), call["self"], dtype);
    return where(condition, if_true, as_tensor(call.builder(), call["other"], dtype));
  });
  registry.add("masked_fill", [](Invocation& call) {
    const Tensor x = call.tensor();
    return where(call.tensor("mask"), as_stored(call.builder(), call["value"], x.dtype()), x);
  });
}

}  // namespace symtrace
