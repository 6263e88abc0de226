#include "compiler/frontend/torchscript/interpreter.h"

#include "compiler/frontend/torchscript/control_flow.h"
#include "compiler/frontend/torchscript/operators.h"
#include "compiler/frontend/torchscript/varying_rank.h"
#include "compiler/ops/regions.h"
#include "compiler/ops/registry.h"
#include "compiler/support/text.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// Unsupported, with its place already named.
class Located : public Unsupported {
  using Unsupported::Unsupported;
};

void mark_lasting(const ScriptValue& value) {
  if (value.container) {
    value.container->is_lasting = value.container->kind != Container::Kind::Object;
    std::for_each(value.container->items.begin(), value.container->items.end(), mark_lasting);
  }
}

/// Whether the node may take text that is only good for a message.
bool only_passes_text_on(const ScriptCall& call) {
  static const std::set<std::string> kNames = {
      "RaiseException", "warn", "Print", "format", "str", "add", "unchecked_cast", "_assert_async"};
  return kNames.contains(call.name);
}

/// The first value of varying rank that the node looks into. A list that holds it becomes a copy.
ScriptValue* open_rank_in(ScriptCall& call) {
  const bool stores = call.name == "append" || call.name == "_set_item";
  if (call.name.ends_with("Construct") || call.name.starts_with("unchecked_") ||
      (stores && !has_varying_rank(call.in[0]))) {
    return nullptr;
  }
  const bool reads_items = call.output_kind() == "tensor" && call.name != "__getitem__" &&
                           call.name != "pop" && call.node.contains("parameters");
  for (ScriptValue& value : call.in) {
    if (has_varying_rank(value)) {
      return &value;
    }
    for (size_t at = 0; reads_items && value.container && at < value.container->items.size();
         ++at) {
      if (has_varying_rank(value.container->items[at])) {
        value.container = std::make_shared<Container>(*value.container);
        return &value.container->items[at];
      }
    }
  }
  return nullptr;
}

bool is_instance(const ScriptValue& value, const std::string& type) {
  const auto is_a = [&](Container::Kind kind) {
    return value.container && value.container->kind == kind;
  };
  const auto* number = value.leaf.as<Number>();
  const std::map<std::string, bool> answers = {
      {"Tensor", value.leaf.as<Tensor>() != nullptr || value.leaf.as<Complex>() != nullptr},
      {"list", is_a(Container::Kind::List)},
      {"tuple", is_a(Container::Kind::Tuple)},
      {"str", value.leaf.as<std::string>() != nullptr},
      {"bool", number != nullptr && number->dtype() == DType::B8},
      {"int", number != nullptr && number->dtype() == DType::I64},
      {"float", number != nullptr && number->dtype() == DType::F64}};
  if (answers.contains(type)) {
    return answers.at(type);
  }
  if (value.container || value.leaf.is_none() || type.starts_with("Optional") ||
      type.starts_with("Union")) {
    throw Unsupported("it asks whether a value is a {}", one_line(type));
  }
  return false;
}

/// Whether the block only gives a warning, and notes that it has.
bool only_warns(const Json& block) {
  std::multiset<std::string> kinds;
  for (const Json& node : block.at("nodes")) {
    kinds.insert(node.at("kind").get<std::string>());
  }
  kinds.erase("prim::Constant");
  return block.at("out").empty() &&
         kinds == std::multiset<std::string>{"aten::warn", "prim::SetAttr"};
}

/// How often a block, with those inside it, reads an attribute of that name.
int64_t count_reads(const Json& block, const Json& attribute) {
  int64_t count = 0;
  for (const Json& node : block.at("nodes")) {
    count += node.at("kind") == "prim::GetAttr" && node.at("attribute") == attribute ? 1 : 0;
    for (size_t index = 0; node.contains("blocks") && index < node["blocks"].size(); ++index) {
      count += count_reads(node["blocks"][index], attribute);
    }
  }
  return count;
}

/// torchvision's MultiScaleRoIAlign keeps the strides of the backbone, which it works out from the
/// first image. Here each call works them out.
bool caches_strides(Container& object, const Json& attribute) {
  return (attribute == "scales" || attribute == "map_levels") && object.find("scales") != nullptr &&
         object.find("map_levels") != nullptr;
}

