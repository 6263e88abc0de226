// What a library is compiled for.
#pragma once

#include <vector>

#include "compiler/trace/trace.h"
#include "runtime/common/target.h"

namespace symtrace {

struct Machine {
  /// Of one family, from the least to the best.
  std::vector<rt::Target> cpus;
  /// In rising order, with 80 for sm_80. Empty if the model runs on the CPU.
  std::vector<int> gpus;
  bool is_sanitized = false;
};

/// The file that holds the kernels for an architecture, as machine code or as PTX.
inline std::string image_file(int architecture, bool is_ptx) {
  return fmt::format("sm_{}.{}", architecture, is_ptx ? "ptx" : "cubin");
}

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
