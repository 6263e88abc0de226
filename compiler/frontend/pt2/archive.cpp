#include "compiler/frontend/pt2/archive.h"

#include <algorithm>

#include "compiler/frontend/pt2/float8.h"
#include "compiler/frontend/pt2/node_limit.h"
#include "compiler/frontend/pt2/pickle.h"
#include "compiler/support/json.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// Puts quotes around the Infinity and NaN that Python writes bare.
std::string strict_json(std::string_view text) {
  std::string strict;
  size_t copied = 0;

  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') {
      ++at;
    } else if (letter == '"') {
      in_string = !in_string;
    } else if (!in_string && (letter == '-' || letter == 'I' || letter == 'N')) {
      for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
        if (at >= copied && text.substr(at).starts_with(word)) {
          strict.append(text, copied, at - copied).append(quote(word));
          copied = at + word.size();
        }
      }
    }
  }
  strict.append(text, copied);
  return strict;
}

/// The Finder adds these when it zips a folder.
bool is_from_macos(const std::filesystem::path& name) {
  return name.filename().string().starts_with("._");
}

std::optional<std::filesystem::path> find_entry(const ZipArchive& zip, std::string_view file_name) {
  for (const std::filesystem::path name : zip.names()) {
    if (name.filename() == file_name) {
      return name;
    }
  }
  return std::nullopt;
}

/// What an archive is that holds no exported program.
std::string_view identify(const std::vector<std::string>& names) {
  constexpr std::pair<std::string_view, std::string_view> kTelltales[] = {
      {"data/aotinductor/",
       "an AOTInductor package; give symtracec the export that it was made from"},
      {"constants.pkl", "a TorchScript file whose entries have been moved; use the original"},
      {"data.pkl", "a checkpoint from torch.save, which holds weights but no exported program"},
      {".npy", "a NumPy archive; each file of inputs needs a --calibrate of its own"}};
  for (const auto& [part, what] : kTelltales) {
    for (const std::string& name : names) {
      if (name.find(part) != std::string::npos) {
        return what;
      }
    }
  }
  return "a zip archive with no exported program in it";
}

std::vector<int64_t> integers(const Json& list) {
  std::vector<int64_t> values;
  for (const Json& item : list) {
    values.push_back(item.at("as_int").get<int64_t>());
  }
  return values;
}

/// Whether every element lies among the first `available` of the storage.
bool fits(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides, int64_t offset,
          size_t available) {
  const auto negative = [](int64_t value) { return value < 0; };
  if (sizes.size() != strides.size() || offset < 0 ||
      std::any_of(sizes.begin(), sizes.end(), negative) ||
      std::any_of(strides.begin(), strides.end(), negative)) {
    return false;
  }
  __int128 last = offset;
  for (size_t axis = 0; axis < sizes.size() && last < available; ++axis) {
    last += static_cast<__int128>(sizes[axis] - 1) * strides[axis];
  }
  return last < available || std::find(sizes.begin(), sizes.end(), 0) != sizes.end();
}

}  // namespace

BadInput not_a_model(const std::filesystem::path& path, std::string_view what) {
  return BadInput(
      "'{}' is {}. symtracec compiles what torch.export.save or torch.jit.save writes, an ONNX "
      "model, or a text trace",
      path.string(), what);
}

DType dtype_from_code(int64_t code) {
  static const std::map<int64_t, DType> kKnown = {
      {1, DType::U8},   {2, DType::I8},   {3, DType::I16}, {4, DType::I32},
      {5, DType::I64},  {6, DType::F16},  {7, DType::F32}, {8, DType::F64},
      {10, DType::F32}, {11, DType::F64}, {12, DType::B8}, {13, DType::BF16}};
  if (const auto found = kKnown.find(code); found != kKnown.end()) {
    return found->second;
  }
  if (float8_from_code(code)) {
    return DType::BF16;
  }
  const bool complex = code == 9;
  const bool wide_unsigned = code == 28 || code == 34 || code == 35;
  throw Unsupported(
      "{} tensors are not supported",
      complex ? "complex32"
              : (wide_unsigned ? "uint16, uint32 and uint64" : "float8_e8m0fnu and other narrow"));
}

std::vector<std::filesystem::path> programs_in(const ZipArchive& zip) {
  std::vector<std::filesystem::path> programs;
  for (const std::filesystem::path name : zip.names()) {
    if (name.extension() == ".json" && name.parent_path().filename() == "models" &&
        !is_from_macos(name)) {
      programs.push_back(name);
    }
  }
  return programs;
}

