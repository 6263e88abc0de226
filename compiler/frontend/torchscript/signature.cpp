#include "compiler/frontend/torchscript/signature.h"

#include "compiler/support/text.h"
#include "compiler/trace/bindings.h"
#include "compiler/trace/names.h"
#include "compiler/trace/scanner.h"

namespace symtrace {
namespace {

class InputDeclarer {
 public:
  InputDeclarer(Builder& builder, Metadata& metadata, const std::vector<std::string>& flags)
      : builder_(builder), metadata_(metadata) {
    for (const std::string& flag : flags) {
      const size_t colon = std::min(flag.find(':'), flag.size());
      flags_.push_back({flag, std::string(trim(flag.substr(0, colon))), flag.substr(colon)});
    }
  }

  ScriptSignature run(const Json& arguments) {
    ScriptSignature signature;
    bool skipped = false;
    for (const Json& argument : arguments) {
      const auto name = argument.at("name").get<std::string>();
      const Json& type = argument.at("type");
      if (argument.contains("default") && !is_mentioned(name) && !type.contains("shape")) {
        signature.values.push_back(
            read_constant(argument["default"], [](const Json&) -> ScriptValue {
              throw Unsupported("an argument's default is a tensor");
            }));
        signature.notes.push_back(
            fmt::format("'{}' keeps its default; name it with --input to pass it", name));
        skipped = true;
        continue;
      }
      signature.values.push_back(declare(name, type));
      size_t next = first_port_;
      signature.structure.push_back({{"name", name},
                                     {"keyword", skipped},
                                     {"value", describe(signature.values.back(), next)}});
      first_port_ = next;
    }
    finish(arguments);
    return signature;
  }

 private:
  struct Flag {
    std::string text;
    std::string name;
    std::string type;
    bool is_used = false;
  };

  bool is_mentioned(const std::string& path) const {
    return std::any_of(flags_.begin(), flags_.end(), [&](const Flag& flag) {
      return flag.name == path || flag.name.starts_with(path + ".");
    });
  }

  static Json describe(const ScriptValue& value, size_t& next) {
    if (!value.container) {
      return {{"kind", "leaf"}, {"index", next++}};
    }
    return describe_container(*value.container, [&](const std::string&, const ScriptValue& item) {
      return describe(item, next);
    });
  }

  void finish(const Json& arguments) const {
    for (const Flag& flag : flags_) {
      if (!flag.is_used) {
        throw BadInput(
            "--input '{}': the model has no such input, or it is given twice; its arguments are {}",
            one_line(flag.text), join(arguments, ", ", [](const Json& each) {
              return one_line(each.at("name").get<std::string>());
            }));
      }
    }
    if (!missing_.empty()) {
      throw BadInput(
          "the file does not record the types and sizes of its inputs. Add these flags, "
          "with "
          "the true element types and dimensions; a name stands for a size that varies:\n  {}",
          join(missing_, " "));
    }
    try {
      bind_inputs(builder_.trace());
    } catch (const InvalidTrace& error) {
      throw BadInput("--input: {}", error.what());
    }
  }

  ScriptValue declare(const std::string& path, const Json& type) {
    const auto kind = type.at("kind").get<std::string>();
    const auto flag = std::find_if(flags_.begin(), flags_.end(),
                                   [&](const Flag& each) { return each.name == path; });
    if (flag != flags_.end()) {
      flag->is_used = true;
      try {
        return from_flag(*flag, type);
      } catch (const InvalidTrace& error) {
        throw BadInput("--input '{}': {}", one_line(flag->text), error.what());
      }
    }
    if (kind == "optional") {
      return declare(path, type.at("items").at(0));
    }
    if (kind == "int" || kind == "float" || kind == "bool") {
      return scalar(path, kind, std::nullopt);
    }
    if (kind == "tensor" && type.contains("shape")) {
      Shape shape;
      while (shape.size() < type["shape"].size()) {
        shape.push_back(Expr::symbol(pool_.take(fmt::format("{}_{}", path, shape.size()))));
      }
      return tensor(path, {recorded_dtype(path, type), shape}, type);
    }
    if (kind == "tuple" || ((kind == "list" || kind == "dict") && is_mentioned(path))) {
      return nested(path, type);
    }
    const bool is_numbers = kind == "list" && type.at("items").at(0).at("kind") != "tensor";
    const std::map<std::string, std::string> examples = {
        {"tensor", ": f32[b, n]"},
        {"str", ": str = \"text\""},
        {"dict", ".key: f32[b, n]"},
        {"list", is_numbers ? fmt::format(": {}[2]", type["items"][0]["kind"].get<std::string>())
                            : ".0: f32[b, n]"}};
    if (!examples.contains(kind)) {
      throw Unsupported("input '{}' is a {}, which is not supported", one_line(path),
                        one_line(kind));
    }
    missing_.push_back(fmt::format("--input '{}{}'", one_line(path), examples.at(kind)));
    return {};
  }

