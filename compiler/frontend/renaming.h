// Applies --rename to the names that an export's sizes would otherwise get.
#pragma once

#include "compiler/frontend/frontend.h"
#include "compiler/trace/names.h"

namespace symtrace {

struct NamedSize {
  /// The exporter's symbol, such as "s77".
  std::string recorded;
  std::string name;
  bool is_real = false;
};

/// A size is found by either of its names. `pool` has the names that are taken already, and gives
/// the final ones. Throws BadInput; a flag that may find nothing leaves a line in `notes`.
void rename_sizes(std::vector<NamedSize>& sizes, NamePool pool, const ImportOptions& options,
                  std::vector<std::string>& notes);

}  // namespace symtrace
