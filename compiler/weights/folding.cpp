#include "compiler/weights/folding.h"

#include "compiler/backends/reference/reference_executor.h"
#include "compiler/trace/builder.h"
#include "runtime/common/strided.h"

namespace symtrace {
namespace {

std::vector<int64_t> constants(const Shape& list) {
  std::vector<int64_t> values;
  for (const Expr expr : list) {
    values.push_back(expr.constant().value());
  }
  return values;
}

size_t size_in_bytes(const TensorType& type) {
  return static_cast<size_t>(type.bytes().constant().value());
}

Bytes evaluate(const Trace& trace, const Operation& operation, const std::map<Value, Bytes>& live) {
  if (const auto* weight = operation.as<prim::Weight>()) {
    return read_weight(trace.metadata->weights.at(weight->key));
  }
  if (operation.is<prim::Reshape>()) {
    return live.at(operation.operands[0]);
  }
  Bytes result(new char[size_in_bytes(trace.type(operation.results[0]))]);
  std::vector<rt::reference::Tensor> tensors;
  for (const Value value : joined(operation.results, operation.operands)) {
    const TensorType& type = trace.type(value);
    const char* data = tensors.empty() ? result.get() : live.at(value).get();
    const std::vector<int64_t> shape = constants(type.shape);
    std::copy(shape.begin(), shape.end(),
              tensors.emplace_back(rt::reference::Tensor{data, type.dtype, type.rank(), {}}).shape);
  }
  const ReferenceCall call = reference_call(trace, operation).value();
  const std::vector<int64_t> attributes = constants(call.attributes);
  const rt::reference::Arguments arguments{tensors.data(), std::ssize(tensors), attributes.data(),
                                           call.real.number().value()};
  if (!operation.is<prim::PackQuantized>()) {
    call.kernel(arguments);
  } else if (!rt::reference::try_pack_quantized(arguments)) {
    if (operation.operands.size() == 1) {
      throw BadInput(
          "a weight is past 1e32, the most that {} bits can stand for; leave its layer in floats "
          "with --keep-float",
          operation.as<prim::PackQuantized>()->bits);
    }
    throw BadInput(
        "a quantised weight, less its zero point, does not fit the {} bits that the library has "
        "for it; compile it from a new export",
        operation.as<prim::PackQuantized>()->bits);
  }
  return result;
}

/// Adds to `recipe` the operations that make `value`.
Tensor copy_into(Builder& recipe, const Trace& trace, Value value,
                 std::map<Value, Tensor>& copies) {
  if (!copies.contains(value)) {
    const Operation& producer = *trace.producer(value);
    Tensors operands;
    for (const Value operand : producer.operands) {
      operands.push_back(copy_into(recipe, trace, operand, copies));
    }
    copies[value] = recipe.emit(producer.primitive, operands);
  }
  return copies[value];
}

template <class Storage>
std::pair<double, double> extremes(std::span<const char> bytes) {
  const auto* first = reinterpret_cast<const Storage*>(bytes.data());
  auto least = rt::widen(*first);
  auto greatest = least;
  for (const Storage element : std::span(first, bytes.size() / sizeof(Storage))) {
    const auto wide = rt::widen(element);
    least = wide < least ? wide : least;
    greatest = wide > greatest ? wide : greatest;
  }
  return {least, greatest};
}

}  // namespace

std::pair<double, double> range_of_folded(const Trace& trace, Value value) {
  Builder recipe(trace.metadata);
  std::map<Value, Tensor> copies;
  const Value wanted = copy_into(recipe, trace, value, copies).value;
  recipe.add_output({.kind = Port::Kind::Tensor, .tensor = wanted});
  std::pair<double, double> range;
  evaluate_folded(recipe.finish(""), [&](Value each, std::span<const char> bytes) {
    if (each == wanted && !bytes.empty()) {
      rt::with_storage_type(trace.type(value).dtype,
                            [&]<class Storage>(Storage) { range = extremes<Storage>(bytes); });
    }
  });
  return range;
}

Bytes read_weight(const WeightData& weight) {
  std::vector<int64_t> shape = constants(weight.type.shape);
  std::vector<int64_t> strides = weight.strides;
  const DLTensor tensor{const_cast<void*>(weight.data),
                        {kDLCPU, 0},
                        weight.type.rank(),
                        rt::info(weight.type.dtype).dlpack,
                        shape.data(),
                        strides.data(),
                        0};
  if (rt::is_dense(tensor)) {
    return {weight.owner, static_cast<const char*>(weight.data)};
  }
  const std::shared_ptr<char[]> dense(new char[size_in_bytes(weight.type)]);
  rt::copy_strided(dense.get(), nullptr, weight.data, strides.data(), shape.data(),
                   weight.type.rank(), rt::size_of(weight.type.dtype));
  return dense;
}

void evaluate_folded(const Trace& trace,
                     const std::function<void(Value, std::span<const char>)>& deliver) {
  std::map<Value, int> uses_left;
  for (const auto& operation : trace.computation.operations) {
    if (operation->results.size() != 1 ||
        !(operation->is<prim::Weight, prim::Reshape>() || reference_call(trace, *operation))) {
      throw InvalidTrace("'{}' cannot prepare weights", name_of(operation->primitive));
    }
    for (const Value operand : operation->operands) {
      ++uses_left[operand];
    }
  }
  std::map<Value, Bytes> live;
  for (const auto& operation : trace.computation.operations) {
    const Value result = operation->results[0];
    const Bytes bytes = evaluate(trace, *operation, live);
    deliver(result, {bytes.get(), size_in_bytes(trace.type(result))});
    if (uses_left[result] > 0) {
      live[result] = bytes;
    }
    for (const Value operand : operation->operands) {
      if (--uses_left[operand] == 0) {
        live.erase(operand);
      }
    }
  }
}

}  // namespace symtrace
