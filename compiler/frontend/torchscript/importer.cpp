#include "compiler/frontend/torchscript/importer.h"

#include "compiler/frontend/input_layouts.h"
#include "compiler/frontend/int4_packing.h"
#include "compiler/frontend/libtorch.h"
#include "compiler/frontend/torchscript/interpreter.h"
#include "compiler/frontend/torchscript/signature.h"
#include "compiler/support/text.h"
#include "compiler/support/zip_archive.h"

namespace symtrace {
namespace {

bool has_entry(const std::shared_ptr<const MappedFile>& file, std::string_view name) {
  const std::vector<std::string> names = ZipArchive(file).names();
  return std::any_of(names.begin(), names.end(), [&](const std::filesystem::path& each) {
    return each.filename() == name && !each.parent_path().has_parent_path();
  });
}

/// Adds the outputs, and gives the manifest's account of how they nest.
Json add_outputs(Builder& builder, const ScriptValue& value, const std::string& path) {
  if (!value.container) {
    if (is_rough(value)) {
      throw Unsupported("the model returns text made from a float or a run-time value");
    }
    builder.add_output(port_for(output_name(path), value.leaf));
    return {{"kind", "leaf"}, {"index", builder.trace().outputs.size() - 1}};
  }
  if (value.container->rows) {
    throw Unsupported("the model returns a list whose length varies; stack it into one tensor");
  }
  return describe_container(*value.container, [&](const std::string& key, const ScriptValue& item) {
    return add_outputs(builder, item, path.empty() ? key : path + "." + key);
  });
}

}  // namespace

bool is_torchscript(const std::shared_ptr<const MappedFile>& file) {
  return ZipArchive::has_signature(file->bytes()) && has_entry(file, "constants.pkl");
}

Script load_script(const std::shared_ptr<const MappedFile>& file) {
  for (ZipArchive zip(file); const std::string& name : zip.names()) {
    zip.read(name);  // LibTorch does not look at the checksums
  }
  const auto answer = std::make_shared<const Json>(
      LibTorch::instance("a TorchScript file")
          .ask({{"script", reinterpret_cast<uintptr_t>(file->bytes().data())},
                {"bytes", file->bytes().size()},
                {"is_traced", has_entry(file, "traced_inputs.pkl")}}));
  if (answer->contains("error")) {
    const auto why = answer->at("error").get<std::string>();
    throw BadInput("LibTorch cannot load '{}' as TorchScript: {}{}", file->path().string(),
                   one_line(why),
                   why.find("Unknown builtin op") != std::string::npos
                       ? "; name the library of a custom operator with --load-library"
                       : "");
  }
  Script script{file->path(), answer};
  for (const Json& tensor : answer->at("tensors")) {
    const auto sizes = tensor.at("shape").get<std::vector<int64_t>>();
    const auto pointer = [&](const char* name) {
      return reinterpret_cast<const void*>(tensor.at(name).get<uintptr_t>());
    };
    if (const auto dtype = parse_dtype(tensor.at("dtype").get<std::string>())) {
      script.weights[tensor.at("key").get<std::string>()] = {
          nullptr,
          pointer("storage"),
          pointer("data"),
          tensor.at("strides").get<std::vector<int64_t>>(),
          {*dtype, Shape(sizes.begin(), sizes.end())}};
    }
  }
  return script;
}

ImportedModel import_script(const Script& script, const ImportOptions& options,
                            const ImportRequest& request) {
  if (!options.dropped_guards.empty()) {
    throw BadInput("--drop-guard does not apply to TorchScript, which has no guards");
  }
  const auto metadata = std::make_shared<Metadata>();
  metadata->weights = script.weights;
  metadata->weights_path = script.weights.empty() ? "" : script.path;
  Builder builder(metadata);
  builder.broadcast_at_run_time();
  const Json& graph = *script.graph;
  ScriptSignature signature =
      declare_inputs(builder, *metadata, graph.at("arguments"), options.inputs);
  request.specialization.apply(builder);
  std::vector<std::string> warnings;
  if (graph.at("was_training").get<bool>()) {
    warnings.emplace_back(
        "the module was saved in training mode, and is compiled in evaluation mode");
  }
  try {
    const ScriptValue result =
        interpret(builder, with_int4_packing(request, options), graph, signature.values);
    builder.set_origin(std::make_shared<Origin>(Origin{"output"}));
    metadata->structure =
        Json{{"arguments", signature.structure}, {"result", add_outputs(builder, result, "")}}
            .dump();
  } catch (const Raised& error) {
    throw BadInput("with these inputs the model always fails: {}; check the --input flags",
                   error.what());
  }
  Trace trace = builder.finish("import");
  insist_on_layouts(trace, [&](size_t input) {
    return dense_strides(trace.type(trace.inputs[input].tensor).shape);
  });
  return {.trace = std::move(trace), .notes = signature.notes, .warnings = warnings};
}

}  // namespace symtrace
