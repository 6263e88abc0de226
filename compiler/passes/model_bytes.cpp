#include "compiler/passes/model_bytes.h"

#include <cmath>

#include "compiler/passes/byte_layers.h"
#include "compiler/passes/passes.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

constexpr int kSignBit = 128;

bool applies(Tensor x, Function function) {
  return x.from<prim::Map>() != nullptr && x.from<prim::Map>()->function == function;
}

/// What all the elements are, if the trace says so without any weight.
std::optional<double> number_in(Tensor x) {
  if (const std::optional<Expr> value = filler_of(x)) {
    return value->number();
  }
  if (x.producer() != nullptr && x.producer()->is_view()) {
    return number_in(x.operand());
  }
  if (x.from<prim::Convert>() != nullptr && is_float(x.dtype()) && !is_half(x.dtype())) {
    return number_in(x.operand());
  }
  if (applies(x, Function::Divide) && is_float(x.dtype())) {
    const std::optional<double> divisor = number_in(x.operand(1));
    return divisor && number_in(x.operand()) == 1 ? std::optional(1 / *divisor) : std::nullopt;
  }
  return std::nullopt;
}

/// If `x` is that function of something and a number, it becomes that something.
std::optional<double> peel(Tensor& x, Function function) {
  const std::optional<double> number =
      applies(x, function) ? number_in(x.operand(1)) : std::nullopt;
  x = number ? x.operand() : x;
  return number;
}

Tensor to_signed(Tensor bytes) {
  return convert(map(Function::BitXor, {bytes, kSignBit}), DType::I8);
}

/// What `to_signed` made it from.
std::optional<Tensor> behind_signed(Tensor x) {
  if (x.dtype() != DType::I8 || x.from<prim::Convert>() == nullptr) {
    return std::nullopt;
  }
  x = x.operand();
  return x.dtype() == DType::U8 && peel(x, Function::BitXor) == kSignBit ? std::optional(x)
                                                                         : std::nullopt;
}

/// clamp(rint(x * scale) + zero, low, high), where an i8 has gained 128.
struct FixedRounding {
  static std::optional<FixedRounding> behind(Tensor integers) {
    if (integers.from<prim::Convert>() == nullptr || integers.operand().dtype() != DType::F32 ||
        !is_integer(integers.dtype()) || rt::size_of(integers.dtype()) != 1) {
      return std::nullopt;
    }
    const double gained = integers.dtype() == DType::I8 ? kSignBit : 0;
    Tensor x = integers.operand();
    const double high = peel(x, Function::Minimum).value_or(INFINITY) + gained;
    const double low = peel(x, Function::Maximum).value_or(INFINITY) + gained;
    const double zero = peel(x, Function::Add).value_or(0) + gained;
    const auto is_byte = [](double number) {
      return number >= 0 && number <= UINT8_MAX && number == std::floor(number);
    };
    if (!applies(x, Function::Rint) || !is_byte(low) || !is_byte(high) || !is_byte(zero)) {
      return std::nullopt;
    }
    x = x.operand();
    const double scale = peel(x, Function::Multiply).value_or(1);
    return FixedRounding{x, scale, zero, low, high};
  }

  Tensor of(Tensor image) const {
    Tensors rows;
    for (const double number : {scale, zero, low, high}) {
      rows.push_back(fill(*image.builder, Expr::real(number), DType::F32));
    }
    return image.builder->emit(prim::RoundToBytes{}, {image, byte_table(image.size(-1), rows)});
  }

  /// The bytes that `image` is made of, if this would give just those back.
  std::optional<Tensor> unchanged(Tensor image) const {
    constexpr double kNearOne = 1e-5;
    const auto* resample = image.from<prim::Resample>();
    if (image.from<prim::Concat>() != nullptr || image.from<prim::Slice>() != nullptr ||
        (resample != nullptr && is_pooled_in_bytes(image.builder->trace(), *image.producer()))) {
      Tensors operands;
      for (size_t index = 0; index < image.producer()->operands.size(); ++index) {
        const bool is_table = resample != nullptr && index > 0;
        const auto operand = is_table ? image.operand(index) : unchanged(image.operand(index));
        if (!operand) {
          return std::nullopt;
        }
        operands.push_back(*operand);
      }
      return image.builder->emit(Primitive(image.producer()->primitive), operands);
    }
    const double step = peel(image, Function::Multiply).value_or(1);
    double taken = 0;
    while (const std::optional<double> more = peel(image, Function::Subtract)) {
      taken += *more;
    }
    return image.from<prim::Convert>() != nullptr && image.operand().dtype() == DType::U8 &&
                   step > 0 && std::abs(step * scale - 1) < kNearOne && taken == zero && low == 0 &&
                   high == UINT8_MAX
               ? std::optional(image.operand())
               : std::nullopt;
  }

  Tensor x;
  double scale;
  double zero;
  double low;
  double high;
};

/// The values that have the layout of a ByteConvolution's result, and come from one.
std::unordered_set<Value> convolved_images(const Trace& trace) {
  std::unordered_set<Value> images;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (operation.is<prim::ByteConvolution>() ||
        (operation.is<prim::Map, prim::Convert, prim::Resample, prim::Concat, prim::Slice>() &&
         std::ranges::any_of(operation.operands,
                             [&](Value operand) { return images.contains(operand); }))) {
      images.insert(operation.results[0]);
    }
  });
  return images;
}

}  // namespace

Tensor model_bytes(Tensor integers) {
  // A first layer reads planes. Generated loops would be slow to interleave so few.
  if (const auto* permutation = integers.from<prim::Permute>();
      permutation != nullptr && integers.size(-1).constant() <= rt::kBytesInWord) {
    if (const auto rounding = FixedRounding::behind(integers.operand())) {
      return rounding->of(permute(rounding->x, Axes(permutation->order)));
    }
  }
  return with_whole_words(integers.dtype() == DType::U8
                              ? integers
                              : map(Function::BitXor, {convert(integers, DType::U8), kSignBit}));
}

Trace recognize_model_bytes(const Trace& trace) {
  const std::unordered_set<Value> images = convolved_images(trace);
  const auto rule = [&](Builder& builder, const Operation& operation,
                        const Tensors& operands) -> std::optional<Tensor> {
    if (!operation.is<prim::Map, prim::Convert>() || !images.contains(operation.results[0])) {
      return std::nullopt;
    }
    const Tensor result = builder.emit(operation.primitive, operands);
    if (const auto rounding = FixedRounding::behind(result);
        rounding && result.size(-1).constant().value_or(0) >= rt::kBytesInWord) {
      const std::optional<Tensor> same = rounding->unchanged(rounding->x);
      const Tensor bytes = same ? *same : rounding->of(rounding->x);
      return result.dtype() == DType::U8 ? bytes : to_signed(bytes);
    }
    // What reads such an i8 reads the u8 behind it.
    Tensor read = result;
    const bool flips = result.dtype() == DType::U8 && peel(read, Function::BitXor) == kSignBit;
    const std::optional<Tensor> bytes =
        read.from<prim::Convert>() != nullptr ? behind_signed(read.operand()) : std::nullopt;
    if (bytes && (flips || result.dtype() == DType::F32)) {
      return flips ? *bytes : convert(*bytes, DType::F32) - kSignBit;
    }
    return result;
  };
  return rewrite(trace, "", rule);
}

}  // namespace symtrace
