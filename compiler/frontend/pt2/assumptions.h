// What an export assumed of its inputs: the ranges of its symbols, and its guards.
#pragma once

#include "compiler/frontend/frontend.h"
#include "compiler/frontend/pt2/recorded.h"
#include "compiler/frontend/pt2/structure.h"

namespace symtrace {

/// Requires the ranges, and gives the lower bounds that it leaves out: none that were `declared`.
std::vector<Expr> import_ranges(Builder& builder, const Symbols& symbols, const Json& program,
                                const std::set<std::string>& declared,
                                const ImportOptions& options);

/// Before 2.9, PyTorch saved no guards. A named Dim allowed none beyond its range, but an inferred
/// range did, and starts at 2 or more. Throws Unsupported for a range that also has no end, and
/// gives a warning for one that has.
std::vector<std::string> doubt_lost_guards(const Json& program, const ImportOptions& options);

/// Requires the guards, and gives notes on them for the summary.
std::vector<std::string> import_guards(Builder& builder, const Structure& structure,
                                       const Json& program, const ImportOptions& options);

}  // namespace symtrace
