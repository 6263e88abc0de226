// Lays out the weights of layers.
#include "compiler/backends/cuda/layers.h"

#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// [columns, depth] as its transpose. Folding stops at an Unpack, so that is how it is stored.
Tensor seen_transposed(Tensor rows) {
  return rows.builder->emit(prim::Unpack{rows.size(0)}, {reshape(rows, joined(rows.shape(), {1}))});
}

/// The last axis first, and the others as one.
Tensor by_column(Tensor factor) {
  const Shape matrix = {factor.size(-1), product(sublist(factor.shape(), 0, -1))};
  const Axes order = joined({factor.rank() - 1}, axis_range(0, factor.rank() - 1));
  const auto* earlier = factor.from<prim::Permute>();
  return reshape(earlier != nullptr ? permute(factor.operand(), permuted(earlier->order, order))
                                    : permute(factor, order),
                 matrix);
}

class LayerPlanner : public Rewriter {
 public:
  LayerPlanner(const Trace& trace, const std::function<bool(const Operation&)>& is_mine,
               bool for_cudnn, bool folds_scales)
      : Rewriter(trace), constants_(constant_values(trace)), for_cudnn_(for_cudnn) {
    std::vector<const Operation*> operations;
    const std::vector<Value> returned = trace.returned();
    std::set<Value> needed(returned.begin(), returned.end());
    for_each_operation(trace.computation, [&](const Operation& operation) {
      operations.push_back(&operation);
      for (const Region& region : operation.regions) {
        needed.insert(region.results.begin(), region.results.end());
      }
    });
    const LayerFinder finder(trace, operations, needed);
    for (const Operation* operation : operations) {
      if (operation->is<prim::Convolution>() &&
          (for_cudnn || constants_.contains(operation->operands[1])) && is_mine(*operation)) {
        convolutions_.insert(operation);
        if (for_cudnn && folds_scales && constants_.contains(operation->operands[1])) {
          find_affine_steps(finder, *operation);
        }
      } else if (has_constant_matrix(*operation) && is_mine(*operation)) {
        Layer layer = finder.after(*operation, true, /*takes_wide_bias=*/true);
        layer = layer.bias && !constants_.contains(*layer.bias) ? finder.after(*operation, false)
                                                                : layer;
        layers_[layer.result] = layer;
      }
    }
  }

 private:
  /// A convolution, and the constants for each filter that its result is multiplied by or gains.
  struct Affine {
    const Operation* convolution;
    std::vector<std::pair<Function, Value>> steps;
  };

  void find_affine_steps(const LayerFinder& finder, const Operation& convolution) {
    const DType dtype = source().type(convolution.operands[0]).dtype;
    Affine affine{&convolution};
    Value at = convolution.results[0];
    std::optional<Value> last;
    for (const Operation* user; (user = finder.only_user(at)) != nullptr; at = user->results[0]) {
      const auto* map = user->as<prim::Map>();
      if (map != nullptr &&
          (map->function == Function::Add || map->function == Function::Multiply)) {
        const auto other = finder.for_each_column(user->operands[user->operands[0] == at ? 1 : 0]);
        if (!other || !constants_.contains(*other)) {
          break;
        }
        affine.steps.emplace_back(map->function, *other);
        last = user->results[0];
      } else if (user->primitive != Primitive(prim::Convert{dtype}) &&
                 user->primitive != Primitive(prim::Convert{DType::F32})) {
        break;
      }
    }
    // The weights and the bias are rounded, so the result must be too.
    const Operation* next = last ? finder.only_user(*last) : nullptr;
    if (last && (!is_half(dtype) ||
                 (next != nullptr && next->primitive == Primitive(prim::Convert{dtype})))) {
      affines_[*last] = affine;
    }
  }

  Tensor convolved(const Operation& convolution, Tensor image, Tensor weights) {
    const Tensor stored = reshape(seen_transposed(by_column(weights)), weights.shape());
    const Tensor result = builder().emit(convolution.primitive, {image, stored});
    return for_cudnn_ ? widen(convert(result, weights.dtype())) : result;
  }

