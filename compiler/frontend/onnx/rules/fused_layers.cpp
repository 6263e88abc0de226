// The attention layers that ONNX Runtime's optimiser and its builder of decoders write.
#include "compiler/frontend/onnx/rules.h"
#include "compiler/frontend/onnx/rules/heads.h"

namespace symtrace::from_onnx {
namespace {

/// A padding mask is each sequence's length, or its end and then its start, or has a flag for each
/// key.
Tensor unpadded(const Attending& attending, Tensor mask) {
  const Expr batch = attending.query.size(0);
  if (mask.rank() == 2 || mask.rank() == 3) {
    return reshape(mask > 0, {mask.size(0), 1, mask.rank() == 3 ? mask.size(1) : 1, mask.size(-1)});
  }
  if (mask.rank() != 1) {
    throw Unsupported("a mask of {} is not supported", counted(mask.rank(), "dimension"));
  }
  const auto bound = [&](int which) {
    return padded_to_rank(as_index(slice(mask, 0, which * batch, batch)), 4);
  };
  const Tensor keys = attending.key_positions();
  if (mask.builder->facts().proves_equal(mask.size(0), 2 * batch)) {
    return (keys < bound(0)) & (keys >= bound(1));
  }
  mask.builder->require(equal(mask.size(0), batch));
  return keys < bound(0);
}

/// These operators lower a padded score by a given amount, and do not hide it.
void apply_masks(Node& node, Attending& attending, size_t padding, std::optional<size_t> bias) {
  const double lowered = node.real("mask_filter_value", -10000);
  attending.scale = node.real("scale", 0);
  if (node.has(padding)) {
    attending.add_bias(where(unpadded(attending, node.tensor(padding)),
                             fill(node.builder(), 0, DType::F32), lowered));
  }
  if (bias && node.has(*bias)) {
    const Tensor scores =
        fill(node.builder(), 0, DType::B8, replaced(attending.query.shape(), 3, 1));
    attending.add_bias(aligned({node.tensor(*bias), scores})[0]);
  }
  if (node.flag("unidirectional")) {
    attending.hide_later_keys(attending.key.size(2) - attending.query.size(2));
  }
}

/// `project` gives the columns of the input's product from one place on, without their bias.
Wires self_attention(Node& node, const std::function<Tensor(Expr first, Expr count)>& project,
                     size_t mask, size_t past, std::optional<size_t> bias) {
  if (node.flag("do_rotary") || node.flag("past_present_share_buffer")) {
    throw Unsupported("do_rotary and past_present_share_buffer are not supported");
  }
  node.ignore("rotary_embedding_dim");
  const Shape widths = node.has("qkv_hidden_sizes")
                           ? node.integers("qkv_hidden_sizes", 3, std::nullopt)
                           : Shape(3, floor_div(node.tensor(1).size(1), 3));
  Tensors parts;
  Expr first = 0;
  for (const Expr width : widths) {
    const Tensor product = project(first, width);
    parts.push_back(split_heads(
        node.has(2) ? binary("add", product, slice(node.tensor(2), 0, first, width)) : product,
        node.positive("num_heads")));
    if (node.has(past) && parts.size() > 1) {
      parts.back() = concat({pick(node.tensor(past), 0, parts.size() - 2), parts.back()}, 2);
    }
    first = first + width;
  }
  Attending attending{parts[0], parts[1], parts[2]};
  apply_masks(node, attending, mask, bias);
  return {
      joined_heads(attending.result()),
      node.is_used(1) ? concat({insert_axis(parts[1], 0), insert_axis(parts[2], 0)}, 0) : Wire()};
}

Wires multi_head_attention(Node& node) {
  if (node.tensor().rank() != 3 || !node.has(2)) {
    throw Unsupported("queries, keys and values that are packed together are not supported");
  }
  Tensors parts;
  Expr first = 0;
  for (size_t input = 0; input < 3; ++input) {
    Tensor x = node.tensor(input);
    if (x.rank() == 3) {  // keys and values that are in heads already have their bias
      x = node.has(3) ? binary("add", x, slice(node.tensor(3), 0, first, x.size(2))) : x;
      first = first + x.size(2);
      x = split_heads(x, node.positive("num_heads"));
    }
    parts.push_back(input > 0 && node.has(5 + input) ? concat({node.tensor(5 + input), x}, 2)
                                                     : ranked(x, 4));
  }
  Attending attending{parts[0], parts[1], parts[2]};
  apply_masks(node, attending, 4, 5);
  return {joined_heads(attending.result()), attending.key, attending.value};
}

/// Each sequence's cache up to its `start`, then what is new, and then zeros.
Tensor appended(Node& node, size_t cache, Tensor fresh, Tensor start, Expr length) {
  const Tensor place = iota_along(node.builder(), length, 2, 4);
  const Tensor offset = place - start;
  const Tensor taken =
      gather(fresh, 0,
             {remove_axes(positions_along(fresh, 0), {3}),
              remove_axes(positions_along(fresh, 1), {3}), remove_axes(maximum(offset, 0), {3})});
  const Tensor result = where(offset < fresh.size(2), taken, 0);
  if (!node.has(cache)) {
    return result;
  }
  const Tensor past = ranked(node.tensor(cache), 4);
  return where(place < start, pad(past, 2, 0, length - past.size(2)), result);
}

Wires grouped_query_attention(Node& node) {
  Builder& builder = node.builder();
  const Expr heads = node.positive("num_heads");
  const Expr key_heads = node.positive("kv_num_heads");
  if (node.integer("smooth_softmax", 0) > 0 || node.flag("qk_output")) {
    throw Unsupported("smooth_softmax and qk_output are not supported");
  }
  const Tensor packed = split_heads(node.tensor(), node.has(1) ? heads : heads + 2 * key_heads);
  Tensors parts = {slice(packed, 1, 0, heads)};
  for (const size_t input : {1, 2}) {
    parts.push_back(node.has(1) ? split_heads(node.tensor(input), key_heads)
                                : slice(packed, 1, heads + (input - 1) * key_heads, key_heads));
  }
  const Expr fresh = packed.size(2);
  const Expr total = node.size(6);
  const Expr past = node.has(3) ? node.tensor(3).size(2) : 0;
  node.require(both(less(0, fresh), less_equal(fresh, total)));
  const Tensor ends = reshape(as_index(node.tensor(5)), {packed.size(0), 1, 1, 1}) + 1;
  expect_within(ends, 0, total, "length of a sequence");
  const Tensor start = where(fill(builder, equal(fresh, total), DType::B8), 0, ends - fresh);
  expect_within(start, 0, past, "number of earlier tokens");
  const Tensor place = start + positions_along(packed, 2);
  const bool is_interleaved = node.flag("rotary_interleaved");
  if (node.flag("do_rotary")) {
    const Tensor rows = node.has(9) ? ranked(node.tensor(9), 2) : remove_axes(place, {1, 3});
    const auto angles = [&](size_t input) {
      return angles_at(node.tensor(input), rows, node.tensor(input).size(-1));
    };
    for (const size_t part : {0, 1}) {
      parts[part] = rotated(parts[part], angles(7), angles(8), is_interleaved);
    }
  }
  const Expr length = builder.simplify(max(total, past));
  Attending attending{parts[0], appended(node, 3, parts[1], start, length),
                      appended(node, 4, parts[2], start, length), node.real("scale", 0),
                      node.real("softcap", 0)};
  attending.show_only((attending.key_positions() <= place) & (attending.key_positions() < ends));
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0) {
    attending.show_only(place - attending.key_positions() < Expr(window));
  }
  if (node.has(10)) {
    attending.add_bias(node.tensor(10));
  }
  return {joined_heads(attending.result()), attending.key, attending.value};
}

}  // namespace

void add_fused_layers(Rules& table) {
  table.add("ms.Attention", [](Node& node) {
    const auto project = [&](Expr first, Expr count) {
      return matrix_product(node.tensor(), slice(node.tensor(1), 1, first, count));
    };
    return self_attention(node, project, 3, 4, 5);
  });
  table.add("ms.QAttention", [](Node& node) {
    const Tensor all = matrix_product(dequantized(node, 0, 3, 6, 0), dequantized(node, 1, 4, 7, 1));
    return self_attention(node, [&](Expr first, Expr count) { return slice(all, 2, first, count); },
                          5, 8, {});
  });
  table.add("ms.MultiHeadAttention", multi_head_attention);
  table.add("ms.GroupQueryAttention", grouped_query_attention);
}

}  // namespace symtrace::from_onnx
