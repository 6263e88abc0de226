// How the filters of a ByteConvolution lie: as i8[panels, words, 16 filters, 4 bytes].
#pragma once

#include "compiler/trace/builder.h"
#include "runtime/common/byte_images.h"

namespace symtrace {

/// A filter is a series of runs, each padded with zeros to whole words. A run is what lies side by
/// side in the image: a line of the kernel, or with groups or a dilation one tap. In a depthwise
/// filter a word holds four lines of one tap instead.
struct FilterLayout {
  static constexpr int64_t kPanel = 16;

  FilterLayout(const prim::ByteConvolution& convolution, Expr image_channels);

  Expr words() const;

  Shape kernel;
  Expr channels;  // of a group
  Expr filters;
  bool is_depthwise;
  Expr runs;
  Expr run_length;
};

/// From [kernel..., channels of a group, filters] to [filters, 4 * words], of any type.
Tensor as_words(Tensor filters, const FilterLayout& layout);
/// From that to panels.
Tensor pack_filters(Tensor words);
/// Undoes both.
Tensor unpack_filters(Tensor panels, const FilterLayout& layout);

/// The stem of the symbols that say whether a call has clipped its images too much.
inline constexpr std::string_view kClippedStem = "has_clipped";
/// Whether it is the branch that then computes them again, in its first region.
bool recomputes_images(const Operation& operation);

}  // namespace symtrace
