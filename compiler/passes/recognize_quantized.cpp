#include "compiler/ops/formulas.h"
#include "compiler/passes/affine_form.h"
#include "compiler/passes/byte_layers.h"
#include "compiler/passes/model_bytes.h"
#include "compiler/passes/quantization.h"
#include "compiler/trace/quantized.h"
#include "compiler/trace/rewriter.h"

namespace symtrace {
namespace {

using Rewritten = std::optional<Tensor>;

/// The largest that divides a block of scales, or without those the one that pads the depth least.
int group_for(int64_t depth, int64_t blocks, int64_t largest) {
  const int64_t runs = rt::ceil_div(depth / blocks, rt::Run::kLength);
  int64_t in_group = rt::ceil_div(runs, rt::ceil_div(runs, largest / rt::Run::kLength));
  while (blocks > 1 && runs % in_group != 0) {
    --in_group;
  }
  return static_cast<int>(in_group * rt::Run::kLength);
}

/// Sums of more products of bytes might not fit in 32 bits.
constexpr int64_t kMostDepth = (1 << 17) - 1;

/// Whether a zero point is surely a value of `dtype`, which has 8 bits.
bool is_value_of(DType dtype, Tensor zero, bool is_whole = false) {
  const auto fits = [&](Tensor x) {
    const double number = filler_of(x).value_or(Expr::real(0.5)).number().value_or(0.5);
    const double least = dtype == DType::U8 ? 0 : INT8_MIN;
    return number == std::floor(number) && number >= least && number <= least + UINT8_MAX;
  };
  const auto is_bounded = [&](Tensor x, Function by) {
    return x.from<prim::Map>() != nullptr && x.from<prim::Map>()->function == by &&
           fits(x.operand(1));
  };
  is_whole = is_whole || is_integer(zero.dtype());
  if (zero.dtype() == dtype || fits(zero)) {
    return true;
  }
  if ((zero.producer() != nullptr && zero.producer()->is_view()) ||
      (zero.from<prim::Convert>() != nullptr && rt::size_of(zero.dtype()) > 1)) {
    return is_value_of(dtype, zero.operand(), is_whole);
  }
  return is_whole && is_bounded(zero, Function::Minimum) &&
         is_bounded(zero.operand(), Function::Maximum);
}

bool has_own_zero(const AffineForm& form) {
  return !form.zero || is_value_of(form.integers.dtype(), *form.zero);
}

/// With an element for each row of a matrix of `rows`, unless one serves all.
Tensor for_each_row(Tensor parameter, Expr rows) {
  return parameter.size(0) == 1 ? parameter
                                : repeated(parameter, 0, floor_div(rows, parameter.size(0)), true);
}

/// Kernels multiply signed bytes.
AffineForm as_signed(AffineForm form) {
  constexpr int kHalf = 128;
  if (form.integers.dtype() == DType::U8) {
    const Shape single(form.integers.rank(), 1);
    form.zero = form.zero.value_or(fill(*form.integers.builder, 0, DType::F32, single)) - kHalf;
    form.integers = convert(convert(form.integers, DType::I32) - kHalf, DType::I8);
  }
  return form;
}

Tensor rows_of(const AffineForm& table, Tensor indices) {
  const Expr depth = table.integers.size(1);
  const Shape groups =
      joined(indices.shape(), {table.blocks(1), floor_div(depth, table.blocks(1))});
  const auto of_rows = [&](Tensor parameter) {
    return gather(insert_axis(for_each_row(parameter, table.integers.size(0)), 2), 0, {indices});
  };
  Tensor rows = reshape(convert(gather(table.integers, 0, {indices}), DType::F32), groups);
  rows = table.zero ? rows - of_rows(*table.zero) : rows;
  rows = table.scale ? rows * of_rows(*table.scale) : rows;
  return reshape(table.offset ? rows + of_rows(*table.offset) : rows,
                 joined(indices.shape(), {depth}));
}

/// Weights of [columns, depth], whose integers less their zero points fit `bits`.
struct Fitted {
  AffineForm form;
  int bits = 8;

  /// Scales that are one for each column are left to `finish`, unless `with_scales`.
  Tensor pack(int group, bool with_scales) const {
    Builder& builder = *form.integers.builder;
    Tensors operands = {form.integers, *form.zero};
    if (with_scales) {
      operands.push_back(form.scale.value_or(fill(builder, 1, DType::F32, {1, 1})));
    }
    return builder.emit(prim::PackQuantized{bits, group, false}, operands);
  }

  /// Turns the sums of products of integers into the result. `ones` are the runs of a row of ones.
  Tensor finish(Tensor sums, const AffineForm& left, Tensor ones, DType dtype) const {
    const Tensor packed = sums.operand(1);
    Tensor result = convert(sums, dtype);
    if (left.zero) {
      const Tensor totals = sums.builder->emit(prim::QuantizedMatMul{}, {ones, packed});
      result = result - convert(*left.zero, dtype) * convert(totals, dtype);
    }
    result = left.scale ? result * *left.scale : result;
    return form.scale && sums.dtype() == DType::I32
               ? result * flatten(for_each_row(*form.scale, form.integers.size(0)))
               : result;
  }
};

class Recognizer {
 public:
  Recognizer(const Trace& trace, const QuantizationContext& context)
      : trace_(trace), context_(context), folded_(folded_values(trace)) {}

