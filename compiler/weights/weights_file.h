// The file that holds a library's weights, with the recipe to prepare others in the same way.
//
// After the header and the image come the weights that no checkpoint holds, and then JSON: the
// recipe as a text trace, the names of all that was exported, and the name and type of each weight
// that it reads or that starts the state as zeros. If a checkpoint has given that state other
// values, they follow. Last is the seal.
#pragma once

#include "compiler/weights/weight_layout.h"

namespace symtrace {

/// As in rt::WeightsHeader.
std::string layout_digest(const WeightLayout& weights);

/// Gives the header's `owner`.
uint64_t write_weights_file(const WeightLayout& weights, const std::filesystem::path& path);

struct Rebuilt {
  std::string summary;
  /// Empty for none.
  std::string warning;
};

/// Writes what `old` would hold had the model had the weights of the `checkpoints`, but for error
/// feedback, which needs the model. Throws BadInput unless they have all that the recipe reads.
Rebuilt rebuild_weights_file(const std::filesystem::path& old,
                             const std::vector<std::filesystem::path>& checkpoints,
                             const std::filesystem::path& output);

}  // namespace symtrace