  /// Its items are inputs of their own: `hidden.0`, `batch.mask`.
  ScriptValue nested(const std::string& path, const Json& type) {
    const Json& items = type.at("items");
    const bool is_dict = type.at("kind") == "dict";
    const bool is_listed = type.at("kind") == "tuple";
    std::vector<std::string> keys;
    while (!is_dict && (is_listed ? keys.size() < items.size()
                                  : is_mentioned(fmt::format("{}.{}", path, keys.size())))) {
      keys.push_back(std::to_string(keys.size()));
    }
    for (const Flag& flag : is_dict ? flags_ : std::vector<Flag>()) {
      const std::string key =
          flag.name.starts_with(path + ".") ? split(flag.name.substr(path.size() + 1), '.')[0] : "";
      if (!key.empty() && std::find(keys.begin(), keys.end(), key) == keys.end()) {
        keys.push_back(key);
      }
    }
    const ScriptValue value = make_container(
        is_dict ? Container::Kind::Dict
                : (type.at("kind") == "list" ? Container::Kind::List : Container::Kind::Tuple),
        {}, 0);
    for (const std::string& key : keys) {
      ScriptValues& declared = value.container->items;
      declared.push_back(
          declare(path + "." + key, is_listed ? items.at(declared.size()) : items.back()));
      if (is_dict) {
        value.container->keys.push_back(make_text(key).leaf);
      }
    }
    return value;
  }

  static DType recorded_dtype(const std::string& path, const Json& type) {
    const auto name = type.at("dtype").get<std::string>();
    if (!parse_dtype(name)) {
      throw Unsupported("input '{}': {} tensors are not supported", one_line(path), one_line(name));
    }
    return *parse_dtype(name);
  }

  ScriptValue tensor(const std::string& path, const TensorType& declared, const Json& type) {
    const Json traced = type.value("shape", Json::array());
    for (size_t axis = 0; traced.size() == declared.shape.size() && axis < traced.size(); ++axis) {
      if (declared.shape[axis].is_symbol()) {
        metadata_.examples.try_emplace(declared.shape[axis], traced[axis].get<int64_t>());
      }
    }
    return builder_.add_input(path, declared);
  }

  ScriptValue scalar(const std::string& path, const std::string& kind, std::optional<Expr> fixed) {
    const bool shares_name = kind == "int" && identifier(path) == path && NamePool().is_free(path);
    const std::string name = pool_.take(path);
    const Expr symbol =
        kind == "float" ? Expr::real_symbol(name) : Expr::symbol(shares_name ? path : name);
    if (fixed && kind != "float" && fixed->is_real()) {
      throw InvalidTrace("its value is no {}", kind);
    }
    const Argument value =
        Number{fixed ? (kind == "float" ? to_real(*fixed) : *fixed) : symbol, kind == "bool"};
    builder_.add_input(port_for(path, value));
    return value;
  }

  ScriptValue from_flag(const Flag& flag, const Json& whole_type) {
    const bool is_optional = whole_type.at("kind") == "optional";
    const Json& type = is_optional ? whole_type.at("items").at(0) : whole_type;
    const Resolver resolve = [&](const std::string& name) {
      check_symbol_name(name);
      pool_.take(name);
      return Expr::symbol(name);
    };
    const auto expect_kind = [&](const Json& found, std::string_view kind) {
      if (found.at("kind") != kind &&
          !(found.at("kind") == "number" && (kind == "int" || kind == "float"))) {
        throw InvalidTrace("the model takes a {} there",
                           one_line(type.at("text").get<std::string>()));
      }
    };
    Scanner scanner(flag.type);
    scanner.expect(":");
    const std::string word = lowercase(scanner.name());
    ScriptValue value;
    if (const std::optional<DType> dtype = parse_dtype(word)) {
      expect_kind(type, "tensor");
      value = tensor(flag.name, {*dtype, scanner.shape(resolve)}, type);
    } else if (word == "str" || (word == "none" && is_optional)) {
      if (word == "str") {
        expect_kind(type, word);
        scanner.expect("=");
        value = make_text(scanner.string());
      }
      builder_.add_input(port_for(flag.name, value.leaf));
    } else if (word != "int" && word != "float" && word != "bool") {
      throw InvalidTrace("'{}' is not a type of this input", word);
    } else if (Scanner(scanner).take("[")) {
      constexpr int64_t kLongest = 1024;
      const Shape length = scanner.shape(resolve);
      const int64_t count = length.size() == 1 ? length[0].constant().value_or(-1) : -1;
      if (count < 0 || count > kLongest) {
        throw InvalidTrace("a list has one constant length, of at most {}", kLongest);
      }
      expect_kind(type, "list");
      expect_kind(type.at("items").at(0), word);
      value = make_container(Container::Kind::List, {}, 0);
      for (int64_t index = 0; index < count; ++index) {
        value.container->items.push_back(
            scalar(fmt::format("{}.{}", flag.name, index), word, std::nullopt));
      }
    } else {
      expect_kind(type, word);
      value = scalar(flag.name, word,
                     scanner.take("=") ? std::optional(scanner.expression(resolve)) : std::nullopt);
    }
    scanner.expect_end();
    return value;
  }

  Builder& builder_;
  Metadata& metadata_;
  std::vector<Flag> flags_;
  std::vector<std::string> missing_;
  NamePool pool_;
  size_t first_port_ = 0;
};

}  // namespace

ScriptSignature declare_inputs(Builder& builder, Metadata& metadata, const Json& arguments,
                               const std::vector<std::string>& flags) {
  return InputDeclarer(builder, metadata, flags).run(arguments);
}

}  // namespace symtrace
