#include "compiler/frontend/pt2/structure.h"

#include <algorithm>
#include <set>

#include "compiler/ops/invocation.h"
#include "compiler/support/json.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

struct Leaf {
  LeafPath keys;
  LeafPath positions;  // the same, except that a named tuple's fields are numbered
};

std::string text_of(const Json& key) {
  return key.is_string() ? key.get<std::string>() : key.dump();
}

class SpecReader {
 public:
  explicit SpecReader(const Json& graph_module)
      : field_names_(graph_module.value("treespec_namedtuple_fields", Json::object())) {}

  std::vector<Leaf> leaves;

  /// Gives the node in the manifest's form.
  Json read(const Json& spec, const Leaf& path) {
    constexpr size_t kDeepest = 100;
    if (spec.at("type").is_null()) {
      leaves.push_back(path);
      return {{"kind", "leaf"}, {"index", leaves.size() - 1}};
    }
    if (path.keys.size() > kDeepest) {
      throw Unsupported("arguments or results are nested more than {} deep", kDeepest);
    }
    const Json& children = spec.at("children_spec");
    Json node = container(spec.at("type").get<std::string>(), spec.at("context"), children.size());
    node["items"] = Json::array();
    for (const Json& child : children) {
      const std::string position = std::to_string(node["items"].size());
      const std::string key =
          node.contains("keys") ? text_of(node["keys"].at(node["items"].size())) : position;
      const std::string& other = node["kind"] == "namedtuple" ? position : key;
      node["items"].push_back(
          read(child, {joined(path.keys, {key}), joined(path.positions, {other})}));
    }
    return node;
  }

 private:
  Json container(const std::string& type, const Json& context, size_t count) const {
    if (type == "collections.namedtuple") {
      const std::string name = context.get<std::string>();
      return field_names_.contains(name) ? Json{{"kind", "namedtuple"},
                                                {"class", name},
                                                {"keys", field_names_[name].at("field_names")}}
                                         : Json{{"kind", "tuple"}};
    }
    if (type == "builtins.tuple" || type.ends_with("list") || type.ends_with("deque")) {
      return {{"kind", type == "builtins.tuple" ? "tuple" : "list"}};
    }
    Json keys = context.is_string() ? parse_json<Json>(context.get<std::string>(), false) : context;
    if (keys.is_object()) {
      keys = keys.value("dict_context", Json());  // a defaultdict
    } else if (keys.is_array() && keys.size() == 2 && keys[0].is_array() && keys[1].is_array()) {
      keys = Json(keys[0]);  // a dataclass: the fields present, then those that are None
    }
    if (!keys.is_array() || keys.size() != count ||
        !std::all_of(keys.begin(), keys.end(),
                     [](const Json& key) { return key.is_primitive(); })) {
      return {{"kind", "tuple"}};
    }
    if (type.ends_with("dict") || type.ends_with("Dict")) {
      return {{"kind", "dict"}, {"keys", keys}};
    }
    return {{"kind", "object"}, {"class", type}, {"keys", keys}};
  }

  Json field_names_;
};

std::vector<std::string> unique_names(const std::vector<Leaf>& leaves, bool outputs) {
  std::vector<std::string> names;
  std::set<std::string> taken;
  for (const Leaf& leaf : leaves) {
    std::string name = outputs ? output_name(join(leaf.keys, ".")) : join(leaf.keys, ".");
    while (!taken.insert(name).second) {
      name += "_";
    }
    names.push_back(name);
  }
  return names;
}

}  // namespace

Structure::Structure(const Json& graph_module) {
  const Json& signature = graph_module.at("module_call_graph").at(0).at("signature");
  const auto spec = [&](const char* key) {
    return parse_json<Json>(signature.at(key).get<std::string>());
  };
  const Json in_spec = spec("in_spec");
  const Json& positional = in_spec.at(1).at("children_spec").at(0).at("children_spec");
  const Json& by_keyword = in_spec.at(1).at("children_spec").at(1);
  const Json keywords = parse_json<Json>(by_keyword.at("context").get<std::string>());
  const Json names = signature.value("forward_arg_names", Json());

  SpecReader inputs(graph_module);
  Json arguments = Json::array();
  const auto add = [&](const std::string& name, bool keyword, const Json& child) {
    arguments.push_back(
        {{"name", name}, {"keyword", keyword}, {"value", inputs.read(child, {{name}, {name}})}});
  };
  // PyTorch 2.4 records no names for the arguments, but names a lone tensor after its own.
  std::vector<std::string> tensor_names;
  for (const Json& input : graph_module.at("signature").at("input_specs")) {
    if (input.contains("user_input") || input.contains("constant_input")) {
      tensor_names.push_back(input.value("/user_input/arg/as_tensor/name"_json_pointer, ""));
    }
  }
  for (size_t index = 0; index < positional.size(); ++index) {
    const bool is_leaf = positional.at(index).at("type").is_null();
    const std::string name = index < names.size()
                                 ? names.at(index).get<std::string>()
                                 : (is_leaf ? tensor_names.at(inputs.leaves.size()) : "");
    add(name.empty() ? fmt::format("arg{}", index) : name, false, positional.at(index));
  }
  for (size_t index = 0; index < keywords.size(); ++index) {
    add(keywords.at(index).get<std::string>(), true, by_keyword.at("children_spec").at(index));
  }
  SpecReader outputs(graph_module);
  json =
      Json{{"arguments", arguments}, {"result", outputs.read(spec("out_spec").at(1), {})}}.dump();
  input_names = unique_names(inputs.leaves, false);
  output_names = unique_names(outputs.leaves, true);
  for (const Leaf& leaf : inputs.leaves) {
    spellings_.emplace_back(join(leaf.keys, "_"), join(leaf.positions, "_"));
  }
}

std::optional<size_t> Structure::find_input(const LeafPath& path) const {
  const auto exact = std::find(input_names.begin(), input_names.end(), join(path, "."));
  if (exact != input_names.end()) {
    return exact - input_names.begin();
  }
  // `*tensors` is recorded as `tensors_0`, `tensors_1`; `**options` by its keys alone.
  for (const std::string& spelling : {join(path, "_"), join(sublist(path, 1), "_")}) {
    for (size_t index = 0; index < spellings_.size(); ++index) {
      if (spellings_[index].first == spelling || spellings_[index].second == spelling) {
        return index;
      }
    }
  }
  for (size_t index = 0; index < spellings_.size(); ++index) {
    if (path == LeafPath{"flat_args", std::to_string(index)}) {  // a strict export
      return index;
    }
  }
  return std::nullopt;
}

}  // namespace symtrace
