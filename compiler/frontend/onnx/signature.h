// The inputs of an ONNX graph: their types, the names of their sizes, and an example of each.
#pragma once

#include "compiler/frontend/frontend.h"
#include "compiler/frontend/onnx/model.h"

namespace symtrace::from_onnx {

struct Input {
  std::string name;
  TensorType type;
};

/// Those that no initializer fills, and those that --input names. Applies --input and --rename.
std::vector<Input> read_inputs(const onnx::GraphProto& graph, const ImportOptions& options,
                               std::vector<std::string>& notes);

/// A file records no example, so each size gets one that is usual for its place, or the nearest
/// that the prologue takes.
std::unordered_map<Expr, Expr> usual_sizes(const Trace& trace);

/// For the manifest: flat arguments, and a mapping of the outputs.
std::string structure_of(const Trace& trace);

}  // namespace symtrace::from_onnx
