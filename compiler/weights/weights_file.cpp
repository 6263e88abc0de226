#include "compiler/weights/weights_file.h"

#include <fstream>

#include "compiler/support/digest.h"
#include "compiler/support/files.h"
#include "compiler/support/json.h"
#include "compiler/support/text.h"
#include "compiler/trace/text.h"
#include "compiler/weights/checkpoint.h"
#include "compiler/weights/folding.h"
#include "runtime/common/weights_file.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Header = rt::WeightsHeader;

/// Adds the header and `rest` to a file that has only its image.
void finish_file(const fs::path& path, const Header& header, std::string_view rest) {
  std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
  file.write(reinterpret_cast<const char*>(&header), sizeof header);
  file.seekp(static_cast<std::streamoff>(Header::kImageOffset + header.image_bytes))
      .write(rest.data(), std::ssize(rest));
  file.close();
  if (!file) {
    throw SystemError("cannot write '{}': {}", path.string(), std::strerror(errno));
  }
}

TensorType type_of(const Json& weight) {
  const auto sizes = weight.at("shape").get<std::vector<int64_t>>();
  return {parse_dtype(weight.at("dtype").get<std::string>()).value(),
          Shape(sizes.begin(), sizes.end())};
}

}  // namespace

std::string layout_digest(const WeightLayout& weights) {
  return digest(fmt::format("{} {}", weights.state_bytes(), print_trace(weights.recipe())));
}

void write_weights_file(const WeightLayout& weights, const fs::path& path) {
  const Trace& recipe = weights.recipe();
  write_image(recipe, weights.total_bytes(), path, Header::kImageOffset);
  // The state starts the image just as it was given, so it needs no second copy.
  std::map<Value, int64_t> state;
  for (const Port& output : recipe.outputs) {
    if (place_of(output) < weights.state_bytes()) {
      state[output.tensor] = place_of(output);
    }
  }
  std::string rest;
  Json described = Json::array();
  for_each_operation(recipe.computation, [&](const Operation& operation) {
    const auto* read = operation.as<prim::Weight>();
    if (read == nullptr) {
      return;
    }
    const WeightData& weight = recipe.metadata->weights.at(read->key);
    Json entry = {{"names", joined({read->key}, weight.aliases)},
                  {"dtype", name_of(read->dtype)},
                  {"shape", Json::array()}};
    for (const Expr size : read->shape) {
      entry["shape"].push_back(size.constant().value());
    }
    if (const auto found = state.find(operation.results[0]); found != state.end()) {
      entry["kept_at"] = Header::kImageOffset + found->second;
    } else if (!weight.is_in_state_dict) {
      entry["kept_at"] = Header::kImageOffset + weights.total_bytes() + rest.size();
      rest.append(read_weight(weight).get(), weight.type.bytes().constant().value());
    }
    described.push_back(entry);
  });
  Header header{.version = Header::kVersion,
                .image_bytes = static_cast<uint64_t>(weights.total_bytes())};
  Header::kMagic.copy(header.magic, sizeof header.magic);
  layout_digest(weights).copy(header.layout, sizeof header.layout);
  header.description_offset = Header::kImageOffset + header.image_bytes + rest.size();
  rest += Json{{"recipe", print_trace(recipe)}, {"weights", described}}.dump(
      -1, ' ', true, Json::error_handler_t::replace);
  header.file_bytes = Header::kImageOffset + header.image_bytes + rest.size();
  finish_file(path, header, rest);
}

std::string rebuild_weights_file(const fs::path& old, const std::vector<fs::path>& checkpoints,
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
  try {
    const Json description = parse_json<Json>(bytes.substr(header.description_offset));
    std::vector<WantedWeight> wanted;
    for (const Json& entry : description.at("weights")) {
      WantedWeight& weight = wanted.emplace_back(
          WantedWeight{entry.at("names").get<std::vector<std::string>>(), type_of(entry)});
      if (entry.contains("kept_at")) {
        const auto size = static_cast<size_t>(weight.type.bytes().constant().value());
        weight.kept = bytes.substr(entry["kept_at"].get<size_t>(), size);
        if (weight.kept->size() != size) {
          throw damaged("a weight lies outside it");
        }
      }
    }
    const Checkpoint checkpoint = read_checkpoint(checkpoints, wanted);
    const Trace recipe =
        parse_trace(description.at("recipe").get<std::string>(),
                    [&](Metadata& metadata) { metadata.weights = checkpoint.weights; });
    const PendingFile pending(output);
    write_image(recipe, static_cast<int64_t>(header.image_bytes), pending.path(),
                Header::kImageOffset);
    finish_file(pending.path(), header, bytes.substr(Header::kImageOffset + header.image_bytes));
    pending.commit();
    return checkpoint.summary;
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
