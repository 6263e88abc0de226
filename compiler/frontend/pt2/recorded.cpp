#include "compiler/frontend/pt2/recorded.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/symbolic/parser.h"

namespace symtrace {
namespace {

constexpr char kUnboundMark = '?';

const Json& only_member(const Json& json) {
  if (!json.is_object() || json.size() != 1) {
    throw InvalidTrace("a union has {} members", json.size());
  }
  return json.begin().value();
}

double read_real(const Json& value) {
  static const std::map<std::string, double> kNamed = {
      {"Infinity", INFINITY}, {"-Infinity", -INFINITY}, {"NaN", NAN}};
  const auto named = value.is_string() ? kNamed.find(value.get<std::string>()) : kNamed.end();
  return named != kNamed.end() ? named->second : value.get<double>();
}

}  // namespace

Tagged::Tagged(const Json& json) : value(only_member(json)) {
  tag = json.begin().key();
}

std::optional<Argument> read_literal(const Tagged& argument) {
  const Json& value = argument.value;
  if (argument.tag == "as_none") {
    return Argument();
  }
  if (argument.tag == "as_bool" || (argument.tag == "as_int" && value.is_boolean())) {
    return Number{value.get<bool>(), true};
  }
  if (argument.tag == "as_int") {
    return Number{value.get<int64_t>()};
  }
  if (argument.tag == "as_float") {
    return Number{Expr::real(read_real(value))};
  }
  if (argument.tag == "as_string") {
    Argument text;
    text.value = value.get<std::string>();
    return text;
  }
  return std::nullopt;
}

Expr Symbols::parse(const std::string& text) const {
  return parse_expression(text, [&](const std::string& name) {
    if (const auto found = meanings_.find(name); found != meanings_.end()) {
      return found->second;
    }
    // The exporter starts the names of its real symbols with 'z'.
    return name.starts_with('z') ? Expr::real_symbol(kUnboundMark + name)
                                 : Expr::symbol(kUnboundMark + name);
  });
}

Expr Symbols::read(const Json& recorded) const {
  const Tagged scalar(recorded);
  const std::optional<Argument> literal = read_literal(scalar);
  if (literal && literal->as<Number>() != nullptr) {
    return literal->as<Number>()->value;
  }
  return parse(scalar.value.at("expr_str").get<std::string>());
}

TensorType Symbols::read_type(const Json& tensor_meta) const {
  constexpr int kStrided = 7;
  if (tensor_meta.value("layout", kStrided) != kStrided) {
    throw Unsupported("sparse tensors are not supported");
  }
  TensorType type{dtype_from_code(tensor_meta.at("dtype").get<int64_t>()), {}};
  for (const Json& size : tensor_meta.at("sizes")) {
    type.shape.push_back(read(size));
  }
  return type;
}

std::optional<std::string> Symbols::unbound_name(Expr symbol) {
  return symbol.is_symbol() && symbol.name().starts_with(kUnboundMark)
             ? std::optional(symbol.name().substr(1))
             : std::nullopt;
}

std::optional<Expr> Symbols::hint(const Json& recorded) {
  const Tagged scalar(recorded);
  if (scalar.tag != "as_expr") {
    return Symbols().read(recorded);
  }
  const auto found = scalar.value.find("hint");
  return found == scalar.value.end() || found->is_null() ? std::nullopt : hint(*found);
}

}  // namespace symtrace
