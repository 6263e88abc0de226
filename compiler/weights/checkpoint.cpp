#include "compiler/weights/checkpoint.h"

#include <algorithm>

#include "compiler/arrays/arrays.h"
#include "compiler/support/text.h"
#include "compiler/trace/builder.h"
#include "compiler/trace/calibrated.h"
#include "compiler/trace/tensor_ops.h"
#include "compiler/weights/folding.h"
#include "runtime/common/strided.h"

namespace symtrace {
namespace {

using Arrays = std::map<std::string, std::shared_ptr<const Array>>;

std::vector<std::shared_ptr<const Array>> matches(const Arrays& arrays, const WantedWeight& weight,
                                                  const std::string& prefix) {
  std::vector<std::shared_ptr<const Array>> found;
  for (const std::string& name : weight.names) {
    if (const auto at =
            name.starts_with(prefix) ? arrays.find(name.substr(prefix.size())) : arrays.end();
        at != arrays.end()) {
      found.push_back(at->second);
    }
  }
  return found;
}

/// The one under which the fewest weights are missing. Throws if any is.
std::string choose_prefix(const Arrays& arrays, const std::vector<WantedWeight>& wanted) {
  std::set<std::string> prefixes = {""};
  const auto first = std::find_if(wanted.begin(), wanted.end(),
                                  [](const WantedWeight& each) { return !each.kept; });
  for (const std::string& name :
       first != wanted.end() ? first->names : std::vector<std::string>()) {
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      prefixes.insert(name.substr(0, dot + 1));
    }
  }
  std::vector<std::string> fewest;
  for (const std::string& prefix : prefixes) {
    std::vector<std::string> missing;
    for (const WantedWeight& weight : wanted) {
      if (!weight.kept && matches(arrays, weight, prefix).empty()) {
        missing.push_back(weight.names.at(0));
      }
    }
    if (missing.empty()) {
      return prefix;
    }
    fewest = fewest.empty() || missing.size() < fewest.size() ? missing : fewest;
  }
  constexpr int kMostNamed = 5;
  const int named = std::min(kMostNamed, static_cast<int>(fewest.size()));
  throw BadInput("the checkpoint lacks {} of the model: {}{}", counted(fewest.size(), "weight"),
                 one_line(join(sublist(fewest, 0, named), ", ")),
                 fewest.size() > kMostNamed ? ", ..." : "");
}

WeightData converted(const WeightData& weight, DType dtype) {
  auto metadata = std::make_shared<Metadata>();
  metadata->weights[""] = weight;
  Builder builder(metadata);
  const Tensor result =
      convert(builder.emit(prim::Weight{"", weight.type.dtype, weight.type.shape}), dtype);
  builder.add_output({.kind = Port::Kind::Tensor, .tensor = result.value});
  const auto bytes = std::make_shared<std::string>();
  evaluate_folded(builder.finish(""), [&](Value, std::span<const char> made) {
    bytes->assign(made.data(), made.size());
  });
  return dense_weight(bytes, bytes->data(), {dtype, weight.type.shape});
}

WeightData adopt(const std::shared_ptr<const Array>& array, const TensorType& wanted) {
  const rt::DTypeInfo* info = rt::find_dtype(array->dtype);
  const TensorType type{info != nullptr ? info->dtype : wanted.dtype,
                        Shape(array->shape.begin(), array->shape.end())};
  if (info == nullptr || type.shape != wanted.shape ||
      (type.dtype != wanted.dtype && !(is_float(type.dtype) && is_float(wanted.dtype)))) {
    throw BadInput("the checkpoint's '{}': got {}, expected {}; only floats are converted",
                   one_line(array->name),
                   info != nullptr ? to_string(type) : "another kind of number", to_string(wanted));
  }
  WeightData weight = dense_weight(array, array->bytes.data(), type);
  weight.strides = array->strides.empty() ? weight.strides : array->strides;
  return type.dtype == wanted.dtype ? weight : converted(weight, wanted.dtype);
}

/// Changing one of several weights that were equal must not change the others. Names that differ
/// only by a wrapper's prefix are those of one weight.
void insist_on_equals(const WantedWeight& weight, const std::string& prefix,
                      const std::vector<std::shared_ptr<const Array>>& found) {
  const auto is_found = [&](const std::string& name) {
    return std::ranges::any_of(found, [&](const auto& array) {
      return name == prefix + array->name || name.ends_with("." + array->name) ||
             (prefix + array->name).ends_with("." + name);
    });
  };
  for (const std::vector<std::string>& names : weight.equals) {
    if (!found.empty() && std::ranges::none_of(names, is_found)) {
      throw BadInput(
          "the checkpoint has '{}' and lacks '{}', which the library has as one since they were "
          "equal; give both",
          one_line(found[0]->name), one_line(names.at(0)));
    }
  }
}

/// "layers.#.weight" for "layers.12.weight".
std::string without_numbers(const std::string& name) {
  return join(split(name, '.'), ".", [](const std::string& part) {
    return part.find_first_not_of("0123456789") == std::string::npos ? "#" : part;
  });
}

/// A checkpoint may hold much that has no bearing, such as another head or an optimiser's state. It
/// may not hold what would change the layers that the library runs.
void refuse_additions(const std::vector<std::string>& unused, const std::string& prefix,
                      const std::vector<WantedWeight>& wanted,
                      const std::optional<std::set<std::string>>& exported) {
  std::set<std::string> patterns;
  for (const WantedWeight& weight : wanted) {
    for (const std::string& name : weight.names) {
      patterns.insert(without_numbers(name));
    }
  }
  for (const std::string& name : unused) {
    if (exported && exported->contains(prefix + name)) {
      continue;
    }
    const std::string pattern = without_numbers(prefix + name);
    const size_t start = pattern.rfind('.') + 1;
    const std::string last = pattern.substr(start);
    const bool is_beside_weight = (last == "bias" || last.starts_with("weight_")) &&
                                  patterns.contains(pattern.substr(0, start) + "weight");
    if (name.find("lora_") != std::string::npos ||
        (exported && (patterns.contains(pattern) || is_beside_weight))) {
      throw BadInput(
          "the checkpoint's '{}' is of a layer, an adapter or a scale that the model lacks, so the "
          "results would not be the checkpoint's; export that model, or take the tensor out",
          one_line(name));
    }
  }
}

}  // namespace

