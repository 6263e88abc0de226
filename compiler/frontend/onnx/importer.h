// Turns an ONNX file into a trace.
#pragma once

#include "compiler/frontend/frontend.h"
#include "compiler/support/files.h"

namespace symtrace {

/// By the first fields of a model: its version, and one that may follow.
bool looks_like_onnx(std::string_view bytes);

/// These throw BadInput or Unsupported.
ImportedModel import_onnx(const MappedFile& file, const ImportOptions& options);
std::map<std::string, WeightData> onnx_weights(const MappedFile& file);

/// A Markdown table of the operators, by family.
std::string list_onnx_operators();

}  // namespace symtrace
