#include "compiler/passes/byte_layers.h"

#include <cmath>
#include <numeric>

#include "compiler/passes/passes.h"
#include "compiler/trace/tensor_ops.h"
#include "runtime/common/sizes.h"

namespace symtrace {
namespace {

bool has_filter_for_each_channel(const prim::Convolution& geometry, const Shape& filters) {
  return geometry.groups != 1 && sublist(filters, -2) == Shape{1, geometry.groups};
}

/// How many groups become one.
int64_t groups_together(const prim::Convolution& geometry, const Shape& filters) {
  const int64_t groups = geometry.groups.constant().value();
  if (groups == 1 || has_filter_for_each_channel(geometry, filters)) {
    return 1;
  }
  const int64_t fewest =
      FilterLayout::kPanel / std::gcd(*filters.back().constant() / groups, FilterLayout::kPanel);
  return groups % fewest == 0 ? fewest : groups;
}

Tensor with_groups_merged(Tensor filters, Expr groups, int64_t together) {
  Builder& builder = *filters.builder;
  const Shape shape = filters.shape();
  const Tensor apart =
      reshape(filters, {product(sublist(shape, 0, -2)), 1, filters.size(-2),
                        floor_div(groups, together), together, floor_div(shape.back(), groups)});
  const Tensor is_own =
      equals(iota_along(builder, together, 1, 6), iota_along(builder, together, 4, 6));
  return reshape(where(is_own, apart, 0),
                 replaced(shape, filters.rank() - 2, filters.size(-2) * together));
}

}  // namespace

std::string objection_to_bytes(const prim::Convolution& geometry, const Shape& filters) {
  const Shape sizes = joined(joined(filters, geometry.dilations), {geometry.groups});
  if (filters.size() < 3 || filters.size() > 5 ||
      !std::ranges::all_of(sizes, [](Expr size) { return size.constant().value_or(0) > 0; })) {
    return "a convolution of bytes has fixed filters of one to three dimensions";
  }
  if (has_filter_for_each_channel(geometry, filters) && filters.size() == 5) {
    return "a depthwise convolution of bytes has one or two dimensions";
  }
  const int64_t together = groups_together(geometry, filters);
  const int64_t channels = *filters[filters.size() - 2].constant();
  if (together > FilterLayout::kPanel ||
      (geometry.groups != 1 && *geometry.groups.constant() * channels < rt::kBytesInWord)) {
    return "its groups do not fill whole panels";
  }
  const int64_t padded = rt::round_up(channels * together, rt::kBytesInWord);
  return *product(sublist(filters, 0, -2)).constant() * padded > rt::kMostByteDepth
             ? "its sums are too long for 32 bits"
             : "";
}

ByteLayer::ByteLayer(const prim::Convolution& geometry, Tensor filters, bool has_small_sums) {
  const int64_t together = groups_together(geometry, filters.shape());
  const int channel_axis = filters.rank() - 2;
  convolution_ = {sublist(filters.shape(), 0, -2),
                  geometry.strides,
                  geometry.padding_before,
                  geometry.padding_after,
                  geometry.dilations,
                  floor_div(geometry.groups, together),
                  filters.size(-1),
                  has_small_sums};
  if (together > 1) {
    filters = with_groups_merged(filters, geometry.groups, together);
  } else if (geometry.groups == 1) {
    filters = pad(filters, channel_axis, 0, max(rt::kBytesInWord - filters.size(channel_axis), 0));
  }
  const FilterLayout layout(convolution_, filters.size(channel_axis) * convolution_.groups);
  words_ = as_words(filters, layout);
  runs_ = layout.runs;
}

Tensor ByteLayer::largest_sums() const {
  const Expr filters = words_.size(0);
  const Expr length = floor_div(words_.size(1), runs_);
  const Expr twos = ceil_div(length, 2 * rt::kBytesInWord);
  const Tensor padded =
      pad(reshape(words_, {filters, runs_, length}), 2, 0, twos * 2 * rt::kBytesInWord - length);
  const Tensor fours = reshape(padded, {filters, runs_ * twos, 2, 2, 2});
  const Tensor either_way = (sum(abs(fours), {2, 4}) + abs(sum(fours, {2, 4}))) / 2;
  return reshape(reduce(either_way, Combiner::Max, {1, 2, 3, 4}), {filters});
}

Tensor ByteLayer::sums(Tensor image, Tensor zero) const {
  const Tensor border = zero.size(-1) == 1 ? zero : with_whole_words(zero);
  return image.builder->emit(convolution_, {image, pack_filters(convert(words_, DType::I8)),
                                            broadcast_to(border, {image.size(0), image.size(-1)})});
}

bool is_pooled_in_bytes(const Trace& trace, const Operation& resample) {
  const auto& [axis, how] = *resample.as<prim::Resample>();
  const Shape& image = trace.type(resample.operands[0]).shape;
  return how != Combiner::Sum && axis > 0 && axis + resample.operands.size() - 1 < image.size() &&
         image.back().constant().value_or(0) >= rt::kLeastResampledBytes;
}

Tensor with_whole_words(Tensor image) {
  return pad(image, image.rank() - 1, 0, max(rt::kBytesInWord - image.size(-1), 0));
}

Tensor byte_table(Expr channels, Tensors rows) {
  Builder& builder = *rows.at(0).builder;
  const double defaults[rt::ByteTable::kRows] = {1, 0, -INFINITY, INFINITY, 0};
  while (rows.size() < rt::ByteTable::kRows) {
    rows.push_back(fill(builder, Expr::real(defaults[rows.size()]), DType::F32));
  }
  for (Tensor& row : rows) {
    row = broadcast_to(reshape(row, {1, row.count()}), {1, channels});
  }
  return concat(rows, 0);
}

}  // namespace symtrace
