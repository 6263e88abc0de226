#include "compiler/driver/artifacts.h"

#include <future>
#include <list>

#include "compiler/emit/header.h"
#include "compiler/emit/manifest.h"
#include "compiler/emit/source.h"
#include "compiler/support/text.h"
#include "compiler/toolchain/depfile.h"
#include "compiler/toolchain/nvrtc.h"
#include "compiler/toolchain/toolchain.h"
#include "compiler/trace/text.h"
#include "compiler/weights/replacement.h"
#include "compiler/weights/weights_file.h"
#include "runtime/common/weights_file.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

/// A trace that is written out names its weights' file from where it will lie.
std::string trace_text(Trace trace, const CompileOptions& options) {
  auto metadata = std::make_shared<Metadata>(*trace.metadata);
  if (!metadata->weights_path.empty() && !options.output.empty()) {
    metadata->weights_path =
        fs::proximate(metadata->weights_path, fs::absolute(options.output).parent_path());
  }
  trace.metadata = metadata;
  return print_trace(trace);
}

std::string plans_text(const Contents& contents, const TargetPlans& plans) {
  std::vector<std::string> texts;
  for (size_t entry = 0; entry < plans.size(); ++entry) {
    for (size_t variant = 0; variant < plans[entry].size(); ++variant) {
      const std::string which =
          plans[entry].size() > 1 ? fmt::format(", variant {},", variant) : "";
      texts.push_back(print_plan(*plans[entry][variant], contents.programs[entry].name + which));
    }
  }
  return join(texts, "\n");
}

std::string text_of(const Contents& contents, const CompileOptions& options) {
  switch (options.artifact) {
    case Artifact::Trace:
      if (contents.programs.size() > 1) {
        throw BadInput("--emit trace takes one program, and got {}", contents.programs.size());
      }
      return join(contents.programs[0].variants, "\n",
                  [&](const Trace& variant) { return trace_text(variant, options); });
    case Artifact::Manifest:
      return write_manifest(contents);
    case Artifact::Source: {
      const Source source = write_source(contents, contents.plans.back());
      return source.host + (source.gpu.empty() ? "" : "\n" + source.gpu);
    }
    case Artifact::Plan:
      return join(contents.plans, "\n",
                  [&](const TargetPlans& plans) { return plans_text(contents, plans); });
    default:
      return "";
  }
}

/// Gives the notes of the GPU's compiler.
std::vector<std::string> build(Toolchain& toolchain, const Contents& contents,
                               const CompileOptions& options, const PendingFile& output,
                               const PendingFile* weights_file) {
  std::vector<std::string> hosts;
  Source source;
  for (const TargetPlans& plans : contents.plans) {
    source = write_source(contents, plans);
    hosts.push_back(std::move(source.host));
  }
  options.on_phase("compiling C++ and preparing weights");
  // That thread only runs the compilers, so expressions stay with this one.
  auto compiled = std::async(std::launch::async, [&] {
    std::vector<std::string> notes;
    if (!contents.machine.gpus.empty()) {
      notes = compile_kernels(source.gpu, contents.machine, output.folder(), toolchain.cache(),
                              toolchain.identity());
    }
    toolchain.compile(hosts);
    return notes;
  });
  const fs::path image = output.folder() / "weights";
  if (weights_file != nullptr) {
    const uint64_t owner = write_weights_file(contents.weights, weights_file->path());
    write_file(image, {reinterpret_cast<const char*>(&owner), sizeof owner});
  } else {
    write_image(contents.weights.recipe(), contents.weights.total_bytes(), image);
    seal(image);
  }
  std::vector<std::string> notes = compiled.get();
  if (options.artifact == Artifact::Object) {
    toolchain.link_object(output.path(), image);
  } else {
    toolchain.link_library(output.path(), image, contents.libraries);
  }
  return notes;
}

}  // namespace

void write_artifacts(const Contents& contents, const CompileOptions& options,
                     const PendingFile* output, std::vector<fs::path> inputs, Compiled& compiled) {
  const fs::path weights_path =
      options.has_weights_file ? options.output.string() + rt::kWeightsSuffix : "";
  insist_apart({options.output, weights_path, options.header, options.depfile}, inputs);
  std::list<PendingFile> others;
  if (options.artifact == Artifact::Library || options.artifact == Artifact::Object) {
    Toolchain toolchain(
        {options.cxx, options.sysroot, options.uses_cache,
         options.name.empty() ? "" : linked_symbol(options.name), options.output.filename()},
        contents.machine, output->folder());
    const PendingFile* weights_file =
        options.has_weights_file ? &others.emplace_back(weights_path) : nullptr;
    compiled.notes =
        joined(compiled.notes, build(toolchain, contents, options, *output, weights_file));
    inputs = joined(inputs, toolchain.dependencies());
  } else {
    compiled.text = text_of(contents, options);
    if (output != nullptr) {
      write_file(output->path(), compiled.text);
    }
  }
  if (!options.header.empty()) {
    // One that is unchanged keeps its date, so new weights do not recompile the program.
    const std::string text = write_header(contents.programs, options.name);
    if (!fs::is_regular_file(options.header) || read_file(options.header) != text) {
      write_file(others.emplace_back(options.header).path(), text);
    }
  }
  if (!options.depfile.empty()) {
    inputs.push_back(fs::read_symlink("/proc/self/exe"));
    write_file(others.emplace_back(options.depfile).path(), depfile_text(options.output, inputs));
  }
  std::vector<const PendingFile*> pending;
  for (const PendingFile& other : others) {
    pending.push_back(&other);
  }
  if (output != nullptr) {
    pending.push_back(output);
  }
  options.has_weights_file ? replace_with_weights(pending, weights_path)
                           : PendingFile::commit_all(pending);
}

}  // namespace symtrace
