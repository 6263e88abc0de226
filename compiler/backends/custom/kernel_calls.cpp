#include "compiler/backends/custom/kernel_calls.h"

#include <nlohmann/json.hpp>

#include "compiler/plan/executor.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

class CallWriter {
 public:
  CallWriter(HostCode& host, const Operation& operation)
      : host_(host), operation_(operation), external_(*operation.as<prim::External>()) {}

  void write(const std::string& function) {
    const auto forms = nlohmann::json::parse(external_.arguments);
    const size_t returned =
        operation_.results.size() - std::count(forms.begin(), forms.end(), "written");
    next_written_ = returned;
    CodeWriter& out = host_.body();
    out.open("");
    std::string arguments;
    for (const nlohmann::json& form : forms) {
      arguments += argument(form) + ", ";
    }
    std::string results;
    for (size_t index = 0; index < returned; ++index) {
      results += tensor(operation_.results.at(index)) + ", ";
    }
    out.line("const symtrace_value arguments[] = {{{}{{}}}};", arguments);
    out.line("const DLTensor results[] = {{{}{{}}}};", results);
    out.open("if (const char* error = {}(arguments, {}, results, {}))", function, forms.size(),
             returned);
    out.line("return call.refuse({{{}, \": \", error}});", quote(describe({&operation_})));
    out.close();
    out.close();
  }

 private:
  std::string tensor(Value value) {
    const TensorType& type = host_.trace().type(value);
    const std::string shape = fmt::format("shape{}", shapes_++);
    host_.body().line("int64_t {}[] = {{{}}};", shape,
                      type.rank() == 0 ? "0" : host_.scalars(type.shape));
    return fmt::format("{{(void*){}, {{kDLCPU, 0}}, {}, outer_type({}), {}, nullptr, 0}}",
                       host_.buffer(value), type.rank(), HostCode::dtype(type.dtype), shape);
  }

  std::string argument(const nlohmann::json& form) {
    if (form.is_null()) {
      return "{SYMTRACE_NONE}";
    }
    if (form.is_object()) {
      return fmt::format("{{SYMTRACE_STRING, {{.string = {}}}}}",
                         quote(form.at("text").get<std::string>()));
    }
    if (form != "tensor" && form != "written") {
      const std::string value = host_.scalar(external_.scalars.at(next_scalar_++));
      return form == "float"
                 ? fmt::format("{{SYMTRACE_FLOAT, {{.real = double({})}}}}", value)
                 : fmt::format("{{{}, {{.integer = int64_t({})}}}}",
                               form == "bool" ? "SYMTRACE_BOOL" : "SYMTRACE_INT", value);
    }
    Value value = operation_.operands.at(next_operand_++);
    if (form == "written") {  // to a copy, so that a call that is refused later has changed nothing
      const Value copy = operation_.results.at(next_written_++);
      const Trace& trace = host_.trace();
      host_.body().line("__builtin_memcpy({}, {}, {});", host_.buffer(copy), host_.buffer(value),
                        host_.scalar(min(trace.type(value).bytes(), trace.type(copy).bytes())));
      value = copy;
    }
    return fmt::format("{{SYMTRACE_TENSOR, {{.tensor = {}}}}}", tensor(value));
  }

  HostCode& host_;
  const Operation& operation_;
  const prim::External& external_;
  size_t next_operand_ = 0;
  size_t next_scalar_ = 0;
  size_t next_written_ = 0;
  int shapes_ = 0;
};

}  // namespace

void write_kernel_call(HostCode& host, const Operation& operation, const std::string& kernel) {
  const std::string function = host.define("ops " + kernel, "custom", [&](const std::string& name) {
    return fmt::format(
        "extern \"C\" SYMTRACE_API const char* {}(const symtrace_value*, size_t, const DLTensor*, "
        "size_t) asm({});\n",
        name, quote(kernel));
  });
  try {
    CallWriter(host, operation).write(function);
  } catch (const nlohmann::json::exception& error) {
    throw BadInput("the trace calls the kernel '{}' wrongly: {}", kernel, one_line(error.what()));
  } catch (const std::out_of_range&) {
    throw BadInput("the trace gives the kernel '{}' too few values", kernel);
  }
}

}  // namespace symtrace
