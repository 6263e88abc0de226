// All that a library holds, as its source and its manifest are written from.
#pragma once

#include "compiler/target/machine.h"
#include "compiler/weights/weight_layout.h"

namespace symtrace {

struct Contents {
  /// Its entry points.
  std::vector<Program> programs;
  WeightLayout weights{programs};
  Machine machine;
  /// What it links to, besides the C library.
  std::vector<std::filesystem::path> libraries;
  /// As in rt::WeightsHeader. Empty if the weights are embedded.
  std::string weights_layout;
};

}  // namespace symtrace
