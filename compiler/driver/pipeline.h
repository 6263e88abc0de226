// The whole compile, from a model's file to what was asked for.
#pragma once

#include "compiler/backends/executors.h"
#include "compiler/frontend/frontend.h"
#include "compiler/passes/calibration.h"
#include "compiler/report/compiled.h"

namespace symtrace {

enum class Artifact : uint8_t { Library, Object, Trace, Source, Manifest, None, Plan };

struct CompileOptions {
  /// Files, each with or without "NAME=" for its entry point.
  std::vector<std::string> models;
  /// Empty to return the text instead, which a library cannot be.
  std::filesystem::path output;
  Artifact artifact = Artifact::Library;
  /// Each of these, and of the specializations, may start with "ENTRY/".
  ImportOptions import;
  /// Empty for the target's usual ones.
  std::vector<std::string> executors;
  /// Executors that `executors` may name, besides those that symtrace has.
  Executors extra_executors;
  std::vector<std::string> specializations;
  /// They register custom operators with LibTorch.
  std::vector<std::filesystem::path> libraries;
  Precision precision;
  bool explains = false;
  /// The explanation is then whole, however long.
  bool is_verbose = false;
  std::vector<std::string> targets = {"native"};
  /// "sm_90". Empty for sm_80 and sm_90.
  std::vector<std::string> cuda_architectures;
  std::string cxx;
  /// Where the C library to link to lies.
  std::filesystem::path sysroot;
  bool sanitizes = false;
  bool uses_cache = true;
  /// Puts the weights in a file beside the library.
  bool has_weights_file = false;
  /// Under which a program links to the model.
  std::string name;
  std::filesystem::path header;
  std::filesystem::path depfile;
  /// Called as each slow phase begins.
  std::function<void(std::string_view phase)> on_phase = [](std::string_view) {};
  /// Called with the trace after each stage.
  std::function<void(const Trace&)> on_stage = [](const Trace&) {};
  /// Rows of the kernel table, by name, that win wherever they apply.
  std::vector<std::string> kernels;
  /// They give custom operators through symtrace/ops.h.
  std::vector<std::filesystem::path> operator_libraries;
  /// As --calibrate takes them.
  std::vector<std::string> calibration_inputs;
  /// Called often while calibrating, with how far that is.
  std::function<void(std::string_view line)> on_progress = [](std::string_view) {};
};

/// The output is replaced only once all has gone well. Throws the errors of support/error.h.
Compiled compile(const CompileOptions& options);

/// The passes, from an imported trace to one in which every operation has its executor. The
/// verifier runs after each. Adds what the passes say of their work to `remarks`.
Trace lower_trace(Trace trace, const Executors& executors,
                  const std::function<void(const Trace&)>& on_stage, const Precision& precision,
                  Remarks& remarks, Calibration* calibration = nullptr);

}  // namespace symtrace