  Rewritten operator()(Builder& /*builder*/, const Operation& layer,
                       const Tensors& operands) const {
    const bool is_lookup = layer.is<prim::Gather>() && layer.as<prim::Gather>()->axis == 0 &&
                           operands.size() == 2 && operands[0].rank() == 2 &&
                           compute_type(operands[0].dtype()) == DType::F32;
    const size_t index = is_lookup ? 0 : 1;
    if (!(is_lookup || layer.is<prim::MatMul, prim::Convolution>()) ||
        !folded_.contains(layer.operands[index]) || folded_.contains(layer.results[0]) ||
        operands[index].count() == 0) {
      return std::nullopt;
    }
    const std::optional<AffineForm> weights = affine_form(operands[index]);
    if (!weights) {
      return std::nullopt;
    }
    if (is_lookup) {
      context_.remark(layer, "a table of 8-bit integers, with the model's own scales");
      return convert(rows_of(*weights, operands[1]), operands[0].dtype());
    }
    if (!context_.can_quantize(trace_, layer) || operands[0].dtype() == DType::F64) {
      return declined(layer, "its executor has no narrow kernels for that type");
    }
    if (*operands[1].count().constant() / *operands[1].size(-1).constant() > kMostDepth) {
      return declined(layer, "its sums are too long for 32 bits");
    }
    return layer.is<prim::MatMul>() ? product(layer, operands[0], *weights)
                                    : convolution(layer, operands[0], *weights);
  }

 private:
  Rewritten declined(const Operation& layer, std::string_view reason) const {
    context_.remark(
        layer, fmt::format("its integer weights are widened at compile time, since {}", reason));
    return std::nullopt;
  }

  void describe(const Operation& layer, const Fitted& weights, std::string_view activations) const {
    context_.remark(layer, fmt::format("weights i{}, with the model's own scales; activations {}",
                                       weights.bits, activations));
  }

  std::pair<double, double> range_of(Tensor x) const {
    return context_.range_of(x.builder->trace(), x.value);
  }

  /// Zero points that would need more bits become offsets.
  Fitted fitted(AffineForm form) const {
    const auto [least, greatest] = range_of(form.integers);
    const int bits = greatest - least < 16 ? 4 : 8;
    const double limit = rt::stored_zero(bits);
    Builder& builder = *form.integers.builder;
    const Tensor zero = form.zero.value_or(fill(builder, 0, DType::F32, {1, 1}));
    const auto [least_zero, greatest_zero] = range_of(zero);
    form.zero = zero;
    if (least - greatest_zero < -limit || greatest - least_zero >= limit ||
        range_of(abs(zero - floor(zero))).second != 0) {
      const double middle =
          bits == 4 ? least + limit : (form.integers.dtype() == DType::U8 ? limit : 0);
      const Tensor shift = form.scale ? (middle - zero) * *form.scale : middle - zero;
      form.offset = form.offset ? *form.offset + shift : shift;
      form.zero = fill(builder, Expr::real(middle), DType::F32, {1, 1});
    }
    return {form, bits};
  }

  Rewritten product(const Operation& layer, Tensor x, const AffineForm& right) const {
    Builder& builder = *x.builder;
    if (x.rank() != 2) {
      return declined(layer, "it has a batch of them");
    }
    const int64_t depth = *right.integers.size(0).constant();
    const int64_t blocks = *right.blocks(0).constant();
    if (blocks > 1 && depth / blocks % rt::Run::kLength != 0) {
      return declined(layer, "its groups are not a multiple of 32 long");
    }
    const Fitted weights = fitted(right.permuted({1, 0}));
    const std::optional<AffineForm> left = affine_form(x);
    const bool is_rounded = left && !left->offset && left->blocks(1) == 1 &&
                            (left->blocks(0) == 1 || left->blocks(0) == x.size(0));
    if (!is_float(x.dtype()) &&
        (x.dtype() != DType::I32 || !is_rounded || !has_own_zero(*left) || !has_own_zero(right))) {
      return declined(layer, "its other factor is not of 8 bits");
    }
    const bool rounds = !is_rounded && context_.precision.activations == ActivationFormat::Int8;
    const int group = group_for(depth, blocks, rounds ? rt::kLargestGroup : kLargestKeptGroup);
    const auto runs = [&](Tensor factor) {
      return builder.emit(prim::Quantize{group, false, weights.bits}, {factor});
    };
    const Tensor packed =
        weights.pack(group, !is_rounded || (right.scale && right.scale->size(0) != 1));
    describe(layer, weights, is_rounded || rounds ? "i8" : name_of(x.dtype()));
    const AffineForm factor = is_rounded ? as_signed(*left) : AffineForm{x};
    Tensor result = builder.emit(prim::QuantizedMatMul{},
                                 {is_rounded || rounds ? runs(factor.integers) : x, packed});
    if (is_rounded) {
      result = weights.finish(result, factor, runs(fill(builder, 1, DType::I8, {1, depth})),
                              compute_type(x.dtype()));
    }
    return weights.form.offset ? result + offset_product(x, weights.form) : result;
  }

