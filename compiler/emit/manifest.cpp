#include "compiler/emit/manifest.h"

#include <algorithm>
#include <cmath>

#include "compiler/support/json.h"
#include "compiler/trace/bindings.h"
#include "runtime/common/module.h"

namespace symtrace {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kManifestVersion = 2;

/// A number if it is one that JSON has, else the expression's text.
Json scalar(Expr expr) {
  if (expr.constant()) {
    return *expr.constant();
  }
  return std::isfinite(expr.number().value_or(NAN)) ? Json(*expr.number()) : Json(to_string(expr));
}

Json tensor(const std::string& name, const TensorType& type) {
  Json shape = Json::array();
  for (const Expr size : type.shape) {
    shape.push_back(scalar(size));
  }
  return {{"name", name}, {"kind", "tensor"}, {"dtype", name_of(type.dtype)}, {"shape", shape}};
}

bool is_mutated(const Trace& trace, size_t input) {
  return std::any_of(trace.writebacks.begin(), trace.writebacks.end(), [&](const Writeback& each) {
    return each.target == trace.inputs[input].tensor;
  });
}

Json ports(const Trace& trace, const std::vector<Port>& list) {
  Json all = Json::array();
  for (const Port& port : list) {
    Json entry = {{"name", port.name}, {"kind", name_of(port.kind)}};
    if (port.kind == Port::Kind::Tensor) {
      entry = tensor(port.name, {DType::F32, trace.expressions_of(port)});
      entry["dtype"] = trace.dtype_name(port);
    } else if (port.kind != Port::Kind::None) {
      entry["value"] = port.is_scalar() ? scalar(port.scalar) : Json(port.text);
    }
    all.push_back(entry);
  }
  return all;
}

Json symbols(const Trace& trace) {
  const Facts facts = prologue_facts(trace);
  Json all = Json::array();
  for (const InputSlot& slot : bind_inputs(trace)) {
    if (slot.sets) {
      const Interval range = facts.range(*slot.sets);
      const std::optional<Expr> example = trace.example(*slot.sets);
      all.push_back({{"name", slot.sets->name()},
                     {"input", slot.input},
                     {"dimension", slot.axis ? Json(*slot.axis) : Json()},
                     {"min", range.low == Interval::kBottom ? Json() : Json(range.low)},
                     {"max", range.high == Interval::kTop ? Json() : Json(range.high)},
                     {"example", example ? scalar(*example) : Json()}});
    }
  }
  return all;
}

Json check(Expr condition, const std::string& owner, const std::string& source) {
  return {{"condition", to_string(condition)}, {"owner", owner}, {"source", source}};
}

Json variant(const Trace& trace) {
  Json checks = Json::array();
  for (const Preference& preference : trace.preferences) {
    checks.push_back(check(preference.condition, preference.owner, preference.source));
  }
  Json executors = Json::object();
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (!operation.is_hosted() && operation.executor != kFolded) {
      executors[operation.executor] = executors.value(operation.executor, 0) + 1;
    }
  });
  return {{"checks", checks}, {"executors", executors}};
}

Json entry(const Program& program) {
  const Trace& trace = program.general;
  Json checks = Json::array();
  for (const Requirement& requirement : trace.requirements) {
    checks.push_back(check(requirement.condition, "program", requirement.source));
  }
  Json variants = Json::array();
  for (const Trace& each : program.variants) {
    variants.push_back(variant(each));
  }
  Json inputs = ports(trace, trace.inputs);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (trace.inputs[index].kind == Port::Kind::Tensor) {
      inputs[index]["mutated"] =
          std::any_of(program.variants.begin(), program.variants.end(),
                      [&](const Trace& each) { return is_mutated(each, index); });
    }
  }
  const std::string& text = trace.metadata->structure;
  const Json structure = text.empty() ? Json() : parse_json<Json>(text, false);
  if (structure.is_discarded()) {
    throw BadInput("the trace's 'structure' is not JSON");
  }
  return {{"name", program.name},      {"inputs", inputs}, {"outputs", ports(trace, trace.outputs)},
          {"symbols", symbols(trace)}, {"checks", checks}, {"variants", variants},
          {"structure", structure}};
}

/// For each target, the lists of rows among which the CPU's instructions decide.
Json kernel_choices(const Contents& contents) {
  Json all = Json::array();
  const auto add = [&](const Plan& plan, const Selection& selection) {
    Json rows = Json::array();
    for (const KernelRow* row : joined(selection.upgrades, {selection.row})) {
      rows.push_back({{"name", row->name},
                      {"needs", row->extension ? Json(rt::info(*row->extension).name) : Json()}});
    }
    const Json choice = {{"target", plan.target.name}, {"rows", rows}};
    if (std::find(all.begin(), all.end(), choice) == all.end()) {
      all.push_back(choice);
    }
  };
  for (const TargetPlans& entries : contents.plans) {
    for (const VariantPlans& variants : entries) {
      for (const auto& plan : variants) {
        for (const auto& [result, step] : plan->schedule.steps) {
          if (!step.selection.upgrades.empty() ||
              (step.row() != nullptr && step.row()->encoding.bits != 0)) {
            add(*plan, step.selection);
          }
        }
      }
    }
  }
  return all;
}

}  // namespace

std::string write_manifest(const Contents& contents) {
  const Machine& machine = contents.machine;
  Json needs = Json::array();
  for (const std::filesystem::path& library : contents.libraries) {
    needs.push_back(library.filename().string());
  }
  Json targets = Json::array();
  for (const Target& target : machine.targets) {
    targets.push_back(target.name);
  }
  for (const int architecture : machine.gpus) {
    targets.push_back(fmt::format("sm_{}", architecture));
  }
  for (const std::string& library :
       machine.gpus.empty() ? std::vector<std::string>() : gpu_libraries(contents.programs)) {
    needs.push_back(library);
  }
  Json state = Json::array();
  for (const auto& [key, type] : state_of(contents.programs)) {
    state.push_back(tensor(key, type));
  }
  Json entries = Json::array();
  for (const Program& program : contents.programs) {
    entries.push_back(entry(program));
  }
  const Json manifest = {{"manifest_version", kManifestVersion},
                         {"module_version", rt::kModuleVersion},
                         {"compiler_version", SYMTRACE_VERSION},
                         {"targets", targets},
                         {"weight_bytes", contents.weights.total_bytes()},
                         {"weights_file", !contents.weights_layout.empty()},
                         {"lossy", contents.is_lossy},
                         {"state", state},
                         {"libraries", needs},
                         {"kernels", kernel_choices(contents)},
                         {"entries", entries}};
  return manifest.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace symtrace
