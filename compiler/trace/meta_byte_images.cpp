// The meta rules of images in bytes.
#include <utility>

#include "compiler/trace/byte_filters.h"
#include "compiler/trace/meta_rules.h"

namespace symtrace {

RuleContext::Types ProductRules::rule(const prim::RoundToBytes& /*rounding*/) {
  operands(2, 2);
  const Shape& shape = in_[0].shape;
  insist(in_[0].dtype == DType::F32 && shape.size() > 2 && shape.back().constant().value_or(0) > 0,
         "no image of f32 with fixed channels");
  same_types({in_[1]}, {{DType::F32, {rt::ByteTable::kRows, shape.back()}}});
  return {{DType::U8, replaced(shape, in_[0].rank() - 1, max(shape.back(), rt::kBytesInWord))},
          {DType::I64, {shape[0]}}};
}

RuleContext::Types ProductRules::rule(const prim::FitToBytes& /*fitting*/) {
  operands(2, 2);
  const Shape& shape = in_[0].shape;
  insist(in_[0].dtype == DType::F32 && shape.size() > 2, "no image of f32");
  same_types({in_[1]}, {{DType::F32, {shape.back()}}});
  return {{DType::U8, shape}, {DType::F32, {shape[0], 2}}};
}

RuleContext::Types ProductRules::rule(const prim::ByteConvolution& convolution) {
  operands(3, 5);
  const Shape image = in_[0].shape;
  const size_t spatial = convolution.kernel.size();
  insist(in_[0].dtype == DType::U8 && spatial >= 1 && spatial <= 3 && image.size() == spatial + 2 &&
             convolution.dilations.size() == spatial,
         "no image of u8 in one to three dimensions");
  for (const Expr size : joined(joined(convolution.kernel, convolution.dilations),
                                {convolution.groups, convolution.filters, image.back()})) {
    insist(size.constant().value_or(0) > 0, "filters whose sizes are not fixed");
  }
  const FilterLayout layout(convolution, image.back());
  insist(layout.is_depthwise
             ? spatial < 3
             : convolution.groups == 1 ||
                   mod(layout.filters, convolution.groups * FilterLayout::kPanel) == 0,
         "groups that neither fill whole panels nor are the channels of a flat image");
  insist(*layout.words().constant() * rt::kBytesInWord <= rt::kMostByteDepth,
         "sums too long for 32 bits");

  const Types given = std::exchange(
      in_, {in_[0], {DType::U8, joined(layout.kernel, {layout.channels, layout.filters})}});
  const Shape shape = rule(convolution.geometry())[0].shape;
  in_ = given;
  const Types wanted = {{DType::I8,
                         {ceil_div(layout.filters, FilterLayout::kPanel), layout.words(),
                          FilterLayout::kPanel, rt::kBytesInWord}},
                        {DType::F32, {image[0], image.back()}},
                        {DType::F32, {rt::ByteTable::kRows, layout.filters}},
                        {DType::U8, shape}};
  same_types(sublist(in_, 1), sublist(wanted, 0, static_cast<int>(in_.size()) - 1));
  return in_.size() == 3 ? Types{{DType::I32, shape}}
                         : Types{{DType::U8, shape}, {DType::I64, {shape[0]}}};
}

}  // namespace symtrace
