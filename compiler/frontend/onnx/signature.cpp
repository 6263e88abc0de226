#include "compiler/frontend/onnx/signature.h"

#include <nlohmann/json.hpp>

#include "compiler/frontend/renaming.h"
#include "compiler/support/text.h"
#include "compiler/trace/bindings.h"
#include "compiler/trace/scanner.h"

namespace symtrace::from_onnx {
namespace {

using Dimension = onnx::TensorShapeProto::Dimension;

/// Some converters write these for every size that they do not know.
bool is_named(const Dimension& size) {
  static const std::set<std::string> kNoNames = {"", "?", "*", "-1", "none", "unk", "unknown"};
  return !kNoNames.contains(lowercase(size.dim_param()));
}

bool is_fixed(const Dimension& size) {
  return size.has_dim_value() && size.dim_value() >= 0;
}

DType dtype_of(const onnx::ValueInfoProto& input) {
  try {
    if (!input.type().has_tensor_type()) {
      throw Unsupported("only tensors can be passed in, not sequences, maps or optionals");
    }
    const ElementType type = element_type(input.type().tensor_type().elem_type());
    if (type.narrow_bits != 0) {
      throw Unsupported("tensors of {}int{} cannot be passed in", type.is_signed ? "" : "u",
                        type.narrow_bits);
    }
    return type.dtype;
  } catch (const Unsupported& error) {
    throw Unsupported("input '{}': {}", one_line(input.name()), error.what());
  }
}

class InputReader {
 public:
  explicit InputReader(const onnx::GraphProto& graph) : graph_(graph) {}

  /// Applies one --input flag. It replaces all that the file says of the sizes.
  void use(std::string_view signature) {
    const size_t colon = std::min(signature.rfind(':'), signature.size());
    const std::string name(trim(signature.substr(0, colon)));
    const auto input = std::ranges::find(graph_.input(), name, &onnx::ValueInfoProto::name);
    if (input == graph_.input().end()) {
      throw InvalidTrace(
          "the model has no input '{}'; its inputs are {}", one_line(name),
          join(graph_.input(), ", ", [](auto& each) { return one_line(each.name()); }));
    }
    Scanner scanner(signature.substr(colon));
    scanner.expect(":");
    const std::optional<DType> dtype = parse_dtype(lowercase(scanner.name()));
    const Shape shape = scanner.shape([&](const std::string& symbol) {
      check_symbol_name(symbol);
      if (given_names_.insert(symbol).second) {
        pool_.take(symbol);
      }
      return Expr::symbol(symbol);
    });
    scanner.expect_end();
    const auto& recorded = input->type().tensor_type();
    if (dtype != dtype_of(*input)) {
      throw InvalidTrace("the model takes {}", name_of(dtype_of(*input)));
    }
    if (recorded.has_shape() && recorded.shape().dim_size() != std::ssize(shape)) {
      throw InvalidTrace("the model takes {}", counted(recorded.shape().dim_size(), "dimension"));
    }
    given_[name] = shape;
  }

  std::vector<Input> read(const ImportOptions& options, std::vector<std::string>& notes) {
    std::set<std::string> filled;
    for (const auto& tensor : graph_.initializer()) {
      filled.insert(tensor.name());
    }
    for (const auto& sparse : graph_.sparse_initializer()) {
      filled.insert(sparse.values().name());
    }
    std::vector<Input> inputs;
    for (const auto& input : graph_.input()) {
      if (given_.contains(input.name())) {
        inputs.push_back({input.name(), {dtype_of(input), given_[input.name()]}});
      } else if (!filled.contains(input.name())) {
        const DType dtype = dtype_of(input);
        inputs.push_back({input.name(), {dtype, recorded_shape(input)}});
      }
    }
    rename_sizes(sizes_, pool_, options, notes);
    for (Input& input : inputs) {
      for (Expr& size : input.type.shape) {
        size = size.is_symbol() && !given_names_.contains(size.name())
                   ? Expr::symbol(sizes_.at(std::stoul(size.name())).name)
                   : size;
      }
    }
    return inputs;
  }

