#include "compiler/frontend/pt2/schema.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

constexpr int kOldestMajor = 5;  // of PyTorch 2.4
constexpr int kNewestMajor = 8;
constexpr int kNewestMinor = 20;  // of PyTorch 2.14

bool is_newer(const Json& program) {
  const Json& version = program.at("schema_version");
  return version.at("major") == kNewestMajor && version.value("minor", 0) > kNewestMinor;
}

/// A minor version adds fields that have a default, which a file that does not use them holds.
void check_fields(const Json& record, std::string_view known) {
  const std::vector<std::string> names = split(known, ' ');
  for (const auto& field : record.items()) {
    const Json& value = field.value();
    const bool is_unused = value.empty() || value == false || value == 0 || value == "";
    if (!is_unused && std::find(names.begin(), names.end(), field.key()) == names.end()) {
      throw Unsupported(
          "the export is from a newer PyTorch, and uses the field '{}', which symtracec does not "
          "know; upgrade symtrace",
          one_line(field.key()));
    }
  }
}

void check_graph(const Json& graph) {
  check_fields(graph,
               "inputs outputs nodes tensor_values sym_int_values sym_bool_values sym_float_values "
               "custom_obj_values is_single_tensor_return");
  for (const Json& tensor : graph.at("tensor_values")) {
    check_fields(tensor, "dtype sizes requires_grad device strides storage_offset layout");
  }
  for (const Json& node : graph.at("nodes")) {
    check_fields(node, "target inputs outputs metadata name is_hop_single_tensor_return");
    for (const Json& input : node.at("inputs")) {
      check_fields(input, "name arg kind");
      if (input.at("arg").contains("as_graph")) {
        check_graph(input["arg"]["as_graph"].at("graph"));
      }
    }
  }
}

}  // namespace

const Json& checked_schema(const Json& program) {
  const int major = program.at("schema_version").at("major").get<int>();
  if (major < kOldestMajor || major > kNewestMajor) {
    throw Unsupported(
        "the export has schema version {}, and symtracec reads versions {} to {}; {}", major,
        kOldestMajor, kNewestMajor,
        major < kOldestMajor ? "export it with PyTorch 2.4 or newer" : "upgrade symtrace");
  }
  if (is_newer(program)) {
    const Json& module = program.at("graph_module");
    check_fields(program,
                 "graph_module opset_version range_constraints schema_version verifiers "
                 "torch_version guards_code");
    check_fields(module, "graph signature module_call_graph metadata treespec_namedtuple_fields");
    check_fields(module.at("signature"), "input_specs output_specs");
    for (const Json& range : program.at("range_constraints")) {
      check_fields(range, "min_val max_val");
    }
    check_graph(module.at("graph"));
  }
  return program;
}

std::string advice_on_schema(const Json& program) {
  return is_newer(program) ? "; the export is from a newer PyTorch, so upgrade symtrace" : "";
}

}  // namespace symtrace