  /// One convolution and one bias.
  Tensor folded(const Affine& affine) {
    const Operation& convolution = *affine.convolution;
    const Tensor weights = lookup(convolution.operands[1]);
    builder().set_origin(convolution.origin);
    std::optional<Tensor> scale;
    std::optional<Tensor> bias;
    for (const auto& [function, constant] : affine.steps) {
      const Tensor each = reshape(lookup(constant), {weights.size(-1)});
      if (function == Function::Multiply) {
        scale = scale ? *scale * each : each;
      }
      if (bias || function == Function::Add) {
        bias = bias ? map(function, {*bias, each}) : each;
      }
    }
    const Tensor scaled = scale ? convert(widen(weights) * *scale, weights.dtype()) : weights;
    const Tensor result = convolved(convolution, lookup(convolution.operands[0]), scaled);
    if (!bias) {
      return result;
    }
    // Folding stops at an Unpack, and so stores the bias in the type that cuDNN reads.
    return result +
           widen(seen_transposed(reshape(convert(*bias, weights.dtype()), {weights.size(-1), 1})));
  }

  bool has_constant_matrix(const Operation& operation) const {
    return operation.is<prim::MatMul>() && source().type(operation.operands[1]).rank() == 2 &&
           constants_.contains(operation.operands[1]) &&
           !constants_.contains(operation.operands[0]);
  }

  void begin() override { builder().share_repeats(); }

  Tensor multiplied(const Layer& layer) {
    const TensorType& type = source().type(layer.result);
    builder().set_origin(layer.product->origin);
    const Tensor weights = by_column(lookup(layer.product->operands[1]));
    Tensor result = builder().emit(prim::MatMul{},
                                   {lookup(layer.product->operands[0]), seen_transposed(weights)});
    if (layer.bias) {
      const Tensor bias = convert(lookup(*layer.bias), weights.dtype());
      result = result + widen(seen_transposed(reshape(bias, {weights.size(0), 1})));
    }
    return reshape(convert(result, type.dtype), type.shape);
  }

  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    if (convolutions_.contains(&operation)) {
      return {convolved(operation, operands[0], operands[1])};
    }
    if (operation.results.size() == 1 && affines_.contains(operation.results[0])) {
      return {folded(affines_.at(operation.results[0]))};
    }
    const auto layer =
        operation.results.size() == 1 ? layers_.find(operation.results[0]) : layers_.end();
    return layer != layers_.end() ? Tensors{multiplied(layer->second)} : keep(operation, operands);
  }

  std::set<Value> constants_;
  bool for_cudnn_;
  std::set<const Operation*> convolutions_;
  std::map<Value, Affine> affines_;  // by their last values
  std::map<Value, Layer> layers_;    // by their results
};

}  // namespace

Trace lay_out_layers(const Trace& trace, const std::function<bool(const Operation&)>& is_mine,
                     bool for_cudnn, bool folds_scales) {
  return LayerPlanner(trace, is_mine, for_cudnn, folds_scales).run("lay out layers");
}

std::optional<Value> stored_filters(const Trace& trace, const Operation& convolution) {
  const Shape& shape = trace.type(convolution.operands[1]).shape;
  const Operation* reshaped = trace.producer(convolution.operands[1]);
  const Operation* unpacked = reshaped != nullptr && reshaped->is<prim::Reshape>()
                                  ? trace.producer(reshaped->operands[0])
                                  : nullptr;
  const bool is_stored = unpacked != nullptr && unpacked->is<prim::Unpack>() &&
                         trace.type(unpacked->operands[0]).shape ==
                             Shape{shape.back(), product(sublist(shape, 0, -1)), 1};
  return is_stored ? std::optional(unpacked->operands[0]) : std::nullopt;
}

}  // namespace symtrace
