#include "compiler/ops/bits.h"

#include "compiler/ops/formulas.h"
#include "compiler/trace/routines.h"

namespace symtrace {
namespace {

constexpr int kSignBit = 128;

Tensor power_of_two(Tensor exponent) {
  return map(Function::Power, {2, exponent});
}

/// That of the last place of `size`. It is the same for the subnormal numbers as for the next.
Tensor last_place(const Float8& format, Tensor size) {
  return clamp(map(Function::LogB, {size}), 1 - format.bias, kSignBit / 2) - format.fraction_bits;
}

int greatest_finite(const Float8& format) {
  return kSignBit - 1 -
         (format.specials == Float8::Specials::Ieee
              ? 1 << format.fraction_bits
              : static_cast<int>(format.specials == Float8::Specials::NoInfinity));
}

}  // namespace

Tensor reinterpreted(Tensor x, DType dtype) {
  const int64_t from = rt::size_of(x.dtype());
  const int64_t to = rt::size_of(dtype);
  if (from == to && !is_float(x.dtype()) && !is_float(dtype)) {
    return convert(x, dtype);
  }
  Shape shape = x.shape();
  if (from != to) {
    x.builder->require(equal(mod(x.size(-1) * from, to), 0));
    shape.back() = floor_div(shape.back() * from, to);
  }
  const DType stored = dtype == DType::B8 ? DType::U8 : dtype;
  const Tensor copy =
      call_routine("reinterpret", {flatten(x)}, {product(shape), static_cast<int>(stored)})[0];
  return convert(reshape(copy, shape), dtype);
}

Tensor view_as_type(Tensor x, DType dtype) {
  return x.dtype() == dtype ? x
                            : x.builder->emit(prim::DoubtfulCopy{1}, {reinterpreted(x, dtype), x});
}

double Float8::value_of(int bits) const {
  const int size = bits % kSignBit;
  const double sign = bits >= kSignBit ? -1 : 1;
  if (size > greatest_finite(*this) || (specials == Specials::NoMinusZero && bits == kSignBit)) {
    return sign *
           (specials == Specials::Ieee && size == greatest_finite(*this) + 1 ? INFINITY : NAN);
  }
  const int exponent = std::max(size >> fraction_bits, 1);
  return sign *
         std::ldexp(size - ((exponent - 1) << fraction_bits), exponent - bias - fraction_bits);
}

Tensor Float8::rounded(Tensor x) const {
  x = convert(x, DType::F32);
  const Tensor unit = power_of_two(last_place(*this, abs(x)));
  const Tensor size = map(Function::Rint, {abs(x) / unit}) * unit;
  const double greatest = value_of(greatest_finite(*this));
  const double beyond =
      specials == Specials::NoInfinity ? greatest : (specials == Specials::Ieee ? INFINITY : NAN);
  const Tensor result = map(Function::CopySign, {where(size > greatest, beyond, size), x});
  return convert(specials == Specials::NoMinusZero ? where(equals(size, 0), 0, result) : result,
                 DType::BF16);
}

Tensor Float8::from_bits(Tensor bits) const {
  const Tensor code = convert(bits, DType::F32);
  const Tensor is_negative = code >= kSignBit;
  const Tensor size = where(is_negative, code - kSignBit, code);
  const Tensor exponent = maximum(floor(size / (1 << fraction_bits)), 1);
  Tensor value = (size - (exponent - 1) * (1 << fraction_bits)) *
                 power_of_two(exponent - (bias + fraction_bits));
  value = where(size > greatest_finite(*this), NAN, value);
  if (specials == Specials::Ieee) {
    value = where(equals(size, greatest_finite(*this) + 1), INFINITY, value);
  } else if (specials == Specials::NoMinusZero) {
    value = where(equals(code, kSignBit), NAN, value);
  }
  return convert(where(is_negative, -value, value), DType::BF16);
}

Tensor Float8::to_bits(Tensor x) const {
  x = widen(x);
  const Tensor place = last_place(*this, abs(x));
  const Tensor finite =
      (place + (bias + fraction_bits - 1)) * (1 << fraction_bits) + abs(x) / power_of_two(place);
  const Tensor size =
      where(is_infinite(x), greatest_finite(*this) + 1, where(is_nan(x), kSignBit - 1, finite));
  const Tensor code = where(invoke("signbit", x), size + kSignBit, size);
  return convert(specials == Specials::NoMinusZero ? where(is_nan(x), kSignBit, code) : code,
                 DType::U8);
}

}  // namespace symtrace
