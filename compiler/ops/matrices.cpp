// Matrix products and attention.
#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// `torch.matmul`, with the result in the compute type.
Tensor multiply(Tensor a, Tensor b) {
  Builder& builder = *a.builder;
  if (a.rank() == 1 && b.rank() == 1 && is_float(a.dtype())) {  // a reduction has all the threads
    builder.require(equal(a.size(0), b.size(0)));
    return reshape(sum(widen(a) * widen(b), {0}), {});
  }
  if (b.rank() == 1) {
    const Tensor column = multiply(a, insert_axis(b, 1));
    return remove_axes(column, {column.rank() - 1});
  }
  if (b.rank() == 2) {  // one tall product makes better use of the weights than many short ones
    const Expr depth = a.size(-1);
    const Shape rows = sublist(a.shape(), 0, -1);
    return reshape(builder.emit(prim::MatMul{}, {reshape(a, {product(rows), depth}), b}),
                   joined(rows, {b.size(1)}));
  }
  if (a.rank() == 1) {
    const Tensor row = multiply(insert_axis(a, 0), b);
    return remove_axes(row, {row.rank() - 2});
  }
  const Shape left = {a.size(-2), a.size(-1)};
  const Shape right = {b.size(-2), b.size(-1)};
  const Shape batch =
      broadcast_shapes(builder, sublist(a.shape(), 0, -2), sublist(b.shape(), 0, -2));
  a = broadcast_to(a, joined(batch, left));
  return builder.emit(prim::MatMul{}, {a, broadcast_to(b, joined(batch, right))});
}

Argument product_of(Invocation& call) {
  const Tensor a = call.tensor();
  return convert(multiply(a, call.tensor("other|mat2|vec|tensor")), a.dtype());
}

Argument linear(Invocation& call) {
  const Tensor weight = call.tensor("weight");
  Tensor result = multiply(call.tensor(), weight.rank() == 2 ? transpose(weight, 0, 1) : weight);
  if (const auto bias = call.optional_tensor("bias")) {
    result = result + widen(*bias);
  }
  return convert(result, weight.dtype());
}

/// beta * self + alpha * product
Tensor scaled_and_added(Invocation& call, Tensor product, DType dtype) {
  Tensor result = product * call.scalar("alpha", 1);
  const Tensor addend = broadcast_to(convert(call.tensor(), product.dtype()), result.shape());
  if (const Expr beta = call.scalar("beta", 1);
      beta.number() != 0) {  // with 0, not even NaN counts
    const Tensor ignores = fill(call.builder(), equal(beta, 0), DType::B8);
    result = result + (beta.is_static() ? addend : where(ignores, 0, addend)) * beta;
  }
  return convert(result, dtype);
}

Argument accumulate_product(Invocation& call, bool sums_batch) {
  const Tensor a = call.tensor("mat1|batch1|mat");
  Tensor result = multiply(a, call.tensor("mat2|batch2|vec"));
  return scaled_and_added(call, sums_batch ? remove_axes(sum(result, {0}), {0}) : result,
                          a.dtype());
}

/// Each group's columns are padded to whole panels, so that a tuned kernel can take them packed.
Argument grouped_product(Invocation& call) {
  constexpr int64_t kColumnsAtOnce = 16;
  const Tensor x = call.tensor();
  const Tensor weights = call.tensor("weight|mat2");
  if (!call.has("offs")) {
    return convert(multiply(x, weights), x.dtype());
  }
  if (x.rank() != 2 || weights.rank() != 3) {
    throw Unsupported("only the rows of a matrix can be grouped");
  }
  const Tensor ends = as_index(call.tensor("offs"));
  call.builder().require(equal(ends.size(0), weights.size(0)));
  expect_within(ends, 0, x.size(0), "end of a group");
  expect_within(slice(pad(ends, 0, 1, 0), 0, 0, ends.size(0)) <= ends, 1, 1,
                "the ends of the groups are not in order");
  const Expr columns = weights.size(2);
  const Tensor padded =
      transpose(pad(weights, 2, 0, columns.is_static() ? mod(-columns, kColumnsAtOnce) : 0), 0, 1);
  const Tensor right = reshape(padded, {padded.size(0), padded.size(1) * padded.size(2)});
  return convert(slice(call.builder().emit(prim::GroupedMatMul{}, {x, right, ends}), 1, 0, columns),
                 x.dtype());
}