Checkpoint read_checkpoint(const std::vector<std::filesystem::path>& files,
                           const std::vector<WantedWeight>& wanted,
                           const std::optional<std::set<std::string>>& exported) {
  Arrays arrays;
  for (const std::filesystem::path& file : files) {
    for (Array& array : read_arrays(file)) {
      const auto held = std::make_shared<const Array>(std::move(array));
      if (!arrays.emplace(held->name, held).second) {
        throw BadInput("the checkpoint has '{}' twice", one_line(held->name));
      }
    }
  }
  const std::string prefix = choose_prefix(arrays, wanted);
  Checkpoint checkpoint;
  std::set<std::string> used;
  size_t kept = 0;
  for (const WantedWeight& weight : wanted) {
    const auto found = matches(arrays, weight, prefix);
    for (const auto& array : found) {
      array->check_type();
      used.insert(array->name);
      if (array->bytes != found[0]->bytes) {
        throw BadInput(
            "'{}' and '{}' differ in the checkpoint, and the library has them as one; compile it "
            "from a new export",
            one_line(found[0]->name), one_line(array->name));
      }
    }
    insist_on_equals(weight, prefix, found);
    kept += found.empty() ? 1 : 0;
    checkpoint.weights[weight.names.at(0)] =
        found.empty() ? dense_weight(nullptr, weight.kept->data(), weight.type)
                      : adopt(found[0], weight.type);
  }
  std::vector<std::string> unused;
  for (const auto& [name, array] : arrays) {
    if (!used.contains(name)) {
      unused.push_back(name);
    }
  }
  refuse_additions(unused, prefix, wanted, exported);
  checkpoint.summary = fmt::format(
      "took {} from the checkpoint and left {} unused; kept {} that a checkpoint need not hold",
      counted(used.size(), "weight"), unused.size(), kept);
  if (used.empty()) {
    throw BadInput("the checkpoint has none of the model's weights");
  }
  return checkpoint;
}

}  // namespace symtrace
