// cuDNN's graph interface. Its heuristics suggest unsuitable engines before a good one.
//
// The real library makes descriptors without a GPU. With the setting "asks_real_cudnn", each one up
// to a whole graph is made there too, and must be accepted. With "asks_real_heuristics" too, it
// counts the graphs that it has an engine for on an H100.
#include "tests/emulator/real_cudnn.h"

using namespace emulator;

namespace {

struct Descriptor : Object {
  Description description;
  void* real = nullptr;
};

/// In the order in which they are suggested. With the setting "dnn_drops_nan", a ReLU loses a NaN
/// in all but the last, which is there only with "has_strict_engine".
enum Engine { kWinograd, kTensorCores, kHungry, kCompiled, kPlain, kStrict };

cudnnStatus_t call(const char* name, const std::function<void()>& body) {
  return enter(name, body) == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

Description& description_of(const void* descriptor) {
  return static_cast<Descriptor*>(const_cast<void*>(descriptor))->description;
}

const Description& graph_of(const Description& configuration) {
  return configuration.part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
}

bool is_attention(const Description& graph) {
  return graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS).kind ==
         CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
}

std::vector<int> notes_of(const Description& engine, cudnnBackendAttributeName_t kind) {
  const int64_t index = engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  if (kind == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE) {
    return std::vector<int>(index == kCompiled || is_attention(graph_of(engine)) ? 1 : 0,
                            CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  }
  std::vector<int> notes;
  if (index == kWinograd || index == kTensorCores) {
    notes.push_back(index == kWinograd ? CUDNN_NUMERICAL_NOTE_WINOGRAD
                                       : CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  }
  if (index == kStrict) {
    notes.push_back(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP);
  }
  return notes;
}

}  // namespace

size_t cudnnGetVersion() {
  return value("cudnn_version");
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, void** made) {
  return call(__func__, [&] {
    auto* descriptor = new Descriptor{{}, {kind}};
    *made = descriptor;
    const bool needs_gpu =
        kind >= CUDNN_BACKEND_ENGINE_DESCRIPTOR && kind <= CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
    if (value("asks_real_cudnn") != 0 && !needs_gpu) {
      ask_real("cudnnBackendCreateDescriptor", kind, &descriptor->real);
    }
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(void* descriptor) {
  return call(__func__, [&] {
    const std::unique_ptr<Descriptor> owned(static_cast<Descriptor*>(descriptor));
    if (owned->real != nullptr) {
      ask_real("cudnnBackendDestroyDescriptor", owned->real);
    }
  });
}

cudnnStatus_t cudnnBackendSetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  return call(__func__, [&] {
    Description& own = description_of(descriptor);
    insist(!own.is_final && count > 0, "an attribute is set too late, or to nothing");
    const bool is_part = type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    const bool is_long = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                         type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_DOUBLE;
    const size_t bytes = is_long ? 8 : (type == CUDNN_TYPE_BOOLEAN ? 1 : 4);
    std::vector<void*> reals;
    for (int64_t index = 0; index < count; ++index) {
      if (is_part) {
        const auto* part = static_cast<Descriptor* const*>(values)[index];
        insist(part != nullptr && part->description.is_final, "a part is not finalized");
        own.parts[name].push_back(part->description);
        reals.push_back(part->real);
      } else {
        std::memcpy(&own.numbers[name].emplace_back(),
                    static_cast<const char*>(values) + index * bytes, bytes);
      }
    }
    if (void* real = static_cast<Descriptor*>(descriptor)->real;
        real != nullptr && type != CUDNN_TYPE_HANDLE) {
      ask_real("cudnnBackendSetAttribute", real, name, type, count,
               is_part ? reals.data() : values);
    }
  });
}

cudnnStatus_t cudnnBackendFinalize(void* descriptor) {
  return call(__func__, [&] {
    Description& own = description_of(descriptor);
    own.is_final = true;
    value("dnn_plans") += own.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ? 1 : 0;
    value("dnn_kernel_caches") += own.kind == CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR ? 1 : 0;
    if (void* real = static_cast<Descriptor*>(descriptor)->real) {
      ask_real("cudnnBackendFinalize", real);
      if (own.kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR &&
          value("asks_real_heuristics") != 0) {
        count_real_engines(real);
      }
    }
  });
}

cudnnStatus_t cudnnBackendGetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t /*type*/, int64_t room,
                                       int64_t* count, void* values) {
  return call(__func__, [&] {
    const Description& own = description_of(descriptor);
    insist(own.is_final, "a descriptor is read before it is finalized");
    *count = 1;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
      const int64_t engines = kStrict + value("has_strict_engine");
      *count = value("has_dnn_engines") != 0 ? std::min(room, engines) : 0;
      for (int64_t index = 0; index < *count; ++index) {
        description_of(static_cast<void**>(values)[index]) = {
            CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
            true,
            {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {index}}},
            {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH,
              {own.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)}}}};
      }
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
      description_of(*static_cast<void**>(values)) = own;
    } else if (name == CUDNN_ATTR_ENGINE_GLOBAL_INDEX) {
      *static_cast<int64_t*>(values) = own.number(name);
    } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
      const Description& engine = own.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
      *static_cast<int64_t*>(values) =
          engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == kHungry ? int64_t{1} << 30 : 4096;
    } else {
      const std::vector<int> notes = notes_of(own, name);
      *count = std::copy(notes.begin(), notes.end(), static_cast<int*>(values)) -
               static_cast<int*>(values);
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, void* plan, void* bindings) {
  return call(__func__, [&] {
    const Description& engine = description_of(plan).part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    const int64_t index = engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    insist(index != kWinograd && index != kHungry && index != kCompiled,
           "an engine that spreads NaNs, lacks its workspace, or compiles at each size");
    const int64_t workspace = description_of(bindings).number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    insist(is_on_device(reinterpret_cast<void*>(workspace), 4096), "the workspace is too small");
    value("tf32") = index == kTensorCores ? 1 : 0;
    const bool drops_nan = value("dnn_drops_nan") != 0 && index != kStrict;
    enqueue(stream_of(handle), bind_graph(graph_of(engine), description_of(bindings), drops_nan));
  });
}
