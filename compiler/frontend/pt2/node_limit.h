// Refuses a graph with too many nodes before its JSON is held in memory or parsed.
#pragma once

#include "compiler/support/zip_archive.h"

namespace symtrace {

/// Throws Unsupported if any list "nodes" in the entry is past the limit.
void check_node_count(const ZipArchive& zip, const std::string& entry);

}  // namespace symtrace
