// Distances and similarities between vectors.
#include "compiler/ops/formulas.h"
#include "compiler/ops/regions.h"

namespace symtrace {
namespace {

Tensor distance(Tensor a, Tensor b, double order) {
  const Tensor difference = widen(a) - widen(b);
  const int last = difference.rank() - 1;
  // Vectors with no elements are at distance 0, also by the greatest difference.
  const Tensor norm = order == INFINITY ? maximum(reduce(abs(difference), Combiner::Max, {last}), 0)
                                        : vector_norm(difference, {last}, order);
  return convert(remove_axes(norm, {last}), a.dtype());
}

/// |a|^2 - 2 a.b + |b|^2, which loses digits for points that are close.
Tensor distances_by_product(Tensor a, Tensor b) {
  const Tensor columns = transpose(widen(b), b.rank() - 2, b.rank() - 1);
  const Tensor squares = invoke("matmul", widen(a), {{"other", columns}}) * -2 +
                         sum(widen(a) * widen(a), {a.rank() - 1}) +
                         sum(columns * columns, {b.rank() - 2});
  return convert(sqrt(maximum(squares, 0)), a.dtype());
}

/// It uses a product exactly where PyTorch does.
Argument all_distances(Invocation& call) {
  enum Mode : uint8_t { ProductIfLarge, Product };
  constexpr int kMostWithoutProduct = 25;
  const Tensor a = call.tensor("x1");
  const Tensor b = call.tensor("x2");
  const double order = constant(call, "p", 2);
  const int64_t mode = call.integer("compute_mode", ProductIfLarge);
  call.builder().require(equal(a.size(-1), b.size(-1)));
  const Expr is_large = less(kMostWithoutProduct, max(a.size(-2), b.size(-2)));
  const Expr uses_product = order != 2 ? 0 : (mode == ProductIfLarge ? is_large : mode == Product);
  return branch_on(call.builder(), uses_product, [&](bool by_product) -> Arguments {
    return {by_product
                ? distances_by_product(a, b)
                : distance(insert_axis(a, a.rank() - 1), insert_axis(b, b.rank() - 2), order)};
  })[0];
}

Argument pairwise_distance(Invocation& call) {
  const DType dtype = float_type(result_type({call["x1"], call["x2"]}));
  const Tensor difference =
      as_operand(call.builder(), call["x1"], dtype) - as_operand(call.builder(), call["x2"], dtype);
  const Axes last = axis_range(std::max(difference.rank() - 1, 0), difference.rank());
  return shaped(call,
                convert(vector_norm(difference + call.scalar("eps", Expr::real(1e-6)), last,
                                    constant(call, "p", 2)),
                        dtype),
                last);
}

Argument cosine_similarity(Invocation& call) {
  const DType dtype = float_type(result_type({call["x1"], call["x2"]}));
  const Tensors both = broadcast_together({as_operand(call.builder(), call["x1"], dtype),
                                           as_operand(call.builder(), call["x2"], dtype)});
  const Axes axes = both[0].rank() == 0 ? Axes() : Axes{call.axis("dim", both[0].rank(), 1)};
  const auto unit = [&](Tensor x) {
    return x / maximum(vector_norm(x, axes, 2), call.scalar("eps", Expr::real(1e-8)));
  };
  call.ignore("dim");
  return convert(remove_axes(sum(unit(both[0]) * unit(both[1]), axes), axes), dtype);
}

}  // namespace

void add_distances(Registry& registry) {
  registry.add("pairwise_distance", pairwise_distance);
  registry.add("cosine_similarity", cosine_similarity);
  registry.add("dist", [](Invocation& call) {
    const double order = constant(call, "p", 2);
    return arithmetic(call, [&](Tensor a, Tensor b) {
      return reshape(vector_norm(flatten(a - b), {0}, order), {});
    });
  });
  registry.add("cdist _cdist_forward", all_distances);
  registry.add("pdist _pdist_forward", [](Invocation& call) {
    const Tensor x = call.tensor();
    const Tensor row = positions_along(x, 0);
    const Tensors pairs =
        nonzero_coordinates(row < flatten(row), floor_div(x.size(0) * (x.size(0) - 1), 2));
    return distance(gather(x, 0, {pairs[0]}), gather(x, 0, {pairs[1]}), constant(call, "p", 2));
  });
}

}  // namespace symtrace
