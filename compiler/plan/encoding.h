// How the bytes of a weight are laid out for the kernels that read it.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

struct Encoding {
  enum class Layout : uint8_t {
    Plain,     // any strides, in the operation's own type
    Panels,    // a matrix as [ceil(columns / width), depth, width], padded with zeros
    Winograd,  // 3 by 3 filters transformed for tiles of `tile`, and then in panels
    Words,     // panels of 32-bit words that each hold a few of a column's weights, as in a Packing
  };

  Layout layout = Layout::Plain;
  DType element = DType::F32;
  int64_t width = 0;
  int tile = 0;
  /// Of a weight in a word.
  int bits = 0;

  static Encoding panels(DType element);
  static Encoding winograd(int tile);
  static Encoding words(int bits);

  bool is_plain() const { return layout == Layout::Plain; }
  bool operator==(const Encoding&) const = default;
};

/// "plain", "f32 panels(n=16)", "i8 panels(n=16, k=4)"
std::string to_string(const Encoding& encoding);

/// `weights` are a product's right factor, or a convolution's filters, and the encoding is in their
/// own type. Constant folding computes what is stored, and a Gather of the result reads rows back,
/// so a tied embedding is stored once.
Tensor encode(Tensor weights, const Encoding& encoding);

struct StoredWeight {
  Value buffer{};
  Encoding encoding;
};

/// What lies behind the second operand of a product or a convolution, unless that is plain.
std::optional<StoredWeight> stored_weight(const Trace& trace, const Operation& operation);

}  // namespace symtrace
