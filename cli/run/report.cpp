#include "cli/run/report.h"

#include <nlohmann/json.hpp>

#include "compiler/support/text.h"
#include "compiler/trace/types.h"
#include "runtime/common/extensions.h"
#include "runtime/common/strided.h"

namespace symtrace {
namespace {

using Json = nlohmann::json;

std::string plain(const Json& value) {
  return one_line(value.is_string() ? value.get<std::string>() : value.dump());
}

std::string describe_port(const Json& port) {
  const std::string name = plain(port["name"]);
  if (port["kind"] == "tensor") {
    return fmt::format("{}: {}[{}]{}", name, plain(port["dtype"]), join(port["shape"], ", ", plain),
                       port.value("mutated", false) ? " (mutated)" : "");
  }
  const bool has_value = port.contains("value") && port["value"] != port["name"];
  return fmt::format("{}: {}{}", name, plain(port["kind"]),
                     has_value ? " = " + plain(port["value"]) : "");
}

/// "gemm.i8.vnni, with avx512_vnni"
std::string row_that_runs(const Json& choice) {
  for (const Json& row : choice["rows"]) {
    for (const rt::ExtensionInfo& each : rt::kExtensions) {
      if (row["needs"] == each.name && rt::has(each.extension)) {
        return fmt::format("{}, with {}", plain(row["name"]), each.name);
      }
    }
  }
  return plain(choice["rows"].back()["name"]);
}

}  // namespace

std::string describe_model(const Json& manifest, std::string_view chosen_target) {
  const Json& targets = manifest["targets"];
  std::string text =
      fmt::format("compiled by symtracec {} for {}{}, with {:.1f} MB of weights{}\n",
                  plain(manifest["compiler_version"]), join(targets, ", ", plain),
                  targets.size() > 1 && targets[0] != "cuda" && !chosen_target.empty()
                      ? fmt::format(" (here {})", chosen_target)
                      : "",
                  manifest["weight_bytes"].get<double>() / 1e6,
                  manifest["weights_file"] == true ? " in a file beside it" : "");
  text += chosen_target.empty() ? "this CPU cannot run it\n" : "";
  const auto lines = [&](std::string_view label, const Json& list, auto describe) {
    for (const Json& item : list) {
      text += fmt::format("  {:<8} {}\n", label, describe(item));
    }
  };
  Json kernels = Json::array();
  for (const Json& choice : manifest.value("kernels", Json::array())) {
    if (choice["target"] == chosen_target) {
      kernels.push_back(choice);
    }
  }
  lines("kernel", kernels, row_that_runs);
  lines("state", manifest["state"], describe_port);
  lines("needs", manifest["libraries"], plain);
  for (const Json& entry : manifest["entries"]) {
    text += manifest["entries"].size() > 1 ? plain(entry["name"]) + "\n" : "";
    lines("input", entry["inputs"], describe_port);
    lines("output", entry["outputs"], describe_port);
    lines("symbol", entry["symbols"], [](const Json& symbol) {
      return fmt::format("{}{}{}", symbol["min"].is_null() ? "" : plain(symbol["min"]) + " <= ",
                         plain(symbol["name"]),
                         symbol["max"].is_null() ? "" : " <= " + plain(symbol["max"]));
    });
    lines("check", entry["checks"], [](const Json& check) {
      return fmt::format("{} ({})", plain(check["condition"]), plain(check["source"]));
    });
    size_t index = 0;
    lines("variant", entry["variants"], [&](const Json& variant) {
      const std::string checks = join(variant["checks"], " and ", [](const Json& check) {
        return fmt::format("{} ({}: {})", plain(check["condition"]), plain(check["owner"]),
                           plain(check["source"]));
      });
      return fmt::format("{}, on {}: {}", index++,
                         join(variant["executors"].items(), " and ",
                              [](const auto& each) { return one_line(each.key()); }),
                         checks.empty() ? "no checks of its own" : checks);
    });
  }
  return text;
}

std::string describe_output(const Output& output) {
  constexpr int64_t kShown = 6;
  switch (output.value().kind) {
    case SYMTRACE_NONE:
      return "None";
    case SYMTRACE_INT:
      return fmt::format("int = {}", output.integer());
    case SYMTRACE_FLOAT:
      return "float = " + real_literal(output.real());
    case SYMTRACE_BOOL:
      return output.boolean() ? "bool = True" : "bool = False";
    case SYMTRACE_STRING:
      return "str = " + quote(output.value().as.string);
    default:
      break;
  }
  const DLTensor& tensor = output.tensor();
  if (tensor.dtype.code == kDLComplex) {
    return fmt::format("c{}[{}]", tensor.dtype.bits, join(output.shape(), ", ", [](int64_t size) {
                         return std::to_string(size);
                       }));
  }
  const DType dtype = rt::find_dtype(tensor.dtype)->dtype;
  const int64_t count = rt::element_count(tensor.shape, tensor.ndim);
  std::string text = to_string(TensorType{dtype, {output.shape().begin(), output.shape().end()}});
  rt::with_storage_type(dtype, [&]<class Storage>(Storage) {
    for (int64_t index = 0; index < std::min(count, kShown); ++index) {
      const auto element = +rt::widen(static_cast<const Storage*>(tensor.data)[index]);
      text += (index == 0 ? " = " : ", ") +
              (is_float(dtype) ? fmt::format("{:.5g}", static_cast<double>(element))
                               : fmt::format("{}", element));
    }
  });
  return count > kShown ? text + ", ..." : text;
}

std::optional<Array> to_array(const std::string& name, const Output& output) {
  const symtrace_value& value = output.value();
  if (value.kind == SYMTRACE_TENSOR) {
    const DLTensor& tensor = output.tensor();
    const int64_t bytes = rt::element_count(tensor.shape, tensor.ndim) * (tensor.dtype.bits / 8);
    return Array{name,
                 tensor.dtype,
                 {output.shape().begin(), output.shape().end()},
                 {},
                 {static_cast<const char*>(tensor.data), static_cast<size_t>(bytes)}};
  }
  if (value.kind == SYMTRACE_NONE || value.kind == SYMTRACE_STRING) {
    return std::nullopt;
  }
  const DType dtype = value.kind == SYMTRACE_FLOAT
                          ? DType::F64
                          : (value.kind == SYMTRACE_INT ? DType::I64 : DType::B8);
  return Array{name,
               rt::info(dtype).dlpack,
               {},
               {},
               {reinterpret_cast<const char*>(&value.as), static_cast<size_t>(rt::size_of(dtype))}};
}

}  // namespace symtrace
