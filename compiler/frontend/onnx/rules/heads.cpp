#include "compiler/frontend/onnx/rules/heads.h"

#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

Tensor for_each_query_head(Tensor x, Tensor query) {
  return repeated(widen(x), 1, floor_div(query.size(1), max(x.size(1), 1)), true);
}

Expr scale_of(const Attending& attending) {
  return attending.scale != 0 ? Expr::real(attending.scale)
                              : true_div(1, sqrt(attending.query.size(3)));
}

}  // namespace

Tensor split_heads(Tensor x, Expr heads) {
  ranked(x, 3);
  return transpose(reshape(x, {x.size(0), x.size(1), heads, floor_div(x.size(2), heads)}), 1, 2);
}

Tensor joined_heads(Tensor x) {
  return reshape(transpose(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Tensor rotated(Tensor heads, Tensor cosines, Tensor sines, bool is_interleaved) {
  const Expr pairs = cosines.size(-1);
  const int axis = is_interleaved ? 4 : 3;
  const Tensor turned = widen(slice(ranked(heads, 4), 3, 0, 2 * pairs));
  const Tensor x = reshape(turned, joined(sublist(heads.shape(), 0, 3),
                                          is_interleaved ? Shape{pairs, 2} : Shape{2, pairs}));
  const auto spread = [&](Tensor table) {
    return insert_axis(insert_axis(widen(ranked(table, 3)), 1), axis);
  };
  const Tensor other = flip(x, axis);
  const Tensor result =
      x * spread(cosines) + where(positions_along(x, axis) < 1, -other, other) * spread(sines);
  const Tensor front = convert(reshape(result, turned.shape()), heads.dtype());
  const Expr rest = heads.size(3) - 2 * pairs;
  return rest == 0 ? front : concat({front, slice(heads, 3, 2 * pairs, rest)}, 3);
}

Tensor angles_at(Tensor table, Tensor positions, Expr count) {
  return gather(slice(ranked(table, 2), 1, 0, count), 0,
                {checked_indices(positions, table.size(0), false)});
}

void Attending::hide_later_keys(Expr offset) {
  if (query.builder->facts().proves_equal(offset, 0)) {
    is_causal = true;
  } else {
    show_only(key_positions() <= query_positions() + offset);
  }
}

Tensors Attending::stages() const {
  const Tensor scores =
      matrix_product(widen(query), transpose(for_each_query_head(key, query), 2, 3)) *
      scale_of(*this);
  const Tensor capped = cap != 0 ? tanh(scores / cap) * cap : scores;
  Tensor masked = bias ? capped + convert(*bias, capped.dtype()) : capped;
  masked = visible ? where(*visible, masked, -INFINITY) : masked;
  masked = is_causal ? where(key_positions() <= query_positions(), masked, -INFINITY) : masked;
  return {scores, capped, masked, safe_softmax(masked, 3)};
}

Tensor Attending::result() const {
  if (cap != 0) {
    return convert(matrix_product(stages()[3], for_each_query_head(value, query)), query.dtype());
  }
  Argument mask = visible ? Argument(*visible) : Argument();
  if (bias) {
    mask = visible ? where(*visible, *bias, -INFINITY) : *bias;
  }
  return invoke_each(*query.builder, "scaled_dot_product_attention",
                     {{"query", query},
                      {"key", key},
                      {"value", convert(value, query.dtype())},
                      {"attn_mask", mask},
                      {"scale", scale_of(*this)},
                      {"is_causal", Expr(is_causal)},
                      {"enable_gqa", Expr(1)}})[0];
}

}  // namespace symtrace::from_onnx
