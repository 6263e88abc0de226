// Products of matrices.
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

Tensor transposed_if(bool transposes, Tensor x) {
  return transposes && x.rank() > 1 ? transpose(x, x.rank() - 2, x.rank() - 1) : x;
}

Tensor times(Tensor x, double factor) {
  return factor == 1 ? x : invoke("mul", x, {{"other", real(factor)}});
}

std::optional<Tensor> addend(Node& node) {
  return node.has(2) ? std::optional(node.tensor(2)) : std::nullopt;
}

Wires fused_product(Node& node) {
  const auto factor = [&](size_t input, std::string side) {
    const Tensor x = node.tensor(input);
    return transposed_if(node.flag("trans" + side),
                         node.flag("transBatch" + side)
                             ? move_axis(ranked(x, 3, rt::kMaxRank), 0, x.rank() - 2)
                             : x);
  };
  const Tensor left = factor(0, "A");
  return times(matrix_product(left, factor(1, "B")), node.real("alpha", 1));
}

}  // namespace

Tensor matrix_product(Tensor a, Tensor b) {
  return invoke("matmul", ranked(a, 1, rt::kMaxRank), {{"other", ranked(b, 1, rt::kMaxRank)}});
}

Tensor general_product(Node& node, Tensor a, Tensor b, std::optional<Tensor> c) {
  const Tensor left = transposed_if(node.flag("transA"), a);
  const Tensor product = matrix_product(left, transposed_if(node.flag("transB"), b));
  const Tensor result = times(product, node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  return convert(c && beta != 0 ? binary("add", result, times(*c, beta)) : result, a.dtype());
}

void add_products(Rules& table) {
  table.add("MatMul", [](Node& node) { return matrix_product(node.tensor(0), node.tensor(1)); });
  table.add("Gemm", [](Node& node) {
    return general_product(node, node.tensor(0), node.tensor(1), addend(node));
  });
  table.add("ms.FusedMatMul ms.TransposeMatMul", fused_product);
  table.add("ms.FusedGemm", [](Node& node) {
    std::deque<double> alphas(node.has("activation_alpha"), node.real("activation_alpha", 0));
    std::deque<double> betas(node.has("activation_beta"), node.real("activation_beta", 0));
    return activation(node.text("activation"), alphas,
                      betas)(general_product(node, node.tensor(0), node.tensor(1), addend(node)));
  });
  table.add("Einsum", [](Node& node) {
    return invoke_each(node.builder(), "einsum",
                       {{"equation", node.text("equation").c_str()}, {"tensors", node.tensors()}});
  });
  table.add("Det", [](Node& node) { return invoke("det", node.tensor()); });
  table.add("ms.Inverse", [](Node& node) { return invoke("inverse", node.tensor()); });
}

}  // namespace symtrace::from_onnx
