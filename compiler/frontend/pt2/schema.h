// Decides whether an export's version of the schema can be read.
#pragma once

#include "compiler/frontend/pt2/archive.h"

namespace symtrace {

/// Gives `program`. Throws Unsupported for another major version, and for a newer minor one that
/// uses a field of unknown meaning.
const Json& checked_schema(const Json& program);

/// Advice to follow a refusal. Empty unless the minor version is newer than those known.
std::string advice_on_schema(const Json& program);

}  // namespace symtrace
