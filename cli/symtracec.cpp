// The compiler's command line.
#include <unistd.h>

#include <chrono>

#include "cli/command.h"
#include "compiler/driver/pipeline.h"
#include "compiler/frontend/onnx/importer.h"
#include "compiler/ops/registry.h"
#include "compiler/report/summary.h"
#include "compiler/support/text.h"
#include "compiler/trace/text.h"
#include "compiler/weights/weights_file.h"

namespace symtrace {
namespace {

constexpr const char* kExamples = R"(Examples:
  symtracec model.pt2 -o model.so
  symtracec model.pt2 -o model.so --input 'ids: i64[batch, seq]' --target x86-64-v3
  symtracec model.pt2 -o model.so --weights int8 --activations int8 --keep-float classifier
  symtracec model.pt2 -o model.so --weights int4 --calibrate a.npz --calibrate b.npz
  symtracec script.pt -o model.so --input 'a: f32[b, n]' --input 'k: int' --specialize n=128
  symtracec model.pt2 -o model.so --target cuda --cuda-arch sm_90
  symtracec model.pt2 -o model.so --target x86-64-v2,x86-64-v3,x86-64-v4 --weights-file
  symtracec model.so.weights --load-weights tuned.safetensors -o tuned.weights
  symtracec prefill.pt2 decode.pt2 -o libchat.so --name chat --header chat.h
  symtracec model.pt2 --emit plan

Exit codes: 0 done; 1 the toolchain, the system or symtrace failed; 2 wrong flags, or not a
readable model; 3 the model uses something that is not supported.)";

/// On a terminal, one line that says what is going on, and is wiped at the end.
class Progress {
 public:
  Progress(bool is_wanted, bool rewrites) : is_wanted_(is_wanted), rewrites_(rewrites) {}
  ~Progress() { show(""); }

  void show(std::string_view phase) const {
    if (is_wanted_ && rewrites_) {
      std::fputs(fmt::format("\r\033[K{}{}", phase, phase.empty() ? "" : "...").c_str(), stderr);
    }
  }

  /// Of a long phase. A log gets a line now and then.
  void update(std::string_view line) {
    constexpr std::chrono::seconds kBetweenLines(10);
    show(line);
    if (const auto now = std::chrono::steady_clock::now();
        is_wanted_ && !rewrites_ && now - last_line_ >= kBetweenLines) {
      std::fputs(fmt::format("{}\n", line).c_str(), stderr);
      last_line_ = now;
    }
  }