bool are_same(const ScriptValue& a, const ScriptValue& b) {
  const Arguments first = a.leaves();
  const Arguments second = b.leaves();
  return a.outline() == b.outline() &&
         std::equal(first.begin(), first.end(), second.begin(), is_same);
}

class Interpreter {
 public:
  Interpreter(Builder& builder, const ImportRequest& request, const Json& graph)
      : builder_(builder),
        graph_(graph),
        operators_(builder, request),
        control_(builder, [this](const Json& block, const ScriptValues& inputs) {
          return run(block, inputs);
        }) {}

  ScriptValue run_function(const ScriptValues& arguments) {
    // Outside every region, so that all can use them.
    for (const auto& [key, weight] : builder_.trace().metadata->weights) {
      builder_.set_origin(std::make_shared<Origin>(Origin{key}));
      weights_[key] = builder_.emit(prim::Weight{key, weight.type.dtype, weight.type.shape});
    }
    const ScriptValue self = constant(graph_.at("self"));
    mark_lasting(self);
    const ScriptValue result = run(graph_.at("body"), joined({self}, arguments)).at(0);
    // An attribute that was given a new tensor is state. What is returned must not see the change.
    Arguments leaves = result.leaves();
    const auto copied = [&](Tensor x) { return builder_.emit(prim::Copy{}, {x}); };
    for (Argument& leaf : leaves) {
      leaf = leaf.as<Tensor>() != nullptr && !assigned_.empty() ? copied(*leaf.as<Tensor>()) : leaf;
    }
    std::vector<Tensors> writes;
    for (const auto& [attribute, original] : assigned_) {
      writes.push_back({original, copied(attribute->tensor())});
    }
    for (const Tensors& operands : writes) {
      try {
        builder_.emit_all(prim::Write{}, operands);
      } catch (const InvalidTrace& error) {
        throw Unsupported("an attribute is given a tensor of another type or shape: {}",
                          error.what());
      }
    }
    auto next = leaves.cbegin();
    return result.with_leaves(next, 0);
  }

 private:
  /// The first name of an object, and how many regions enclosed it.
  struct Birth {
    int64_t name = 0;
    size_t depth = 0;
  };

  ScriptValue constant(const Json& value) {
    return read_constant(value, [&](const Json& other) -> ScriptValue {
      if (other.at("kind") == "number_tensor") {
        return operators_.boxed_number(constant(other.at("value")).scalar(),
                                       parse_dtype(other.at("dtype").get<std::string>()).value());
      }
      const auto found = weights_.find(other.value("key", ""));
      if (other.at("kind") == "tensor" && found == weights_.end()) {
        throw Unsupported("the weight '{}' is sparse, or of a type that is not supported",
                          one_line(other.value("key", "")));
      }
      return found != weights_.end() ? found->second
                                     : make_text(other.at("kind").get<std::string>());
    });
  }

  ScriptValues values_of(const Json& names) const {
    ScriptValues values;
    for (const Json& name : names) {
      if (doubted_.contains(name.get<int64_t>())) {
        throw Unsupported(
            "it uses a tensor whose shape may have been changed in place under another name");
      }
      values.emplace_back(values_.at(name.get<int64_t>())).insist_fresh();
    }
    return values;
  }

  void bind(const Json& names, const ScriptValues& values) {
    for (size_t index = 0; index < names.size(); ++index) {
      const auto name = names[index].get<int64_t>();
      values_[name] = values.at(index);
      births_[name] = {name, builder_.depth()};
      doubted_.erase(name);
    }
  }

  /// An operator in place gives its argument itself. If that is `t_` or its like, all the names of
  /// the argument now stand for the new view.
  void follow_in_place(const Json& node, const ScriptValue& argument, const ScriptValue& result) {
    const Birth birth = births_[node["out"][0].get<int64_t>()] =
        births_.at(node["in"][0].get<int64_t>());
    const Tensor old = argument.tensor();
    if (result.tensor() == old) {
      return;
    }
    const Operation* maker = old.producer();
    if (birth.depth != builder_.depth() ||
        (maker != nullptr ? maker->is<prim::Weight>() || !maker->regions.empty()
                          : birth.depth > 0)) {
      throw Unsupported(
          "it changes the shape of an attribute, or of a tensor that crosses a branch or a loop; "
          "use the operator that is not in place");
    }
    for (auto& [name, value] : values_) {
      if (value.holds(old) && births_.at(name).name == birth.name) {
        value = result;
      } else if (value.holds(old)) {
        doubted_.insert(name);
      }
    }
  }

