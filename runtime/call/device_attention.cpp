// A DeviceCall's attention: by cuDNN if it has an engine for it, and else by our kernels.
#include <cmath>

#include "runtime/call/device_call.h"
#include "runtime/call/dnn_graphs.h"

namespace symtrace::rt {
namespace {

using dnn::Graph;
using dnn::Graphs;
using dnn::Sizes;
using dnn::Tensor;

struct AttentionKey {
  /// What a kernel is compiled for.
  struct {
    int64_t dtype;
    int64_t heads;
    int64_t key_heads;
    int64_t width;
    int64_t causal;
  } form;
  int64_t batch;
  int64_t queries;
  int64_t keys;
  Sizes strides[3];
};

/// cuDNN knows fused attention by just this sequence, which is the one that its own front end
/// makes.
void describe(Graph& graph, const AttentionKey& key) {
  const auto& [dtype, heads, key_heads, width, causal] = key.form;
  const int type = dnn::type_of(dtype);
  const Sizes& by_key = key.strides[1];
  const Sizes rows = {key.batch, heads, key.queries, width};
  const Tensor query = graph.stored(1, type, rows, key.strides[0]);
  const Tensor keys = graph.stored(2, type, {key.batch, key_heads, width, key.keys},
                                   {by_key[0], by_key[1], by_key[3], by_key[2]});
  const Tensor values =
      graph.stored(3, type, {key.batch, key_heads, key.keys, width}, key.strides[2]);
  const auto scores = [&](int element = dnn::kF32) {
    return graph.passing({rows[0], rows[1], key.queries, key.keys}, element);
  };
  const auto of_rows = [&] { return graph.passing({rows[0], rows[1], key.queries, 1}); };
  Tensor x = graph.multiply(query, keys, scores());
  x = graph.map(dnn::kMultiply, {x, graph.scalar(0)}, scores());
  if (causal != 0) {
    const Tensor row = graph.map(dnn::kPosition, {x}, scores(dnn::kI32), 2);
    const Tensor column = graph.map(dnn::kPosition, {x}, scores(dnn::kI32), 3);
    const Tensor sees = graph.map(dnn::kAtLeast, {row, column}, scores(dnn::kBoolean));
    x = graph.map(dnn::kSelect, {x, graph.scalar(1), sees}, scores());
  }
  const Tensor greatest = graph.reduce(dnn::kGreatest, x, of_rows());
  x = graph.map(dnn::kSubtract, {x, greatest}, scores());
  x = graph.map(dnn::kExp, {x}, scores());
  const Tensor total = graph.reduce(dnn::kSum, x, of_rows());
  // Only training reads this logarithm, but the pattern is not known without it.
  const Tensor logarithm = graph.map(dnn::kLog, {total}, of_rows());
  graph.map(dnn::kAdd, {greatest, logarithm}, of_rows());
  x = graph.map(dnn::kDivide, {x, total}, scores(type));
  graph.multiply(
      x, values,
      graph.stored(0, type, rows, {key.queries * heads * width, width, heads * width, 1}));
}

/// Whether cuDNN can read an operand, which it does not check. An axis of size 1 gets a stride that
/// it takes.
bool take_strides(const device::Heads& heads, const Sizes& shape, Sizes& strides) {
  constexpr int64_t kWide = device::kWideAlignment / 2;
  bool is_usable = heads.strides[3] == 1;
  int64_t span = shape[3];
  strides[3] = 1;
  for (int axis = 2; axis >= 0; --axis) {
    strides[axis] = shape[axis] == 1 ? span : heads.strides[axis];
    is_usable = is_usable && strides[axis] >= shape[3] && strides[axis] % kWide == 0;
    span += (shape[axis] - 1) * strides[axis];
  }
  return is_usable && span <= INT32_MAX;
}

bool attend_as_graph(const Device& device, const device::Attention& a, int64_t width,
                     int64_t dtype) {
  AttentionKey key{{dtype, a.heads, a.key_heads, width, a.causal}, a.batch, a.queries, a.keys};
  const gpu::Planned call{.tensors = {a.result, a.query.data, a.key.data, a.value.data},
                          .scalars = {static_cast<float>(a.scale), -INFINITY}};
  const Sizes by_key = {a.batch, a.key_heads, a.keys, width};
  const bool applies =
      a.batch > 0 && a.heads > 0 && a.queries >= device::kTile && a.keys > 1 &&
      (a.causal == 0 || a.queries <= a.keys) && call.scalars[0] > 0 && dnn::are_aligned(call) &&
      take_strides(a.query, {a.batch, a.heads, a.queries, width}, key.strides[0]) &&
      take_strides(a.key, by_key, key.strides[1]) && take_strides(a.value, by_key, key.strides[2]);
  Graphs* const graphs = applies ? Graphs::of(device) : nullptr;
  // NVIDIA's front end refuses these two versions, for faults in their attention.
  if (graphs == nullptr || graphs->version() == 91000 || graphs->version() == 91001) {
    return false;
  }
  bool is_new = false;
  Graphs::Entry* const form = graphs->find(key.form, is_new);
  Graphs::Entry* const entry = form != nullptr ? graphs->find(key, is_new) : nullptr;
  if (entry != nullptr && is_new) {
    describe(entry->graph, key);
    entry->graph.plan({.kernel_cache = &form->kernel_cache});
    entry->graph.log({"cudnn.attention of ", outer_type(static_cast<DType>(dtype)), "[", a.batch,
                      ", ", a.heads, ", ", a.queries, ", ", width, "] over ", a.keys, " keys"});
  }
  return Graphs::run(device, entry, call);
}

}  // namespace

bool DeviceCall::attend_by_cudnn(AttentionKernels kernels, const device::Attention& attention,
                                 DType dtype) {
  return attend_as_graph(device_, attention, kernels.value_width, static_cast<int64_t>(dtype)) ||
         attend(kernels, attention);
}

bool DeviceCall::attend(AttentionKernels kernels, device::Attention attention) {
  // About two blocks for each multiprocessor of the largest chips. Joining costs a launch, which
  // takes as long as a few tiles of keys.
  constexpr int64_t kManyBlocks = 256;
  constexpr int64_t kFewestKeys = 128;
  constexpr int64_t kMostSplits = 64;
  const int64_t places = attention.batch * attention.queries * attention.heads;
  if (places == 0) {
    return true;
  }
  const int64_t wanted = smaller(kManyBlocks / attention.tiles(), attention.keys / kFewestKeys);
  attention.splits = attention.starts != nullptr ? 1 : larger(smaller(wanted, kMostSplits), 1);
  const int64_t floats = places * attention.splits * (kernels.value_width + 2);
  if (attention.splits > 1 && !allocate(floats * int64_t{sizeof(float)}, &attention.parts)) {
    return false;
  }
  launch(kernels.tiles, attention.tiles() * attention.splits, attention);
  if (attention.splits > 1) {
    launch(kernels.join, ceil_div(places * kernels.value_width, device::kLoopThreads), attention);
    release(attention.parts);
  }
  return true;
}

void DeviceCall::store_in_pages(uint32_t kernel, const device::PageStore& store) const {
  launch(kernel, ceil_div(2 * store.rows * store.key_heads * device::kWarp, device::kLoopThreads),
         store);
}

bool DeviceCall::attend_in_pages(AttentionKernels kernels, device::PagedAttention attention) {
  constexpr int64_t kManyWarps = 2048;
  constexpr int64_t kMostSplits = 64;
  const int64_t places = attention.rows * attention.heads;
  if (places == 0) {
    return true;
  }
  const int64_t splits =
      larger(smaller(kManyWarps / places, smaller(attention.width, kMostSplits)), 1);
  attention.splits = splits;
  const int64_t floats = places * splits * (kernels.value_width + 2);
  if (splits > 1 && !allocate(floats * int64_t{sizeof(float)}, &attention.parts)) {
    return false;
  }
  launch(kernels.tiles, ceil_div(places * splits * device::kWarp, device::kLoopThreads), attention);
  if (splits > 1) {
    const device::Attention whole{.result = attention.result,
                                  .batch = 1,
                                  .heads = attention.heads,
                                  .queries = attention.rows,
                                  .keys = 1,
                                  .plain_softmax = 1,
                                  .splits = splits,
                                  .parts = attention.parts};
    launch(kernels.join, ceil_div(places * kernels.value_width, device::kLoopThreads), whole);
    release(attention.parts);
  }
  return true;
}

}  // namespace symtrace::rt
