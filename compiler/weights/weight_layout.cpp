#include "compiler/weights/weight_layout.h"

#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>

#include "compiler/support/files.h"
#include "compiler/support/text.h"
#include "compiler/trace/builder.h"
#include "compiler/trace/calibrated.h"
#include "compiler/weights/folding.h"
#include "runtime/common/checksum.h"
#include "runtime/common/module.h"

namespace symtrace {
namespace {

constexpr std::string_view kPlacePrefix = "at_";

/// For each folded value and State of `trace`, the value of the recipe that has its bytes.
std::map<Value, Value> add_to_recipe(Builder& recipe, const Trace& trace,
                                     const std::map<std::string, std::string>& keys) {
  std::map<Value, Tensor> copies;
  std::map<Value, Value> contents;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (operation.executor == kFolded) {
      Tensors operands;
      for (const Value operand : operation.operands) {
        operands.push_back(copies.at(operand));
      }
      Primitive primitive = operation.primitive;
      if (auto* weight = std::get_if<prim::Weight>(&primitive)) {
        weight->key = keys.at(weight->key);
      }
      copies[operation.results[0]] = recipe.emit(primitive, operands);
    } else if (!operation.is<prim::State>()) {
      return;
    }
    const Value result = operation.results[0];
    contents[result] = operation.is<prim::Reshape, prim::State>()
                           ? contents.at(operation.operands[0])
                           : copies.at(result).value;
  });
  return contents;
}

int64_t aligned_bytes(const TensorType& type) {
  return (ceil_div(type.bytes(), rt::kAlignment) * rt::kAlignment).constant().value();
}

void insist_written(const std::ofstream& file, const std::filesystem::path& path) {
  if (!file) {
    throw SystemError("cannot write '{}': {}", path.string(), std::strerror(errno));
  }
}

void close_written(std::ofstream& file, const std::filesystem::path& path) {
  file.close();
  insist_written(file, path);
}

}  // namespace

WeightLayout::WeightLayout(const std::vector<Program>& programs) : names_(name_weights(programs)) {
  struct Variant {
    const Trace& trace;
    Offsets& offsets;
    std::map<Value, Value> contents;
    std::vector<Value> used;
  };
  auto metadata = std::make_shared<Metadata>();
  metadata->weights = names_.weights;
  metadata->weights_path = "the checkpoint";
  Builder recipe(metadata);
  recipe.share_repeats();
  recipe.set_executor(kFolded);
  std::vector<Variant> variants;
  offsets_.resize(programs.size());
  for (size_t entry = 0; entry < programs.size(); ++entry) {
    offsets_[entry].resize(programs[entry].variants.size());
    size_t index = 0;
    for (const Trace& trace : programs[entry].variants) {
      variants.push_back(
          {trace, offsets_[entry][index++], add_to_recipe(recipe, trace, names_.keys[entry])});
      for (const auto& [value, copy] : variants.back().contents) {
        recipe.add_output({.kind = Port::Kind::Tensor, .tensor = copy});
      }
    }
  }
  recipe_ = recipe.finish("");
  recipe_.outputs.clear();

  std::map<Value, int64_t> reserved;
  const auto place = [&](Variant& variant, Value value) {
    const Value copy = variant.contents.at(value);
    const auto [entry, is_new] = reserved.try_emplace(copy);
    variant.offsets.emplace(value, entry->second = is_new ? reserve(copy) : entry->second);
  };
  std::vector<std::pair<int64_t*, std::string>> zeros;
  for (Variant& variant : variants) {
    for_each_operation(variant.trace.computation, [&](const Operation& operation) {
      if (operation.is<prim::State>()) {
        const Value state = operation.results[0];
        const std::string& key =
            recipe_.producer(variant.contents.at(state))->as<prim::Weight>()->key;
        if (zero_state_.contains(key) || is_all_zeros(names_.weights.at(key))) {
          if (zero_state_.emplace(key, zero_state_bytes_).second) {
            zero_state_bytes_ += aligned_bytes(variant.trace.type(state));
          }
          zeros.emplace_back(&variant.offsets[state], key);
        } else {
          place(variant, state);
        }
      } else if (operation.executor != kFolded) {
        variant.used = joined(std::move(variant.used), operation.reads());
      }
    });
  }
  for (const auto& [offset, key] : zeros) {
    *offset = total_bytes_ + zero_state_.at(key);
  }
  state_bytes_ = total_bytes_ + zero_state_bytes_;
  reserved.clear();
  // In order of first use, so that a call reads the file front to back.
  for (Variant& variant : variants) {
    const Trace& trace = variant.trace;
    for (const Value value : joined(variant.used, trace.returned())) {
      if (trace.producer(value) != nullptr && trace.producer(value)->executor == kFolded) {
        place(variant, value);
      }
    }
  }
  remove_dead_operations(recipe_);
}

int64_t WeightLayout::reserve(Value contents) {
  const int64_t offset = total_bytes_;
  total_bytes_ += aligned_bytes(recipe_.type(contents));
  if (total_bytes_ > offset) {
    recipe_.outputs.push_back(
        {fmt::format("{}{}", kPlacePrefix, offset), Port::Kind::Tensor, contents});
  }
  return offset;
}

int64_t place_of(const Port& output) {
  const std::string& name = output.name;
  int64_t offset = -1;
  std::from_chars(name.data() + std::min(name.size(), kPlacePrefix.size()),
                  name.data() + name.size(), offset);
  return offset;
}

void write_image(const Trace& whole_recipe, int64_t bytes, const std::filesystem::path& path,
                 int64_t start) {
  const Trace recipe = with_fitted_integers(whole_recipe);
  std::multimap<Value, int64_t> places;
  for (const Port& output : recipe.outputs) {
    const int64_t offset = place_of(output);
    if (output.kind != Port::Kind::Tensor || offset < 0 ||
        offset > bytes - recipe.type(output.tensor).bytes().constant().value_or(INT64_MAX)) {
      throw InvalidTrace("the output '{}' has no place among the weights", one_line(output.name));
    }
    places.emplace(output.tensor, offset);
  }
  std::ofstream file(path, std::ios::binary);
  std::mutex turn;
  evaluate_in_parts(recipe, [&](Value value, int64_t offset, std::span<const char> contents) {
    const std::lock_guard lock(turn);
    for (auto [at, end] = places.equal_range(value); at != end; ++at) {
      file.seekp(start + at->second + offset).write(contents.data(), std::ssize(contents));
    }
    insist_written(file, path);
  });
  close_written(file, path);
  std::filesystem::resize_file(path, start + bytes);
}

bool is_all_zeros(const WeightData& weight) {
  const auto size = static_cast<size_t>(weight.type.bytes().constant().value());
  const Bytes bytes = read_weight(weight);
  return size == 0 || (bytes[0] == 0 && std::memcmp(bytes.get(), bytes.get() + 1, size - 1) == 0);
}

uint64_t checksum_of(const std::filesystem::path& path) {
  return rt::checksum(MappedFile(path).bytes());
}

void seal(const std::filesystem::path& path) {
  const uint64_t sum = checksum_of(path);
  std::ofstream file(path, std::ios::binary | std::ios::app);
  file.write(reinterpret_cast<const char*>(&sum), sizeof sum);
  close_written(file, path);
}

}  // namespace symtrace
