#include "compiler/frontend/pt2/inputs.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/frontend/pt2/float8.h"
#include "compiler/frontend/renaming.h"
#include "compiler/support/text.h"
#include "compiler/trace/bindings.h"
#include "compiler/trace/names.h"
#include "compiler/trace/scanner.h"

namespace symtrace {
namespace {

struct RecordedInput {
  std::string name;
  const Json* tensor = nullptr;
  const Json* scalar = nullptr;
  Argument literal;

  const Json& size(std::optional<int> axis) const {
    return axis ? tensor->at("sizes").at(*axis) : *scalar;
  }
};

RecordedInput find_recorded(const Json& graph, const Json& spec, const std::string& name) {
  const Tagged input(spec);
  if (input.tag == "as_tensor") {
    return {name, &graph.at("tensor_values").at(input.value.at("name").get<std::string>())};
  }
  if (input.tag == "as_sym_int" || input.tag == "as_sym_float") {
    const Json& values = graph.at(input.tag.substr(3) + "_values");
    return {name, nullptr, &values.at(input.value.at("as_name").get<std::string>())};
  }
  if (const auto literal = read_literal(input)) {
    return {name, nullptr, nullptr, *literal};
  }
  throw Unsupported("input '{}' is of a kind that is not supported ({})", one_line(name),
                    one_line(input.tag));
}

/// Token ids and images have conventional axes. Other sizes are named after their place.
std::string default_name(const std::string& input, const TensorType& type, int axis) {
  if (type.rank() == 2 && is_integer(type.dtype)) {
    return axis == 0 ? "batch" : "seq";
  }
  const int64_t channels = type.rank() == 4 ? type.shape[1].constant().value_or(0) : 0;
  if (channels == 1 || channels == 3) {
    return axis == 0 ? "batch" : (axis == 2 ? "height" : "width");
  }
  return fmt::format("{}_{}", input, axis);
}

class SymbolNamer {
 public:
  SymbolNamer(Symbols& symbols, const std::vector<RecordedInput>& inputs,
              const std::map<std::string, std::string>& saved_names)
      : symbols_(symbols), inputs_(inputs), saved_names_(saved_names) {}

  /// Applies one --input flag.
  void use(const std::string& signature) {
    const size_t colon = std::min(signature.rfind(':'), signature.size());
    const std::string_view name = trim(std::string_view(signature).substr(0, colon));
    const auto input = std::find_if(inputs_.begin(), inputs_.end(), [&](const RecordedInput& each) {
      return each.name == name && each.tensor;
    });
    if (input == inputs_.end()) {
      throw InvalidTrace(
          "the model has no tensor input '{}'; its inputs are {}", name,
          join(inputs_, ", ", [](const RecordedInput& each) { return one_line(each.name); }));
    }
    Scanner scanner(std::string_view(signature).substr(colon));
    scanner.expect(":");
    const std::string word = lowercase(scanner.name());
    const std::optional<DType> dtype =
        parse_dtype(word == "c64" ? "f32" : (word == "c128" ? "f64" : word));
    const Shape shape =
        scanner.shape([](const std::string& symbol) { return Expr::symbol(symbol); });
    scanner.expect_end();
    const TensorType recorded = symbols_.read_type(*input->tensor);
    if (dtype != recorded.dtype || shape.size() != recorded.shape.size()) {
      throw InvalidTrace("the export has {} with {}", name_of(recorded.dtype),
                         counted(recorded.shape.size(), "dimension"));
    }
    for (int axis = 0; axis < recorded.rank(); ++axis) {
      adopt(symbols_.read(input->size(axis)), shape[axis]);
      if (const Expr found = symbols_.read(input->size(axis)); found != shape[axis]) {
        throw InvalidTrace("dimension {} is {} in the export; --input can only name its symbols",
                           axis, to_string(found));
      }
    }
  }