 private:
  /// Until they have their names, sizes are symbols that spell their number.
  Shape recorded_shape(const onnx::ValueInfoProto& input) {
    if (!input.type().tensor_type().has_shape()) {
      throw Unsupported(
          "the file does not say how many dimensions input '{0}' has; give them, as in --input "
          "\"{0}: {1}[batch, length]\"",
          one_line(input.name()), name_of(dtype_of(input)));
    }
    Shape shape;
    for (const Dimension& size : input.type().tensor_type().shape().dim()) {
      if (is_fixed(size) || given_names_.contains(size.dim_param())) {
        shape.push_back(is_fixed(size) ? Expr(size.dim_value()) : Expr::symbol(size.dim_param()));
        continue;
      }
      const std::string name =
          is_named(size) ? size.dim_param() : fmt::format("{}_{}", input.name(), shape.size());
      const size_t number =
          is_named(size) ? numbers_.emplace(name, sizes_.size()).first->second : sizes_.size();
      if (number == sizes_.size()) {
        sizes_.push_back({name, identifier(name)});
      }
      shape.push_back(Expr::symbol(std::to_string(number)));
    }
    return shape;
  }

  const onnx::GraphProto& graph_;
  std::map<std::string, Shape> given_;
  std::set<std::string> given_names_;
  NamePool pool_;
  std::vector<NamedSize> sizes_;
  std::map<std::string, size_t> numbers_;
};

/// A batch, the side of an image, or else a sequence.
int64_t usual_size(const TensorType& type, int axis) {
  const bool has_channels =
      type.rank() == 4 && std::ranges::any_of(Shape{type.shape[1], type.shape[3]}, [](Expr size) {
        return size.constant().value_or(INT64_MAX) <= 4;
      });
  return axis == 0 ? 2 : (has_channels ? 224 : 64);
}

}  // namespace

std::vector<Input> read_inputs(const onnx::GraphProto& graph, const ImportOptions& options,
                               std::vector<std::string>& notes) {
  InputReader reader(graph);
  for (const std::string& signature : options.inputs) {
    try {
      reader.use(signature);
    } catch (const InvalidTrace& error) {
      throw BadInput("--input '{}': {}", one_line(signature), error.what());
    }
  }
  return reader.read(options, notes);
}

std::unordered_map<Expr, Expr> usual_sizes(const Trace& trace) {
  constexpr int64_t kFurthest = 1024;
  const Facts facts = prologue_facts(trace);
  std::unordered_map<Expr, Expr> sizes;
  const auto at_example = [&](Expr expr) {
    return substitute(expr,
                      [&](Expr symbol) { return sizes.contains(symbol) ? sizes[symbol] : symbol; });
  };
  const auto is_refused = [&](const Requirement& requirement) {
    try {
      return at_example(requirement.condition) == 0;
    } catch (const ArithmeticError&) {
      return true;
    }
  };
  for (const InputSlot& slot : bind_inputs(trace)) {
    if (!slot.sets || !slot.axis) {
      continue;
    }
    const Interval range = facts.range(*slot.sets);
    const int64_t usual = usual_size(trace.type(trace.inputs[slot.input].tensor), *slot.axis);
    const int64_t wanted =
        std::max(std::min({usual, range.high, INT64_MAX - kFurthest}), range.low);
    for (int64_t step = 0; step <= 2 * kFurthest; ++step) {
      const int64_t offset = step % 2 == 0 ? -step / 2 : (step + 1) / 2;
      const bool gives_up = step == 2 * kFurthest || wanted > INT32_MAX;
      sizes[*slot.sets] = gives_up ? wanted : std::max<int64_t>(wanted + offset, 0);
      if (gives_up || std::ranges::none_of(trace.requirements, is_refused)) {
        break;
      }
    }
  }
  return sizes;
}

std::string structure_of(const Trace& trace) {
  using Json = nlohmann::json;
  const auto leaf = [](size_t index) { return Json{{"kind", "leaf"}, {"index", index}}; };
  Json arguments = Json::array();
  for (const Port& input : trace.inputs) {
    arguments.push_back(
        {{"name", input.name}, {"keyword", false}, {"value", leaf(arguments.size())}});
  }
  Json result = {{"kind", "dict"}, {"keys", Json::array()}, {"items", Json::array()}};
  for (const Port& output : trace.outputs) {
    result["items"].push_back(leaf(result["keys"].size()));
    result["keys"].push_back(output.name);
  }
  try {
    return Json{{"arguments", arguments}, {"result", result}}.dump();
  } catch (const Json::exception&) {
    throw InvalidTrace("the name of an input or an output is not UTF-8");
  }
}

}  // namespace symtrace::from_onnx
