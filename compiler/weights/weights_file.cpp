#include "compiler/weights/weights_file.h"

#include <fstream>

#include "compiler/support/digest.h"
#include "compiler/support/files.h"
#include "compiler/support/json.h"
#include "compiler/support/text.h"
#include "compiler/trace/calibrated.h"
#include "compiler/trace/text.h"
#include "compiler/weights/checkpoint.h"
#include "compiler/weights/folding.h"
#include "compiler/weights/replacement.h"
#include "runtime/common/checksum.h"
#include "runtime/common/module.h"
#include "runtime/common/sizes.h"
#include "runtime/common/weights_file.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Header = rt::WeightsHeader;

void write_at(const fs::path& path, uint64_t offset, std::string_view bytes) {
  std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
  file.seekp(static_cast<std::streamoff>(offset)).write(bytes.data(), std::ssize(bytes));
  file.close();
  if (!file) {
    throw SystemError("cannot write '{}': {}", path.string(), std::strerror(errno));
  }
}

/// Adds the header and the seal to a file that has all else.
void finish_file(const fs::path& path, Header header) {
  header.version = Header::kVersion;
  header.file_bytes = fs::file_size(path) + rt::kSealBytes;
  write_at(path, 0, {reinterpret_cast<const char*>(&header), sizeof header});
  seal(path);
}

Json described(const std::string& key, const WeightData& weight) {
  Json entry = {{"names", joined({key}, weight.aliases)},
                {"dtype", name_of(weight.type.dtype)},
                {"shape", Json::array()}};
  for (const Expr size : weight.type.shape) {
    entry["shape"].push_back(size.constant().value());
  }
  return entry;
}

TensorType type_of(const Json& weight) {
  const auto sizes = weight.at("shape").get<std::vector<int64_t>>();
  return {parse_dtype(weight.at("dtype").get<std::string>()).value(),
          Shape(sizes.begin(), sizes.end())};
}

size_t size_of(const TensorType& type) {
  return static_cast<size_t>(type.bytes().constant().value());
}

/// The state that starts as zeros unless a checkpoint says otherwise.
class ZeroState {
 public:
  ZeroState(const Json& description, const Header& header, std::string_view file)
      : size_(description.value("zero_state_bytes", size_t{0})),
        zeros_(static_cast<char*>(std::calloc(size_ + 1, 1)), std::free) {
    if (zeros_ == nullptr) {
      throw std::bad_alloc();
    }
    bytes_ = header.replaced_state_offset != 0 ? file.substr(header.replaced_state_offset, size_)
                                               : std::string_view(zeros_.get(), size_);
  }

  /// Gives the bytes that the weight has so far.
  std::string_view add(const WantedWeight& weight, size_t offset) {
    offsets_[weight.names.at(0)] = offset;
    return bytes_.substr(offset, size_of(weight.type));
  }

  /// Gives the offset at which it was appended, or 0 if it is still all zeros.
  uint64_t append_to(const fs::path& path, const Checkpoint& checkpoint) const {
    const uint64_t start = rt::round_up(static_cast<int64_t>(fs::file_size(path)), rt::kAlignment);
    bool is_replaced = false;
    for (const auto& [key, offset] : offsets_) {
      if (const WeightData& weight = checkpoint.weights.at(key); !is_all_zeros(weight)) {
        is_replaced = true;
        fs::resize_file(path, start + size_);
        write_at(path, start + offset, {read_weight(weight).get(), size_of(weight.type)});
      }
    }
    return is_replaced ? start : 0;
  }

 private:
  size_t size_;
  std::unique_ptr<char, void (*)(void*)> zeros_;  // whose pages take no memory
  std::string_view bytes_;
  std::map<std::string, size_t> offsets_;
};

std::vector<WantedWeight> wanted_weights(const Json& description, std::string_view file,
                                         ZeroState& zero_state) {
  std::vector<WantedWeight> wanted;
  for (const Json& entry : description.at("weights")) {
    WantedWeight& weight = wanted.emplace_back(
        WantedWeight{entry.at("names").get<std::vector<std::string>>(), type_of(entry)});
    weight.equals = entry.value("equals", weight.equals);
    if (entry.contains("zero_state_at")) {
      weight.kept = zero_state.add(weight, entry["zero_state_at"].get<size_t>());
    } else if (entry.contains("kept_at")) {
      weight.kept = file.substr(entry["kept_at"].get<size_t>(), size_of(weight.type));
    }
    if (weight.kept && weight.kept->size() != size_of(weight.type)) {
      throw InvalidTrace("a weight lies outside it");
    }
  }
  return wanted;
}

}  // namespace

std::string layout_digest(const WeightLayout& weights) {
  return digest(fmt::format("{} {}", weights.state_bytes(), print_trace(weights.recipe())));
}

