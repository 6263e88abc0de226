#include "compiler/frontend/pt2/small_sizes.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace symtrace {
namespace {

/// Empty unless the argument is a size that a node has computed.
std::string size_name(const Json& argument) {
  return argument.contains("as_sym_int") ? argument["as_sym_int"].value("as_name", "") : "";
}

/// Whether the node gives one vector, whose length is the size of that name.
bool gives_vector_of(const Json& graph, const Json& node, const std::string& length) {
  const auto tensor =
      graph.at("tensor_values").find(node.value("/outputs/0/as_tensor/name"_json_pointer, ""));
  if (tensor == graph.at("tensor_values").end() || tensor->at("sizes").size() != 1 ||
      !graph.at("sym_int_values").contains(length)) {
    return false;
  }
  const auto text = "/as_expr/expr_str"_json_pointer;
  return tensor->at("sizes")[0].value(text, "") == graph["sym_int_values"][length].value(text, "?");
}

}  // namespace

bool AssumedSizes::fails_when_small(Expr agree) const {
  for (const Expr symbol : agree.symbols()) {
    for (int64_t size = std::max<int64_t>(builder_.facts().range(symbol).low, 0); size < 2;
         ++size) {
      try {
        const Expr there =
            substitute(agree, [&](Expr each) { return each == symbol ? size : each; });
        if (builder_.trace().example(there) == Expr(0)) {
          return true;
        }
      } catch (const ArithmeticError&) {
        continue;  // the operator's own checks refuse that size
      }
    }
  }
  return false;
}

void AssumedSizes::note(Expr recorded, Tensor tensor, int axis, const Origin& origin) {
  const Expr own = tensor.size(axis);
  if (recorded == own || recorded.is_real() || own.is_real() || !builder_.is_defined(recorded)) {
    return;
  }
  if (const Expr agree = equal(recorded, own);
      compared_.insert(agree).second && fails_when_small(agree)) {
    doubts_.push_back({recorded, own, origin.describe(), tensor.value});
  }
}

bool AssumedSizes::follows_from(Tensor tensor, const Doubt& doubt) const {
  const Trace& trace = builder_.trace();
  for (std::set<Value> pending = {tensor.value}; !pending.empty();) {
    const Value latest = pending.extract(std::prev(pending.end())).value();
    if (latest < doubt.first) {
      break;
    }
    const Shape& shape = trace.type(latest).shape;
    if (std::find(shape.begin(), shape.end(), doubt.own) != shape.end()) {
      return true;
    }
    if (const Operation* producer = trace.producer(latest)) {
      pending.insert(producer->operands.begin(), producer->operands.end());
    }
  }
  return false;
}

void AssumedSizes::check_uses(std::string_view target, Invocation& call,
                              const Arguments& arguments) {
  if (doubts_.empty() || arguments.empty() || target == "slice") {  // which clamps its bounds
    return;
  }
  const auto* subject = arguments[0].as<Tensor>();
  call.for_each([&](const std::string& parameter, const Argument& argument) {
    const bool takes_a_size = parameter == "size" || parameter == "sizes" || parameter == "shape" ||
                              (parameter == "other" && (target == "div" || target == "div_"));
    for (const Argument& leaf : argument.leaves()) {
      const auto* number = leaf.as<Number>();
      std::erase_if(doubts_, [&](const Doubt& doubt) {
        if (number == nullptr || number->value != doubt.recorded ||
            (doubt.recorded.is_static() &&
             !(takes_a_size && subject != nullptr && follows_from(*subject, doubt)))) {
          return false;
        }
        builder_.require(equal(doubt.own, doubt.recorded),
                         fmt::format("the export took a size of {} to be {}, and may have used it",
                                     doubt.origin, to_string(doubt.recorded)));
        return true;
      });
    }
  });
}

std::set<std::string> shifts_in(const Json& graph) {
  std::map<std::string, std::string> divisors;
  std::set<std::string> shifts;
  for (const Json& node : graph.at("nodes")) {
    for (const Json& input : node.at("inputs")) {
      const auto found = divisors.find(size_name(input.at("arg")));
      if (found == divisors.end()) {
        continue;
      }
      if (node.at("target") == "torch.ops.aten.add.Tensor" &&
          gives_vector_of(graph, node, found->second)) {
        shifts.insert(found->first);
      } else {
        shifts.erase(found->first);
        divisors.erase(found);
      }
    }
    if (node.at("target") == "_operator.mod" && node.at("inputs").size() == 2 &&
        node.at("outputs").size() == 1 && !size_name(node["outputs"][0]).empty()) {
      divisors[size_name(node["outputs"][0])] = size_name(node["inputs"][1].at("arg"));
    }
  }
  return shifts;
}

}  // namespace symtrace
