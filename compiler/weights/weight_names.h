// Gives the weights of a library's entry points one set of names, so that each is stored once.
#pragma once

#include "compiler/trace/trace.h"

namespace symtrace {

struct WeightNames {
  std::map<std::string, WeightData> weights;
  /// For each entry point, from its own keys to those.
  std::vector<std::map<std::string, std::string>> keys;
  /// For a weight that others share only because they are equal: the names of each of them.
  std::map<std::string, std::vector<std::vector<std::string>>> equals;
};

/// A weight that differs from an earlier one of its name becomes "entry/key". Throws BadInput if
/// that is state.
WeightNames name_weights(const std::vector<Program>& programs);

}  // namespace symtrace
