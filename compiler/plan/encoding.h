// How the bytes of a weight are laid out for the kernels that read it.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

struct Encoding {
  enum class Layout : uint8_t {
    Plain,     // any strides, in the operation's own type
    Panels,    // a matrix as [ceil(columns / width), depth, width], padded with zeros
    Winograd,  // 3 by 3 filters transformed for tiles of `tile`, and then in panels
  };

  Layout layout = Layout::Plain;
  DType element = DType::F32;
  int64_t width = 0;
  int tile = 0;

  static Encoding panels(DType element);
  static Encoding winograd(int tile);

  bool is_plain() const { return layout == Layout::Plain; }
  /// Whether each column has an f32 factor, which the product's epilogue applies.
  bool has_scales() const { return !is_plain() && element == DType::I8; }
  bool operator==(const Encoding&) const = default;
};

/// "plain", "i8 panels(n=16), scaled by column"
std::string to_string(const Encoding& encoding);

/// A weight as the trace sees it once it is encoded. Constant folding computes what is stored, and
/// a Gather of `values` reads rows back, so a tied embedding is stored once.
struct Encoded {
  Tensor values;
  std::optional<Tensor> scales;
};

/// `weights` are a product's right factor, or a convolution's filters.
Encoded encode(Tensor weights, const Encoding& encoding);

struct StoredWeight {
  Value buffer{};
  Encoding encoding;
};

/// What lies behind the second operand of a product or a convolution, unless that is plain.
std::optional<StoredWeight> stored_weight(const Trace& trace, const Operation& operation);

}  // namespace symtrace
