#include "compiler/trace/byte_filters.h"

#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

Tensor padded_to(Tensor x, int axis, int64_t multiple) {
  return pad(x, axis, 0, mod(-x.size(axis), multiple));
}

}  // namespace

FilterLayout::FilterLayout(const prim::ByteConvolution& convolution, Expr image_channels)
    : kernel(convolution.kernel),
      channels(floor_div(image_channels, convolution.groups)),
      filters(convolution.filters),
      is_depthwise(convolution.groups != 1 && channels == 1 && filters == convolution.groups) {
  const bool has_lines = convolution.groups == 1 && convolution.dilations.back() == 1;
  const Expr lines = product(sublist(kernel, 0, -1));
  runs = is_depthwise ? kernel.back() : (has_lines ? lines : product(kernel));
  run_length = is_depthwise ? lines : (has_lines ? kernel.back() * channels : channels);
}

Expr FilterLayout::words() const {
  return runs * ceil_div(run_length, rt::kBytesInWord);
}

bool recomputes_images(const Operation& operation) {
  const auto* branch = operation.as<prim::Branch>();
  return branch != nullptr && branch->condition.symbols().size() == 1 &&
         branch->condition.symbols()[0].name().starts_with(kClippedStem);
}

Tensor as_words(Tensor filters, const FilterLayout& layout) {
  const Tensor runs =
      layout.is_depthwise
          ? permute(reshape(filters, {layout.run_length, layout.runs, layout.filters}), {2, 1, 0})
          : reshape(move_axis(filters, filters.rank() - 1, 0),
                    {layout.filters, layout.runs, layout.run_length});
  return reshape(padded_to(runs, 2, rt::kBytesInWord),
                 {layout.filters, layout.words() * rt::kBytesInWord});
}

Tensor pack_filters(Tensor words) {
  const Shape cut = {ceil_div(words.size(0), FilterLayout::kPanel), FilterLayout::kPanel,
                     floor_div(words.size(1), rt::kBytesInWord), rt::kBytesInWord};
  return transpose(reshape(padded_to(words, 0, FilterLayout::kPanel), cut), 1, 2);
}

Tensor unpack_filters(Tensor panels, const FilterLayout& layout) {
  const Shape padded = {panels.size(0) * FilterLayout::kPanel, layout.runs,
                        ceil_div(layout.run_length, rt::kBytesInWord) * rt::kBytesInWord};
  const Tensor runs = slice(slice(reshape(transpose(panels, 1, 2), padded), 0, 0, layout.filters),
                            2, 0, layout.run_length);
  return reshape(permute(runs, layout.is_depthwise ? Axes{2, 1, 0} : Axes{1, 2, 0}),
                 joined(layout.kernel, {layout.channels, layout.filters}));
}

}  // namespace symtrace
