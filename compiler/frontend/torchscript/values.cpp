#include "compiler/frontend/torchscript/values.h"

#include "compiler/ops/regions.h"
#include "compiler/support/text.h"

namespace symtrace {

Expr ScriptValue::scalar() const {
  if (leaf.as<Number>() == nullptr) {
    throw Unsupported("it is applied to something other than a number");
  }
  return leaf.as<Number>()->value;
}

Tensor ScriptValue::tensor() const {
  if (leaf.as<Tensor>() == nullptr) {
    throw Unsupported("it is applied to something other than a tensor");
  }
  return *leaf.as<Tensor>();
}

Container& ScriptValue::contents() const {
  if (!container || container->rows) {
    throw Unsupported("it needs a list whose length is known at compile time");
  }
  insist_fresh();
  return *container;
}

Argument ScriptValue::argument() const {
  if (!container) {
    return leaf;
  }
  if (container->kind == Container::Kind::VaryingRank) {
    throw Unsupported("it takes a list that holds a tensor whose rank depends on a branch");
  }
  Arguments list;
  for (const ScriptValue& item : contents().items) {
    list.push_back(item.argument());
  }
  return list;
}

Arguments ScriptValue::leaves() const {
  if (!container) {
    return is_undefined ? Arguments() : Arguments{leaf};
  }
  insist_fresh();
  Arguments all;
  for (const ScriptValue& item : container->items) {
    all = joined(std::move(all), item.leaves());
  }
  all = container->rows ? joined(all, {*container->rows}) : all;
  return container->cuts ? joined(all, {container->cuts->ends}) : all;
}

ScriptValue ScriptValue::with_leaves(Arguments::const_iterator& next, size_t depth) const {
  if (!container) {
    return is_undefined ? *this : ScriptValue(*next++);
  }
  const ScriptValue copy = make_container(container->kind, {}, depth, container->keys);
  for (const ScriptValue& item : container->items) {
    copy.container->items.push_back(item.with_leaves(next, depth));
  }
  if (container->rows) {
    copy.container->rows = *(next++)->as<Tensor>();
  }
  if (container->cuts) {
    copy.container->cuts = {container->cuts->axis, *(next++)->as<Tensor>()};
  }
  copy.may_be(*this);
  return copy;
}

void ScriptValue::may_be(const ScriptValue& other) const {
  if (!container || !other.container || container->items.size() != other.container->items.size()) {
    return;
  }
  for (const auto& each : {container, other.container}) {
    if (!each->doubles) {
      each->doubles = std::make_shared<std::vector<std::weak_ptr<Container>>>(1, each);
    }
  }
  if (const auto joining = container->doubles; joining != other.container->doubles) {
    for (const std::weak_ptr<Container>& weak : *joining) {
      if (const auto each = weak.lock()) {
        each->doubles = other.container->doubles;
        each->doubles->push_back(each);
      }
    }
  }
  for (size_t index = 0; index < container->items.size(); ++index) {
    container->items[index].may_be(other.container->items[index]);
  }
}

void ScriptValue::insist_fresh() const {
  if (container && container->is_stale) {
    throw Unsupported(
        "it uses a list or a dict that may have been changed under another name; copy it first");
  }
}

bool ScriptValue::holds(Tensor tensor) const {
  return container ? std::any_of(container->items.begin(), container->items.end(),
                                 [&](const ScriptValue& item) { return item.holds(tensor); })
                   : leaf.as<Tensor>() != nullptr && *leaf.as<Tensor>() == tensor;
}

std::string ScriptValue::outline() const {
  if (!container) {
    return is_undefined ? "?" : std::to_string(leaf.value.index());
  }
  const auto key_text = [](const Argument& key) {
    return key.as<std::string>() != nullptr ? quote(*key.as<std::string>())
                                            : to_string(ScriptValue(key).scalar());
  };
  return fmt::format(
      "({}:{}{}{})",
      container->kind == Container::Kind::Tuple ? "" : join(container->keys, ",", key_text),
      join(container->items, ",", std::mem_fn(&ScriptValue::outline)), container->rows ? "..." : "",
      container->cuts ? container->cuts->axis : -1);
}

void Container::note_change() const {
  bool lasts = is_lasting;
  for (const std::weak_ptr<Container>& weak :
       doubles ? *doubles : std::vector<std::weak_ptr<Container>>()) {
    if (const auto each = weak.lock(); each && each.get() != this) {
      each->is_stale = true;
      lasts = lasts || each->is_lasting;
    }
  }
  if (lasts) {
    throw Unsupported("it changes a list or a dict of the module; only its tensors can be state");
  }
}

ScriptValue* Container::find(const Argument& key) {
  if (key.as<Number>() != nullptr && !key.as<Number>()->value.is_static()) {
    throw Unsupported("a key is known only at run time");
  }
  const auto found = std::find_if(keys.begin(), keys.end(),
                                  [&](const Argument& each) { return is_same(each, key); });
  return found == keys.end() ? nullptr : &items[found - keys.begin()];
}

ScriptValue make_container(Container::Kind kind, ScriptValues items, size_t depth, Arguments keys) {
  ScriptValue value;
  value.container = std::make_shared<Container>(
      Container{kind, std::move(items), std::move(keys), std::nullopt, depth});
  return value;
}

ScriptValue make_text(std::string text) {
  ScriptValue value;
  value.leaf.value = std::move(text);
  return value;
}

bool is_rough(const ScriptValue& value) {
  const auto* text = value.leaf.as<std::string>();
  return text != nullptr && text->find(kRoughMark) != std::string::npos;
}

ScriptValue make_int(Expr value) {
  return Argument(Number{value});
}

ScriptValue make_bool(Expr condition) {
  return Argument(Number{condition, true});
}

ScriptValue from_argument(const Argument& argument, size_t depth) {
  const auto* list = argument.as<Arguments>();
  if (list == nullptr) {
    return argument;
  }
  ScriptValues items;
  for (const Argument& item : *list) {
    items.push_back(from_argument(item, depth));
  }
  return make_container(Container::Kind::List, items, depth);
}

ScriptValue read_constant(const Json& constant,
                          const std::function<ScriptValue(const Json&)>& other) {
  static const std::map<std::string, Container::Kind> kKinds = {
      {"list", Container::Kind::List},
      {"tuple", Container::Kind::Tuple},
      {"dict", Container::Kind::Dict},
      {"object", Container::Kind::Object}};
  if (constant.is_null()) {
    return {};
  }
  if (constant.is_boolean() || constant.is_number()) {
    return constant.is_boolean() ? make_bool(constant.get<bool>())
                                 : make_int(constant.get<int64_t>());
  }
  if (constant.is_string()) {
    return make_text(constant.get<std::string>());
  }
  const auto kind = constant.at("kind").get<std::string>();
  if (kind == "float") {
    return Argument(Expr::real(std::bit_cast<double>(constant.at("bits").get<uint64_t>())));
  }
  if (!kKinds.contains(kind)) {
    return other(constant);
  }
  const ScriptValue value = make_container(kKinds.at(kind), {}, 0);
  for (const Json& item : constant.at("items")) {
    value.container->items.push_back(read_constant(item, other));
  }
  for (const Json& key : constant.value("keys", Json::array())) {
    value.container->keys.push_back(read_constant(key, other).leaf);
  }
  return value;
}

Json describe_container(
    const Container& container,
    const std::function<Json(const std::string& key, const ScriptValue&)>& describe) {
  if (container.kind == Container::Kind::VaryingRank) {
    return {
        {"kind", "varying_rank"},
        {"items", {describe("padded", container.items[0]), describe("rank", container.items[1])}}};
  }
  constexpr const char* kKinds[] = {"list", "tuple", "dict", "object"};
  const bool is_named = container.kind == Container::Kind::Tuple && !container.keys.empty();
  Json node = {{"kind", is_named ? "namedtuple" : kKinds[static_cast<int>(container.kind)]},
               {"items", Json::array()}};
  if (is_named || container.kind >= Container::Kind::Dict) {
    node["keys"] = Json::array();
    node["class"] = "Result";
  }
  for (size_t index = 0; index < container.items.size(); ++index) {
    std::string key = std::to_string(index);
    if (!container.keys.empty()) {
      const auto* text = container.keys[index].as<std::string>();
      key = text != nullptr ? *text : to_string(ScriptValue(container.keys[index]).scalar());
      node["keys"].push_back(text != nullptr ? Json(key) : Json::parse(key));
    }
    node["items"].push_back(describe(key, container.items[index]));
  }
  return node;
}

}  // namespace symtrace