Pt2Archive::Pt2Archive(const std::shared_ptr<const MappedFile>& file, const std::string& name,
                       const std::vector<std::filesystem::path>& checkpoint_files)
    : path_(file->path()), zip_(std::make_shared<ZipArchive>(file)) {
  std::vector<std::filesystem::path> programs = programs_in(*zip_);
  std::erase_if(programs, [&](const auto& each) { return !name.empty() && each.stem() != name; });
  if (programs.size() > 1) {
    throw Unsupported("'{}' holds {} programs; save the one that is meant on its own",
                      path_.string(), programs.size());
  }
  if (programs.empty()) {  // PyTorch 2.7 or older
    const auto program = find_entry(*zip_, "serialized_exported_program.json");
    if (!program) {
      throw not_a_model(path_, identify(zip_->names()));
    }
    program_ = read_json(*program);
    example_ = program->parent_path() / "serialized_example_inputs.pt";
    index_pickled(program->parent_path() / "serialized_constants.pt", false);
    index_pickled(program->parent_path() / "serialized_state_dict.pt", true);
    return;
  }
  const std::filesystem::path root = programs[0].parent_path().parent_path();
  const std::string stem = programs[0].stem();
  check_byte_order(*zip_, root);
  program_ = read_json(programs[0]);
  if (const auto names = root / "extra" / "symtrace_sizes.json"; zip_->contains(names)) {
    read_json(names)->get_to(size_names_);
  }
  if (const auto declared = root / "extra" / "symtrace_declared.json"; zip_->contains(declared)) {
    read_json(declared)->get_to(declared_sizes_);
  }
  if (const auto cpu = root / "extra" / "symtrace_cpu.json"; zip_->contains(cpu)) {
    read_json(cpu)->get_to(cpu_capability_);
  }
  if (const auto places = root / "extra" / "symtrace_places.json"; zip_->contains(places)) {
    places_ = read_json(places);
    for (const std::filesystem::path& each : checkpoint_files) {
      checkpoint_[each.filename()] = std::make_shared<const MappedFile>(each);
    }
  }
  example_ = root / "data" / "sample_inputs" / (stem + ".pt");
  for (const std::string kind : {"constants", "weights"}) {
    const std::filesystem::path folder = root / "data" / kind;
    if (zip_->contains(folder / (stem + ".pt"))) {  // PyTorch 2.8
      index_pickled(folder / (stem + ".pt"), kind == "weights");
    } else {
      index_raw(folder, fmt::format("{}_{}_config.json", stem, kind), kind == "weights");
    }
  }
}

std::vector<size_t> Pt2Archive::example_tensors() const {
  try {
    if (!zip_->contains(example_)) {
      return {};
    }
    ZipArchive inner(zip_, example_, one_line((path_ / example_).string()));
    return identify_pickled_tensors(inner.read(find_entry(inner, "data.pkl").value_or("data.pkl")));
  } catch (const BadInput&) {
    return {};  // it may be empty, or hold any Python object
  }
}

void Pt2Archive::check_byte_order(ZipArchive& zip, const std::filesystem::path& root) const {
  if (zip.contains(root / "byteorder") && zip.read(root / "byteorder") != "little") {
    throw Unsupported("'{}' was saved on a big-endian machine", path_.string());
  }
}

std::shared_ptr<const Json> Pt2Archive::read_json(const std::string& name) const {
  check_node_count(*zip_, name);
  auto json = std::make_shared<Json>(parse_json(strict_json(zip_->read(name)), false));
  if (json->is_discarded()) {
    throw BadInput("'{}' is damaged: the entry '{}' is not valid JSON", path_.string(),
                   one_line(name));
  }
  return json;
}

void Pt2Archive::index_raw(const std::string& folder, const std::string& config,
                           bool is_state_dict) {
  const std::shared_ptr<const Json> json = read_json(folder + "/" + config);
  for (const auto& item : json->at("config").items()) {
    weights_[item.key()] = {zip_, folder, {json, &item.value()}, is_state_dict};
    if (item.value().value("use_pickle", false) && item.value().contains("path_name")) {
      const std::string name = folder + "/" + item.value()["path_name"].get<std::string>();
      if (zip_->contains(name) && ZipArchive::has_signature(zip_->read(name))) {
        index_pickled(name, is_state_dict, item.key());
      }
    }
  }
}

void Pt2Archive::index(const std::string& key, const Stored& stored) {
  weights_[key] = stored;
  for (const std::string& name : parts_of(key)) {
    Stored part = stored;
    part.description = {stored.description, &stored.description->at("parts").at(name)};
    index(key + "." + name, part);
  }
}

std::vector<std::string> Pt2Archive::parts_of(const std::string& key) const {
  std::vector<std::string> names;
  if (const auto found = weights_.find(key);
      found != weights_.end() && found->second.description->contains("parts")) {
    for (const auto& item : found->second.description->at("parts").items()) {
      names.push_back(item.key());
    }
  }
  return names;
}

/// The entry is an archive of its own, as torch.save writes, or is empty.
void Pt2Archive::index_pickled(const std::string& name, bool is_state_dict,
                               const std::string& key) {
  if (zip_->read(name).empty()) {
    return;
  }
  const auto inner = std::make_shared<ZipArchive>(zip_, name, one_line((path_ / name).string()));
  const std::filesystem::path pickle = find_entry(*inner, "data.pkl").value_or("data.pkl");
  check_byte_order(*inner, pickle.parent_path());
  const std::string_view code = inner->read(pickle);
  try {
    const auto json = std::make_shared<const Json>(
        key.empty() ? describe_pickled_tensors(code)
                    : Json::object({{key, describe_pickled_tensor(code)}}));
    for (const auto& item : json->items()) {
      index(
          item.key(),
          {inner, (pickle.parent_path() / "data").string(), {json, &item.value()}, is_state_dict});
    }
  } catch (const BadInput& error) {
    throw BadInput("'{}' is damaged: the pickle in '{}' {}", path_.string(), one_line(name),
                   error.what());
  }
}

