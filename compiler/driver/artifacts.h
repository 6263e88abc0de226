// Writes the files that a compile was asked for.
#pragma once

#include "compiler/driver/pipeline.h"
#include "compiler/emit/contents.h"
#include "compiler/support/files.h"

namespace symtrace {

/// `output` is null if text is to be returned instead. No file is replaced until all are ready.
/// `inputs` are the files that were read. Fills in the `text` and adds to the `notes` of
/// `compiled`.
void write_artifacts(const Contents& contents, const CompileOptions& options,
                     const PendingFile* output, std::vector<std::filesystem::path> inputs,
                     Compiled& compiled);

}  // namespace symtrace