  ScriptValues run(const Json& block, const ScriptValues& inputs) {
    bind(block.at("in"), inputs);
    for (const Json& node : block.at("nodes")) {
      const auto kind = node.at("kind").get<std::string>();
      const auto origin = std::make_shared<const Origin>(
          Origin{node.at("name").get<std::string>(), one_line(node.at("target").get<std::string>()),
                 one_line(node.value("place", ""))});
      builder_.set_origin(origin);
      try {
        constexpr size_t kMostNodes = 1'000'000;
        if (++nodes_run_ > kMostNodes) {
          throw Unsupported("with its loops unrolled, the graph has more than {} nodes",
                            kMostNodes);
        }
        const ScriptCall call{builder_, node, kind.substr(kind.rfind(':') + 1),
                              values_of(node.at("in"))};
        const ScriptValues results = apply(call, origin);
        bind(node.at("out"), results);
        if (is_in_place(call.name) && results.size() == 1 &&
            results[0].leaf.as<Tensor>() != nullptr && !call.in.empty() &&
            call.in[0].leaf.as<Tensor>() != nullptr) {
          follow_in_place(node, call.in[0], results[0]);
        }
      } catch (const Located&) {
        throw;
      } catch (const Unsupported& error) {
        throw Located("the model uses {}, which is not supported{}{}", origin->describe(),
                      *error.what() != 0 ? ": " : "", error.what());
      } catch (const InvalidTrace& error) {
        if (node.contains("blocks")) {
          throw Located("{} is not supported: {}", origin->describe(), error.what());
        }
        throw Raised("{}: {}", origin->describe(), error.what());
      } catch (const ExpressionTooLarge& error) {
        throw Located("{} is not supported: {}", origin->describe(), error.what());
      } catch (const ArithmeticError& error) {
        throw Raised("{}: {}", origin->describe(), error.what());
      }
    }
    return values_of(block.at("out"));
  }

  ScriptValues apply(const ScriptCall& call, const std::shared_ptr<const Origin>& origin) {
    if (std::any_of(call.in.begin(), call.in.end(), is_rough) && !only_passes_text_on(call)) {
      throw Unsupported("text made from a float or a run-time value can only be a message");
    }
    if (call.name == "If" || call.name == "Loop") {
      return apply_control(call);
    }
    if (call.name == "size" && call.in.size() == 1 && has_varying_rank(call.in[0])) {
      return {RankCases(call.in[0]).shape()};
    }
    if (ScriptCall narrowed = call; ScriptValue* open = open_rank_in(narrowed)) {
      const ScriptValue whole = *open;
      const RankCases cases(whole);
      return control_.fork(cases.condition(), [&](int side) {
        *open = side == 0 ? cases.least() : cases.rest();
        return apply(narrowed, origin);
      });
    }
    std::optional<ScriptValue> result =
        control_.collects(call) ? call.in[0] : apply_primitive(call, *origin);
    for (const auto family : {apply_to_numbers, apply_to_containers, answer_about_tensor}) {
      result =
          result || !(origin->target.starts_with("aten.") || origin->target.starts_with("prim."))
              ? result
              : family(call);
    }
    result = result ? result : operators_.apply(call, origin);
    ScriptValues results =
        call.output_count() > 1 ? result->contents().items : ScriptValues{*result};
    results.resize(call.output_count());  // a rule may leave out what only the backward pass needs
    return results;
  }

  /// `if not self.warned: warn(...); self.warned = True`, which changes no result.
  bool is_warning_once(const Json& branch) const {
    const Json& blocks = branch.at("blocks");
    if (!only_warns(blocks[0]) || !blocks[1].at("nodes").empty()) {
      return false;
    }
    return std::all_of(blocks[0]["nodes"].begin(), blocks[0]["nodes"].end(), [&](const Json& node) {
      return !node.contains("attribute") ||
             (count_reads(graph_.at("body"), node["attribute"]) == 1 &&
              node["attribute"].get<std::string>().find("warn") != std::string::npos);
    });
  }

