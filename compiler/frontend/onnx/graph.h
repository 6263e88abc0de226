// Emits a graph, with its subgraphs and the functions that it calls, a node at a time.
#pragma once

#include "compiler/frontend/onnx/model.h"
#include "compiler/frontend/onnx/node.h"

namespace symtrace::from_onnx {

/// The answers to `Surroundings::settle`, in the order of the questions.
struct Settlements {
  std::vector<bool> answers;
  /// What was required, a line for each question that has been asked.
  std::vector<std::string> notes;
};

/// Gives the outputs. Throws Unsupported, which lists every operator that is, InvalidTrace for a
/// node that makes no sense, or BadInput.
Wires import_graph(Builder& builder, const Model& model, const std::map<std::string, Wire>& inputs,
                   Settlements& settlements);

}  // namespace symtrace::from_onnx
