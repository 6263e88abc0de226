#include "compiler/driver/choices.h"

#include <algorithm>
#include <charconv>

#include "compiler/support/files.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

rt::Target parse_target(const std::string& name) {
  std::optional<rt::Target> found;
  const std::string wanted = lowercase(trim(name));
  for (const rt::Target target : rt::kTargets) {
    if (wanted == rt::name_of(target) || (wanted == "native" && rt::runs_here(target))) {
      found = target;
    }
  }
  if (!found) {
    throw BadInput("--target: got '{}', expected one of native, {}, cuda", name,
                   join(rt::kTargets, ", ", [](rt::Target target) { return rt::name_of(target); }));
  }
  return *found;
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

}  // namespace

void check_outputs(const CompileOptions& options) {
  const bool is_object = options.artifact == Artifact::Object;
  if (options.output.empty() &&
      (is_object || options.artifact == Artifact::Library || !options.depfile.empty())) {
    throw BadInput("name the file to write with -o, as in: symtracec {} -o model.{}",
                   options.models.at(0), is_object ? "o" : "so");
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
  if (std::none_of(options.targets.begin(), options.targets.end(),
                   [](const std::string& name) { return lowercase(trim(name)) == "cuda"; })) {
    if (!options.cuda_architectures.empty() || options.precision.allows_tf32) {
      throw BadInput("{} needs --target cuda",
                     options.precision.allows_tf32 ? "--tf32" : "--cuda-arch");
    }
    std::set<rt::Target> cpus;
    for (const std::string& name : options.targets) {
      cpus.insert(parse_target(name));
    }
    if (cpus.size() > 1 && cpus.contains(rt::Target::AArch64)) {
      throw BadInput("--target: a library is for one family of processors; compile aarch64 apart");
    }
    return {{cpus.begin(), cpus.end()}, {}, options.sanitizes};
  }
  if (options.targets.size() > 1 || options.sanitizes) {
    throw BadInput("--target cuda goes with no other target, and not with --sanitize");
  }
  if (options.precision.weights != WeightFormat::AsSaved) {
    throw BadInput("--weights is for the CPU; for a GPU, export the model in bf16");
  }
  std::set<int> gpus;
  for (const std::string& name : options.cuda_architectures) {
    gpus.insert(parse_architecture(name));
  }
  // The host code only launches kernels, so it is built for the oldest CPU of this family.
  return {{*std::find_if(std::begin(rt::kTargets), std::end(rt::kTargets), rt::runs_here)},
          gpus.empty() ? std::vector<int>{80, 90} : std::vector<int>(gpus.begin(), gpus.end())};
}

Executors choose_executors(const CompileOptions& options, const Machine& machine) {
  const bool on_gpu = !machine.gpus.empty();
  const std::vector<std::string> usual = split(on_gpu ? "cublas,cudnn,cuda" : "cpu,reference", ',');
  Executors executors = make_executors(options.executors.empty() ? usual : options.executors,
                                       options.extra_executors, options.precision);
  for (const auto& executor : executors) {
    if (executor->runs_on_gpu() != on_gpu) {
      throw BadInput("--executors: {} {}", executor->name(),
                     on_gpu ? "does not run on a GPU; choose from cublas, cudnn and cuda"
                            : "needs --target cuda");
    }
    if (std::none_of(executors.begin(), executors.end(),
                     [&](const auto& each) { return each->schedules(executor->name()); })) {
      throw BadInput("--executors: {} needs cuda after it", executor->name());
    }
  }
  return executors;
}

}  // namespace symtrace
