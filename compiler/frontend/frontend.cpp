#include "compiler/frontend/frontend.h"

#include <nlohmann/json.hpp>

#include "compiler/frontend/onnx/importer.h"
#include "compiler/frontend/pt2/archive.h"
#include "compiler/frontend/pt2/importer.h"
#include "compiler/frontend/torchscript/importer.h"
#include "compiler/support/files.h"
#include "compiler/support/text.h"
#include "compiler/trace/text.h"
#include "compiler/trace/verifier.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

/// What a file is that is no zip archive, by the way it starts.
std::string_view identify(std::string_view bytes) {
  using namespace std::string_view_literals;
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"\177ELF", "a compiled library or program; run a compiled model with symtrace-run"},
      {"version https://git-lfs", "a Git LFS pointer; fetch the real file with 'git lfs pull'"},
      {"\x80\x02", "a Python pickle, as older versions of torch.save write"},
      {"\x80\x04", "a Python pickle"},
      {"\x93NUMPY", "a NumPy array; each file of inputs needs a --calibrate of its own"},
      {"symtrace weights", "the weights of a compiled library; --load-weights rebuilds them"},
      {"GGUF", "a GGUF file"},
      {"\x1f\x8b", "a gzip file; unpack it first"},
      {"\x89HDF", "an HDF5 file"},
      {"PK", "a truncated or empty zip archive"}};
  for (const auto& [signature, what] : kSignatures) {
    if (bytes.starts_with(signature)) {
      return what;
    }
  }
  if (bytes.size() > 9 && bytes.substr(4, 5) == "\0\0\0\0{"sv) {
    return "a safetensors file, which holds weights but no program";
  }
  if (bytes.size() > 8 && bytes.substr(4, 4) == "ORTM") {
    return "in ONNX Runtime's own format; give the .onnx file that it was made from";
  }
  const bool is_text = bytes.substr(0, 1024).find('\0') == std::string_view::npos;
  return bytes.empty() ? "empty" : (is_text ? "text, but not a trace" : "a file of unknown format");
}

ImportedModel import_text(const MappedFile& file, const ImportOptions& options) {
  if (!options.inputs.empty() || !options.dropped_guards.empty()) {
    throw BadInput("--input and --drop-guard do not apply to a text trace; edit its prologue");
  }
  if (!options.renames.empty()) {
    throw BadInput("--rename does not apply to a text trace; edit the names in it");
  }
  std::map<std::string, WeightData> weights;
  const auto load_weights = [&](Metadata& metadata) {
    std::error_code ignored;
    const fs::path beside = file.path().parent_path() / metadata.weights_path;
    metadata.weights_path = fs::exists(beside, ignored) ? beside : fs::path(metadata.weights_path);
    if (weights.empty()) {
      const auto source = std::make_shared<const MappedFile>(metadata.weights_path);
      weights = looks_like_onnx(source->bytes()) ? onnx_weights(*source)
                : is_torchscript(source)         ? load_script(source).weights
                                                 : Pt2Archive(source).all_weights();
    }
    metadata.weights = weights;
  };
  try {
    std::vector<Trace> variants = parse_variants(file.bytes(), load_weights);
    std::for_each(variants.begin(), variants.end(), verify);
    return {.trace = variants.back(), .earlier_variants = sublist(variants, 0, -1)};
  } catch (const InvalidTrace& error) {
    throw BadInput("'{}', {}", file.path().string(), error.what());
  } catch (const Json::exception& error) {
    throw BadInput("'{}': the file of its weights is damaged: {}", file.path().string(),
                   one_line(error.what()));
  }
}

}  // namespace

std::vector<std::string> list_programs(const fs::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  std::vector<std::string> names;
  for (const fs::path& program : ZipArchive::has_signature(file->bytes())
                                     ? programs_in(ZipArchive(file))
                                     : std::vector<fs::path>()) {
    names.push_back(program.stem());
  }
  return names;
}

Importer open_model(const fs::path& path, const ImportOptions& options) {
  const auto file = std::make_shared<const MappedFile>(path);
  if (is_torchscript(file)) {
    if (!options.renames.empty()) {
      throw BadInput("--rename does not apply to TorchScript; name its sizes with --input");
    }
    return [script = load_script(file), options](const ImportRequest& request) {
      return import_script(script, options, request);
    };
  }
  const bool is_export = ZipArchive::has_signature(file->bytes());
  const bool is_onnx = looks_like_onnx(file->bytes());
  if (!is_export && !is_onnx && !looks_like_trace(file->bytes())) {
    throw not_a_model(path, identify(file->bytes()));
  }
  // These say the same whatever is specialized, so they are read again only for LibTorch's sake.
  const auto general = std::make_shared<std::optional<ImportedModel>>();
  return [=](const ImportRequest& request) {
    const auto read = [&] {
      if (is_onnx) {
        return import_onnx(*file, options);
      }
      return is_export ? import_pt2(file, options, request) : import_text(*file, options);
    };
    if (!*general && request.whole_nodes.empty()) {
      *general = read();
    }
    ImportedModel model = request.whole_nodes.empty() ? **general : read();
    model.trace = request.specialization.applied_to(model.trace);
    return model;
  };
}

}  // namespace symtrace