Argument attention(Invocation& call) {
  Builder& builder = call.builder();

  const bool grouped = call.flag("enable_gqa");
  Tensors operands = {call.tensor("query"), call.tensor("key"), call.tensor("value")};
  Shape leading;
  for (const Tensor operand : operands) {
    Shape own = sublist(as_vector_if_scalar(operand).shape(), 0, std::max(operand.rank() - 2, 0));
    if (grouped) {
      own.at(own.size() - 1) = operands[0].size(-3);
    }
    leading = broadcast_shapes(builder, leading, own);
  }
  const Shape result_shape = joined(leading, {operands[0].size(-2), operands[2].size(-1)});
  if (const auto mask = call.optional_tensor("attn_mask")) {
    operands.push_back(
        broadcast_to(*mask, joined(leading, {operands[0].size(-2), operands[1].size(-2)})));
  }
  const Shape batch = leading.empty() ? leading : sublist(leading, 0, -1);
  for (Tensor& operand : operands) {
    const Shape matrix = {operand.size(-2), operand.size(-1)};
    const Expr heads = grouped ? operand.size(-3) : (leading.empty() ? 1 : leading.back());
    const Shape rest = joined({heads}, matrix);
    operand = reshape(broadcast_to(operand, joined(batch, rest)), joined({product(batch)}, rest));
  }
  const Expr scale = call.scalar("scale", true_div(1, sqrt(operands[0].size(3))));
  const prim::Attention primitive{to_real(scale), call.flag("is_causal")};
  if (const Expr dropped = call.scalar("dropout_p", 0); dropped.number() != 0) {
    // Attending to the rows of an identity matrix gives the weights themselves.
    const Tensor values = invoke(
        "repeat_interleave", operands[2],
        {{"repeats", floor_div(operands[0].size(1), operands[2].size(1))}, {"dim", Expr(1)}});
    const Tensor identity = equals(positions_along(operands[2], 2), iota(builder, values.size(2)));
    operands[2] = broadcast_to(convert(identity, values.dtype()),
                               replaced(operands[2].shape(), 3, values.size(2)));
    const Tensor weights =
        invoke("dropout", transpose(builder.emit(primitive, operands), 1, 2), {{"p", dropped}});
    return reshape(convert(multiply(weights, values), values.dtype()), result_shape);
  }
  const Tensor result = builder.emit(primitive, operands);
  return reshape(transpose(result, 1, 2), result_shape);
}

Argument attention_with_totals(Invocation& call) {
  const Tensor query = call.tensor("query");
  call.add("enable_gqa", Number{1, true});
  // The second result is log(sum(exp(scores))), which is dead outside the backward pass.
  const Tensor key =
      invoke("repeat_interleave", widen(call.tensor("key")),
             {{"repeats", floor_div(query.size(1), call.tensor("key").size(1))}, {"dim", Expr(1)}});
  Tensor scores = multiply(widen(query), transpose(key, 2, 3)) *
                  call.scalar("scale", true_div(1, sqrt(query.size(3))));
  scores =
      call.has("attn_mask") ? scores + convert(call.tensor("attn_mask"), scores.dtype()) : scores;
  scores = call.flag("is_causal")
               ? where(positions_along(scores, 3) <= positions_along(scores, 2), scores, -INFINITY)
               : scores;
  const Tensor total = invoke("logsumexp", scores, {{"dim", Expr(3)}});
  return Arguments{attention(call), where(equals(total, -INFINITY), 0, total)};
}

/// The later results of these serve only the backward pass, and are laid out as each kernel likes.
Argument attention_on_cuda(Invocation& call) {
  call.ignore("compute_log_sumexp return_debug_mask");
  call.add("enable_gqa", Number{1, true});
  if (call.has("attn_bias")) {
    call.add("attn_mask", call.tensor("attn_bias"));
  }
  return Arguments{attention(call)};
}

}  // namespace

void add_matrices(Registry& registry) {
  registry.add("matmul linalg_matmul mm bmm mv dot vdot", product_of);
  registry.add("linear", linear);
  registry.add("addmm addmv baddbmm",
               [](Invocation& call) { return accumulate_product(call, false); });
  registry.add("addbmm", [](Invocation& call) { return accumulate_product(call, true); });
  registry.add("addr", [](Invocation& call) {
    const Tensors all = in_common_type({call.tensor(), call.tensor("vec1"), call.tensor("vec2")});
    return scaled_and_added(call, insert_axis(widen(all[1]), 1) * widen(all[2]), all[0].dtype());
  });
  registry.add("_grouped_mm transformers.grouped_mm_fallback", grouped_product);
  registry.add("outer ger", [](Invocation& call) {
    const DType dtype = promote(call.tensor().dtype(), call.tensor("vec2").dtype());
    const Tensor column = insert_axis(as_operand(call.builder(), call["self"], dtype), 1);
    return convert(column * as_operand(call.builder(), call["vec2"], dtype), dtype);
  });
  registry.add("scaled_dot_product_attention", attention);
  registry.add("_scaled_dot_product_flash_attention_for_cpu", attention_with_totals);
  registry.add("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
               attention_on_cuda);
  registry.add("_scaled_dot_product_flash_attention", [](Invocation& call) {
    if (call.flag("is_causal")) {  // otherwise this kernel aligns its mask with the last key
      call.builder().require(equal(call.tensor("query").size(-2), call.tensor("key").size(-2)));
    }
    return attention_on_cuda(call);
  });
}

}  // namespace symtrace