  ScriptValues apply_control(const ScriptCall& call) {
    if (call.name == "If") {
      if (is_warning_once(call.node)) {
        return {};
      }
      if (!builder_.simplify(call.in[0].scalar()).is_static()) {
        operators_.forget_numbers();
      }
      return control_.branch(call);
    }
    operators_.forget_numbers();
    const auto goes_on = values_.find(call.node.at("blocks")[0].at("out")[0].get<int64_t>());
    const bool is_constant = goes_on != values_.end() && constants_.contains(goes_on->first);
    ScriptValues results = control_.loop(call, is_constant && goes_on->second.scalar() == 1);
    operators_.forget_numbers();
    return results;
  }

  std::optional<ScriptValue> apply_primitive(const ScriptCall& call, const Origin& origin) {
    static const std::set<std::string> kIdle = {"warn", "Print", "Enter", "Exit",
                                                "set_grad_enabled"};
    const std::string& name = call.name;
    if (name == "Constant") {
      constants_.insert(call.node.at("out")[0].get<int64_t>());
      return constant(call.node.at("value"));
    }
    if (name == "Uninitialized" || kIdle.contains(name)) {
      ScriptValue nothing;
      nothing.is_undefined = name == "Uninitialized";
      return nothing;
    }
    if (name == "RaiseException") {
      const auto* message = call.in.at(0).leaf.as<std::string>();
      std::string text = message != nullptr ? *message : "";
      std::erase(text, kRoughMark);
      throw Raised("the model raises '{}' {}", text, origin.place);
    }
    if (name == "unchecked_cast" || name == "unchecked_unwrap_optional" || name == "data" ||
        name == "cpu") {
      return call.in[0];
    }
    if (name == "NumToTensor") {
      return operators_.boxed_number(call.in[0].scalar(), call.in[0].leaf.as<Number>()->dtype());
    }
    if (name == "Int" || name == "IntImplicit" || name == "ScalarImplicit" || name == "item") {
      const std::optional<Expr> number = operators_.number_in(call.in[0]);
      return number ? std::optional(make_int(*number)) : std::nullopt;
    }
    if (name == "isinstance") {
      const Json& types = call.node.at("types");
      return make_bool(std::any_of(types.begin(), types.end(), [&](const Json& type) {
        return is_instance(call.in[0], type.get<std::string>());
      }));
    }
    if (name == "CreateObject") {
      return make_container(Container::Kind::Object, {}, builder_.depth());
    }
    return name == "GetAttr" || name == "SetAttr" ? std::optional(attribute(call)) : std::nullopt;
  }

  ScriptValue attribute(const ScriptCall& call) {
    Container& object = call.in[0].contents();
    const Argument key = make_text(call.node.at("attribute").get<std::string>()).leaf;
    ScriptValue* found = object.find(key);
    if (call.name == "GetAttr") {
      if (found == nullptr) {
        throw Raised("an attribute is read before it is set");
      }
      return *found;
    }
    if (object.depth != builder_.depth()) {
      throw Unsupported("it sets an attribute from inside a branch or a loop");
    }
    object.note_change();
    if (found == nullptr) {
      object.keys.push_back(key);
      found = &object.items.emplace_back();
      made_.insert(&object);
    } else if (!made_.contains(&object) && found->container && are_same(*found, call.in[1])) {
      mark_lasting(call.in[1]);
    } else if (!made_.contains(&object) && !assigned_.contains(found) &&
               !caches_strides(object, call.node["attribute"])) {
      if (found->leaf.as<Tensor>() == nullptr || call.in[1].leaf.as<Tensor>() == nullptr) {
        throw Unsupported(
            "it sets '{}', and only a tensor attribute of the module can change between calls",
            one_line(*key.as<std::string>()));
      }
      assigned_[found] = found->tensor();
    }
    return *found = call.in[1];
  }

  Builder& builder_;
  const Json& graph_;
  ScriptOperators operators_;
  ScriptControlFlow control_;
  std::map<std::string, Tensor> weights_;
  std::unordered_map<int64_t, ScriptValue> values_;
  std::unordered_map<int64_t, Birth> births_;
  std::set<int64_t> doubted_;
  size_t nodes_run_ = 0;
  std::set<int64_t> constants_;
  std::set<const Container*> made_;  // objects that the call creates
  /// The module's attributes that were set, with their tensors at the start of the call.
  std::map<const ScriptValue*, Tensor> assigned_;
};

}  // namespace

ScriptValue interpret(Builder& builder, const ImportRequest& request, const Json& graph,
                      const ScriptValues& arguments) {
  return Interpreter(builder, request, graph).run_function(arguments);
}

}  // namespace symtrace
