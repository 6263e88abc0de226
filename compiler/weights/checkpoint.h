// Finds a model's weights among the named arrays of a checkpoint.
#pragma once

#include <filesystem>

#include "compiler/trace/trace.h"

namespace symtrace {

struct WantedWeight {
  /// Its key, and then the names that are tied to it.
  std::vector<std::string> names;
  TensorType type;
  /// Its dense bytes, if the checkpoint need not have it.
  std::optional<std::string_view> kept;
};

struct Checkpoint {
  std::map<std::string, WeightData> weights;
  std::string summary;
};

/// The files' names may all lack a prefix, as when the export wrapped the model. Floats are
/// converted. Throws BadInput for a weight that is missing, or of another shape or kind.
Checkpoint read_checkpoint(const std::vector<std::filesystem::path>& files,
                           const std::vector<WantedWeight>& wanted);

}  // namespace symtrace