  /// An offset meets each block's activations as their sum.
  static Tensor offset_product(Tensor x, const AffineForm& weights) {
    const Expr columns = weights.integers.size(0);
    const Expr blocks = weights.offset->size(1);
    const Tensor sums =
        sum(reshape(widen(x), {x.size(0), blocks, floor_div(x.size(1), blocks)}), {2});
    const Tensor offsets =
        transpose(broadcast_to(for_each_row(convert(*weights.offset, sums.dtype()), columns),
                               {columns, blocks}),
                  0, 1);
    return blocks == 1 ? remove_axes(sums, {2}) * offsets
                       : x.builder->emit(prim::MatMul{}, {remove_axes(sums, {2}), offsets});
  }

  Rewritten convolution(const Operation& layer, Tensor x, const AffineForm& filters) const {
    const prim::Convolution& geometry = *layer.as<prim::Convolution>();
    const Shape shape = filters.integers.shape();
    const int last = x.rank() - 1;
    if (const std::string reason = objection_to_bytes(geometry, shape); !reason.empty()) {
      return declined(layer, reason);
    }
    const std::optional<AffineForm> image = affine_form(x);
    for (int axis = 0; axis <= last; ++axis) {
      if (!image || image->offset || image->blocks(axis) != 1 ||
          (axis < last && filters.blocks(axis) != 1)) {
        return declined(layer, "it has not one scale for its image and one for each filter");
      }
    }
    if (!is_float(x.dtype()) && (x.dtype() != DType::I32 || !has_own_zero(filters))) {
      return declined(layer, "its sums are not those of bytes");
    }
    if (!has_own_zero(*image)) {
      return declined(layer, "its padding could not hold the zero point");
    }
    AffineForm form = filters.permuted(joined({last}, axis_range(0, last)));
    for (std::optional<Tensor>* parameter : {&form.zero, &form.scale, &form.offset}) {
      *parameter = *parameter ? reshape(**parameter, {(*parameter)->size(0), 1}) : *parameter;
    }
    form.integers = reshape(form.integers, {shape[last], symtrace::product(sublist(shape, 0, -1))});
    Fitted weights = fitted(form);
    if (weights.form.offset && geometry.groups != 1) {
      return declined(layer, "less their zero points they need more than 8 bits");
    }
    weights.bits = 8;
    describe(layer, weights, "i8");
    // Packing them is what refuses new weights that do not fit.
    Builder& builder = *x.builder;
    const Tensor whole = builder.emit(
        prim::Dequantize{}, {weights.pack(rt::Run::kLength, false), iota(builder, shape[last])});
    const Tensor signed_zero = image->zero.value_or(fill(builder, 0, DType::F32, {1}));
    const Tensor zero =
        flatten(image->integers.dtype() == DType::U8 ? signed_zero : signed_zero - INT8_MIN);
    const ByteLayer bytes(geometry, reshape(transpose(whole, 0, 1), shape), false);
    const Tensor totals = convert(flatten(sum(whole, {1})), DType::I32);
    Tensor result =
        convert(bytes.sums(model_bytes(image->integers), zero) - convert(zero, DType::I32) * totals,
                compute_type(x.dtype()));
    result = image->scale ? result * *image->scale : result;
    result = form.scale ? result * flatten(for_each_row(*form.scale, shape[last])) : result;
    return weights.form.offset
               ? result + window_sums(geometry, x, shape) *
                              flatten(for_each_row(convert(*weights.form.offset, result.dtype()),
                                                   shape[last]))
               : result;
  }

  /// What an offset of the filters meets.
  static Tensor window_sums(const prim::Convolution& geometry, Tensor x, const Shape& filters) {
    const Shape kernel = joined(sublist(filters, 0, -2), {1, 1});
    return x.builder->emit(geometry, {sum(widen(x), {x.rank() - 1}),
                                      fill(*x.builder, 1, compute_type(x.dtype()), kernel)});
  }

  const Trace& trace_;
  const QuantizationContext& context_;
  std::unordered_set<Value> folded_;
};

}  // namespace

std::optional<Trace> recognize_quantized(const Trace& trace, const QuantizationContext& context) {
  bool has_bytes = false;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    has_bytes = has_bytes || (operation.is<prim::Convert>() &&
                              rt::size_of(trace.type(operation.operands[0]).dtype) == 1);
  });
  if (!has_bytes) {
    return std::nullopt;
  }
  return rewrite(trace, "recognize quantized", Recognizer(trace, context));
}

}  // namespace symtrace
