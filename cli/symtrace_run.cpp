// The command line that inspects, runs and times a compiled model, or runs an exported folder.
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/folder/run.h"
#include "cli/run/inputs.h"
#include "cli/run/report.h"
#include "cli/run/stored_manifest.h"
#include "cli/run/timing.h"
#include "compiler/support/text.h"
#include "runtime/common/weights_file.h"

namespace symtrace {
namespace {

constexpr const char* kExamples = R"(Examples:
  symtrace-run model.so --info
  symtrace-run model.so --check
  symtrace-run model.so --input ids=ids.npy --input k=3 --output out.npz
  symtrace-run model.so --random batch=2,seq=128 --bench --profile

A folder that symtrace export wrote takes texts, and has flags of its own:
  symtrace-run smol "Name three rivers." --chat
  symtrace-run smol --help

Exit codes: 0 done; 1 the system failed; 2 wrong flags or files, or the model refused the inputs.)";

struct Flags {
  std::string model;
  std::vector<std::string> inputs;
  std::optional<std::vector<std::string>> random;
  std::filesystem::path output;
  std::filesystem::path timeline;
  std::string entry;
  int threads = 0;
  int64_t workspace_limit = 0;
  std::optional<uint64_t> seed;
  double timeout = 0;
  bool check = false;
  bool skips_check = false;
  bool info = false;
  bool json = false;
  bool bench = false;
  bool profile = false;
  bool is_verbose = false;
};

void run_model(const Flags& flags) {
  std::error_code ignored;
  insist_apart({flags.output, flags.timeline},
               {flags.model, flags.model + rt::kWeightsSuffix,
                std::filesystem::weakly_canonical(flags.model, ignored) += rt::kWeightsSuffix});
  if (const auto stored =
          flags.info && !flags.check ? manifest_for_another_cpu(flags.model) : std::nullopt) {
    return print_result(flags.json ? *stored : describe_model(nlohmann::json::parse(*stored), ""));
  }
  // Describing a model reads no weights, and --check reads them below.
  const Model library(flags.model, {.check = !(flags.skips_check || flags.info || flags.check),
                                    .threads = flags.threads});
  const Model model = flags.entry.empty() ? library : library.entry(flags.entry);
  const auto manifest = nlohmann::json::parse(model.manifest());
  if (flags.check) {
    model.check();
    if (!flags.info && flags.inputs.empty() && !flags.random && flags.output.empty() &&
        !flags.bench && !flags.profile && flags.timeline.empty()) {
      return print_result("the weights match their checksum\n");
    }
  }
  if (flags.info) {
    print_result(flags.json ? std::string(model.manifest())
                            : describe_model(manifest, model.target()));
    return;
  }
  const std::vector<std::string> entries = model.entry_names();
  const size_t entry =
      flags.entry.empty()
          ? 0
          : std::find(entries.begin(), entries.end(), flags.entry) - entries.begin();
  const CallInputs inputs(manifest["entries"][entry], flags.inputs, flags.random);
  Context context(model, {.struct_size = sizeof(symtrace_context_options),
                          .threads = flags.threads,
                          .workspace_limit = flags.workspace_limit});
  context.set_timeout(flags.timeout);
  if (flags.seed) {
    context.seed(*flags.seed);
  }
  const std::vector<Output> outputs = context.run(inputs.values());
  const std::vector<std::string> names = model.output_names();
  std::vector<Array> arrays;
  std::string report;
  for (size_t index = 0; index < outputs.size(); ++index) {
    report += fmt::format("{}: {}\n", one_line(names[index]), describe_output(outputs[index]));
    if (auto array = flags.output.empty() ? std::nullopt : to_array(names[index], outputs[index])) {
      arrays.push_back(std::move(*array));
    }
  }
  if (!flags.output.empty()) {
    write_arrays(flags.output, arrays);
  }
  if (context.variant_hits().size() > 1) {
    const auto [variant, why] = context.explain(inputs.values());
    report +=
        fmt::format("ran variant {}{}{}\n", variant, why.empty() ? "" : ", having missed\n", why);
  }
  print_result(report);
  if (flags.bench) {
    print_result(benchmark(model, inputs.values(), flags.threads));
  }
  if (flags.profile || !flags.timeline.empty()) {
    print_result(profile(model, inputs.values(), flags.threads, flags.timeline, flags.is_verbose));
  }
}

int run(const Flags& flags) {
  try {
    run_model(flags);
  } catch (const InputError& refusal) {
    std::fputs(fmt::format("{}\n", refusal.what()).c_str(), stderr);
    return kBadInput;
  } catch (const RuntimeError& error) {
    if (error.status() == SYMTRACE_INVALID_MODEL || error.status() == SYMTRACE_INVALID_ARGUMENT) {
      throw BadInput("{}", error.what());
    }
    throw SystemError("{}", error.what());
  }
  return kDone;
}

}  // namespace
}  // namespace symtrace

int main(int argc, char** argv) {
  if (const std::span words(argv, argc); symtrace::names_a_folder(words)) {
    return symtrace::run_folder(words);
  }
  symtrace::Flags flags;
  std::string random;
  CLI::App app("Runs a model that symtracec compiled.", "symtrace-run");
  app.footer(symtrace::kExamples);
  app.add_option("LIBRARY", flags.model, "The compiled model, or an exported folder")->required();
  app.add_option("--input", flags.inputs,
                 "NAME=FILE, NAME=VALUE, or a .npz or .safetensors file of named inputs")
      ->allow_extra_args(false);
  const CLI::Option* use_random =
      app.add_option("--random", random,
                     "Make up the inputs not given: SYMBOL=SIZE,... (default: the export's sizes)")
          ->expected(0, 1)
          ->join(',');
  app.add_option("--output", flags.output,
                 "Write the results to a .npy, .npz or .safetensors file");
  app.add_option("--entry", flags.entry, "The entry point to run; the default is the first");
  app.add_option("--workspace-limit", flags.workspace_limit,
                 "Fail a call that needs more bytes of workspace");
  app.add_option("--threads", flags.threads, "The default is one for each available CPU");
  app.add_option("--seed", flags.seed, "For the model's own random operators");
  app.add_option("--timeout", flags.timeout, "Fail a call that takes longer, in seconds");
  CLI::Option* check = app.add_flag(
      "--check", flags.check, "Hold the model against its checksums, even if it is not to be run");
  app.add_flag("--no-check", flags.skips_check, "Run the model without reading it all first")
      ->excludes(check);
  CLI::Option* info = app.add_flag("--info", flags.info, "Describe the model, and do not run it");
  app.add_flag("--json", flags.json, "With --info, print the manifest")->needs(info);
  app.add_flag("--bench", flags.bench, "Time repeated calls");
  CLI::Option* profile =
      app.add_flag("--profile", flags.profile, "Time each kind of layer, and the longest layers");
  app.add_flag("-v,--verbose", flags.is_verbose, "With --profile, list every kernel")
      ->needs(profile);
  app.add_option("--chrome-trace", flags.timeline,
                 "Profile, and write one call to this file, for chrome://tracing");
  return symtrace::run_command(app, argc, argv, [&] {
    if (*use_random) {
      flags.random = symtrace::split(random, ',');
    }
    return symtrace::run(flags);
  });
}