uint64_t write_weights_file(const WeightLayout& weights, const fs::path& path) {
  write_image(weights.recipe(), weights.total_bytes(), path, Header::kImageOffset);
  const Trace recipe = with_plain_rounding(weights.recipe());
  // The state starts the image just as it was given, so it needs no second copy.
  std::map<Value, int64_t> state;
  for (const Port& output : recipe.outputs) {
    if (place_of(output) < weights.state_bytes() - weights.zero_state_bytes()) {
      state[output.tensor] = place_of(output);
    }
  }
  const uint64_t image_end = Header::kImageOffset + weights.total_bytes();
  std::string rest;
  Json all = Json::array();
  for_each_operation(recipe.computation, [&](const Operation& operation) {
    const auto* read = operation.as<prim::Weight>();
    if (read == nullptr || weights.zero_state().contains(read->key)) {
      return;
    }
    const WeightData& weight = recipe.metadata->weights.at(read->key);
    Json& entry = all.emplace_back(described(read->key, weight));
    if (const auto equals = weights.names().equals.find(read->key);
        equals != weights.names().equals.end()) {
      entry["equals"] = equals->second;
    }
    if (!weight.is_replaceable) {
      entry["is_fixed"] = true;
    } else if (const auto found = state.find(operation.results[0]); found != state.end()) {
      entry["kept_at"] = Header::kImageOffset + found->second;
    } else if (!weight.is_in_state_dict) {
      entry["kept_at"] = image_end + rest.size();
      rest.append(read_weight(weight).get(), size_of(weight.type));
    }
  });
  for (const auto& [key, offset] : weights.zero_state()) {
    all.emplace_back(described(key, recipe.metadata->weights.at(key)))["zero_state_at"] = offset;
  }
  std::vector<std::string> exported;
  for (const auto& [key, weight] : weights.names().weights) {
    exported = joined(std::move(exported), joined({key}, weight.aliases));
  }
  const std::string description = Json{
      {"exported", exported},
      {"recipe", print_trace(recipe)},
      {"was_fitted", has_fitted(weights.recipe())},
      {"weights", all},
      {"zero_state_bytes",
       weights.zero_state_bytes()}}.dump(-1, ' ', true, Json::error_handler_t::replace);
  write_at(path, image_end, rest + description);
  Header header{.image_bytes = static_cast<uint64_t>(weights.total_bytes()),
                .description_offset = image_end + rest.size(),
                .owner = checksum_of(path),
                .description_bytes = description.size()};
  Header::kMagic.copy(header.magic, sizeof header.magic);
  layout_digest(weights).copy(header.layout, sizeof header.layout);
  finish_file(path, header);
  return header.owner;
}

Rebuilt rebuild_weights_file(const fs::path& old, const std::vector<fs::path>& checkpoints,
                             const fs::path& output) {
  const auto file = std::make_shared<const MappedFile>(old);
  const std::string_view bytes = file->bytes();
  Header header{};
  if (const char* fault = header.read(bytes)) {
    throw BadInput("'{}' {}. --load-weights takes the file that --weights-file wrote", old.string(),
                   fault);
  }
  insist_apart({output}, checkpoints);
  if (fs::is_regular_file(output) && MappedFile(output).bytes().starts_with("\177ELF")) {
    throw BadInput("the output '{0}' is a library; its weights go in '{0}{1}'", output.string(),
                   rt::kWeightsSuffix);
  }
  const auto damaged = [&](std::string_view how) {
    return BadInput("'{}' is damaged: {}", old.string(), one_line(how));
  };
  // The new seal must not vouch for damage to what is kept.
  if (header.version >= 2 && !rt::is_intact(bytes, header.version)) {
    throw damaged("it does not match its checksum");
  }
  try {
    const std::string_view text = bytes.substr(
        header.description_offset, header.version >= 2 ? header.description_bytes : bytes.size());
    const Json description = parse_json<Json>(text);
    if (std::ranges::any_of(description.at("weights"),
                            [](const Json& each) { return each.contains("is_fixed"); })) {
      throw Unsupported(
          "'{}' was compiled from ONNX, whose constants may be in the code; compile the new model "
          "instead",
          old.string());
    }
    ZeroState zero_state(description, header, bytes);
    const std::vector<WantedWeight> wanted = wanted_weights(description, bytes, zero_state);
    const Checkpoint checkpoint =
        read_checkpoint(checkpoints, wanted,
                        description.contains("exported")
                            ? std::optional(description["exported"].get<std::set<std::string>>())
                            : std::nullopt);
    const Trace recipe =
        parse_trace(description.at("recipe").get<std::string>(),
                    [&](Metadata& metadata) { metadata.weights = checkpoint.weights; });
    if (has_statistics(recipe)) {
      throw BadInput(
          "'{}' holds the ranges that --calibrate measured with its old weights, which other "
          "weights would not keep to; compile the new model with --calibrate",
          old.string());
    }
    const PendingFile pending(output);
    write_image(recipe, static_cast<int64_t>(header.image_bytes), pending.path(),
                Header::kImageOffset);
    const uint64_t image_end = Header::kImageOffset + header.image_bytes;
    write_at(pending.path(), image_end, {bytes.data() + image_end, text.data() + text.size()});
    header.replaced_state_offset = zero_state.append_to(pending.path(), checkpoint);
    header.description_bytes = text.size();
    finish_file(pending.path(), header);
    replace_weights_alone(pending, output, old, header.owner);
    return {checkpoint.summary,
            description.value("was_fitted", false)
                ? "the library was calibrated, and these weights are rounded without that, so "
                  "their error is larger; compile the new model with --calibrate for the least"
                : ""};
  } catch (const Json::exception& error) {
    throw damaged(error.what());
  } catch (const InvalidTrace& error) {
    throw damaged(error.what());
  } catch (const std::out_of_range& error) {
    throw damaged(error.what());
  } catch (const std::bad_optional_access& error) {
    throw damaged(error.what());
  }
}

}  // namespace symtrace
