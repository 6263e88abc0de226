#include "compiler/plan/layer_kind.h"

#include <algorithm>

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

/// By the costliest thing that they do.
std::string_view kind_of_loops(const Kernel& kernel) {
  const auto has = [&](bool (*test)(const LoopNest&, size_t node)) {
    return std::ranges::any_of(kernel.nests, [&](const LoopNest& nest) {
      for (size_t node = 0; node < nest.nodes.size(); ++node) {
        if (test(nest, node)) {
          return true;
        }
      }
      return false;
    });
  };
  const auto is_spread_again = [](const LoopNest& nest, size_t node) {
    return nest.nodes[node].kind == Kind::Reduce && !nest.reduction_around(node) &&
           nest.nodes[node].counters.size() < nest.loops.size();
  };
  const auto reduces = [](const LoopNest& nest, size_t node) {
    return nest.nodes[node].kind == Kind::Reduce;
  };
  const auto computes = [](const LoopNest& nest, size_t node) {
    return nest.nodes[node].kind != Kind::Load;
  };
  if (std::ranges::any_of(kernel.operations, &Operation::is<prim::MatMul>)) {
    return "product";
  }
  if (has(reduces)) {
    return has(is_spread_again) ? "norm or softmax" : "reduction";
  }
  if (std::ranges::any_of(kernel.operations, &Operation::is<prim::Gather>)) {
    return "lookup";
  }
  return has(computes) ? "pointwise" : "copy";
}

}  // namespace

std::string_view kind_of(const Step& step) {
  if (step.row() == nullptr) {
    return "library call";
  }
  switch (const Pattern pattern = step.row()->pattern) {
    case Pattern::Product:
    case Pattern::GroupedProduct:
    case Pattern::QuantizedProduct:
    case Pattern::PickedProduct:
      return "product";
    case Pattern::StoreRows:
      return name_of(Pattern::Recurrence);
    case Pattern::Convolution:
    case Pattern::QuantizedConvolution:
    case Pattern::ByteConvolution:
    case Pattern::Separable:
      return "convolution";
    case Pattern::RoundToBytes:
    case Pattern::FitToBytes:
      return name_of(Pattern::Quantize);
    case Pattern::Attention:
    case Pattern::PagedAttention:
    case Pattern::StoreInPages:
      return "attention";
    case Pattern::Resample:
      return "pool or resize";
    case Pattern::Bag:
    case Pattern::Dequantize:
    case Pattern::Search:
    case Pattern::TruePositions:
      return "lookup";
    case Pattern::Loops:
      return kind_of_loops(step.kernel());
    case Pattern::Any:
      return step.row()->name;
    default:
      return name_of(pattern);
  }
}

}  // namespace symtrace
