// The descriptors of cuDNN's graph interface, and the running of a graph.
#pragma once

#include <cudnn.h>

#include <cstring>
#include <memory>
#include <vector>

#include "tests/emulator/emulator.h"

namespace emulator {

/// What has been set. A descriptor that refers to another keeps a copy of it.
struct Description {
  cudnnBackendDescriptorType_t kind{};
  bool is_final = false;
  std::map<int, std::vector<int64_t>> numbers;
  std::map<int, std::vector<Description>> parts;

  int64_t number(int attribute) const {
    insist(numbers.contains(attribute), "an attribute of a descriptor is not set");
    return numbers.at(attribute).at(0);
  }
  const Description& part(int attribute) const {
    insist(parts.contains(attribute), "a part of a descriptor is not set");
    return parts.at(attribute).at(0);
  }
};

/// Checks the addresses now, and gives the work. An engine that `drops_nan` does so in a ReLU.
std::function<void()> bind_graph(const Description& graph, const Description& bindings,
                                 bool drops_nan);

// cudnn.cpp
cudaStream_t stream_of(cudnnHandle_t handle);

}  // namespace emulator
