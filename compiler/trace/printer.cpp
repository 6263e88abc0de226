// Writes a trace as text.
#include <algorithm>

#include "compiler/support/code_writer.h"
#include "compiler/support/text.h"
#include "compiler/trace/names.h"
#include "compiler/trace/text.h"

namespace symtrace {
namespace {

/// What follows a port's name and colon.
std::string port_type(const Trace& trace, const Port& port, const Namer& namer) {
  std::string kind(name_of(port.kind));
  if (port.kind == Port::Kind::Tensor) {
    return fmt::format(
        "{}[{}]", trace.dtype_name(port),
        join(trace.expressions_of(port), ", ", [&](Expr size) { return to_string(size, namer); }));
  }
  if (port.kind == Port::Kind::String) {
    return kind + " = " + quote(port.text);
  }
  if (!port.is_scalar() || (port.scalar.is_symbol() && port.scalar.name() == port.name)) {
    return kind;
  }
  return kind + " = " + to_string(port.scalar, namer);
}

class TracePrinter {
 public:
  explicit TracePrinter(const Trace& trace) : trace_(trace), names_(trace) {}

  std::string print() {
    out_.line("{} {}", kTraceHeader, kTraceVersion);
    header();
    prologue();
    section("weights", true);
    section("computation", false);
    epilogue();
    return out_.text();
  }

 private:
  Namer namer() const {
    return [this](Expr expr) {
      const auto found = scalars_.find(expr);
      return found == scalars_.end() ? std::nullopt : std::optional(found->second);
    };
  }

  std::string text(Expr expr) const { return to_string(expr, namer()); }

  void header() {
    const Metadata& metadata = *trace_.metadata;
    if (!trace_.stage.empty()) {
      out_.line("after {}", quote(trace_.stage));
    }
    if (!metadata.weights_path.empty()) {
      out_.line("weights_in {}", quote(metadata.weights_path));
    }
    if (!metadata.structure.empty()) {
      out_.line("structure {}", quote(metadata.structure));
    }
    const std::map<Expr, Expr, ExprOrder> examples(metadata.examples.begin(),
                                                   metadata.examples.end());
    for (const auto& [symbol, value] : examples) {
      out_.line("example {} = {}", symbol.name(), text(value));
    }
  }

  /// `name: type`, then the port's own name if that is another.
  std::string port(const Port& port, const std::string& name) const {
    return fmt::format("{}: {}{}", name, port_type(trace_, port, namer()),
                       name == port.name ? "" : " as " + quote(port.name));
  }

  void prologue() {
    out_.blank();
    out_.line("prologue({}):", join(trace_.inputs, ", ", [&](const Port& input) {
                const bool is_tensor = input.kind == Port::Kind::Tensor;
                return port(input, is_tensor ? names_[input.tensor] : identifier(input.name));
              }));
    out_.indent();
    for (const Requirement& requirement : trace_.requirements) {
      out_.line("require {} from {}", text(requirement.condition), quote(requirement.source));
    }
    for (const Preference& preference : trace_.preferences) {
      out_.line("prefer {} by {} from {}", text(preference.condition), identifier(preference.owner),
                quote(preference.source));
    }
    out_.dedent();
  }

  /// Constant folding moves what it does to the front, and that is shown apart.
  void section(std::string_view title, bool folded) {
    const auto& operations = trace_.computation.operations;
    const auto border = std::find_if(operations.begin(), operations.end(),
                                     [](const auto& each) { return each->executor != kFolded; });
    if (folded && border == operations.begin()) {
      return;
    }
    out_.line("{}:", title);
    out_.indent();
    std::for_each(folded ? operations.begin() : border, folded ? border : operations.end(),
                  [&](const auto& each) { operation(*each); });
    out_.dedent();
  }

