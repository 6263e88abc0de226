// A DeviceCall's convolutions: as one graph if cuDNN has an engine for it, and else in two
// launches.
#include <cmath>

#include "runtime/call/device_call.h"
#include "runtime/call/dnn_graphs.h"

namespace symtrace::rt {
namespace {

using dnn::Graph;
using dnn::Graphs;
using dnn::Sizes;
using dnn::Tensor;

/// In the order of the pattern that cuDNN has precompiled engines for.
void describe(Graph& graph, const gpu::Filtering& layer, const device::Tail& tail) {
  const auto stored = [&](int slot, const Sizes& shape) {
    return graph.stored(slot, dnn::type_of(layer.dtype), shape,
                        {shape[1] * shape[2] * shape[3], 1, shape[1] * shape[3], shape[1]});
  };
  const auto& [down, across] = std::array{layer.height, layer.width};
  const Sizes shape = {layer.batch, layer.filters, down.output, across.output};
  int steps = 1 + (tail.residual != nullptr) + (tail.rectifies != 0);
  const auto next = [&] {
    return steps-- == 0 ? stored(0, shape) : graph.passing(shape, dnn::kF32, true);
  };
  const Tensor image = stored(1, {layer.batch, layer.channels, down.input, across.input});
  const Tensor filters =
      stored(2, {layer.filters, layer.channels / layer.groups, down.kernel, across.kernel});
  Tensor x = graph.convolve(image, filters, layer, next());
  if (tail.residual != nullptr) {
    x = graph.map(dnn::kAdd, {x, stored(3, shape)}, next());
  }
  x = graph.map(dnn::kAdd, {x, stored(4, {1, layer.filters, 1, 1})}, next());
  if (tail.rectifies != 0) {
    graph.map(dnn::kRelu, {x}, next());
  }
}

struct Trial {
  DeviceCall& model;
  const Device& device;
  const Graphs::Entry& entry;
  gpu::Planned call;
  const gpu::Filtering& layer;
};

/// Some engines ignore the request that a ReLU keep a NaN. This runs the plan with one in its bias,
/// into the result that is about to be overwritten.
bool keeps_nan(const void* trial) {
  auto [model, device, entry, call, layer] = *static_cast<const Trial*>(trial);
  static constexpr uint32_t kNan = ~0U;  // in each of the three types
  int64_t element = size_of(static_cast<DType>(layer.dtype));
  char* bias = nullptr;
  if (!model.allocate(layer.filters * element, &bias)) {
    return false;
  }
  model.copy(bias, nullptr, layer.filters * element);
  const DLTensor nan{const_cast<uint32_t*>(&kNan), {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, &element};
  device.upload(device.self, bias, &nan);
  call.tensors[4] = bias;
  uint32_t bits = 0;
  const bool has_run =
      Graphs::run(device, &entry, call) && model.fetch(&bits, layer.result, element);
  model.release(bias);
  const auto half = static_cast<uint16_t>(bits);
  return has_run &&
         std::isnan(element == 4 ? __builtin_bit_cast(float, bits)
                    : static_cast<DType>(layer.dtype) == DType::F16 ? widen(Float16{half})
                                                                    : widen(BFloat16{half}));
}

bool convolve_as_graph(DeviceCall& model, const Device& device, const gpu::Filtering& layer,
                       const device::Tail& tail) {
  const gpu::Planned call{
      .tensors = {layer.result, layer.image, layer.weights, tail.residual, tail.bias}};
  Graphs* const graphs =
      tail.bias != nullptr && dnn::are_aligned(call) ? Graphs::of(device) : nullptr;
  if (graphs == nullptr) {
    return false;
  }
  struct {
    gpu::Filtering layer;
    int64_t has_residual;
    int64_t rectifies;
  } key{layer, tail.residual != nullptr, tail.rectifies};
  key.layer.image = key.layer.weights = key.layer.result = nullptr;
  bool is_new = false;
  Graphs::Entry* const entry = graphs->find(key, is_new);
  if (is_new) {
    describe(entry->graph, layer, tail);
    const auto dtype = static_cast<DType>(layer.dtype);
    const Trial trial{model, device, *entry, call, layer};
    entry->graph.plan({.allows_tensor_cores = dtype != DType::F32 || layer.allows_tf32 != 0,
                       .keeps_nan = tail.rectifies != 0 ? keeps_nan : nullptr,
                       .layer = &trial});
    entry->graph.log({"cudnn.conv of ", outer_type(dtype), "[", layer.batch, ", ", layer.channels,
                      ", ", layer.height.input, ", ", layer.width.input, "] by ", layer.filters,
                      " filters of ", layer.height.kernel, " by ", layer.width.kernel,
                      tail.rectifies != 0 ? ", with a ReLU" : ""});
  }
  return Graphs::run(device, entry, call);
}

}  // namespace

void DeviceCall::convolve(const gpu::Filtering& layer, uint32_t finish, device::Tail tail) {
  const bool has_tail = tail.bias != nullptr || tail.residual != nullptr || tail.rectifies != 0;
  if (layer.batch == 0 || convolve_as_graph(*this, device_, layer, tail)) {
    return;
  }
  device_.convolve(device_.self, &layer);
  const int64_t count = layer.batch * layer.height.output * layer.width.output * layer.filters;
  launch(finish, has_tail ? ceil_div(count, device::kLoopThreads) : 0,
         device::Finish{layer.result, count, layer.filters, tail});
}

}  // namespace symtrace::rt
