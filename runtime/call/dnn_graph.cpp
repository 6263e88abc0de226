#include "runtime/call/dnn_graph.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "runtime/common/dtype.h"
#include "runtime/device/arguments.h"

namespace symtrace::rt::dnn {

int type_of(int64_t dtype) {
  return static_cast<DType>(dtype) == DType::F32
             ? kF32
             : (static_cast<DType>(dtype) == DType::F16 ? kF16 : kBF16);
}

bool are_aligned(const gpu::Planned& call) {
  uintptr_t bits = 0;
  for (const void* tensor : call.tensors) {
    bits |= reinterpret_cast<uintptr_t>(tensor);
  }
  return bits % device::kWideAlignment == 0;
}

Graph::~Graph() {
  while (owned_count_ > 0) {
    functions_.destroy(owned_[--owned_count_]);
  }
}

Descriptor Graph::try_making(int kind, Settings settings) const {
  Descriptor made = nullptr;
  if (has_failed_ || functions_.create(kind, &made) != 0) {
    return nullptr;
  }
  bool is_set = true;
  for (const auto& [attribute, values, count] : settings) {
    is_set = is_set && (count == 0 ||
                        functions_.set(made, attribute.name, attribute.type, count, values) == 0);
  }
  if (settings.size() == 0 || (is_set && functions_.finalize(made) == 0)) {
    return made;
  }
  functions_.destroy(made);
  return nullptr;
}

Descriptor Graph::make(int kind, Settings settings) {
  Descriptor made = try_making(kind, settings);
  has_failed_ = made == nullptr;
  if (!has_failed_) {
    owned_[owned_count_++] = made;
  }
  return made;
}

Tensor Graph::tensor(int64_t number, int type, const Sizes& shape, const Sizes& strides) {
  const bool is_virtual = number >= kSlots;
  const bool is_by_value = !is_virtual && number >= gpu::Planned::kTensors;
  if (!is_virtual) {
    slots_[slot_count_++] = number;
  }
  return {make(kTensor, {{kElementType, type},
                         {kShape, shape.data(), 4},
                         {kStrides, strides.data(), 4},
                         {kNumber, number},
                         {kByteAlignment, is_by_value ? 4 : device::kWideAlignment},
                         {kIsVirtual, is_virtual},
                         {kIsByValue, is_by_value}}),
          shape};
}

Tensor Graph::stored(int slot, int type, const Sizes& shape, const Sizes& strides) {
  return tensor(slot, type, shape, strides);
}

Tensor Graph::scalar(int slot) {
  return tensor(gpu::Planned::kTensors + slot, kF32, {1, 1, 1, 1}, {1, 1, 1, 1});
}

Tensor Graph::passing(const Sizes& shape, int type, bool is_channels_last) {
  const int64_t area = shape[2] * shape[3];
  return tensor(next_number_++, type, shape,
                is_channels_last ? Sizes{shape[1] * area, 1, shape[1] * shape[3], shape[1]}
                                 : Sizes{shape[1] * area, area, shape[3], 1});
}

Tensor Graph::map(int function, std::initializer_list<Tensor> operands, Tensor result,
                  int64_t axis) {
  Descriptor kind = make(kPointwise, {{kFunction, function},
                                      {kFunctionType, function == kAtLeast ? kBoolean : kF32},
                                      {kNanRule, &kPropagate, function == kRelu ? 1 : 0},
                                      {kAxis, &axis, axis >= 0 ? 1 : 0}});
  const auto operand = [&](Attribute attribute, size_t index) {
    return index < operands.size() ? Setting(attribute, operands.begin()[index].descriptor)
                                   : Setting(attribute, nullptr, 0);
  };
  add_node(kPointwiseNode, {{kItsPointwise, kind},
                            operand(kFirst, 0),
                            operand(kSecond, 1),
                            operand(kCondition, 2),
                            {kMapped, result.descriptor}});
  return result;
}

Tensor Graph::multiply(Tensor left, Tensor right, Tensor result) {
  Descriptor kind = make(kProduct, {{kProductType, kF32}});
  add_node(kProductNode, {{kLeft, left.descriptor},
                          {kRight, right.descriptor},
                          {kMultiplied, result.descriptor},
                          {kItsProduct, kind}});
  return result;
}

Tensor Graph::reduce(int combiner, Tensor terms, Tensor result) {
  Descriptor kind = make(kReduction, {{kCombiner, combiner}, {kReductionType, kF32}});
  add_node(kReductionNode,
           {{kItsReduction, kind}, {kTerms, terms.descriptor}, {kReduced, result.descriptor}});
  return result;
}

Tensor Graph::convolve(Tensor image, Tensor filters, const gpu::Filtering& geometry,
                       Tensor result) {
  const int64_t padding[] = {geometry.height.padding, geometry.width.padding};
  const int64_t steps[] = {geometry.height.stride, geometry.width.stride};
  const int64_t dilations[] = {geometry.height.dilation, geometry.width.dilation};
  Descriptor kind = make(kConvolution, {{kConvolutionType, kF32},
                                        {kConvolutionMode, kCorrelation},
                                        {kSpatialAxes, int64_t{2}},
                                        {kPaddingBefore, padding, 2},
                                        {kPaddingAfter, padding, 2},
                                        {kDilations, dilations, 2},
                                        {kSteps, steps, 2}});
  add_node(kConvolutionNode, {{kImage, image.descriptor},
                              {kFilters, filters.descriptor},
                              {kFiltered, result.descriptor},
                              {kItsConvolution, kind},
                              {kAlpha, 1.0F},
                              {kBeta, 0.0F}});
  return result;
}

uint32_t Graph::notes_of(Descriptor engine, Attribute kind) const {
  constexpr int kMostNotes = 32;
  int notes[kMostNotes];
  int64_t count = 0;
  if (functions_.get(engine, kind.name, kind.type, kMostNotes, &count, notes) != 0) {
    return ~0U;
  }
  uint32_t bits = 0;
  for (int64_t index = 0; index < count && index < kMostNotes; ++index) {
    bits |= notes[index] < kMostNotes ? 1U << notes[index] : 0;
  }
  return bits;
}

Graph::Engine Graph::engine_of(Descriptor configuration) const {
  Engine found;
  Descriptor engine = try_making(kEngine);
  if (engine == nullptr) {
    return found;
  }
  int64_t count = 0;
  if (functions_.get(configuration, kItsEngine.name, kItsEngine.type, 1, &count, &engine) == 0 &&
      functions_.get(engine, kEngineNumber.name, kEngineNumber.type, 1, &count, &found.number) ==
          0) {
    found.numerical_notes = notes_of(engine, kNumericalNotes);
    found.behavior_notes = notes_of(engine, kBehaviorNotes);
  }
  functions_.destroy(engine);
  return found;
}

bool Graph::suits(const Engine& engine, const Demands& demands) {
  // The transforms would spread a NaN beyond its windows.
  const uint32_t unwanted = 1U << kNarrowsInputs | 1U << kNarrowsSums | 1U << kVaries |
                            1U << kUsesFourier | 1U << kUsesWinograd |
                            (demands.allows_tensor_cores ? 0 : 1U << kUsesTensorCores);
  return (engine.numerical_notes & unwanted) == 0 &&
         (demands.kernel_cache != nullptr || (engine.behavior_notes >> kCompiles & 1) == 0);
}

Descriptor Graph::try_planning(Descriptor configuration, const Demands& demands) const {
  Descriptor* const cache = demands.kernel_cache;
  Descriptor plan = try_making(kPlan, {{kPlanConfiguration, configuration},
                                       {kPlanHandle, dnn_.handle},
                                       {kPlanCache, cache, cache != nullptr ? 1 : 0}});
  int64_t count = 0;
  int64_t bytes = 0;
  if (plan != nullptr &&
      (functions_.get(plan, kWorkspaceBytes.name, kWorkspaceBytes.type, 1, &count, &bytes) != 0 ||
       bytes > dnn_.workspace_bytes)) {
    functions_.destroy(plan);
    return nullptr;
  }
  return plan;
}

/// The candidate that is chosen becomes the graph's own, and leaves the list. An engine comes up in
/// many configurations, and is not tried again once it has failed.
void Graph::choose(Descriptor* candidates, int64_t count, const Demands& demands) {
  int64_t failed[kMostCandidates];
  for (int64_t index = 0; index < count; ++index) {
    const Engine engine = engine_of(candidates[index]);
    int64_t* const failed_end = failed + failed_trials_;
    if (!suits(engine, demands) || std::find(failed, failed_end, engine.number) != failed_end) {
      continue;
    }
    plan_ = try_planning(candidates[index], demands);
    if (plan_ == nullptr) {
      continue;
    }
    if (demands.keeps_nan == nullptr || (engine.numerical_notes >> kKeepsNan & 1) != 0 ||
        demands.keeps_nan(demands.layer)) {
      engine_ = engine.number;
      owned_[owned_count_++] = std::exchange(candidates[index], nullptr);
      owned_[owned_count_++] = plan_;
      return;
    }
    failed[failed_trials_++] = engine.number;
    functions_.destroy(std::exchange(plan_, nullptr));
  }
}

void Graph::plan(const Demands& demands) {
  Descriptor* const cache = demands.kernel_cache;
  const bool yes = true;
  const int64_t if_cached = cache != nullptr ? 1 : 0;
  Descriptor graph = make(kGraph, {{kNodes, nodes_, node_count_},
                                   {kGraphHandle, dnn_.handle},
                                   {kHasDynamicShapes, &yes, if_cached}});
  if (cache != nullptr && *cache == nullptr) {
    *cache = try_making(kKernelCache, {{kCacheGraph, graph}});
    has_failed_ = *cache == nullptr;
  }
  Descriptor heuristics =
      make(kHeuristics, {{kHeuristicsGraph, graph}, {kHeuristicsMode, kQuickHeuristics}});
  Descriptor candidates[kMostCandidates] = {};
  int64_t room = 0;
  while (room < kMostCandidates && (candidates[room] = try_making(kConfiguration)) != nullptr) {
    ++room;
  }
  int64_t found = 0;
  if (room == 0 || functions_.get(heuristics, kCandidates.name, kCandidates.type, room, &found,
                                  candidates) != 0) {
    found = 0;
  }
  choose(candidates, std::min(found, room), demands);
  for (Descriptor candidate : candidates) {
    if (candidate != nullptr) {
      functions_.destroy(candidate);
    }
  }
}

void Graph::log(Pieces layer) const {
  const char* const path = secure_getenv("SYMTRACE_CUDA_LOG");
  FILE* const file = path != nullptr ? std::fopen(path, "ae") : nullptr;
  if (file == nullptr) {
    return;
  }
  char line[256];
  Message message(line, sizeof line);
  message.append(layer);
  if (has_plan()) {
    message.append({": engine ", engine_});
  } else {
    message.append({": no engine"});
  }
  if (failed_trials_ > 0) {
    message.append({" (", failed_trials_, " lost a NaN)"});
  }
  std::fprintf(file, "%s\n", line);
  std::fclose(file);
}

int Graph::execute(const gpu::Planned& call) const {
  const void* addresses[kSlots] = {};
  for (int index = 0; index < slot_count_; ++index) {
    const int64_t scalar = slots_[index] - gpu::Planned::kTensors;
    addresses[index] = scalar < 0 ? call.tensors[slots_[index]] : &call.scalars[scalar];
  }
  Descriptor bindings = try_making(kBindings, {{kAddresses, addresses, slot_count_},
                                               {kNumbers, slots_, slot_count_},
                                               {kWorkspace, dnn_.workspace}});
  if (bindings == nullptr) {
    return kBadParameter;
  }
  const int status = functions_.execute(dnn_.handle, plan_, bindings);
  functions_.destroy(bindings);
  return status;
}

}  // namespace symtrace::rt::dnn
