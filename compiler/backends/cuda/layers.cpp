#include "compiler/backends/cuda/layers.h"

#include <algorithm>

namespace symtrace {
namespace {

bool is_map(const Operation* operation, Function function) {
  return operation != nullptr && operation->primitive == Primitive(prim::Map{function});
}

bool is_zero(const Operation* operation) {
  return operation != nullptr && operation->is<prim::Fill>() &&
         operation->as<prim::Fill>()->value.number() == 0.0;
}

/// Whether it is made of zeros and of elements of `dtype`, as the bias of merged products is.
bool fits_exactly(const Trace& trace, Value value, DType dtype) {
  const Operation* producer = trace.producer(value);
  if (trace.type(value).dtype == dtype || is_zero(producer)) {
    return true;
  }
  return producer != nullptr && producer->is<prim::Reshape, prim::Concat, prim::Convert>() &&
         trace.type(value).dtype == DType::F32 &&
         std::all_of(producer->operands.begin(), producer->operands.end(),
                     [&](Value operand) { return fits_exactly(trace, operand, dtype); });
}

}  // namespace

bool rectifies(const std::vector<const Operation*>& operations) {
  return std::any_of(operations.begin(), operations.end(),
                     [](const Operation* each) { return is_map(each, Function::Where); });
}

LayerFinder::LayerFinder(const Trace& trace, const std::vector<const Operation*>& operations,
                         const std::set<Value>& needed)
    : trace_(trace) {
  for (const Operation* operation : operations) {
    for (const Value operand : operation->reads()) {
      users_[operand].push_back(operation);
    }
  }
  for (const Value value : needed) {
    users_[value].push_back(nullptr);
  }
}

const Operation* LayerFinder::only_user(Value value) const {
  const auto found = users_.find(value);
  return found != users_.end() && found->second.size() == 1 && !taken_.contains(found->second[0])
             ? found->second[0]
             : nullptr;
}

std::optional<Value> LayerFinder::for_each_column(Value value) const {
  const Expr columns = trace_.type(value).shape.back();
  while (trace_.type(value).count() != columns) {
    const Operation* producer = trace_.producer(value);
    if (producer == nullptr || !producer->is<prim::Broadcast, prim::Reshape>()) {
      return std::nullopt;
    }
    value = producer->operands[0];
    if (trace_.type(value).rank() == 0 || trace_.type(value).shape.back() != columns) {
      return std::nullopt;
    }
  }
  return value;
}

std::optional<Value> LayerFinder::bias_in(Value addend, DType dtype, bool takes_wide) const {
  const Expr columns = trace_.type(addend).shape.back();
  for (std::optional<Value> wide;;) {
    const TensorType& type = trace_.type(addend);
    if (type.rank() == 0 || type.shape.back() != columns) {
      return wide;
    }
    if (type.count() == columns && type.dtype == dtype) {
      return addend;
    }
    if (type.count() == columns && takes_wide && fits_exactly(trace_, addend, dtype)) {
      wide = addend;
    }
    const Operation* producer = trace_.producer(addend);
    if (producer == nullptr ||
        !(producer->is<prim::Broadcast, prim::Reshape>() ||
          (producer->is<prim::Convert>() && trace_.type(producer->operands[0]).dtype == dtype))) {
      return wide;
    }
    addend = producer->operands[0];
  }
}

std::optional<Value> LayerFinder::residual_in(Value addend, DType dtype) const {
  const Operation* producer = trace_.producer(addend);
  if (is_half(dtype) && producer != nullptr && producer->is<prim::Convert>()) {
    addend = producer->operands[0];
    producer = trace_.producer(addend);
  }
  const bool is_spread = producer != nullptr && producer->is<prim::Fill, prim::Broadcast>();
  return trace_.type(addend).dtype == dtype && !is_spread ? std::optional(addend) : std::nullopt;
}

std::vector<const Operation*> LayerFinder::relu_of(Value value) const {
  const auto found = users_.find(value);
  if (found == users_.end() || found->second.size() != 2) {
    return {};
  }
  const Operation* test = found->second[0];
  const Operation* choice = found->second[1];
  const bool matches = is_map(test, Function::Less) && is_map(choice, Function::Where) &&
                       only_user(test->results[0]) == choice && test->operands[0] == value &&
                       choice->operands[2] == value &&
                       is_zero(trace_.producer(test->operands[1])) &&
                       is_zero(trace_.producer(choice->operands[1]));
  return matches ? found->second : std::vector<const Operation*>();
}

Layer LayerFinder::after(const Operation& product, bool takes_bias, bool takes_wide_bias) const {
  const DType dtype = trace_.type(product.operands[0]).dtype;
  const Layer alone{.product = &product, .result = product.results[0], .operations = {&product}};
  const Expr columns = trace_.type(alone.result).shape.back();
  Layer layer = alone;
  while (const Operation* user = only_user(layer.result)) {
    if (is_map(user, Function::Add) && takes_bias && !layer.bias) {
      layer.bias = bias_in(user->operands[user->operands[0] == layer.result ? 1 : 0], dtype,
                           takes_wide_bias);
      if (!layer.bias) {
        break;
      }
    } else if (!user->is<prim::Reshape>() &&
               !(is_half(dtype) && user->primitive == Primitive(prim::Convert{dtype}))) {
      break;
    }
    layer.result = user->results[0];
    layer.operations.push_back(user);
    const TensorType& type = trace_.type(layer.result);
    if (type.rank() == 0 || type.shape.back() != columns) {
      break;
    }
    if (!user->is<prim::Reshape>() && type.dtype == dtype) {
      return layer;
    }
  }
  return alone;
}

Layer LayerFinder::take_product(const Operation& product, bool takes_bias) {
  Layer layer = after(product, takes_bias);
  taken_.insert(layer.operations.begin(), layer.operations.end());
  return layer;
}

/// The roundings on the way are left out, so the result is rounded once.
Layer LayerFinder::take_convolution(const Operation& convolution) {
  const DType dtype = trace_.type(convolution.operands[0]).dtype;
  Layer whole{
      .product = &convolution, .result = convolution.results[0], .operations = {&convolution}};
  for (Layer layer = whole;;) {
    const Operation* user = only_user(layer.result);
    const bool has_ended = rectifies(layer.operations);
    std::vector<const Operation*> next;
    if (user != nullptr && user->is<prim::Convert>()) {
      const DType to = user->as<prim::Convert>()->dtype;
      next.assign(to == dtype || to == DType::F32 ? 1 : 0, user);
    } else if (is_map(user, Function::Add) && !has_ended && !layer.residual) {
      const Value other = user->operands[user->operands[0] == layer.result ? 1 : 0];
      const std::optional<Value> added = layer.bias ? layer.residual = residual_in(other, dtype)
                                                    : layer.bias = bias_in(other, dtype, false);
      next.assign(added ? 1 : 0, user);
    } else if (!has_ended) {
      next = relu_of(layer.result);
    }
    if (next.empty()) {
      break;
    }
    layer.operations = joined(std::move(layer.operations), next);
    layer.result = next.back()->results[0];
    whole = trace_.type(layer.result).dtype == dtype ? layer : whole;
  }
  if (trace_.type(whole.result).dtype != dtype) {
    throw InternalError("cuDNN's convolution '{}' is not rounded", trace_[whole.result].name);
  }
  taken_.insert(whole.operations.begin(), whole.operations.end());
  return whole;
}

}  // namespace symtrace
