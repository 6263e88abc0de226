#include <cmath>

#include "compiler/passes/passes.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

bool is_map(Tensor x, Function function) {
  return x.from<prim::Map>() != nullptr && x.from<prim::Map>()->function == function;
}

/// Looks through a reshape that only regroups the batch.
Tensor without_regrouping(Tensor x) {
  const bool regroups = x.from<prim::Reshape>() != nullptr && x.rank() > 2 &&
                        x.operand().rank() > 2 &&
                        sublist(x.shape(), -2) == sublist(x.operand().shape(), -2);
  return regroups ? x.operand() : x;
}

/// The softmax, if `x` is one that gives zeros for a row of minus infinities, as PyTorch writes it
/// when it decomposes attention: where(~(scores == -inf).logical_not().any(-1), 0, softmax). For
/// ONNX it writes where(isnan(softmax), 0, softmax).
std::optional<Tensor> guarded_softmax(Tensor x) {
  const auto is_filled = [](Tensor y, double number) {
    return filler_of(y) && filler_of(y)->number() == number;
  };
  if (!is_map(x, Function::Where) || !is_filled(x.operand(1), 0) ||
      x.operand(2).from<prim::Softmax>() == nullptr) {
    return std::nullopt;
  }
  if (is_map(x.operand(), Function::NotEqual) && x.operand().operand(0) == x.operand(2) &&
      x.operand().operand(1) == x.operand(2)) {
    return x.operand(2);
  }
  const Tensor none =
      x.operand().from<prim::Broadcast>() != nullptr ? x.operand().operand() : x.operand();
  if (!is_map(none, Function::BitNot) || !is_map(none.operand(), Function::Less) ||
      !is_filled(none.operand().operand(0), 0)) {
    return std::nullopt;
  }
  const Tensor any = none.operand().operand(1);
  if (any.from<prim::Reduce>() == nullptr ||
      *any.from<prim::Reduce>() != prim::Reduce{Combiner::Max, {x.rank() - 1}}) {
    return std::nullopt;
  }
  const Tensor counted = any.operand();
  if (!is_map(counted, Function::Where) || !is_filled(counted.operand(1), 1) ||
      !is_filled(counted.operand(2), 0) || !is_map(counted.operand(), Function::BitNot)) {
    return std::nullopt;
  }
  const Tensor hidden = counted.operand().operand();
  return is_map(hidden, Function::Equal) && hidden.operand(0) == x.operand(2).operand() &&
                 is_filled(hidden.operand(1), -INFINITY)
             ? std::optional(x.operand(2))
             : std::nullopt;
}

/// query @ key * scale + mask
struct Scores {
  Tensor product;
  Expr scale = Expr::real(1);
  std::optional<Tensor> mask;
  /// Whether some are replaced by minus infinity, which the mask then holds there.
  bool are_replaced = false;
};

struct Scaled {
  Tensor inner;
  Expr scale = Expr::real(1);
};

/// `x` as a tensor times a number other than 0, if it is that.
std::optional<Scaled> as_scaled(Tensor x) {
  const bool divides = is_map(x, Function::Divide);
  const bool multiplies = is_map(x, Function::Multiply);
  const size_t side = multiplies && filler_of(x.operand(0)) ? 0 : 1;
  const std::optional<Expr> factor =
      divides || multiplies ? filler_of(x.operand(side)) : std::nullopt;
  if (!factor || factor->number() == 0) {
    return std::nullopt;
  }
  return Scaled{x.operand(1 - side), divides ? true_div(1, *factor) : *factor};
}

/// What `x` is the transpose of. An exporter may join the batch's axes around that.
Tensor untransposed(Tensor x) {
  const Tensor inner = without_regrouping(x);
  const auto swapping_last = [](int rank) {
    return prim::Permute{joined(axis_range(0, rank - 2), {rank - 1, rank - 2})};
  };
  const auto* order = inner.from<prim::Permute>();
  return order != nullptr && *order == swapping_last(inner.rank())
             ? inner.operand()
             : emit_simplified(*x.builder, swapping_last(x.rank()), {x});
}

