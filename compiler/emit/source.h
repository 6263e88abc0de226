// The C++ source of a compiled model.
#pragma once

#include "compiler/emit/contents.h"

namespace symtrace {

struct Source {
  std::string host;
  /// CUDA, if the model runs on a GPU. The host code embeds what is compiled from it.
  std::string gpu;
};

/// `plans` are those of one of the contents' targets.
Source write_source(const Contents& contents, const TargetPlans& plans);

}  // namespace symtrace
