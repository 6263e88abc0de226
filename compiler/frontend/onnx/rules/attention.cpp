// ONNX's own attention and rotary embedding.
#include "compiler/frontend/onnx/rules.h"
#include "compiler/frontend/onnx/rules/heads.h"

namespace symtrace::from_onnx {
namespace {

void apply_mask(Attending& attending, Tensor mask) {
  const bool is_bool = mask.dtype() == DType::B8;
  const Expr missing = mask.builder->simplify(attending.key.size(2) - mask.size(-1));
  if (mask.builder->proves(less(0, missing))) {
    mask = pad(mask, mask.rank() - 1, 0, missing, is_bool ? 0 : Expr::real(-INFINITY));
  }
  mask = aligned(
      {mask, fill(*mask.builder, 0, DType::B8, replaced(attending.query.shape(), 3, 1))})[0];
  is_bool ? attending.show_only(mask) : attending.add_bias(mask);
}

Wires attend(Node& node) {
  const bool is_flat = node.tensor().rank() == 3;
  const auto in_heads = [&](size_t input, std::string_view heads) {
    node.ignore(heads);  // four dimensions say it themselves
    return is_flat ? split_heads(node.tensor(input), node.positive(heads))
                   : ranked(node.tensor(input), 4);
  };
  Attending attending{in_heads(0, "q_num_heads"), in_heads(1, "kv_num_heads"),
                      in_heads(2, "kv_num_heads"), node.real("scale", 0), node.real("softcap", 0)};
  node.ignore("softmax_precision");  // it always has at least 32 bits
  const Expr past = node.has(4) ? node.tensor(4).size(2) : 0;
  if (node.has(4)) {
    attending.key = concat({node.tensor(4), attending.key}, 2);
    attending.value = concat({node.tensor(5), attending.value}, 2);
  }
  if (node.has(3)) {
    apply_mask(attending, node.tensor(3));
  }
  Tensor place = attending.query_positions() + past;
  if (node.has(6)) {
    const Tensor lengths = padded_to_rank(as_index(ranked(node.tensor(6), 1)), 4);
    attending.show_only(attending.key_positions() < lengths);
    place = place + lengths - attending.query.size(2);
  }
  if (node.flag("is_causal")) {
    node.has(6) ? attending.show_only(attending.key_positions() <= place)
                : attending.hide_later_keys(past);
  }
  if (const int64_t left = node.integer("left_window_size", -1); left >= 0) {
    attending.show_only(place - attending.key_positions() <= Expr(left));
  }
  if (const int64_t right = node.integer("right_window_size", -1); right >= 0) {
    attending.show_only(attending.key_positions() - place <= Expr(right));
  }
  const Tensor result = attending.result();
  const auto stage = static_cast<size_t>(node.integer("qk_matmul_output_mode", 0));
  return {is_flat ? joined_heads(result) : result, attending.key, attending.value,
          node.is_used(3) ? convert(attending.stages().at(stage), result.dtype()) : Wire()};
}

/// `positions` gives the tables' rows, unless they have one for each token.
Tensor rotate(Node& node, size_t tables,
              const std::function<std::optional<Tensor>(Tensor heads)>& positions) {
  const Tensor x = ranked(node.tensor(), 3, 4);
  const int64_t turned = node.integer("rotary_embedding_dim", 0);
  const Expr pairs = turned != 0 ? turned / 2 : node.tensor(tables).size(-1);
  const int64_t given = node.integer("num_heads", 0);
  const Tensor heads =
      x.rank() == 4 ? x : split_heads(x, given != 0 ? given : floor_div(x.size(2), 2 * pairs));
  const std::optional<Tensor> rows = positions(heads);
  const auto angles = [&](size_t input) {
    return rows ? angles_at(node.tensor(input), *rows, pairs)
                : slice(node.tensor(input), 2, 0, pairs);
  };
  const Tensor result =
      rotated(heads, angles(tables), angles(tables + 1), node.flag("interleaved"));
  return x.rank() == 4 ? result : joined_heads(result);
}

}  // namespace

void add_attention(Rules& table) {
  table.add("Attention", attend);
  table.add("RotaryEmbedding", [](Node& node) {
    return rotate(node, 1, [&](Tensor) {
      return node.has(3) ? std::optional(node.tensor(3)) : std::nullopt;
    });
  });
  table.add("ms.RotaryEmbedding", [](Node& node) {
    if (node.real("scale", 1) != 1 || node.flag("is_packed_batching")) {
      throw Unsupported("a scale, or packed batches, are not supported");
    }
    const Tensor given = node.tensor(1);
    return rotate(node, 2, [&](Tensor heads) {  // a lone position is that of the first token
      return given.rank() == 2 ? given
                               : reshape(given, {1, 1}) + iota(node.builder(), heads.size(2));
    });
  });
}

}  // namespace symtrace::from_onnx
