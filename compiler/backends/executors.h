// The back ends that symtrace has, and the kernel table that their rows make up.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// Picks from the executors that symtrace has, and from `extra`, which take precedence. Throws
/// BadInput for any other name, of an executor or of a preferred row.
Executors make_executors(const std::vector<std::string>& names, const Executors& extra,
                         const Tuning& tuning);
/// The same for this CPU.
Executors make_executors(const std::vector<std::string>& names, const Executors& extra = {},
                         Precision precision = {});

/// A line for each row, with tabs between its name, executor, pattern, types, features, encoding
/// and entry point.
std::string list_kernels();

}  // namespace symtrace
