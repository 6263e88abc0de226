// What ONNX's attention operators and those of ONNX Runtime share.
#pragma once

#include "compiler/frontend/onnx/node.h"

namespace symtrace::from_onnx {

/// Between [batch, length, heads * width] and [batch, heads, length, width].
Tensor split_heads(Tensor x, Expr heads);
Tensor joined_heads(Tensor x);

/// Turns pairs of the first 2 * n elements of each head. The tables are [batch or 1, length, n].
Tensor rotated(Tensor heads, Tensor cosines, Tensor sines, bool is_interleaved);
/// The rows of a table [positions, n or more] for `positions` [batch or 1, length].
Tensor angles_at(Tensor table, Tensor positions, Expr count);

struct Attending {
  /// In heads. The keys and values may have fewer.
  Tensor query;
  Tensor key;
  Tensor value;
  /// 0 stands for the usual one, and for no cap.
  double scale = 0;
  double cap = 0;
  /// Whether query i sees the keys up to i.
  bool is_causal = false;
  /// These broadcast against the scores.
  std::optional<Tensor> visible;
  std::optional<Tensor> bias;

  void show_only(Tensor condition) { visible = visible ? *visible & condition : condition; }
  void add_bias(Tensor more) { bias = bias ? *bias + widen(more) : widen(more); }
  Tensor query_positions() const { return positions_along(query, 2); }
  Tensor key_positions() const { return iota(*key.builder, key.size(2)); }
  /// Query i sees the keys up to i + `offset`.
  void hide_later_keys(Expr offset);

  /// The scores, once they are capped, once they are masked, and the weights.
  Tensors stages() const;
  Tensor result() const;
};

}  // namespace symtrace::from_onnx
