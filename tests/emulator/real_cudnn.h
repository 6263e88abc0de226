// The real cuDNN, which makes descriptors and suggests engines without a GPU.
#pragma once

#include <dlfcn.h>

#include "tests/emulator/graphs.h"

namespace emulator {

/// The call must succeed.
template <class... Arguments>
void ask_real(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcudnn_graph.so.9", RTLD_NOW);
  insist(library != nullptr, "the real cuDNN cannot be opened");
  const int status = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
  insist(status == 0, (std::string("the real cuDNN refuses ") + name).c_str());
  ++value("real_cudnn_calls");
}

inline void count_real_engines(void* graph) {
  constexpr std::string_view kH100 = R"({"deviceVer": 900, "driverVer": 13000, "deviceName": "H100",
    "multiProcessorCount": 132, "warpSize": 32, "maxSharedMemoryPerBlock": 49152,
    "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
    "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2147483647, 65535, 65535], "totalGlobalMem": 85000000000,
    "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "l2CacheSize": 52428800,
    "pciDeviceId": 0, "cudaDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1})";
  const auto create = [](cudnnBackendDescriptorType_t kind) {
    void* made = nullptr;
    ask_real("cudnnBackendCreateDescriptor", kind, &made);
    return std::shared_ptr<void>(
        made, [](void* each) { ask_real("cudnnBackendDestroyDescriptor", each); });
  };
  const auto set = [](const auto& descriptor, int name, int type, const void* values,
                      int64_t count = 1) {
    ask_real("cudnnBackendSetAttribute", descriptor.get(), name, type, count, values);
  };
  const auto gpu = create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  set(gpu, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, kH100.data(), kH100.size());
  ask_real("cudnnBackendFinalize", gpu.get());
  const auto heuristics = create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  const auto best = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  const int mode = CUDNN_HEUR_MODE_A;
  void* handles[] = {gpu.get(), best.get()};
  set(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, &graph);
  set(heuristics, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, &handles[0]);
  set(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
  ask_real("cudnnBackendFinalize", heuristics.get());
  int64_t found = 0;
  ask_real("cudnnBackendGetAttribute", heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
           CUDNN_TYPE_BACKEND_DESCRIPTOR, int64_t{1}, &found, &handles[1]);
  ++value(found > 0 ? "graphs_with_real_engines" : "graphs_without_real_engines");
}

}  // namespace emulator
