// Makes a ByteConvolution of a Convolution whose filters have become whole numbers.
#pragma once

#include "compiler/trace/byte_filters.h"

namespace symtrace {

/// Why filters of [kernel..., channels of a group, filters] cannot be those of one, if they cannot.
std::string objection_to_bytes(const prim::Convolution& geometry, const Shape& filters);

/// Narrow groups are merged until they fill panels, and few channels are padded to a word. Both
/// add weights of zero.
class ByteLayer {
 public:
  /// `filters` may have any type. They must be whole numbers before `sums` packs them.
  ByteLayer(const prim::Convolution& geometry, Tensor filters, bool has_small_sums);

  /// For each filter of floats, the largest of those that `has_small_sums` bounds.
  Tensor largest_sums() const;
  /// Of an image of u8 with its channels last. `zero` is its byte for zero, as f32, and can be
  /// broadcast to [batch, channels].
  Tensor sums(Tensor image, Tensor zero) const;

 private:
  prim::ByteConvolution convolution_;
  /// [filters, depth], in the order in which they are summed.
  Tensor words_;
  Expr runs_;
};

/// Whether a Resample of an image with its channels last could take bytes, and would gain by it.
bool is_pooled_in_bytes(const Trace& trace, const Operation& resample);

/// Adds channels of zeros to an image of fewer than four, as RoundToBytes does.
Tensor with_whole_words(Tensor image);

/// f32[ByteTable::kRows, channels], from rows that can be broadcast. Those left out bound nothing,
/// and add nothing.
Tensor byte_table(Expr channels, Tensors rows);

}  // namespace symtrace
