// What a library is compiled for.
#pragma once

#include <vector>

#include "compiler/support/error.h"
#include "compiler/target/target.h"

namespace symtrace {

struct Machine {
  /// Of one family, from the least to the best.
  std::vector<Target> targets;
  /// In rising order, with 80 for sm_80. Empty if the model runs on the CPU.
  std::vector<int> gpus;
  bool is_sanitized = false;

  /// What weights are laid out for: kernels that all the targets have, at the costs of the best.
  Target common() const {
    Target target = targets.back();
    target.features = targets.front().features;
    return target;
  }
};

/// The file that holds the kernels for an architecture, as machine code or as PTX.
inline std::string image_file(int architecture, bool is_ptx) {
  return fmt::format("sm_{}.{}", architecture, is_ptx ? "ptx" : "cubin");
}

}  // namespace symtrace
