// The meta rules of products, convolutions and attention.
#include <utility>

#include "compiler/trace/meta.h"
#include "compiler/trace/meta_rules.h"
#include "compiler/trace/winograd.h"
#include "runtime/common/pages.h"

namespace symtrace {
namespace {

bool is_integer_width(int bits) {
  return bits == 4 || bits == 8 || rt::is_split(bits);
}

bool is_group(int64_t group, bool rounds) {
  return group > 0 && group % rt::Run::kLength == 0 &&
         group <= (rounds ? rt::kLargestGroup : kLargestKeptGroup);
}

}  // namespace

QuantizedFormat ProductRules::weights_at(size_t operand) const {
  const Operation* pack = trace_.producer(operation_.operands[operand]);
  insist(pack != nullptr && pack->is<prim::PackQuantized>(), "weights that are not packed");
  return format_made_by(trace_, *pack);
}

void ProductRules::fits_weights(Expr width, const QuantizedFormat& format) {
  const rt::Packing& packing = format.packing;
  if (in_[0].dtype != DType::U8) {
    insist(compute_type(in_[0].dtype) == DType::F32 && !format.rotates &&
               format.result_type() == DType::F32,
           "weights that need a quantised factor");
    return require(equal(width, packing.depth));
  }
  const auto* rounding = rounding_behind(trace_, operation_.operands[0]);
  const prim::Quantize wanted{static_cast<int>(packing.group), format.rotates,
                              static_cast<int>(packing.bits)};
  insist(packing.bits != 16 && (rounding == nullptr || *rounding->as<prim::Quantize>() == wanted),
         "a factor that was quantised for other weights");
  require(equal(width, run_bytes(packing.depth, packing.group)));
}

RuleContext::Types ProductRules::rule(const prim::GroupedMatMul& /*product*/) {
  operands(3, 3);
  same_dtype(in_[0], in_[1]);
  insist(in_[0].rank() == 2 && in_[1].rank() == 2 && in_[2].rank() == 1 &&
             in_[2].dtype == DType::I64 && is_float(in_[0].dtype),
         "no two matrices and a vector of ends");
  require(equal(in_[0].shape[1], in_[1].shape[0]));
  require(equal(mod(in_[1].shape[1], at_least(1, in_[2].shape[0])), 0));
  return {
      {compute_type(in_[0].dtype), {in_[0].shape[0], floor_div(in_[1].shape[1], in_[2].shape[0])}}};
}

RuleContext::Types ProductRules::rule(const prim::MatMul& /*matmul*/) {
  operands(2, 2);
  same_dtype(in_[0], in_[1]);
  arithmetic(compute_type(in_[0].dtype));
  const int last = in_[0].rank() - 1;
  insist(last >= 1 && in_[1].rank() == in_[0].rank(), "no two matrices of one rank");
  same_shape(sublist(in_[0].shape, 0, -2), sublist(in_[1].shape, 0, -2));
  require(equal(in_[0].shape[last], in_[1].shape[last - 1]));
  return {{compute_type(in_[0].dtype), replaced(in_[0].shape, last, in_[1].shape[last])}};
}

RuleContext::Types ProductRules::rule(const prim::Convolution& convolution) {
  operands(2, 2);
  same_dtype(in_[0], in_[1]);
  const Shape& image = in_[0].shape;
  const Shape& kernel = in_[1].shape;
  const size_t spatial = convolution.strides.size();
  insist(image.size() == spatial + 2 && kernel.size() == spatial + 2 &&
             sizes(convolution.padding_before).size() == spatial &&
             sizes(convolution.padding_after).size() == spatial &&
             convolution.dilations.size() == spatial,
         "ranks that differ");
  require(equal(image.back(), kernel[spatial] * at_least(1, convolution.groups)));
  require(equal(mod(kernel.back(), convolution.groups), 0));
  Shape shape = {image[0]};
  for (size_t axis = 0; axis < spatial; ++axis) {
    const Expr padded =
        image[axis + 1] + convolution.padding_before[axis] + convolution.padding_after[axis];
    const Expr dilation = at_least(1, convolution.dilations[axis]);
    require(less(dilation * (at_least(1, kernel[axis]) - 1), padded));
    shape.push_back(
        window_count(padded, kernel[axis], at_least(1, convolution.strides[axis]), dilation));
  }
  return {{compute_type(in_[0].dtype), joined(shape, {kernel.back()})}};
}

RuleContext::Types ProductRules::rule(const prim::Winograd& winograd) {
  operands(2, 2);
  insist(in_[0].rank() > 2 && in_[1].rank() == 2, "no image and matrix");
  const PlainForm plain(winograd, in_[0].shape, in_[1].shape);
  insist(plain.cut.has_value(), "no tile of 2, 4 or 5, or no constant kernel and strides");
  require(less_equal(plain.cut->points() * at_least(0, winograd.filters), in_[1].shape[1]));
  require(equal(mod(in_[1].shape[0], plain.cut->pieces()), 0));
  in_[1].shape = plain.weights;
  return rule(plain.geometry);
}

RuleContext::Types ProductRules::rule(const prim::PlanarConvolution& planar) {
  operands(2, 2);
  Shape& image = in_[0].shape;
  insist(image.size() > 2, "no image");
  std::rotate(image.begin() + 1, image.begin() + 2, image.end());
  Types types = rule(prim::Convolution{planar.strides, planar.padding_before, planar.padding_after,
                                       planar.dilations, planar.groups});
  std::rotate(types[0].shape.begin() + 1, types[0].shape.end() - 1, types[0].shape.end());
  return types;
}

RuleContext::Types ProductRules::rule(const prim::Attention& /*attention*/) {
  operands(3, 4);
  for (size_t index = 0; index < in_.size(); ++index) {
    insist(in_[index].rank() == 4, "an operand whose rank is not 4");
    insist(index == 3 ? !is_integer(in_[3].dtype)
                      : is_float(in_[0].dtype) && in_[index].dtype == in_[0].dtype,
           "element types that it does not take");
  }
  const Shape& query = in_[0].shape;
  const Shape& key = in_[1].shape;
  same_shape({query[0], query[3]}, {key[0], key[3]});
  same_shape(sublist(key, 0, 3), sublist(in_[2].shape, 0, 3));
  require(query[1] == key[1] ? 1 : equal(mod(query[1], at_least(1, key[1])), 0));
  if (in_.size() == 4) {
    same_shape(in_[3].shape, replaced(query, 3, key[2]));
  }
  return {{in_[0].dtype, {query[0], query[2], query[1], in_[2].shape[3]}}};
}

RuleContext::Types ProductRules::rule(const prim::RaggedAttention& ragged) {
  operands(6, 6);
  const Types all = std::exchange(in_, sublist(in_, 0, 3));
  const Types types = rule(ragged.whole());
  in_ = all;
  const Shape& mask = in_[3].shape;
  insist(mask.size() == 4 && !is_integer(in_[3].dtype), "no mask of rank 4");
  same_shape({in_[0].shape[0], in_[0].shape[1], in_[0].shape[2], mask[2]},
             {1, mask[1], in_[1].shape[2], mask[3]});
  same_types(sublist(in_, 4), {{DType::I64, {mask[0] + 1}}, {DType::I64, {mask[0]}}});
  return types;
}

void ProductRules::holds_pages(const TensorType& cache, Expr bits, const Shape& heads_and_widths) {
  insist(cache.dtype == DType::U8 && cache.rank() == 2, "no cache of u8[pages, bytes]");
  for (const Expr size : heads_and_widths) {
    insist(size.constant().value_or(0) > 0, "no fixed number of heads, each of a fixed width");
  }
  const auto head_bytes = [&](int64_t some_bits) {
    return rt::PageLayout{*heads_and_widths[1].constant(), *heads_and_widths[2].constant(),
                          some_bits}
        .head_bytes();
  };
  at_least(1, cache.shape[0]);
  require(either(equal(at_least(8, bits), 32), either(equal(bits, 16), equal(bits, 8))));
  require(equal(cache.shape[1],
                heads_and_widths[0] * (head_bytes(0) + (head_bytes(1) - head_bytes(0)) * bits)));
}

RuleContext::Types ProductRules::rule(const prim::StoreInPages& store) {
  operands(4, 4);
  const Shape& key = in_[1].shape;
  insist(key.size() == 3 && in_[2].rank() == 3, "keys or values whose rank is not 3");
  const Expr value_width = in_[2].shape[2];
  same_types(
      sublist(in_, 1),
      {{DType::F32, key}, {DType::F32, replaced(key, 2, value_width)}, {DType::I64, {key[0]}}});
  holds_pages(in_[0], store.bits, {key[1], key[2], value_width});
  return {in_[0]};
}

RuleContext::Types ProductRules::rule(const prim::PagedAttention& attention) {
  operands(6, 7);
  const Shape& query = in_[0].shape;
  insist(in_[0].dtype == DType::F32 && query.size() == 3, "no queries of f32 and rank 3");
  holds_pages(in_[1], attention.bits, {attention.key_heads, query[2], attention.value_width});
  require(equal(mod(query[1], attention.key_heads), 0));
  insist(attention.cap.number().value_or(-1) >= 0, "a cap that is no fixed number, from 0 up");
  insist(in_[2].dtype == DType::I64 && in_[2].rank() == 2, "no matrix of i64 for the pages");
  at_least(1, in_[2].shape[0]);
  at_least(1, in_[2].shape[1]);
  Types rest(3, {DType::I64, {query[0]}});
  rest.resize(in_.size() - 3, {DType::F32, {query[1]}});
  same_types(sublist(in_, 3), rest);
  return {{DType::F32, replaced(query, 2, attention.value_width)}};
}

RuleContext::Types ProductRules::rule(const prim::Recurrence& recurrence) {
  const size_t count = recurrence.has_rates || recurrence.corrects ? 8 : 7;
  operands(count, count);
  insist(!(recurrence.has_rates && recurrence.corrects), "both rates and strengths");
  insist(in_[0].rank() == 4 && in_[1].rank() == 1 && in_[3].rank() == 3, "a wrong rank");
  const Shape& states = in_[0].shape;
  const Expr sequences = in_[1].shape[0];
  const Expr rows = in_[3].shape[0];
  const Expr groups = at_least(1, in_[3].shape[1]);
  at_least(1, states[0]);
  require(equal(mod(states[1], groups), 0));
  const TensorType keys{DType::F32, {rows, groups, states[2]}};
  const TensorType values{DType::F32, {rows, states[1], states[3]}};
  const TensorType each_head{DType::F32, {rows, states[1]}};
  Types wanted = {{DType::F32, states},
                  {DType::I64, {sequences}},
                  {DType::I64, {sequences + 1}},
                  keys,
                  keys,
                  values};
  if (recurrence.has_rates) {
    wanted.insert(wanted.end(), {values, {DType::F32, sublist(states, 1)}});
  }
  wanted.resize(count, each_head);
  same_types(in_, wanted);
  return {{DType::F32, {rows + sequences * states[2], states[1] * states[3]}}};
}

RuleContext::Types ProductRules::rule(const prim::StoreRows& /*store*/) {
  operands(3, 3);
  insist(in_[0].rank() > 0 && in_[2].rank() == 1, "a wrong rank");
  const Shape& table = in_[0].shape;
  const Expr count = in_[2].shape[0];
  at_least(1, table[0]);
  same_types(in_,
             {{DType::F32, table}, {DType::F32, replaced(table, 0, count)}, {DType::I64, {count}}});
  return {in_[0]};
}

RuleContext::Types ProductRules::rule(const prim::PickedMatMul& product) {
  operands(4, 4);
  insist(in_[0].rank() == 2 && in_[1].rank() == 1 && in_[3].rank() == 2, "a wrong rank");
  const Expr sequences = at_least(1, in_[3].shape[0]);
  same_types(in_, {{DType::F32, in_[0].shape},
                   {DType::F32, in_[1].shape},
                   {DType::I64, {sequences + 1}},
                   {DType::I64, {sequences, 3}}});
  return {{DType::F32, {in_[0].shape[0], at_least(0, product.columns)}}};
}

RuleContext::Types ProductRules::rule(const prim::Quantize& quantize) {
  const bool rounds = only_operand().dtype != DType::I8;
  insist(in_[0].rank() == 2 && in_[0].shape[1].is_static() &&
             (!rounds || compute_type(in_[0].dtype) == DType::F32),
         "no matrix of f32, f16, bf16 or i8 with a fixed width");
  // Sums of 16 bits with split weights count on bounds that only rounding keeps.
  insist(is_group(quantize.group, rounds) && is_integer_width(quantize.weight_bits) &&
             (rounds || (!quantize.rotates && !rt::is_split(quantize.weight_bits))),
         "attributes that no product takes");
  return {{DType::U8, {in_[0].shape[0], run_bytes(in_[0].shape[1], quantize.group)}}};
}

RuleContext::Types ProductRules::rule(const prim::PackQuantized& pack) {
  operands(1, pack.bits == 16 ? 1 : 4);
  const bool rounds = in_.size() == 1;
  insist(in_.size() < 4 || (is_float(in_[3].dtype) && in_[3].shape == in_[0].shape &&
                            in_[2].dtype == DType::BF16 && is_group(pack.group, true)),
         "floats that would not be packed as its integers are");
  for (size_t index = 0; index < std::min<size_t>(in_.size(), 3); ++index) {
    const TensorType& type = in_[index];
    insist(type.rank() == 2 && type.count().constant().value_or(0) > 0, "no fixed matrix");
    insist(index > 0 ? type.dtype == DType::F32 || (index == 2 && type.dtype == DType::BF16)
                     : rounds == is_float(type.dtype),
           "element types that it does not take");
    const Expr block = floor_div(in_[0].shape[1], type.shape[1]);
    insist(
        mod(in_[0].shape[0], type.shape[0]) == 0 && mod(in_[0].shape[1], type.shape[1]) == 0 &&
            (index == 0 || type.shape[1] == 1 || (pack.group > 0 && mod(block, pack.group) == 0)),
        "blocks that are not whole groups");
  }
  insist(pack.bits == 16
             ? pack.group == kGroupOfBFloat16 && !pack.rotates
             : is_integer_width(pack.bits) && is_group(pack.group, rounds || pack.rotates) &&
                   (rounds || !pack.rotates || mod(in_[0].shape[1], pack.group) == 0),
         "attributes that no product takes");
  return {{DType::U8,
           {ceil_div(in_[0].shape[0], rt::Packing::kColumns),
            format_made_by(trace_, operation_).packing.panel_bytes()}}};
}

RuleContext::Types ProductRules::rule(const prim::Dequantize& /*lookup*/) {
  operands(2, 2);
  const QuantizedFormat format = weights_at(0);
  insist(in_[1].dtype == DType::I64, "an index that is not i64");
  return {{DType::F32, joined(in_[1].shape, {format.packing.depth})}};
}

RuleContext::Types ProductRules::rule(const prim::QuantizedMatMul& /*product*/) {
  operands(2, 3);
  const QuantizedFormat format = weights_at(1);
  insist(in_[0].rank() == 2, "no matrix");
  fits_weights(in_[0].shape[1], format);
  Expr columns = format.columns;
  if (in_.size() == 3) {
    insist(in_[2].dtype == DType::I64 && in_[2].rank() == 1, "no vector of ends");
    require(equal(mod(columns, at_least(1, in_[2].shape[0]) * rt::Packing::kColumns), 0));
    columns = floor_div(columns, in_[2].shape[0]);
  }
  return {{format.result_type(), {in_[0].shape[0], columns}}};
}

RuleContext::Types ProductRules::rule(const prim::QuantizedConvolution& convolution) {
  operands(2, 2);
  const QuantizedFormat format = weights_at(1);
  insist(in_[0].rank() > 2 && (in_[0].dtype == DType::U8 || format.packing.bits == 16),
         "no image of runs or of bf16");
  const Expr pixel = in_[0].shape.back();
  fits_weights(product(convolution.kernel) * pixel, format);
  insist(in_[0].dtype == DType::U8
             ? mod(pixel, run_bytes(1, format.packing.group)) == 0
             : in_[0].dtype == DType::BF16 && mod(pixel, kGroupOfBFloat16) == 0,
         "pixels that are not whole groups");
  in_[1] = {in_[0].dtype, joined(convolution.kernel, {pixel, format.columns})};
  const Types types = rule(prim::Convolution{convolution.strides, convolution.padding_before,
                                             convolution.padding_after, convolution.dilations, 1});
  return {{format.result_type(), types[0].shape}};
}

}  // namespace symtrace
