#include "compiler/driver/choices.h"

#include <algorithm>
#include <charconv>

#include "compiler/backends/custom/library_executor.h"
#include "compiler/frontend/custom_operators.h"
#include "compiler/support/files.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

const Target& parse_target(const std::string& name) {
  const std::string wanted = lowercase(trim(name));
  for (const Target& target : cpu_targets()) {
    if (wanted == target.name) {
      return target;
    }
  }
  if (wanted != "native") {
    throw BadInput("--target: got '{}', expected one of native, {}, cuda", name,
                   join(cpu_targets(), ", ", [](const Target& target) { return target.name; }));
  }
  return native_target();
}

int parse_architecture(const std::string& name) {
  constexpr int kOldest = 80;  // the first with bf16 on its tensor cores
  const std::string text = lowercase(trim(name));
  const char* const end = text.data() + text.size();
  int number = 0;
  if (!text.starts_with("sm_") || std::from_chars(text.data() + 3, end, number).ptr != end ||
      number < kOldest) {
    throw BadInput("--cuda-arch: got '{}', expected sm_80 or a later one, such as sm_90", name);
  }
  return number;
}

void check_precision(const Precision& precision) {
  if (precision.activations != ActivationFormat::AsSaved &&
      precision.weights != WeightFormat::AsSaved &&
      (precision.activations == ActivationFormat::BFloat16) !=
          (precision.weights == WeightFormat::BFloat16)) {
    throw BadInput(
        "--activations bf16 goes with --weights bf16, and --activations int8 with --weights int8, "
        "int6, int5 or int4");
  }
}

}  // namespace

void check_outputs(const CompileOptions& options) {
  const bool is_object = options.artifact == Artifact::Object;
  if (options.output.empty() &&
      (is_object || options.artifact == Artifact::Library || !options.depfile.empty())) {
    throw BadInput("name the file to write with -o, as in: symtracec {} -o model.{}",
                   options.models.at(0), is_object ? "o" : "so");
  }
  if (const std::filesystem::path kind = options.output.extension();
      (is_object || options.artifact == Artifact::Library) &&
      (kind == ".pt2" || kind == ".pt" || kind == ".safetensors")) {
    throw BadInput("-o: '{}' is the name of a model, which would be lost; try -o model.so",
                   one_line(options.output.string()));
  }
  if (options.name.empty() && (is_object || !options.header.empty())) {
    throw BadInput("{} needs --name, for the program to link to",
                   is_object ? "--emit object" : "--header");
  }
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  };
  if (!std::all_of(options.name.begin(), options.name.end(), is_plain) ||
      std::isdigit(static_cast<unsigned char>(options.name[0])) != 0) {
    throw BadInput("--name: got '{}', expected a C identifier such as '{}'", one_line(options.name),
                   identifier(options.name));
  }
  if (options.has_weights_file && options.artifact == Artifact::Library &&
      is_stream(options.output)) {
    throw BadInput("--weights-file needs an output that is a plain file, to lie beside");
  }
  if (is_object && (options.has_weights_file || !options.sysroot.empty())) {
    throw BadInput("{} is for a shared library, not for --emit object",
                   options.has_weights_file ? "--weights-file" : "--sysroot");
  }
}

Machine choose_machine(const CompileOptions& options) {
  check_precision(options.precision);
  if (std::none_of(options.targets.begin(), options.targets.end(),
                   [](const std::string& name) { return lowercase(trim(name)) == "cuda"; })) {
    if (!options.cuda_architectures.empty() || options.precision.allows_tf32) {
      throw BadInput("{} needs --target cuda",
                     options.precision.allows_tf32 ? "--tf32" : "--cuda-arch");
    }
    std::set<const Target*> wanted;  // which lie in order
    for (const std::string& name : options.targets) {
      wanted.insert(&parse_target(name));
    }
    Machine machine{.is_sanitized = options.sanitizes};
    for (const Target* target : wanted) {
      if (!target->features.includes((*wanted.begin())->features)) {
        throw BadInput(
            "--target: a library is for one family of processors; compile aarch64 apart");
      }
      machine.targets.push_back(*target);
    }
    return machine;
  }
  if (options.targets.size() > 1 || options.sanitizes) {
    throw BadInput("--target cuda goes with no other target, and not with --sanitize");
  }
  if (options.precision.activations != ActivationFormat::AsSaved) {
    throw BadInput("--activations is for the CPU; for a GPU, export the model in bf16");
  }
  std::set<int> gpus;
  for (const std::string& name : options.cuda_architectures) {
    gpus.insert(parse_architecture(name));
  }
  return {{cuda_target()},
          gpus.empty() ? std::vector<int>{80, 90} : std::vector<int>(gpus.begin(), gpus.end())};
}

Executors choose_executors(const CompileOptions& options, const Target& target) {
  const bool on_gpu = target.features.contains(Feature::Cuda);
  const std::vector<std::string> usual = split(on_gpu ? "cublas,cudnn,cuda" : "cpu,reference", ',');
  Executors executors =
      make_executors(options.executors.empty() ? usual : options.executors, options.extra_executors,
                     Tuning{target, options.precision, options.kernels});
  for (const auto& executor : executors) {
    if (executor->traits().runs_on_gpu != on_gpu) {
      throw BadInput("--executors: {} {}", executor->name(),
                     on_gpu ? "does not run on a GPU; choose from cublas, cudnn and cuda"
                            : "needs --target cuda");
    }
    if (std::none_of(executors.begin(), executors.end(),
                     [&](const auto& each) { return each->schedules(executor->name()); })) {
      throw BadInput("--executors: {} needs cuda after it", executor->name());
    }
  }
  if (!on_gpu) {
    executors.push_back(make_library_executor(load_custom_operators(options.operator_libraries)));
  } else if (!options.operator_libraries.empty()) {
    throw BadInput("--ops is for the CPU, not for --target cuda");
  }
  return executors;
}

}  // namespace symtrace