 private:
  bool is_wanted_;
  bool rewrites_;
  std::chrono::steady_clock::time_point last_line_ = std::chrono::steady_clock::now();
};

struct Flags {
  CompileOptions options;
  std::string emit;
  std::string weights = "f32";
  std::string activations = "f32";
  std::vector<std::filesystem::path> checkpoints;
  bool quiet = false;
  bool list_operators = false;
  bool list_onnx_operators = false;
  bool list_kernels = false;
  bool print_stages = false;
};

const std::map<std::string, WeightFormat> kWeightFormats = {
    {"f32", WeightFormat::AsSaved}, {"bf16", WeightFormat::BFloat16}, {"int8", WeightFormat::Int8},
    {"i8", WeightFormat::Int8},     {"int6", WeightFormat::Int6},     {"i6", WeightFormat::Int6},
    {"int5", WeightFormat::Int5},   {"i5", WeightFormat::Int5},       {"int4", WeightFormat::Int4},
    {"i4", WeightFormat::Int4}};
const std::map<std::string, ActivationFormat> kActivationFormats = {
    {"f32", ActivationFormat::AsSaved},
    {"bf16", ActivationFormat::BFloat16},
    {"int8", ActivationFormat::Int8},
    {"i8", ActivationFormat::Int8}};

std::string plainly(const std::string& choice) {
  return lowercase(trim(choice));
}

void warn_of_unused_flags(const CLI::App& app) {
  const std::set<std::string> used = {"MODEL", "--output", "--load-weights", "--quiet"};
  for (const CLI::Option* option : app.parse_order()) {
    if (!used.contains(option->get_name())) {
      std::fputs(fmt::format("warning: {} has no effect with --load-weights\n", option->get_name())
                     .c_str(),
                 stderr);
    }
  }
}

int run(const CLI::App& app, Flags& flags) {
  CompileOptions& options = flags.options;
  if (flags.list_operators) {
    print_result(operators().list());
    return kDone;
  }
  if (flags.list_onnx_operators) {
    print_result(list_onnx_operators());
    return kDone;
  }
  if (flags.list_kernels) {
    print_result(list_kernels());
    return kDone;
  }
  if (options.models.empty()) {
    throw BadInput("name the model to compile, as in: symtracec model.pt2 -o model.so");
  }
  if (!flags.checkpoints.empty()) {
    if (options.models.size() > 1 || options.output.empty()) {
      throw BadInput(
          "--load-weights is used as in: symtracec model.so.weights --load-weights "
          "tuned.safetensors -o tuned.weights");
    }
    warn_of_unused_flags(app);
    const auto [summary, warning] =
        rebuild_weights_file(options.models[0], flags.checkpoints, options.output);
    std::fputs(flags.quiet ? "" : (summary + "\n").c_str(), stderr);
    std::fputs(warning.empty() ? "" : ("warning: " + warning + "\n").c_str(), stderr);
    return kDone;
  }
  if (flags.emit.empty() && options.output.empty() && options.explains) {
    options.artifact = Artifact::None;
  }
  if (!flags.emit.empty()) {
    const std::map<std::string, Artifact> artifacts = {{"object", Artifact::Object},
                                                       {"trace", Artifact::Trace},
                                                       {"plan", Artifact::Plan},
                                                       {"source", Artifact::Source},
                                                       {"manifest", Artifact::Manifest}};
    options.artifact = artifacts.at(flags.emit);
  }
  options.precision.weights = kWeightFormats.at(flags.weights);
  options.precision.activations = kActivationFormats.at(flags.activations);
  if (app.count("--weights") != 0 && flags.weights == "f32" && flags.activations != "f32") {
    throw BadInput("--activations {} needs narrow weights too, so leave out --weights f32",
                   flags.activations);
  }
  if (flags.print_stages) {
    options.on_stage = [](const Trace& trace) {
      std::fputs((print_trace(trace) + "\n").c_str(), stderr);
    };
  }
  const auto start = std::chrono::steady_clock::now();
  const Compiled compiled = [&] {
    Progress progress(!flags.quiet && !flags.print_stages, isatty(STDERR_FILENO) != 0);
    options.on_phase = [&](std::string_view phase) { progress.show(phase); };
    options.on_progress = [&](std::string_view line) { progress.update(line); };
    return compile(options);
  }();
  for (const EntryPoint& entry : compiled.entries) {
    print_result(
        (options.explains && compiled.entries.size() > 1 ? entry.program.name + "\n" : "") +
        entry.explanation);
  }
  if (options.output.empty()) {
    print_result(compiled.text);
  } else if (!flags.quiet) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::fputs(fmt::format("compiled {} to {} in {:.1f} s\n{}", join(options.models, ", "),
                           options.output.string(), elapsed.count(), summarize(compiled))
                   .c_str(),
               stderr);
  }
  std::fputs(list_warnings(compiled).c_str(), stderr);
  return kDone;
}

}  // namespace
}  // namespace symtrace

