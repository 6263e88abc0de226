#include "compiler/frontend/pt2/origin.h"

#include <nlohmann/json.hpp>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// The stack is "key,path,class;key,path,class", outermost first.
std::string module_path(const std::string& stack) {
  const std::vector<std::string> fields = split(split(stack, ';').back(), ',');
  return fields.size() >= 3 ? fields[fields.size() - 2] : "";
}

/// The innermost frame that is not PyTorch's own, if there is one.
std::string source_line(const std::string& stack) {
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  std::string found;
  for (const std::string& line : split(stack, '\n')) {
    const std::string_view frame = trim(line);
    const size_t end = frame.find(kLine);
    if (!frame.starts_with(kFile) || end == std::string_view::npos || end < kFile.size()) {
      continue;
    }
    const std::string_view path = frame.substr(kFile.size(), end - kFile.size());
    const std::string_view number = frame.substr(end + kLine.size());
    if (found.empty() || path.find("/torch/") == std::string_view::npos) {
      found = fmt::format("{}:{}", path.substr(path.find_last_of("/\\") + 1),
                          number.substr(0, number.find(',')));
    }
  }
  return found;
}

}  // namespace

NodeTarget::NodeTarget(const std::string& recorded) : name(recorded) {
  constexpr std::pair<std::string_view, std::string_view> kPrefixes[] = {
      {"torch._higher_order_ops.", "higher_order."},
      {"torch._functorch.predispatch.", "functorch."},
      {"torch.ops.", ""}};
  for (const auto& [prefix, short_form] : kPrefixes) {
    if (name.starts_with(prefix)) {
      name.replace(0, prefix.size(), short_form);
    }
  }
  label = one_line(name.ends_with(".default") ? name.substr(0, name.rfind('.')) : name);
  if (const std::vector<std::string> parts = split(name, '.');
      recorded.starts_with("torch.ops.") && parts.size() == 3) {
    name = parts[0] == "aten" ? parts[1] : parts[0] + "." + parts[1];
  }
}

std::string place_of(const Json& node) {
  const auto metadata = node.find("metadata");
  if (metadata == node.end()) {
    return "";
  }
  const std::string path = module_path(metadata->value("nn_module_stack", ""));
  const std::string line = source_line(metadata->value("stack_trace", ""));
  if (path.empty()) {
    return line.empty() ? "" : one_line("at " + line);
  }
  return one_line(line.empty() ? "in " + path : fmt::format("in {} at {}", path, line));
}

}  // namespace symtrace