std::optional<Scores> scores_in(Tensor x, int depth = 4) {
  x = without_regrouping(x);
  if (x.from<prim::MatMul>() != nullptr) {
    return Scores{x};
  }
  if (depth == 0 || x.from<prim::Map>() == nullptr) {
    return std::nullopt;
  }
  const auto masked = [&](Tensor inner, Tensor mask) {
    std::optional<Scores> scores = scores_in(inner, depth - 1);
    if (scores) {
      scores->mask = scores->mask ? reshape(*scores->mask, mask.shape()) + mask : mask;
    }
    return scores;
  };
  if (is_map(x, Function::Add)) {
    const std::optional<Scores> first = masked(x.operand(0), x.operand(1));
    return first ? first : masked(x.operand(1), x.operand(0));
  }
  for (const size_t side : {1, 2}) {
    if (is_map(x, Function::Where) &&
        filler_of(x.operand(side)).value_or(0).number() == -INFINITY) {
      std::optional<Scores> scores = scores_in(x.operand(3 - side), depth - 1);
      if (scores) {
        const Tensor added = scores->mask ? reshape(*scores->mask, x.shape())
                                          : fill(*x.builder, 0, x.dtype(), x.shape());
        scores->mask =
            where(x.operand(0), side == 1 ? x.operand(1) : added, side == 1 ? added : x.operand(2));
        scores->are_replaced = true;
      }
      return scores;
    }
  }
  const std::optional<Scaled> scaled = as_scaled(x);
  std::optional<Scores> scores = scaled ? scores_in(scaled->inner, depth - 1) : std::nullopt;
  if (!scores || scores->mask) {
    return std::nullopt;
  }
  scores->scale = scores->scale * scaled->scale;
  return scores;
}

std::optional<Tensor> recognize(Builder& builder, const Operation& operation,
                                const Tensors& operands) {
  if (!operation.is<prim::MatMul>() || operands[0].rank() < 3 ||
      operands[0].dtype() != DType::F32) {
    return std::nullopt;
  }
  const std::optional<Tensor> guarded = guarded_softmax(without_regrouping(operands[0]));
  const Tensor weights = guarded.value_or(without_regrouping(operands[0]));
  const auto* softmax = weights.from<prim::Softmax>();
  const std::optional<Scores> scores = softmax != nullptr && softmax->axis == weights.rank() - 1
                                           ? scores_in(weights.operand())
                                           : std::nullopt;
  if (!scores || scores->product.operand().dtype() != DType::F32 ||
      !scores->product.operand().size(-1).is_static() || !operands[1].size(-1).is_static()) {
    return std::nullopt;
  }
  // Every kernel takes such heads, and drops a hidden score. The decomposition would add to it.
  constexpr int64_t kWidestAlwaysClaimed = 128;
  if (scores->are_replaced &&
      !builder.proves(less_equal(max(scores->product.operand().size(-1), operands[1].size(-1)),
                                 kWidestAlwaysClaimed))) {
    return std::nullopt;
  }
  const Shape batch = sublist(weights.shape(), 0, -2);
  const auto by_head = [&](Tensor x) {
    return emit_simplified(builder,
                           prim::Reshape{joined({product(sublist(batch, 0, -1)), batch.back()},
                                                sublist(x.shape(), -2))},
                           {x});
  };
  const auto factor = [&](size_t index) {
    const Tensor x = scores->product.operand(index);
    return as_scaled(x).value_or(Scaled{x});
  };
  const Scaled query = factor(0);
  const Scaled key = factor(1);
  Tensors all = {by_head(query.inner), by_head(untransposed(key.inner)), by_head(operands[1])};
  if (scores->mask) {
    all.push_back(by_head(*scores->mask));
  }
  const prim::Attention attention{.scale = scores->scale * query.scale * key.scale,
                                  .plain_softmax = !guarded};
  const Tensor result = transpose(builder.emit(attention, all), 1, 2);
  return reshape(result,
                 replaced(operands[0].shape(), operands[0].rank() - 1, operands[1].size(-1)));
}

}  // namespace

Trace recognize_attention(const Trace& trace) {
  bool has_softmax = false;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    has_softmax = has_softmax || operation.is<prim::Softmax>();
  });
  return has_softmax ? rewrite(simplify(trace), "recognize attention", recognize) : trace;
}

}  // namespace symtrace
