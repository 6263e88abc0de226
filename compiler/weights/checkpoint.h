// Finds a model's weights among the named arrays of a checkpoint.
#pragma once

#include <filesystem>
#include <set>

#include "compiler/trace/trace.h"

namespace symtrace {

struct WantedWeight {
  /// Its key, and then the names that are tied to it.
  std::vector<std::string> names;
  TensorType type;
  /// Its dense bytes, if the checkpoint need not have it.
  std::optional<std::string_view> kept;
  /// If several weights are one only because they were equal: the names of each.
  std::vector<std::vector<std::string>> equals;
};

struct Checkpoint {
  std::map<std::string, WeightData> weights;
  std::string summary;
};

/// The files' names may all lack a prefix, as when the export wrapped the model. Floats are
/// converted. Throws BadInput for a weight that is missing, or of another shape or kind, and for
/// one that shows the checkpoint to be of a model with more parts than were `exported`. Older
/// weights files do not list those names.
Checkpoint read_checkpoint(const std::vector<std::filesystem::path>& files,
                           const std::vector<WantedWeight>& wanted,
                           const std::optional<std::set<std::string>>& exported);

}  // namespace symtrace
