#include "compiler/frontend/pt2/autocast_modes.h"

#include <nlohmann/json.hpp>

#include "compiler/frontend/pt2/origin.h"
#include "compiler/ops/autocast.h"

namespace symtrace {
namespace {

constexpr int64_t kF16Code = 6;
constexpr int64_t kF32Code = 7;
constexpr int64_t kBF16Code = 13;

/// The codes of the element types of an argument's tensors.
std::vector<int64_t> type_codes(const Json& graph, const Json& argument) {
  const Tagged tagged(argument);
  const Json& types = graph.at("tensor_values");
  std::vector<int64_t> codes;
  if (tagged.tag == "as_tensor" || tagged.tag == "as_tensors") {
    for (const Json& tensor :
         tagged.value.is_array() ? tagged.value : Json::array({tagged.value})) {
      if (const auto found = types.find(tensor.at("name").get<std::string>());
          found != types.end()) {
        codes.push_back(found->at("dtype").get<int64_t>());
      }
    }
  }
  return codes;
}

std::optional<DType> lowering_at(const Json& graph, const Json& node) {
  const NodeTarget target(node.at("target").get<std::string>());
  if (target.name == "higher_order.wrap_with_set_grad_enabled") {
    return outer_autocast(node.at("inputs").at(1).at("arg").at("as_graph").at("graph"));
  }
  if (!autocast_lowers(target.name) || node.at("outputs").empty()) {
    return std::nullopt;
  }
  const std::vector<int64_t> results = type_codes(graph, node["outputs"][0]);
  if (results.empty() || (results[0] != kF16Code && results[0] != kBF16Code)) {
    return std::nullopt;
  }
  for (const Json& input : node.at("inputs")) {
    const std::vector<int64_t> codes = type_codes(graph, input.at("arg"));
    // Without autocast too, a mask of f32 may stand beside half precision.
    if (std::count(codes.begin(), codes.end(), kF32Code) > 0 && input.at("name") != "attn_mask" &&
        input.at("name") != "mask") {
      return dtype_from_code(results[0]);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<DType> autocast_of(Invocation& wrapper) {
  if (!wrapper.flag("2")) {
    return std::nullopt;
  }
  const DType usual = wrapper.text("0", "") == "cpu" ? DType::BF16 : DType::F16;
  return wrapper.has("1") ? wrapper.get<DType>("1") : usual;
}

std::optional<DType> outer_autocast(const Json& graph) {
  for (const Json& node : graph.at("nodes")) {
    if (const std::optional<DType> lower = lowering_at(graph, node)) {
      return lower;
    }
  }
  return std::nullopt;
}

}  // namespace symtrace
