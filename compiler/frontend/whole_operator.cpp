#include "compiler/frontend/whole_operator.h"

#include <nlohmann/json.hpp>

#include "compiler/frontend/libtorch.h"
#include "compiler/ops/registry.h"
#include "compiler/support/text.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

using Json = nlohmann::json;

/// The arguments in the form that runtime/common/aten.h describes.
struct EncodedCall {
  explicit EncodedCall(Invocation& call) {
    call.for_each([&](const std::string& name, Argument& argument) {
      const bool is_placement = name == "device" || name == "layout" || name == "memory_format";
      forms.push_back(Json::array({name, is_placement ? Json() : encode(argument)}));
    });
  }

  Json encode(const Argument& argument) {
    if (const auto* tensor = argument.as<Tensor>()) {
      tensors.push_back(*tensor);
      return "tensor";
    }
    if (const auto* number = argument.as<Number>()) {
      scalars.push_back(number->value);
      return number->is_bool ? "bool" : (number->value.is_real() ? "float" : "int");
    }
    if (const auto* list = argument.as<Arguments>()) {
      Json items = Json::array();
      for (const Argument& item : *list) {
        items.push_back(encode(item));
      }
      return items;
    }
    if (const auto* text = argument.as<std::string>()) {
      return {{"text", *text}};
    }
    is_complete = is_complete && (argument.is_none() || argument.as<DType>() != nullptr);
    return argument.as<DType>() != nullptr ? Json{{"dtype", name_of(*argument.as<DType>())}}
                                           : Json();
  }

  Json forms = Json::array();
  Tensors tensors;
  Shape scalars;
  bool is_complete = true;
};

/// Without its schema, only ATen's conventions tell whether an operator does more than give
/// results.
bool may_have_effects(Invocation& call, const std::string& target) {
  const std::vector<std::string> parts = split(target, '.');
  return parts[0] != "aten" || parts.size() < 2 || is_in_place(parts[1]) ||
         parts[1].find("_norm") != std::string::npos || call.has("out");
}

}  // namespace

bool stays_whole(const ImportRequest& request, const std::string& node, std::string_view name) {
  return (request.keeps_all_whole || request.whole_nodes.contains(node)) &&
         !operators().gives_view(name) && !name.starts_with("higher_order.") &&
         name != "_weight_int4pack_mm_for_cpu";  // LibTorch would read it as its own CPU packs
}

Arguments emit_whole(Invocation& call, const std::string& target,
                     const std::vector<WholeResult>& results, const std::string& reason,
                     bool callable) {
  Builder& builder = call.builder();
  const EncodedCall encoded(call);
  prim::External external{.target = target, .reason = reason};
  const Json schema = callable && encoded.is_complete
                          ? LibTorch::instance("the aten executor").ask({{"schema", target}})
                          : Json();
  if (schema.contains("error")) {
    external.reason =
        "LibTorch does not know it; name the library that registers it with --load-library";
  } else if (!schema.is_null()) {
    external.arguments = encoded.forms.dump(-1, ' ', true, Json::error_handler_t::replace);
    external.scalars = encoded.scalars;
    external.may_alias = schema.at("may_alias").get<bool>();
  }
  std::vector<TensorType> types;
  std::unordered_map<Expr, Expr> unknown;
  for (const WholeResult& result : results) {
    if (!result.type) {
      continue;
    }
    for (Expr& size : types.emplace_back(*result.type).shape) {
      if (builder.is_defined(size)) {
        builder.require(less_equal(0, size));
      } else if (const auto [at, is_new] = unknown.try_emplace(size); is_new) {
        size = at->second = external.sizes.emplace_back(builder.fresh_symbol("unknown"));
      } else {
        size = at->second;
      }
    }
  }
  const size_t returned = types.size();
  const bool is_known = !external.arguments.empty();
  Tensors written;
  for (const Json& name : is_known ? schema.at("written") : Json::array()) {
    for (const Argument& leaf : call[name.get<std::string>()].leaves()) {
      if (leaf.as<Tensor>() != nullptr) {
        types.push_back(written.emplace_back(*leaf.as<Tensor>()).type());
      }
    }
  }
  external.has_effects = types.empty() || (!is_known && may_have_effects(call, target));
  const Tensors tensors = builder.emit_all(external, encoded.tensors, {}, types);
  for (size_t index = 0; index < written.size(); ++index) {
    builder.emit_all(prim::Write{}, {written[index], tensors[returned + index]});
  }
  Arguments values;
  size_t next = 0;
  for (const WholeResult& result : results) {
    const Json same = is_known && values.size() < schema.at("returns").size()
                          ? schema["returns"][values.size()]
                          : Json();
    if (!result.type) {
      values.emplace_back();
    } else if (const Tensor tensor = tensors[next++]; result.is_number) {
      values.emplace_back(item(tensor));
    } else if (result.is_complex) {
      values.emplace_back(Complex{tensor});
    } else {
      values.push_back(same.is_string() ? call[same.get<std::string>()] : Argument(tensor));
    }
  }
  return values;
}

std::vector<WholeResult> probe_results(Invocation& call, const std::string& target, bool& is_list) {
  Builder& builder = call.builder();
  const EncodedCall encoded(call);
  const auto typical = [&](Expr expr) {
    const double value = builder.trace().example(expr).value_or(expr).number().value_or(
        builder.trace().estimate(expr));
    const Interval range = expr.is_real() ? Interval() : builder.facts().range(expr);
    return expr.is_real()
               ? Json(real_literal(value))
               : Json(expr.constant().value_or(std::clamp(static_cast<int64_t>(value), range.low,
                                                          std::max(range.low, range.high))));
  };
  Json question = {{"probe", target},
                   {"arguments", encoded.forms},
                   {"tensors", Json::array()},
                   {"scalars", Json::array()}};
  for (const Tensor tensor : encoded.tensors) {
    Json shape = Json::array();
    for (const Expr size : tensor.shape()) {
      shape.push_back(typical(size));
    }
    question["tensors"].push_back({{"dtype", name_of(tensor.dtype())}, {"shape", shape}});
  }
  for (const Expr scalar : encoded.scalars) {
    question["scalars"].push_back(typical(scalar));
  }
  const Json answer = LibTorch::instance("TorchScript").ask(question);
  if (answer.contains("error")) {
    throw Unsupported("{}", answer["error"].get<std::string>());
  }
  is_list = answer.at("is_list").get<bool>();
  std::vector<WholeResult> results;
  for (const Json& found : answer.at("results")) {
    WholeResult& result = results.emplace_back();
    if (!found.is_null()) {
      result = {TensorType{parse_dtype(found.at("dtype").get<std::string>()).value(), {}},
                found.at("is_number").get<bool>()};
      while (result.type->rank() < found.at("rank").get<int>()) {
        result.type->shape.push_back(builder.fresh_symbol("probed"));
      }
    }
  }
  return results;
}

}  // namespace symtrace
