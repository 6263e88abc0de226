// What a compile has made and found out, which the reports are written from.
#pragma once

#include <filesystem>

#include "compiler/passes/passes.h"

namespace symtrace {

/// How a variant came to be.
struct VariantHistory {
  Remarks remarks;
  /// From `explain_operators`. Empty without --explain.
  std::string operators;
};

struct EntryPoint {
  Program program;
  /// For each of its variants.
  std::vector<VariantHistory> histories;
  /// As in ImportedModel.
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  std::vector<Expr> relaxed_bounds;
  /// Empty without --explain.
  std::string explanation;
  /// The layers that run on a generic path and matter to the time, each with the reason.
  std::vector<std::string> slow_layers;
};

struct Compiled {
  std::vector<EntryPoint> entries;
  /// On the library as a whole.
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  /// What the library needs when it runs, besides the C library.
  std::vector<std::filesystem::path> libraries;
  /// What the loader opens for it, if it runs on a GPU.
  std::vector<std::string> gpu_libraries;
  /// Of the artifact.
  std::string text;
};

}  // namespace symtrace
