// A graph of cuDNN's operations, and the plan that runs it. This lies in the models that use it, to
// keep libsymtrace small.
#pragma once

#include <array>
#include <initializer_list>

#include "runtime/call/dnn_api.h"
#include "runtime/common/message.h"
#include "runtime/common/module.h"

namespace symtrace::rt::dnn {

using Sizes = std::array<int64_t, 4>;

/// Of a DType that is f32, f16 or bf16.
int type_of(int64_t dtype);
/// Whether each of its tensors is as `Graph::stored` promises.
bool are_aligned(const gpu::Planned& call);

struct Tensor {
  Descriptor descriptor = nullptr;
  Sizes shape{};
};

/// What an engine must be like, beyond giving the same sums in f32 at every call.
struct Demands {
  /// For f32, that means TF32.
  bool allows_tensor_cores = true;
  /// If set, the engine may compile kernels, which graphs that differ only in lengths share here.
  Descriptor* kernel_cache = nullptr;
  /// If set, an engine that does not promise to keep NaNs must pass this trial of `layer`, during
  /// which its plan is the graph's.
  bool (*keeps_nan)(const void* layer) = nullptr;
  const void* layer = nullptr;
};

/// The first call of cuDNN that fails makes the rest do nothing, and then there is no plan.
class Graph {
 public:
  Graph(const Functions& functions, const gpu::Dnn& dnn) : functions_(functions), dnn_(dnn) {}
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// What `Planned::tensors` has in that slot, aligned for wide loads.
  Tensor stored(int slot, int type, const Sizes& shape, const Sizes& strides);
  /// What `Planned::scalars` has in that slot.
  Tensor scalar(int slot);
  /// One that never reaches memory.
  Tensor passing(const Sizes& shape, int type = kF32, bool is_channels_last = false);

  // Each gives `result`.
  Tensor map(int function, std::initializer_list<Tensor> operands, Tensor result,
             int64_t axis = -1);
  Tensor multiply(Tensor left, Tensor right, Tensor result);
  Tensor reduce(int combiner, Tensor terms, Tensor result);
  Tensor convolve(Tensor image, Tensor filters, const gpu::Filtering& geometry, Tensor result);

  /// Takes the first engine that cuDNN suggests and that meets the demands.
  void plan(const Demands& demands);
  bool has_plan() const { return plan_ != nullptr; }
  /// Adds a line on the layer and its engine to the file that SYMTRACE_CUDA_LOG names, if any.
  void log(Pieces layer) const;
  /// Gives cuDNN's status.
  int execute(const gpu::Planned& call) const;

 private:
  static constexpr int kSlots = gpu::Planned::kTensors + gpu::Planned::kScalars;
  static constexpr int kMostNodes = 16;
  static constexpr int kMostCandidates = 128;  // those without tensor cores come late

  /// The value outlives the call that it is made for.
  struct Setting {
    template <class T>
    Setting(Attribute attribute, const T& value) : Setting(attribute, &value, 1) {}
    Setting(Attribute attribute, const void* values, int64_t count)
        : attribute(attribute), values(values), count(count) {}

    Attribute attribute;
    const void* values;
    /// With none, the attribute is left as it is.
    int64_t count;
  };
  using Settings = std::initializer_list<Setting>;

  /// Its notes are bits, which are all set if it will not say.
  struct Engine {
    int64_t number = -1;
    uint32_t numerical_notes = ~0U;
    uint32_t behavior_notes = ~0U;
  };

  /// Null if it fails. Without settings, it is left for cuDNN to fill.
  Descriptor try_making(int kind, Settings settings = {}) const;
  Descriptor make(int kind, Settings settings);
  Tensor tensor(int64_t number, int type, const Sizes& shape, const Sizes& strides);
  void add_node(int kind, Settings settings) { nodes_[node_count_++] = make(kind, settings); }
  uint32_t notes_of(Descriptor engine, Attribute kind) const;
  Engine engine_of(Descriptor configuration) const;
  static bool suits(const Engine& engine, const Demands& demands);
  /// Null if it fails, or needs more workspace than there is.
  Descriptor try_planning(Descriptor configuration, const Demands& demands) const;
  void choose(Descriptor* candidates, int64_t count, const Demands& demands);

  const Functions& functions_;
  const gpu::Dnn& dnn_;
  /// A plan refers to what it was made from. A node has its own, its kind's and its result's.
  Descriptor owned_[3 * kMostNodes + kSlots + 4] = {};
  int owned_count_ = 0;
  Descriptor nodes_[kMostNodes] = {};
  int node_count_ = 0;
  int64_t slots_[kSlots] = {};
  int slot_count_ = 0;
  int64_t next_number_ = kSlots;
  bool has_failed_ = false;
  Descriptor plan_ = nullptr;
  int64_t engine_ = -1;
  int failed_trials_ = 0;
};

}  // namespace symtrace::rt::dnn
