// Reads a text trace. It goes through the builder, so a written trace gets the same checks.
#include <algorithm>
#include <utility>

#include "compiler/support/text.h"
#include "compiler/trace/builder.h"
#include "compiler/trace/calibrated.h"
#include "compiler/trace/layout.h"
#include "compiler/trace/names.h"
#include "compiler/trace/scanner.h"
#include "compiler/trace/text.h"

namespace symtrace {
namespace {

struct Declaration {
  std::string name;
  TensorType type;
};

std::string_view without_mark(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

template <class Enum, class NameOf>
std::optional<Enum> find_by_name(std::string_view name, int count, NameOf name_at) {
  for (int index = 0; index < count; ++index) {
    if (name == name_at(static_cast<Enum>(index))) {
      return static_cast<Enum>(index);
    }
  }
  return std::nullopt;
}

class TraceParser {
 public:
  /// Starts at line `first`, counted from 0.
  TraceParser(const std::vector<std::string>& lines, size_t first, const WeightLoader& load_weights)
      : lines_(lines), line_number_(first), load_weights_(load_weights), builder_(metadata_) {}

  /// The line at which another trace starts, once this one is parsed.
  std::optional<size_t> next_trace() {
    return line_.at_end() ? std::nullopt : std::optional(line_number_ - 1);
  }

  Trace parse() {
    try {
      next_line();
      header();
      prologue();
      if (take_title("weights")) {
        statements();
      }
      if (!take_title("computation")) {
        line_.fail("'computation:'");
      }
      statements();
      epilogue();
    } catch (const SystemError&) {
      throw;
    } catch (const Error& error) {
      throw InvalidTrace("line {}: {}", line_number_, error.what());
    }
    return builder_.finish(stage_);
  }

 private:
  void next_line() {
    line_.expect_end();
    while (line_.at_end() && line_number_ < lines_.size()) {
      line_ = Scanner(lines_[line_number_++]);
    }
  }

  bool take_title(std::string_view title) {
    Scanner ahead = line_;
    if (!ahead.take(title) || !ahead.take(":") || !ahead.at_end()) {
      return false;
    }
    line_ = ahead;
    next_line();
    return true;
  }

  Resolver resolver() {
    return [this](const std::string& name) {
      if (const auto found = scalars_.find(name); found != scalars_.end()) {
        return found->second;
      }
      for (const LayoutSymbol& layout :
           in_preference_ ? layout_symbols(builder_.trace()) : std::vector<LayoutSymbol>()) {
        if (layout.symbol.name() == name) {
          return layout.symbol;
        }
      }
      if (in_results_) {
        return Expr::symbol(name);  // the operation may be about to define it
      }
      if (!in_signature_ || identifier(name) != name) {
        throw InvalidTrace("the size '{}' has no producer", name);
      }
      return scalars_[name] = Expr::symbol(name);
    };
  }

  Expr expression() { return line_.expression(resolver()); }

  Tensor tensor(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) {
      throw InvalidTrace("there is no tensor '{}' here", name);
    }
    return found->second;
  }

  void claim_name(const std::string& name) {
    if (tensors_.contains(name) || scalars_.contains(name)) {
      throw InvalidTrace("'{}' is defined twice", name);
    }
    claimed_.push_back(name);
  }

  Expr define_symbol(const std::string& name, bool real) {
    claim_name(name);
    check_symbol_name(name);
    return scalars_[name] = real ? Expr::real_symbol(name) : Expr::symbol(name);
  }

  /// A declared type is a claim like any other: proved, or checked when the model runs.
  void check_type(const Declaration& declared, Tensor tensor) {
    const Shape shape = tensor.shape();
    const auto may_agree = [&](Expr a, Expr b) { return builder_.simplify(equal(a, b)) != 0; };
    if (declared.type.dtype != tensor.dtype() ||
        !std::equal(shape.begin(), shape.end(), declared.type.shape.begin(),
                    declared.type.shape.end(), may_agree)) {
      throw InvalidTrace("'{}' is declared {}, but is {}", declared.name, to_string(declared.type),
                         to_string(tensor.type()));
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      builder_.require(equal(shape[axis], declared.type.shape[axis]),
                       fmt::format("the declared type of '{}'", declared.name));
    }
  }

  void define_tensor(const Declaration& declared, Tensor tensor) {
    claim_name(declared.name);
    check_type(declared, tensor);
    builder_.rename(tensor, declared.name);
    tensors_[declared.name] = tensor;
  }

  TensorType tensor_type(const std::string& dtype_name) {
    const auto dtype = parse_dtype(dtype_name);
    if (!dtype) {
      throw InvalidTrace("'{}' is not a type", dtype_name);
    }
    const Shape shape = line_.shape(resolver());
    if (std::any_of(shape.begin(), shape.end(),
                    [](Expr size) { return size.constant().value_or(0) < 0; })) {
      throw InvalidTrace("a size is negative");
    }
    return {*dtype, shape};
  }

  Declaration declaration() {
    std::string name = line_.name();
    line_.expect(":");
    return {std::move(name), tensor_type(line_.name())};
  }

  void header() {
    for (const std::string& word : split(kTraceHeader, ' ')) {
      line_.expect(word);
    }
    if (const Expr version = expression();
        version.constant().value_or(0) < 1 || *version.constant() > kTraceVersion) {
      throw InvalidTrace(
          "this is version {} of the format, and this symtracec reads versions 1 to {}",
          to_string(version), kTraceVersion);
    }
    for (next_line(); !line_.take("prologue"); next_line()) {
      if (line_.take("after")) {
        stage_ = line_.string();
      } else if (line_.take("structure")) {
        metadata_->structure = line_.string();
      } else if (line_.take("weights_in")) {
        metadata_->weights_path = line_.string();
        if (load_weights_) {
          load_weights_(*metadata_);
        }
      } else if (line_.take("example")) {
        const std::string name = line_.name();
        line_.expect("=");
        const Expr value = expression();
        metadata_->examples[value.is_real() ? Expr::real_symbol(name) : Expr::symbol(name)] = value;
      } else {
        line_.fail("'prologue'");
      }
    }
  }

  /// A tensor's type is left in `declared`.
  Port port(Declaration& declared, bool is_input) {
    Port port{.name = declared.name = line_.name()};
    line_.expect(":");
    const std::string word = line_.name();
    constexpr int kKinds = static_cast<int>(Port::Kind::String) + 1;
    port.kind = find_by_name<Port::Kind>(word, kKinds, [](Port::Kind kind) {
                  return name_of(kind);
                }).value_or(Port::Kind::Tensor);
    const bool real = port.kind == Port::Kind::Float;
    if (word == "c64" || word == "c128") {
      port.is_complex = true;
      declared.type = tensor_type(word == "c64" ? "f32" : "f64");
      declared.type.shape.emplace_back(2);
    } else if (port.kind == Port::Kind::Tensor) {
      declared.type = tensor_type(word);
    } else if (port.kind == Port::Kind::String) {
      line_.expect("=");
      port.text = line_.string();
    } else if (port.is_scalar()) {
      if (is_input && real && !scalars_.contains(port.name)) {
        Scanner ahead = line_;
        const bool is_fixed = ahead.take("=") && !ahead.take(port.name);
        port.scalar = is_fixed ? Expr() : define_symbol(port.name, true);
      }
      port.scalar = line_.take("=") ? expression() : resolver()(port.name);
      port.scalar =
          real && (!is_input || port.scalar.is_static()) ? to_real(port.scalar) : port.scalar;
      if (port.scalar.is_real() != real || (real && is_input && !port.scalar.operands().empty())) {
        throw InvalidTrace("'{}' cannot be the {} {}", port.name, word, to_string(port.scalar));
      }
    }
    if (line_.take("as")) {
      port.name = line_.string();
    }
    return port;
  }

  void prologue() {
    std::set<std::string> names;
    in_signature_ = true;
    line_.expect("(");
    line_.list(")", [&] {
      Declaration declared;
      const Port input = port(declared, true);
      if (!names.insert(input.name).second) {
        throw InvalidTrace("two inputs are called '{}'", one_line(input.name));
      }
      if (input.kind == Port::Kind::Tensor) {
        define_tensor(declared, builder_.add_input(input.name, declared.type, input.is_complex));
      } else {
        builder_.add_input(input);
      }
    });
    line_.expect(":");
    in_signature_ = false;
    for (const auto& [name, symbol] : scalars_) {
      if (!symbol.is_real() && metadata_->examples.contains(Expr::real_symbol(name))) {
        throw InvalidTrace("the example of '{}' is not an integer", name);
      }
    }
    std::vector<Requirement> requirements;
    std::vector<size_t> requirement_lines;
    for (next_line();; next_line()) {
      if (line_.take("require")) {
        const Expr condition = expression();
        requirements.push_back({condition, source()});
        requirement_lines.push_back(line_number_);
      } else if (line_.take("prefer")) {
        preference();
      } else {
        break;
      }
    }
    // A requirement may follow from a preference, and so must not be used to prove one.
    const size_t resume = line_number_;
    for (size_t index = 0; index < requirements.size(); ++index) {
      line_number_ = requirement_lines[index];
      builder_.require(requirements[index].condition, requirements[index].source);
    }
    line_number_ = resume;
  }

  std::string source() { return line_.take("from") ? line_.string() : "the trace"; }

  void preference() {
    in_preference_ = true;
    const Expr condition = expression();
    in_preference_ = false;
    line_.expect("by");
    const std::string owner = line_.name();
    builder_.prefer({condition, owner, source()});
  }

  void requirement() {
    const Expr condition = expression();
    builder_.require(condition, source());
  }

  /// Each line may double the length of a scalar. Past a point it becomes a symbol, like a size
  /// that depends on data, so that the next lines cost no more than the first.
  Expr within_bounds(Expr value) {
    constexpr size_t kLongest = 20'000;
    if (value.length() <= kLongest) {
      return value;
    }
    const Expr symbol = builder_.fresh_symbol("long_scalar", value.is_real());
    const DType dtype = value.is_real() ? DType::F64 : DType::I64;
    builder_.emit_all(prim::Item{symbol}, {builder_.emit(prim::Fill{value, dtype, {}})});
    if (!value.is_real() && builder_.facts().range(value).low >= 0) {
      builder_.require(less_equal(0, symbol), "the trace");
    }
    return value.is_condition() ? truth(symbol) : symbol;
  }

  /// Up to the next section, or the end of a region.
  void statements() {
    for (;;) {
      Scanner ahead = line_;
      const bool is_title =
          ahead.name_precedes(":") && !ahead.name().empty() && ahead.take(":") && ahead.at_end();
      ahead = line_;
      if (is_title || ahead.at_end() || ahead.take("yield")) {
        return;
      }
      if (line_.take("require")) {
        requirement();
        next_line();
      } else if (line_.name_precedes("=")) {
        const std::string name = line_.name();
        line_.expect("=");
        claim_name(name);
        if (!NamePool().is_free(name)) {
          throw InvalidTrace("'{}' is a reserved word", name);
        }
        const Expr value = within_bounds(expression());
        builder_.emit_all(prim::Scalar{value});
        scalars_[name] = value;
        next_line();
      } else {
        operation();
      }
    }
  }

  void read(int* value) {
    const int64_t number = expression().constant().value_or(INT64_MAX);
    if (number < -INT16_MAX || number > INT16_MAX) {
      line_.fail("a small constant, ending");
    }
    *value = static_cast<int>(number);
  }
  void read(bool* value) {
    int number = 0;
    read(&number);
    *value = number != 0;
  }
  void read(Expr* value) { *value = expression(); }
  void read(std::string* value) { *value = line_.string(); }
  void read(Combiner* value) {
    constexpr int kCount = static_cast<int>(Combiner::Replace) + 1;
    const auto found =
        find_by_name<Combiner>(line_.name(), kCount, [](Combiner how) { return name_of(how); });
    if (!found) {
      line_.fail("sum, product, max, min, log_sum_exp or replace, ending");
    }
    *value = *found;
  }
  template <class T>
  void read(std::vector<T>* list) {
    line_.expect("[");
    line_.list("]", [&] { read(&list->emplace_back()); });
  }
  template <class T>
  void read(T* /*given by the name or the result type*/) {
    line_.fail("no such attribute, ending");
  }

  static void insist_whole(const NamedField& named) {
    constexpr std::string_view kMayBeReal[] = {"cap", "epsilon", "scalars", "scale", "value"};
    Shape given;
    if (Expr* const* one = std::get_if<Expr*>(&named.field)) {
      given = {**one};
    } else if (Shape* const* several = std::get_if<Shape*>(&named.field)) {
      given = **several;
    }
    for (const Expr expr : given) {
      if (expr.is_real() && std::ranges::count(kMayBeReal, named.name) == 0) {
        throw InvalidTrace("'{}': got {}, expected an integer", named.name, to_string(expr));
      }
    }
  }

  static Primitive primitive_named(const std::string& name) {
    const auto function = find_by_name<Function>(name, std::size(rt::kFunctions),
                                                 [](Function each) { return rt::info(each).name; });
    const auto primitive = function ? Primitive(prim::Map{*function}) : find_primitive(name);
    if (!primitive || name == prim::Map::kName) {
      throw InvalidTrace("'{}' is not an operation", name);
    }
    return *primitive;
  }

  /// Reads the operands, and sets each attribute from its keyword or from the result's type.
  Tensors arguments(Primitive& primitive, const std::vector<Declaration>& results) {
    std::vector<NamedField> missing = fields_of(primitive);
    std::erase_if(missing, [&](const NamedField& named) {
      if (named.name == "dtype" && !results.empty()) {
        *std::get<DType*>(named.field) = results[0].type.dtype;
      } else if (named.name == "shape" && !results.empty()) {
        *std::get<Shape*>(named.field) = results[0].type.shape;
      } else {
        return named.name == "function";
      }
      return true;
    });
    Tensors operands;
    line_.expect("(");
    line_.list(")", [&] {
      const std::string name = line_.name();
      if (!line_.take("=")) {
        operands.push_back(tensor(name));
        return;
      }
      const auto found = std::find_if(missing.begin(), missing.end(),
                                      [&](const NamedField& named) { return named.name == name; });
      if (found == missing.end()) {
        throw InvalidTrace("{} takes no '{}' here", name_of(primitive), name);
      }
      if (name == "symbol" || name == "counter") {
        const bool real = name == "symbol" && !operands.empty() && is_float(operands[0].dtype());
        *std::get<Expr*>(found->field) = define_symbol(line_.name(), real);
      } else if (name == "sizes") {
        line_.expect("[");
        line_.list("]", [&] {
          std::get<Shape*>(found->field)->push_back(define_symbol(line_.name(), false));
        });
      } else {
        std::visit([&](auto* value) { read(value); }, found->field);
        insist_whole(*found);
      }
      missing.erase(found);
    });
    std::erase_if(missing, [&](const NamedField& named) { return is_left_out(primitive, named); });
    if (!missing.empty()) {
      throw InvalidTrace("{} needs '{}'", name_of(primitive), missing[0].name);
    }
    return operands;
  }

  void operation() {
    std::vector<Declaration> declared;
    if (line_.name_precedes(":")) {
      in_results_ = true;
      line_.list("=", [&] { declared.push_back(declaration()); });
      in_results_ = false;
    }
    const std::string name = line_.name();
    Primitive primitive = primitive_named(name);
    const Tensors operands = arguments(primitive, declared);
    const std::string executor = line_.take("by") ? line_.name() : "";
    builder_.set_origin(std::make_shared<Origin>(Origin{declared.empty() ? name : declared[0].name,
                                                        line_.take("from") ? line_.string() : ""}));
    check_weight(primitive);
    std::vector<Region> regions;
    const size_t own_line = line_number_;
    const bool has_regions = Operation{primitive}.is<prim::Branch, prim::For, prim::While>();
    if (has_regions) {
      for (next_line(); line_.take("region");) {
        regions.push_back(region(primitive, regions.size()));
      }
    }
    const size_t resume = std::exchange(line_number_, own_line);
    builder_.set_executor(executor);
    std::vector<TensorType> types;
    for (const Declaration& result : declared) {
      types.push_back(result.type);
    }
    const Tensors results = builder_.emit_all(primitive, operands, std::move(regions), types);
    if (results.size() != declared.size()) {
      throw InvalidTrace("{} has {}, not {}", name, counted(results.size(), "result"),
                         declared.size());
    }
    for (size_t index = 0; index < results.size(); ++index) {
      define_tensor(declared[index], results[index]);
    }
    line_number_ = resume;
    if (!has_regions) {
      next_line();
    }
  }

  void check_weight(const Primitive& primitive) const {
    const auto* weight = std::get_if<prim::Weight>(&primitive);
    if (weight == nullptr || !load_weights_) {
      return;
    }
    const auto found = metadata_->weights.find(weight->key);
    if (found == metadata_->weights.end() && weight->key.starts_with(kCalibratedPrefix)) {
      throw InvalidTrace(
          "--calibrate made this weight, and no file holds it; compile the model itself");
    }
    if (found == metadata_->weights.end() ||
        found->second.type != TensorType{weight->dtype, weight->shape}) {
      throw InvalidTrace("the file named by 'weights_in' has no weight '{}' of that type",
                         one_line(weight->key));
    }
  }

  Region region(const Primitive& primitive, size_t index) {
    constexpr int kDeepest = 64;
    if (++depth_ > kDeepest) {
      throw InvalidTrace("regions are nested more than {} deep", kDeepest);
    }
    std::vector<Declaration> declared;
    std::vector<TensorType> types;
    line_.expect("(");
    line_.list(")", [&] { types.push_back(declared.emplace_back(declaration()).type); });
    line_.expect(":");
    const size_t outer_names = claimed_.size();
    Region region = builder_.region(primitive, index, types, [&](const Tensors& arguments) {
      for (size_t position = 0; position < arguments.size(); ++position) {
        define_tensor(declared[position], arguments[position]);
      }
      next_line();
      statements();
      Tensors results;
      line_.expect("yield");
      line_.expect("(");
      line_.list(")", [&] { results.push_back(tensor(line_.name())); });
      next_line();
      return results;
    });
    for (; claimed_.size() > outer_names; claimed_.pop_back()) {
      tensors_.erase(claimed_.back());
      scalars_.erase(claimed_.back());
    }
    --depth_;
    return region;
  }

  void epilogue() {
    if (!take_title("epilogue")) {
      line_.fail("'epilogue:'");
    }
    for (; line_.take("store"); next_line()) {
      const Tensor target = tensor(line_.name());
      line_.expect("=");
      builder_.add_writeback(target, tensor(line_.name()));
    }
    for (; !line_.at_end() && !Scanner(line_).take("symtrace"); next_line()) {
      line_.expect("return");
      do {
        Declaration declared;
        Port output = port(declared, false);
        if (output.kind == Port::Kind::Tensor) {
          check_type(declared, tensor(declared.name));
          output.tensor = tensor(declared.name).value;
        }
        builder_.add_output(std::move(output));
      } while (line_.take(","));
    }
  }

  const std::vector<std::string>& lines_;
  size_t line_number_ = 0;
  Scanner line_{""};
  const WeightLoader& load_weights_;
  std::shared_ptr<Metadata> metadata_ = std::make_shared<Metadata>();
  Builder builder_;
  std::string stage_;
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, Expr> scalars_;
  std::vector<std::string> claimed_;  // in order, so that a region can drop its own
  bool in_signature_ = false;
  bool in_preference_ = false;
  bool in_results_ = false;
  int depth_ = 0;
};

/// Before anything is built, so that the refusal is cheap.
void check_length(std::string_view text) {
  constexpr size_t kMostStatements = 1'000'000;
  for (size_t statements = 0; !(text = trim(text)).empty();) {
    statements = text.starts_with(kTraceHeader) ? 0 : statements + (text[0] == '#' ? 0 : 1);
    if (statements > kMostStatements) {
      throw Unsupported("the trace has more than {0} statements, and the limit is {0}",
                        kMostStatements);
    }
    text.remove_prefix(std::min(text.find('\n'), text.size()));
  }
}

}  // namespace

bool looks_like_trace(std::string_view text) {
  for (text = trim(without_mark(text)); text.starts_with('#');) {
    text = trim(text.substr(std::min(text.find('\n'), text.size())));
  }
  return text.starts_with(kTraceHeader);
}

std::vector<Trace> parse_variants(std::string_view text, const WeightLoader& load_weights) {
  check_length(without_mark(text));
  const std::vector<std::string> lines = split(without_mark(text), '\n');
  std::vector<Trace> variants;
  const auto signature = [](const Trace& trace) {
    const auto input = [&](const Port& port) { return describe_port(trace, port); };
    const auto output = [&](const Port& port) {
      return fmt::format("{} {}", quote(port.name), name_of(port.kind));
    };
    return join(trace.inputs, ", ", input) + join(trace.outputs, ", ", output) +
           trace.metadata->weights_path;
  };
  for (std::optional<size_t> first = 0; first;) {
    TraceParser parser(lines, *first, load_weights);
    variants.push_back(parser.parse());
    if (signature(variants.back()) != signature(variants[0])) {
      throw InvalidTrace(
          "line {}: this variant has other inputs, outputs or weights than the first", *first + 1);
    }
    first = parser.next_trace();
  }
  return variants;
}

Trace parse_trace(std::string_view text, const WeightLoader& load_weights) {
  std::vector<Trace> variants = parse_variants(text, load_weights);
  if (variants.size() != 1) {
    throw InvalidTrace("got {}, expected one trace", counted(variants.size(), "variant"));
  }
  return std::move(variants[0]);
}

}  // namespace symtrace
