// Where a node of an exported graph came from.
#pragma once

#include "compiler/frontend/pt2/archive.h"

namespace symtrace {

struct NodeTarget {
  explicit NodeTarget(const std::string& recorded);

  /// As the registry knows it: "add" for ATen's, else with its namespace.
  std::string name;
  /// For people: "aten.add.Tensor".
  std::string label;
};

/// "in encoder.layer.0 at model.py:12", or as much of that as the node records.
std::string place_of(const Json& node);

}  // namespace symtrace
