#include "runtime/tasks/generation/adapters.h"

#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/common/picks.h"
#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/folder/description.h"
#include "runtime/tasks/folder/tensor_file.h"

namespace symtrace::tasks {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "adapter_config.json";
constexpr const char* kWeights = "adapter_model.safetensors";
constexpr size_t kMostRecentBytes = size_t{1} << 30;

bool is_off(const Json& value) {
  return value.is_null() || value == false || value == "none" ||
         (value.is_structured() && value.empty());
}

/// Some ways to start an adapter also change the model's own weights.
bool is_plain_start(const Json& value) {
  return value.is_boolean() || value == "gaussian" || value == "eva" || value == "orthogonal";
}

/// Any other setting, also one of a later PEFT, may change what the matrices mean.
void refuse_other_settings(const Json& config) {
  static const std::set<std::string_view> kHarmless = {"alpha_pattern",
                                                       "auto_mapping",
                                                       "base_model_name_or_path",
                                                       "eva_config",
                                                       "exclude_modules",
                                                       "fan_in_fan_out",
                                                       "inference_mode",
                                                       "layers_pattern",
                                                       "layers_to_transform",
                                                       "lora_alpha",
                                                       "lora_dropout",
                                                       "megatron_core",
                                                       "peft_type",
                                                       "peft_version",
                                                       "qalora_group_size",
                                                       "r",
                                                       "rank_pattern",
                                                       "revision",
                                                       "runtime_config",
                                                       "target_modules",
                                                       "task_type",
                                                       "use_rslora"};
  if (const Json kind = config.value("peft_type", Json()); kind != "LORA") {
    refuse("its peft_type is {}, expected \"LORA\"", kind.dump());
  }
  for (const auto& [name, value] : config.items()) {
    if (name == "init_lora_weights" ? !is_plain_start(value)
                                    : !kHarmless.contains(name) && !is_off(value)) {
      refuse("it sets {} to {:.60}, which only a merged export can follow", name, value.dump());
    }
  }
}

/// PEFT takes a key for a regular expression, of which names and their ends are followed here.
bool names(std::string_view pattern, std::string_view layer) {
  std::string key(pattern);
  std::erase(key, '\\');
  if (key.find_first_of("*+?[](){}|$") != key.npos || pattern.find("\\d") != pattern.npos) {
    refuse("its alpha_pattern has '{}', expected the name of a layer or its end", pattern);
  }
  return key.starts_with('^') ? layer == key.substr(1) : layer == key || layer.ends_with("." + key);
}

double scale_of(const Json& config, std::string_view layer, int64_t rank) {
  std::set<double> alphas;
  const Json patterns = config.value("alpha_pattern", Json());
  for (const auto& [pattern, alpha] : patterns.items()) {
    if (names(pattern, layer)) {
      alphas.insert(alpha.get<double>());
    }
  }
  if (alphas.size() > 1) {
    refuse("its alpha_pattern gives {} several values", layer);
  }
  const double alpha = alphas.empty() ? config.value("lora_alpha", 8.0) : *alphas.begin();
  const auto width = static_cast<double>(rank);
  return alpha / (config.value("use_rslora", false) ? std::sqrt(width) : width);
}

/// `matrix` is [columns, depth], as a linear layer holds it.
std::array<int64_t, 3> pack(const StoredTensor& matrix, double scale, std::vector<float>& values) {
  const rt::Pick pick{std::ssize(values), matrix.shape[1], matrix.shape[0]};
  values.resize(values.size() + pick.size());
  for (int64_t column = 0; column < pick.columns; ++column) {
    for (int64_t row = 0; row < pick.depth; ++row) {
      const auto value = static_cast<float>(scale * matrix.values[column * pick.depth + row]);
      if (!std::isfinite(value)) {
        refuse("some of its weights are not finite");
      }
      values[pick.place_of(row, column)] = value;
    }
  }
  return {pick.first, pick.depth, pick.columns};
}

Adapter read_adapter(const fs::path& folder, const Adapters::Layers& layers, int64_t most_rank) {
  static std::atomic<uint32_t> serials = 0;
  const Json config = parse_json(kConfig, read_file(folder / kConfig, 1 << 22));
  refuse_other_settings(config);
  TensorFile file(folder / kWeights);
  Adapter adapter{++serials, {}, std::vector<std::array<int64_t, 3>>(2 * layers.size())};
  for (const auto& [name, layer] : layers) {
    const std::string stem = "base_model.model." + name;
    const std::optional down = file.take(stem + ".lora_A.weight");
    const std::optional up = file.take(stem + ".lora_B.weight");
    if (down.has_value() != up.has_value()) {
      refuse("it has only one of lora_A and lora_B for {}", name);
    }
    if (!down) {
      continue;
    }
    const int64_t rank = down->shape.empty() ? 0 : down->shape[0];
    if (down->shape != std::vector{rank, layer.inputs} ||
        up->shape != std::vector{layer.outputs, rank}) {
      refuse("its matrices for {} are [{}] and [{}], but that layer has {} inputs and {} outputs",
             name, fmt::join(down->shape, ", "), fmt::join(up->shape, ", "), layer.inputs,
             layer.outputs);
    }
    if (rank < 1 || rank > most_rank) {
      refuse("its rank for {} is {}, expected 1 to {}", name, rank, most_rank);
    }
    adapter.picks[2 * layer.number] = pack(*down, 1, adapter.values);
    adapter.picks[2 * layer.number + 1] = pack(*up, scale_of(config, name, rank), adapter.values);
  }
  if (const std::optional<std::string> other = file.any_left()) {
    refuse("it has {}, for which this model has no place; export the adapter merged", *other);
  }
  if (adapter.values.empty()) {
    refuse("it has no weights");
  }
  return adapter;
}

std::string stamp_of(const fs::path& folder) {
  std::string stamp;
  for (const char* name : {kConfig, kWeights}) {
    struct stat file {};
    if (stat((folder / name).c_str(), &file) != 0) {
      refuse("it is no folder with a file {}", name);
    }
    stamp += fmt::format("{} {} {} {} {} ", file.st_dev, file.st_ino, file.st_size,
                         file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
  }
  return stamp;
}

}  // namespace

Adapters::Adapters(const Setting& adapters) {
  if (!adapters.is_set()) {
    return;
  }
  most_rank_ = adapters["most_rank"].integer(1);
  for (const Setting& layer : adapters["layers"].items()) {
    const Layer sizes{layers_.size(), layer["inputs"].integer(1), layer["outputs"].integer(1)};
    if (!layers_.emplace(layer["name"].text(), sizes).second) {
      layer["name"].reject("a name that no other layer has");
    }
  }
}

std::shared_ptr<const Adapter> Adapters::open(const fs::path& folder) const {
  if (layers_.empty()) {
    refuse("adapter: this model takes none; export it with --adapters");
  }
  try {
    const std::string stamp = stamp_of(folder);
    Recent& recent = recent_.get();
    auto& known = recent.adapters;
    std::unique_lock turn(recent.mutex);
    const auto found = std::ranges::find_if(known, [&](auto& each) { return each.first == stamp; });
    if (found != known.end()) {
      known.splice(known.begin(), known, found);
      return found->second;
    }
    turn.unlock();
    auto adapter = std::make_shared<const Adapter>(read_adapter(folder, layers_, most_rank_));
    turn.lock();
    known.emplace_front(stamp, adapter);
    size_t bytes = 0;
    known.remove_if([&](const auto& each) {
      bytes += each.second->values.size() * sizeof(float);
      return bytes > kMostRecentBytes && each.second != adapter;
    });
    return adapter;
  } catch (const RuntimeError& error) {
    refuse("adapter '{}': {}", folder.string(), error.what());
  } catch (const Json::exception& error) {
    refuse("adapter '{}': a file is damaged: {}", folder.string(), error.what());
  }
}

}  // namespace symtrace::tasks
