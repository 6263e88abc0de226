// Replaces a library and its weights file as one, though they have two names.
//
// The old weights are set aside under a name that only the old library looks for. Then come the new
// weights, and last the new library. Whenever a loader looks, or a kill comes, the library that is
// there finds its own weights.
#pragma once

#include "compiler/support/files.h"

namespace symtrace {

/// Commits the `files`, of which the new `weights` come before the library.
void replace_with_weights(const std::vector<const PendingFile*>& files,
                          const std::filesystem::path& weights);

/// Commits weights that were rebuilt from those of `owner` in `source`. Throws BadInput if they
/// would no longer be those of the library beside them.
void replace_weights_alone(const PendingFile& file, const std::filesystem::path& weights,
                           const std::filesystem::path& source, uint64_t owner);

}  // namespace symtrace
