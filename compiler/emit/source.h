// The C++ source of a compiled model.
#pragma once

#include "compiler/emit/contents.h"
#include "compiler/plan/executor.h"

namespace symtrace {

struct Source {
  std::string host;
  /// CUDA, if the model runs on a GPU. The host code embeds what is compiled from it.
  std::string gpu;
};

/// The host code serves every instruction set.
Source write_source(const Contents& contents, const Executors& executors);

}  // namespace symtrace
