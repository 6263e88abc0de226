#include "compiler/frontend/onnx/importer.h"

#include "compiler/frontend/onnx/graph.h"
#include "compiler/frontend/onnx/rules.h"
#include "compiler/frontend/onnx/signature.h"

namespace symtrace {
namespace from_onnx {
namespace {

/// Before the first, operators broadcast by other rules. A later set may give one another meaning.
constexpr int64_t kOldestSet = 7;
constexpr int64_t kNewestSet = 29;

void check_version(const Model& model) {
  const int64_t version = model.sets().contains("") ? model.sets().at("") : kOldestSet;
  if (version < kOldestSet || version > kNewestSet) {
    throw Unsupported(
        "the model has ONNX's operator set {}, and {} to {} are supported; "
        "onnx.version_converter can change it",
        version, kOldestSet, kNewestSet);
  }
}

void add_outputs(Builder& builder, const onnx::GraphProto& graph, const Wires& outputs) {
  builder.set_origin(std::make_shared<Origin>(Origin{"output"}));
  std::set<std::string> names;
  for (int index = 0; index < graph.output_size(); ++index) {
    const std::string& name = graph.output(index).name();
    try {
      if (outputs[index].kind != Wire::Kind::Tensor) {
        throw Unsupported("only tensors can be returned, not sequences or empty optionals");
      }
      if (names.insert(name).second) {
        builder.add_output(port_for(name, outputs[index].plain()));
      }
    } catch (const Unsupported& error) {
      throw Unsupported("output '{}': {}", one_line(name), error.what());
    }
  }
  if (names.empty()) {
    throw InvalidTrace("its graph has no outputs");
  }
}

void drop_unused_weights(const Trace& trace, Metadata& metadata) {
  std::set<std::string> keys;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (const auto* weight = operation.as<prim::Weight>()) {
      keys.insert(weight->key);
    }
  });
  std::erase_if(metadata.weights, [&](const auto& each) { return !keys.contains(each.first); });
}

Trace import_once(const Model& model, const std::vector<Input>& inputs, Settlements& settlements) {
  const auto metadata = std::make_shared<Metadata>(model.metadata());
  Builder builder(metadata);
  builder.share_repeats();
  std::map<std::string, Wire> wires;
  for (const auto& [name, type] : inputs) {
    if (!wires.emplace(name, builder.add_input(name, type)).second) {
      throw InvalidTrace("two inputs are called '{}'", one_line(name));
    }
  }
  add_outputs(builder, model.graph(), import_graph(builder, model, wires, settlements));
  Trace trace = builder.finish("import");
  drop_unused_weights(trace, *metadata);
  // Only now, so that they decide nothing about what is required.
  metadata->examples = usual_sizes(trace);
  metadata->structure = structure_of(trace);
  return trace;
}

bool has_recorded_ranks(const Trace& trace, const onnx::GraphProto& graph) {
  return std::ranges::all_of(graph.output(), [&](const onnx::ValueInfoProto& output) {
    const auto& recorded = output.type().tensor_type();
    const Port& port = *std::ranges::find(trace.outputs, output.name(), &Port::name);
    return !recorded.has_shape() || recorded.shape().dim_size() == trace.type(port.tensor).rank();
  });
}

/// After a fault, reverses the latest settlement that has not been reversed yet. Any that passes is
/// right, so the ranks that the file records only choose which calls are refused.
ImportedModel import_settled(const Model& model, const std::vector<Input>& inputs) {
  constexpr int kMostAttempts = 16;
  std::exception_ptr first_fault;
  std::optional<ImportedModel> first_found;
  Settlements settlements;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    try {
      settlements.notes.clear();
      Trace trace = import_once(model, inputs, settlements);
      if (has_recorded_ranks(trace, model.graph())) {
        return {std::move(trace), settlements.notes};
      }
      if (!first_found) {
        first_found = {std::move(trace), settlements.notes};
      }
    } catch (const InvalidTrace&) {
      first_fault = first_fault ? first_fault : std::current_exception();
    }
    std::vector<bool>& answers = settlements.answers;
    answers.resize(settlements.notes.size());
    while (!answers.empty() && !answers.back()) {
      answers.pop_back();
    }
    if (answers.empty()) {
      break;
    }
    answers.back() = false;
  }
  if (!first_found) {
    std::rethrow_exception(first_fault);
  }
  return *first_found;
}

template <class Read>
auto naming_faults(const MappedFile& file, Read read) {
  const auto invalid = [&](std::string_view how) {
    return BadInput("'{}' is not a valid ONNX model: {}", file.path().string(), how);
  };
  try {
    return read();
  } catch (const BadInput& error) {
    throw invalid(error.what());
  } catch (const InvalidTrace& error) {
    throw invalid(error.what());
  } catch (const ArithmeticError& error) {
    throw invalid(error.what());
  }
}

}  // namespace
}  // namespace from_onnx

bool looks_like_onnx(std::string_view bytes) {
  constexpr std::string_view kLaterFields = "\x12\x1a\x22\x28\x32\x3a\x42";
  return bytes.size() > 2 && bytes[0] == '\x08' && bytes[1] > 0 &&
         kLaterFields.find(bytes[2]) != std::string_view::npos;
}

ImportedModel import_onnx(const MappedFile& file, const ImportOptions& options) {
  using namespace from_onnx;
  if (!options.dropped_guards.empty()) {
    throw BadInput("--drop-guard does not apply to ONNX, which has no guards");
  }
  const auto model = naming_faults(file, [&] { return std::make_unique<const Model>(file); });
  check_version(*model);
  std::vector<std::string> notes;
  const std::vector<Input> inputs = read_inputs(model->graph(), options, notes);
  ImportedModel imported = naming_faults(file, [&] { return import_settled(*model, inputs); });
  for (const std::string& note : imported.notes) {  // a loop's body is emitted more than once
    notes = std::ranges::count(notes, note) == 0 ? joined(std::move(notes), {note}) : notes;
  }
  imported.notes = notes;
  return imported;
}

std::map<std::string, WeightData> onnx_weights(const MappedFile& file) {
  return from_onnx::naming_faults(file, [&] { return from_onnx::Model(file).metadata().weights; });
}

std::string list_onnx_operators() {
  return from_onnx::rules().list();
}

}  // namespace symtrace