  /// Symbols that are a size outright come first; the rest appear only in sizes such as 32*k.
  void name_the_rest(const ImportOptions& options, std::vector<std::string>& notes) {
    for (const RecordedInput& input : inputs_) {
      if (input.scalar != nullptr) {
        name(symbols_.read(*input.scalar), input.name);
      }
    }
    for (const bool derived : {false, true}) {
      for (const RecordedInput& input : inputs_) {
        const TensorType type =
            input.tensor != nullptr ? symbols_.read_type(*input.tensor) : TensorType();
        for (int axis = 0; axis < type.rank(); ++axis) {
          const std::string stem = default_name(input.name, type, axis);
          for (const Expr symbol : derived ? type.shape[axis].symbols() : Shape{type.shape[axis]}) {
            name(symbol, derived ? stem + "_steps" : stem);
          }
        }
      }
    }
    NamePool proposals = pool_;
    for (const bool is_saved : {true, false}) {  // the user's names go before made-up ones
      for (NamedSize& size : sizes_) {
        if (saved_names_.contains(size.recorded) == is_saved) {
          size.name = proposals.take(is_saved ? saved_names_.at(size.recorded) : size.name);
        }
      }
    }
    rename_sizes(sizes_, pool_, options, notes);
    for (const auto& [recorded, name, is_real] : sizes_) {
      symbols_.bind(recorded, is_real ? Expr::real_symbol(name) : Expr::symbol(name));
    }
  }

 private:
  void name(Expr symbol, const std::string& wanted) {
    if (const auto unbound = Symbols::unbound_name(symbol);
        unbound && seen_.insert(*unbound).second) {
      sizes_.push_back({*unbound, wanted, symbol.is_real()});
    }
  }

  void adopt(Expr recorded, Expr declared) {
    if (recorded.symbols().size() != 1 || declared.symbols().size() != 1) {
      return;
    }
    const Expr symbol = declared.symbols()[0];
    check_symbol_name(symbol.name());
    if (const auto unbound = Symbols::unbound_name(recorded.symbols()[0])) {
      pool_.take(symbol.name());
      symbols_.bind(*unbound, symbol);
    }
  }

  Symbols& symbols_;
  const std::vector<RecordedInput>& inputs_;
  const std::map<std::string, std::string>& saved_names_;
  NamePool pool_;
  std::vector<NamedSize> sizes_;
  std::set<std::string> seen_;
};

Argument declare(Builder& builder, const Symbols& symbols, const RecordedInput& input) {
  if (input.tensor != nullptr) {
    const TensorType type = symbols.read_type(*input.tensor);
    if (is_complex_code(input.tensor->at("dtype").get<int64_t>())) {
      return Complex{builder.add_input(input.name, {type.dtype, joined(type.shape, {2})}, true)};
    }
    return builder.add_input(input.name, type);
  }
  const Argument value =
      input.scalar != nullptr ? Argument(symbols.read(*input.scalar)) : input.literal;
  builder.add_input(port_for(input.name, value));
  return value;
}

}  // namespace

ImportedInputs import_inputs(Builder& builder, Metadata& metadata, Symbols& symbols,
                             const Pt2Archive& archive, const std::vector<const Json*>& specs,
                             const std::vector<std::string>& names, const ImportOptions& options) {
  const Json& graph = archive.program().at("graph_module").at("graph");
  std::vector<RecordedInput> inputs;
  for (const Json* spec : specs) {
    const RecordedInput& input =
        inputs.emplace_back(find_recorded(graph, *spec, names.at(inputs.size())));
    try {
      if (input.tensor != nullptr && float8_from_code(input.tensor->at("dtype").get<int64_t>())) {
        throw Unsupported("float8 cannot be passed in; pass its bytes as uint8, and view them");
      }
      static_cast<void>(input.tensor != nullptr ? symbols.read_type(*input.tensor) : TensorType());
    } catch (const Unsupported& error) {
      throw Unsupported("input '{}': {}", one_line(input.name), error.what());
    }
  }
  SymbolNamer namer(symbols, inputs, archive.size_names());
  for (const std::string& signature : options.inputs) {
    try {
      namer.use(signature);
    } catch (const InvalidTrace& error) {
      throw BadInput("--input '{}': {}", one_line(signature), error.what());
    }
  }
  ImportedInputs imported;
  namer.name_the_rest(options, imported.notes);
  for (const RecordedInput& input : inputs) {
    imported.values.push_back(declare(builder, symbols, input));
  }
  for (const InputSlot& slot : bind_inputs(builder.trace())) {
    const auto hint = slot.sets ? Symbols::hint(inputs[slot.input].size(slot.axis)) : std::nullopt;
    if (const auto rest = builder.trace().example(slot.solution.rest); hint && rest) {
      metadata.examples[*slot.sets] =
          hint->is_real() ? *hint : floor_div(*hint - *rest, slot.solution.slope);
    }
  }
  return imported;
}

}  // namespace symtrace
