// Finds the programs in the files that were named, and lowers them onto one shared state.
#pragma once

#include "compiler/calibration/calibrator.h"
#include "compiler/driver/pipeline.h"

namespace symtrace {

struct ModelSource {
  std::filesystem::path file;
  /// Which of an archive's programs; empty if it has one.
  std::string program;
  std::string name;
};

/// A lone program is called "forward", and others after their files. Throws BadInput.
std::vector<ModelSource> find_models(const std::vector<std::string>& arguments);

/// `calibrator` may be null.
std::vector<EntryPoint> lower_entry_points(const std::vector<ModelSource>& sources,
                                           const Executors& executors,
                                           const CompileOptions& options, Calibrator* calibrator);

std::vector<Program> programs_of(const std::vector<EntryPoint>& entries);

}  // namespace symtrace