int main(int argc, char** argv) {
  symtrace::Flags flags;
  symtrace::CompileOptions& options = flags.options;
  CLI::App app("Compiles an exported PyTorch program into a shared library.", "symtracec");
  app.footer(symtrace::kExamples);
  app.add_option(
      "MODEL", options.models,
      "A .pt2 file from torch.export.save, an ONNX or TorchScript file, or a text trace. "
      "Several, each as FILE or NAME=FILE, become entry points");
  app.add_flag("--list-ops", flags.list_operators, "Print the operators that compile natively");
  app.add_flag("--list-onnx-ops", flags.list_onnx_operators, "Print those of ONNX");
  app.add_flag("--list-kernels", flags.list_kernels, "Print the kernel table");
  app.add_option("-o,--output", options.output, "The file to write");
  app.add_option("--emit", flags.emit, "Print this, or write it to -o, instead of a shared library")
      ->transform(
          CLI::IsMember({"object", "trace", "plan", "source", "manifest"}, symtrace::plainly));
  app.add_option(
         "--target", options.targets,
         "native (the default), aarch64, cuda, or any of x86-64-v2, x86-64-v3 and x86-64-v4")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--cuda-arch", options.cuda_architectures,
                 "The GPUs to compile for; the default is sm_80,sm_90")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_flag("--tf32", options.precision.allows_tf32,
               "Let cuBLASLt and cuDNN round f32 factors to TF32, which changes the results");
  app.add_option("--executors", options.executors,
                 "In order of preference: cpu, reference or aten; for a GPU cublas, cudnn or cuda")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option(
         "--input", options.import.inputs,
         "An input's type, with names for its sizes: 'ids: i64[batch, seq]', 'dims: int[2]'")
      ->allow_extra_args(false);
  app.add_option("--rename", options.import.renames,
                 "A name for a size, in messages and the manifest: s77=batch, or x_0=rows")
      ->allow_extra_args(false);
  app.add_option("--specialize", options.specializations,
                 "One more fast variant: 'n=128', 'dims=[0,1]', 'n%16=0'")
      ->allow_extra_args(false);
  app.add_option("--ops", options.operator_libraries,
                 "A shared library of custom operators, as symtrace/ops.h describes")
      ->allow_extra_args(false);
  app.add_option("--load-library", options.libraries,
                 "A shared library that registers custom operators, for the aten executor")
      ->allow_extra_args(false);
  CLI::Option* explain =
      app.add_flag("--explain", options.explains,
                   "Print on one screen where the time goes, and what the passes saved or rounded");
  app.add_flag(
         "-v,--verbose", options.is_verbose,
         "With --explain, list every layer, which kernel runs it and why, and where fusion ends")
      ->needs(explain);
  app.add_option("--kernel", options.kernels,
                 "Use this row of the kernel table wherever it applies; may be repeated")
      ->allow_extra_args(false);
  app.add_flag("--strict-math", options.precision.is_strict,
               "Use no method that changes where a NaN spreads, such as Winograd's convolution");
  app.add_option("--weights", flags.weights,
                 "Store large weights as bf16, int8, int6, int5 or int4, which changes the results")
      ->transform(CLI::IsMember(&symtrace::kWeightFormats, symtrace::plainly));
  app.add_option("--activations", flags.activations,
                 "Compute products and convolutions in bf16 or int8, which changes the results")
      ->transform(CLI::IsMember(&symtrace::kActivationFormats, symtrace::plainly));
  app.add_option("--keep-float", options.precision.kept_float,
                 "Layers, by module path, that those two flags leave alone: 'classifier', "
                 "'layer.1?'; may be repeated")
      ->allow_extra_args(false);
  app.add_option("--calibrate", options.calibration_inputs,
                 "Fit the integers of those flags to these inputs: a file for each call, or "
                 "NAME=FILE, or NAME=VALUE, each perhaps after ENTRY/; may be repeated")
      ->allow_extra_args(false);
  app.add_option("--int4-packing", options.import.int4_packing,
                 "The kind of CPU on which PyTorch packed the model's 4-bit weights")
      ->transform(CLI::IsMember({"avx512", "avx2", "default"}, symtrace::plainly));
  app.add_flag("--skip-padding", options.precision.skips_padding,
               "Give zeros for the rows of a result that a mask hides, and do not compute them");
  app.add_flag("--strict-ranges", options.import.strict_ranges,
               "Refuse sizes 0 and 1 where the export's minimum is higher");
  app.add_option("--drop-guard", options.import.dropped_guards,
                 "Leave out the export's guard with this number, or 'all', and so take the traced "
                 "path at every size")
      ->allow_extra_args(false);
  app.add_option("--cxx", options.cxx,
                 "The C++ compiler; the default is $CXX, then g++, then clang++");
  app.add_option("--sysroot", options.sysroot,
                 "Link to the C library in this folder, for older systems");
  app.add_flag("--weights-file", options.has_weights_file,
               "Put the weights in OUTPUT.weights, not in the library");
  app.add_option("--load-weights", flags.checkpoints,
                 "Rebuild MODEL, a .weights file, from this .safetensors; may be repeated")
      ->allow_extra_args(false);
  // Hidden, since only `symtrace export` writes exports that leave their weights in such files.
  app.add_option("--checkpoint", options.import.checkpoint_files)
      ->allow_extra_args(false)
      ->group("");
  app.add_option("--name", options.name, "Let programs link to the model, under this name");
  app.add_option("--header", options.header,
                 "Write a C and C++ header with the named inputs and outputs");
  app.add_option("--depfile", options.depfile,
                 "Write what the output depends on, for Make or Ninja");
  app.add_flag("!--no-cache", options.uses_cache,
               "Neither read nor write the cache of compiled code");
  app.add_flag("--sanitize", options.sanitizes, "Build with AddressSanitizer and UBSan");
  app.add_flag("--print-stages", flags.print_stages,
               "Print the trace after each pass, on standard error");
  app.add_flag("-q,--quiet", flags.quiet, "Print no summary, but only warnings and errors");
  return symtrace::run_command(app, argc, argv, [&] { return symtrace::run(app, flags); });
}
