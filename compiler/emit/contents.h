// All that a library holds, as its source and its manifest are written from.
#pragma once

#include "compiler/plan/plan.h"
#include "compiler/target/machine.h"
#include "compiler/weights/weight_layout.h"

namespace symtrace {

/// A plan for each variant of an entry point, and those for each entry point.
using VariantPlans = std::vector<std::unique_ptr<Plan>>;
using TargetPlans = std::vector<VariantPlans>;

struct Contents {
  /// Its entry points.
  std::vector<Program> programs;
  WeightLayout weights{programs};
  Machine machine;
  /// For each of its targets.
  std::vector<TargetPlans> plans;
  /// What it links to, besides the C library.
  std::vector<std::filesystem::path> libraries;
  /// As in rt::WeightsHeader. Empty if the weights are embedded.
  std::string weights_layout;
  /// Whether the user let the compiler round weights or activations.
  bool is_lossy = false;
};

/// What the loader opens for a CUDA model.
inline std::vector<std::string> gpu_libraries(const std::vector<Program>& programs) {
  std::vector<std::string> names = {"libcuda.so"};
  if (has_claimed(programs, "cublas")) {
    names.emplace_back("libcublasLt.so");
  }
  if (has_claimed(programs, "cudnn")) {
    names.emplace_back("libcudnn.so");
  }
  return names;
}

}  // namespace symtrace
