// Declares an export's inputs, and names their symbols: PyTorch does not save the user's names.
#pragma once

#include "compiler/frontend/frontend.h"
#include "compiler/frontend/pt2/recorded.h"

namespace symtrace {

struct ImportedInputs {
  Arguments values;
  /// As in ImportedModel.
  std::vector<std::string> notes;
};

/// `specs` are the entries of the graph's `inputs` that the caller gives. Fills in the examples of
/// `metadata`.
ImportedInputs import_inputs(Builder& builder, Metadata& metadata, Symbols& symbols,
                             const Pt2Archive& archive, const std::vector<const Json*>& specs,
                             const std::vector<std::string>& names, const ImportOptions& options);

}  // namespace symtrace
