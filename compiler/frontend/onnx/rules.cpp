#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {

void Rules::add(std::string_view names, const Rule& rule) {
  for (std::string name : split(names, ' ')) {
    if (name.starts_with("ms.") || name.starts_with("ml.")) {
      name.replace(0, 2, name.starts_with("ms.") ? "com.microsoft" : "ai.onnx.ml");
    }
    if (!entries_.emplace(name, std::pair(rule, family_)).second) {
      throw InternalError("the operator '{}' has two rules", name);
    }
  }
}

const Rule* Rules::find(const std::string& target) const {
  const auto found = entries_.find(target);
  return found != entries_.end() ? &found->second.first : nullptr;
}

std::string Rules::list() const {
  std::map<std::string_view, std::vector<std::string>> families;
  for (const auto& [name, entry] : entries_) {
    families[entry.second].push_back("`" + name + "`");
  }
  return "| family | ONNX's operators |\n| --- | --- |\n" +
         join(families, "", [](const auto& each) {
           return fmt::format("| {} | {} |\n", each.first, join(each.second, " "));
         });
}

const Rules& rules() {
  static const Rules table = [] {
    Rules all;
    const std::pair<std::string_view, void (*)(Rules&)> families[] = {
        {"attention", add_attention},   {"control flow", add_control_flow},
        {"creation", add_creation},     {"fused layers", add_fused_layers},
        {"indexing", add_indexing},     {"norms", add_norms},
        {"pointwise", add_pointwise},   {"products", add_products},
        {"quantized", add_quantized},   {"recurrent", add_recurrent},
        {"reductions", add_reductions}, {"resizing", add_resizing},
        {"sequences", add_sequences},   {"shapes", add_shapes},
        {"signals", add_signals},       {"vision", add_vision},
        {"windows", add_windows}};
    for (const auto& [family, add_family] : families) {
      all.begin_family(family);
      add_family(all);
    }
    return all;
  }();
  return table;
}

Tensors invoke_each(Builder& builder, std::string_view name, const NamedArguments& arguments) {
  Tensors results;
  for (const Argument& leaf : invoke_all(builder, name, arguments).leaves()) {
    results.push_back(*leaf.as<Tensor>());
  }
  return results;
}

}  // namespace symtrace::from_onnx