  void epilogue() {
    out_.line("epilogue:");
    out_.indent();
    for (const Writeback& writeback : trace_.writebacks) {
      out_.line("store {} = {}", names_[writeback.target], names_[writeback.value]);
    }
    for (const Port& output : trace_.outputs) {
      const bool is_tensor = output.kind == Port::Kind::Tensor;
      out_.line("return {}",
                port(output, is_tensor ? names_[output.tensor] : identifier(output.name)));
    }
    out_.dedent();
  }

  std::string declarations(const std::vector<Value>& values) const {
    return join(values, ", ", [&](Value value) {
      return names_[value] + ": " + to_string(trace_.type(value), namer());
    });
  }

  std::string uses(const std::vector<Value>& values) const {
    return join(values, ", ", [&](Value value) { return names_[value]; });
  }

  std::string field(const int* value) const { return text(*value); }
  std::string field(const Expr* value) const { return text(*value); }
  static std::string field(const bool* value) { return *value ? "True" : "False"; }
  static std::string field(const std::string* value) { return quote(*value); }
  static std::string field(const DType* value) { return std::string(name_of(*value)); }
  static std::string field(const Combiner* value) { return std::string(name_of(*value)); }
  static std::string field(const Function* value) { return rt::info(*value).name; }
  template <class T>
  std::string field(const std::vector<T>* list) const {
    return "[" + join(*list, ", ", [&](const T& item) { return field(&item); }) + "]";
  }

  std::string call(const Operation& operation) const {
    if (const auto* map = operation.as<prim::Map>()) {
      return fmt::format("{}({})", field(&map->function), uses(operation.operands));
    }
    std::vector<std::string> arguments(operation.operands.empty() ? 0 : 1,
                                       uses(operation.operands));
    Primitive primitive = operation.primitive;
    for (const NamedField& named : fields_of(primitive)) {
      // The result's type already says these.
      if (named.name != "shape" && named.name != "dtype" && !is_left_out(primitive, named)) {
        arguments.push_back(
            fmt::format("{}={}", named.name,
                        std::visit([&](auto* value) { return field(value); }, named.field)));
      }
    }
    return fmt::format("{}({})", name_of(primitive), join(arguments, ", "));
  }

  void operation(const Operation& operation) {
    if (const auto* scalar = operation.as<prim::Scalar>()) {
      out_.line("{} = {}", names_[operation], text(scalar->value));
      scalars_[scalar->value] = names_[operation];
      return;
    }
    if (const auto* check = operation.as<prim::Check>()) {
      out_.line("require {} from {}", text(check->condition), quote(check->source));
      return;
    }
    const std::string origin = operation.origin->describe();
    out_.line("{}{}{}{}", operation.results.empty() ? "" : declarations(operation.results) + " = ",
              call(operation), operation.executor.empty() ? "" : " by " + operation.executor,
              origin.empty() ? "" : " from " + quote(origin));
    for (const Region& inner : operation.regions) {
      region(inner);
    }
  }

  void region(const Region& region) {
    const auto outer = scalars_;
    out_.indent();
    out_.line("region({}):", declarations(region.arguments));
    out_.indent();
    for (const auto& each : region.operations) {
      operation(*each);
    }
    out_.line("yield({})", uses(region.results));
    out_.dedent();
    out_.dedent();
    scalars_ = outer;
  }

  const Trace& trace_;
  Names names_;
  std::unordered_map<Expr, std::string> scalars_;
  CodeWriter out_;
};

}  // namespace

std::string print_trace(const Trace& trace) {
  return TracePrinter(trace).print();
}

std::string describe_variant(const Trace& trace) {
  return trace.preferences.empty() ? "every other input"
                                   : join(trace.preferences, " and ", [](const Preference& each) {
                                       return fmt::format("{} ({}: {})", to_string(each.condition),
                                                          each.owner, each.source);
                                     });
}

std::string describe_port(const Trace& trace, const Port& port) {
  return one_line(port.name) + ": " + port_type(trace, port, {});
}

}  // namespace symtrace
