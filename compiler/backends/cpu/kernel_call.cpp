#include "compiler/backends/cpu/kernel_call.h"

#include <algorithm>

#include "compiler/backends/cpu/loop_writer.h"

namespace symtrace {

std::string KernelCall::strided(size_t index, const std::optional<Shape>& other_strides) const {
  return fmt::format("{{{}, {}, {}}}", pointer(index),
                     HostCode::dtype(host_.trace().type(kernel_.operands[index].buffer).dtype),
                     list(other_strides.value_or(strides(index))));
}

std::string KernelCall::result_pointer(size_t index) const {
  const Value value = operation().results[index];
  const std::vector<Value>& others = kernel_.other_results;
  return value == kernel_.result || std::count(others.begin(), others.end(), value) != 0
             ? host_.buffer(value)
             : "nullptr";
}

KernelCall& KernelCall::field(std::string_view name, const std::string& value) {
  fields_.emplace_back(name, value);
  return *this;
}

KernelCall& KernelCall::epilogue() {
  return field("epilogue", std::string());
}

void KernelCall::call(std::string_view entry) {
  host_.body().open("");
  write(fmt::format("{}(workers,", entry), "});", "epilogue");
  host_.body().close();
}

void KernelCall::declare(std::string_view type, std::string_view variable) {
  write(fmt::format("const {} {} =", type, variable), "};", fmt::format("{}_epilogue", variable));
}

void KernelCall::write(const std::string& head, std::string_view closer,
                       std::string_view epilogue_name) {
  for (auto& [name, value] : fields_) {
    if (name == "epilogue") {
      value = write_epilogue(host_, kernel_, epilogue_name);
    }
  }
  CodeWriter& out = host_.body();
  out.open("{}", head);
  for (const auto& [name, value] : fields_) {
    out.line(".{} = {},", name, value);
  }
  out.close(closer);
}

}  // namespace symtrace