WeightData Pt2Archive::weight_in_checkpoint(const std::string& key, const Json& place) const {
  const auto name = place.at("file").get<std::string>();
  const auto file = checkpoint_.find(name);
  if (file == checkpoint_.end()) {
    throw BadInput("'{}' does not hold the weight '{}'; give the file '{}' with --checkpoint",
                   path_.string(), one_line(key), one_line(name));
  }
  const std::string_view bytes = file->second->bytes();
  const auto start = place.at("start").get<size_t>();
  const auto sizes = place.at("sizes").get<std::vector<int64_t>>();
  const auto strides = place.at("strides").get<std::vector<int64_t>>();
  const std::optional<DType> dtype = parse_dtype(place.at("dtype").get<std::string>());
  if (!dtype || compute_type(*dtype) != DType::F32 || start > bytes.size() ||
      !fits(sizes, strides, 0, (bytes.size() - start) / static_cast<size_t>(rt::size_of(*dtype)))) {
    throw BadInput("'{}' does not have the weight '{}' where '{}' says",
                   file->second->path().string(), one_line(key), path_.string());
  }
  return {.owner = file->second,
          .storage = bytes.data() + start,
          .data = bytes.data() + start,
          .strides = strides,
          .type = {DType::F32, Shape(sizes.begin(), sizes.end())},
          .is_in_state_dict = true,
          .stored = is_half(*dtype) ? dtype : std::nullopt};
}

WeightData Pt2Archive::weight(const std::string& key) const {
  if (places_ != nullptr && places_->contains(key)) {
    return weight_in_checkpoint(key, places_->at(key));
  }
  const auto found = weights_.find(key);
  if (found == weights_.end()) {
    throw BadInput("'{}' is incomplete: it lacks the weight '{}'", path_.string(), one_line(key));
  }
  const Json& description = *found->second.description;
  if (description.at("use_pickle").get<bool>()) {
    throw Unsupported("it is a tensor subclass or a custom object, not a plain tensor");
  }
  const Json& meta = description.at("tensor_meta");
  if (meta.at("device").at("type") == "meta") {
    throw BadInput(
        "the weight '{}' is on the meta device and has no values; load the weights before the "
        "export",
        one_line(key));
  }
  const std::optional<Float8> narrow = float8_from_code(meta.at("dtype").get<int64_t>());
  const DType dtype = narrow ? DType::U8 : dtype_from_code(meta.at("dtype").get<int64_t>());
  const std::string_view bytes = found->second.zip->read(
      found->second.folder + "/" + description.at("path_name").get<std::string>());
  std::vector<int64_t> sizes = integers(meta.at("sizes"));
  std::vector<int64_t> strides = integers(meta.at("strides"));
  auto offset = meta.at("storage_offset").at("as_int").get<int64_t>();
  if (is_complex_code(meta.at("dtype").get<int64_t>())) {
    const auto doubled = [](int64_t count) {
      return count < 0 || count > INT64_MAX / 2 ? -1 : 2 * count;
    };
    std::transform(strides.begin(), strides.end(), strides.begin(), doubled);
    offset = doubled(offset);
    sizes.push_back(2);
    strides.push_back(1);
  }
  if (bytes.empty() && !fits(sizes, strides, offset, 0)) {
    throw BadInput(
        "the weight '{}' has no values, as when it is a fake tensor; load the weights before the "
        "export",
        one_line(key));
  }
  if (!fits(sizes, strides, offset, bytes.size() / static_cast<size_t>(rt::size_of(dtype)))) {
    throw BadInput("'{}' is damaged: the weight '{}' does not fit in its {} bytes", path_.string(),
                   one_line(key), bytes.size());
  }
  const auto skipped =
      std::min(static_cast<size_t>(offset) * static_cast<size_t>(rt::size_of(dtype)), bytes.size());
  const WeightData stored{found->second.zip,
                          bytes.data(),
                          bytes.data() + skipped,
                          strides,
                          {dtype, Shape(sizes.begin(), sizes.end())},
                          found->second.is_in_state_dict};
  return narrow ? decoded(stored, *narrow) : stored;
}

std::map<std::string, WeightData> Pt2Archive::all_weights() const {
  std::map<std::string, WeightData> all;
  for (const auto& [key, stored] : weights_) {
    try {
      all[key] = weight(key);
    } catch (const Unsupported&) {
      continue;  // a trace that uses it is told that it is missing
    } catch (const Json::exception& error) {
      throw BadInput("'{}' is damaged: {}", path_.string(), error.what());
    }
  }
  return all;
}

}  // namespace symtrace
