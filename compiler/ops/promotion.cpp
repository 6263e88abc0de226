#include "compiler/ops/promotion.h"

#include <algorithm>

namespace symtrace {
namespace {

int kind_of(DType dtype) {
  return is_float(dtype) ? 2 : static_cast<int>(is_integer(dtype));
}

}  // namespace

DType promote(DType a, DType b) {
  if (kind_of(a) != kind_of(b)) {
    return kind_of(a) > kind_of(b) ? a : b;
  }
  if (a != b && rt::size_of(a) == rt::size_of(b)) {
    return is_float(a) ? DType::F32 : DType::I16;  // f16 with bf16, or i8 with u8
  }
  return rt::size_of(a) > rt::size_of(b) ? a : b;
}

DType result_type(const Arguments& arguments) {
  std::optional<DType> by_priority[3];
  for (const Argument& argument : arguments) {
    const auto add = [&](int priority, DType dtype) {
      by_priority[priority] = promote(by_priority[priority].value_or(dtype), dtype);
    };
    if (const auto* tensor = argument.as<Tensor>()) {
      add(tensor->rank() > 0 ? 0 : 1, tensor->dtype());
    } else if (const auto* number = argument.as<Number>()) {
      add(2, number->value.is_real() ? DType::F32 : number->dtype());
    }
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : by_priority) {
    if (dtype && (!result || kind_of(*dtype) > kind_of(*result))) {
      result = dtype;
    }
  }
  if (!result) {
    throw Unsupported("it has no tensor or number to work on");
  }
  return *result;
}

Tensor as_tensor(Builder& builder, const Argument& argument, DType dtype) {
  if (const auto* number = argument.as<Number>()) {
    return fill(builder, number->value, dtype);
  }
  if (const auto* tensor = argument.as<Tensor>()) {
    return convert(*tensor, dtype);
  }
  throw Unsupported("an operand is neither a tensor nor a number");
}

const Argument& fitting(Builder& builder, const Argument& argument, DType dtype) {
  const auto* number = argument.as<Number>();
  if (number != nullptr && !number->value.is_static() && !number->value.is_real() &&
      is_integer(dtype) && dtype != DType::I64) {
    const int64_t end = int64_t{1} << (8 * rt::size_of(dtype) - (dtype == DType::U8 ? 0 : 1));
    builder.require(both(less_equal(dtype == DType::U8 ? 1 - end : -end, number->value),
                         less(number->value, end)));
  }
  return argument;
}

Tensor as_stored(Builder& builder, const Argument& argument, DType dtype) {
  return as_tensor(builder, fitting(builder, argument, dtype), dtype);
}

Tensor as_operand(Builder& builder, const Argument& argument, DType dtype) {
  return widen(as_tensor(builder, argument, argument.as<Number>() ? compute_type(dtype) : dtype));
}

}  // namespace symtrace
