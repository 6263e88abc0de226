#include "compiler/frontend/pt2/assumptions.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "compiler/support/text.h"
#include "compiler/symbolic/parser.h"

namespace symtrace {
namespace {

/// Thrown for a guard on how the example lay in memory. Here every layout is right.
struct LayoutGuard {};

void append_utf8(std::string& text, uint32_t code) {
  constexpr unsigned kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  const unsigned rest = code < 0x80 ? 0 : (code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3));
  text += static_cast<char>(kLeads[rest] | code >> 6 * rest);
  for (unsigned left = rest; left-- > 0;) {
    text += static_cast<char>(0x80U | (code >> 6 * left & 0x3fU));
  }
}

/// Takes a string as Python's `repr` writes it. The parser has seen that it ends.
std::string take_string(std::string_view& text) {
  static const std::map<char, char> kLetters = {{'n', '\n'}, {'r', '\r'}, {'t', '\t'}};
  static const std::map<char, size_t> kDigits = {{'x', 2}, {'u', 4}, {'U', 8}};
  std::string value;
  size_t at = 1;
  for (; text.at(at) != text[0]; ++at) {
    if (text[at] != '\\') {
      value += text[at];
    } else if (const char kind = text.at(++at); kDigits.contains(kind)) {
      const std::string_view digits = text.substr(at + 1, kDigits.at(kind));
      uint32_t code = 0;
      at += std::from_chars(digits.begin(), digits.end(), code, 16).ptr - digits.begin();
      append_utf8(value, code);
    } else {
      value += kLetters.contains(kind) ? kLetters.at(kind) : kind;
    }
  }
  text.remove_prefix(at + 1);
  return value;
}

/// `L['x'].size()[0]` as {"L", "x", "size()", "0"}.
LeafPath steps_of(std::string_view text) {
  LeafPath steps;
  for (size_t start = 0; (start = text.find_first_not_of(".[]")) != std::string_view::npos;) {
    text.remove_prefix(start);
    if (text[0] == '\'' || text[0] == '"') {
      steps.push_back(take_string(text));
      continue;
    }
    const std::string& step = steps.emplace_back(text.substr(0, text.find_first_of(".[]")));
    if (step == "_base" || step == "stride()" || step == "storage_offset()") {
      throw LayoutGuard();
    }
    text.remove_prefix(step.size());
  }
  return steps;
}

Expr resolve_guard_name(const Trace& trace, const Structure& structure, const std::string& name) {
  const LeafPath steps = steps_of(name);
  for (int end = static_cast<int>(steps.size()); end > 1 && steps[0] == "L"; --end) {
    const std::optional<size_t> index = structure.find_input(sublist(steps, 1, end));
    if (!index) {
      continue;
    }
    const Port& input = trace.inputs.at(*index);
    const std::string property = join(sublist(steps, end), " ");
    if (input.kind != Port::Kind::Tensor) {
      if (input.is_scalar() && property.empty()) {
        return input.scalar;
      }
      break;
    }
    const TensorType& type = trace.type(input.tensor);
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (property == fmt::format("size() {}", axis) || property == fmt::format("shape {}", axis)) {
        return type.shape[axis];
      }
    }
    if (property == "dim()" || property == "ndimension()") {
      return type.rank();
    }
  }
  throw Unsupported("'{}' is not a size or an input", one_line(name));
}

/// Some guards say that a sum of sizes fits in 64 bits, and so do not fit themselves once they are
/// rearranged. No tensor is large enough to tell that limit from half of it.
std::string with_room_to_add(std::string code) {
  const std::string limit = std::to_string(INT64_MAX) + " + ";
  for (size_t at = 0; (at = code.find(limit, at)) != std::string::npos;) {
    code.replace(at, limit.size(), std::to_string(INT64_MAX / 2) + " + ");
  }
  return code;
}

std::set<std::string> dropped_labels(const ImportOptions& options) {
  std::set<std::string> labels;
  for (const std::string& list : options.dropped_guards) {
    for (const std::string& label : split(list, ',')) {
      labels.insert(lowercase(trim(label)));
    }
  }
  labels.erase("");
  return labels;
}

}  // namespace

std::vector<Expr> import_ranges(Builder& builder, const Symbols& symbols, const Json& program,
                                const std::set<std::string>& declared,
                                const ImportOptions& options) {
  std::vector<Expr> relaxed;
  const std::string source = "the exported range";
  // A bound on a derived size comes first, as that is the size that the caller sees.
  for (const bool derived : {true, false}) {
    for (const auto& item : program.at("range_constraints").items()) {
      const Expr size = symbols.parse(item.key());
      // The others depend on data, and the graph asserts their ranges.
      if (size.is_symbol() == derived || !builder.is_defined(size) || size.is_real()) {
        continue;
      }
      const Json& low = item.value().at("min_val");
      const Json& high = item.value().at("max_val");
      if (!low.is_null() && (options.strict_ranges || declared.contains(item.key()) ||
                             low.get<int64_t>() > 2 || low.get<int64_t>() < 0)) {
        builder.require(less_equal(low.get<int64_t>(), size), source);
      } else if (!low.is_null() && low != 0 && !derived) {
        relaxed.push_back(less_equal(low.get<int64_t>(), size));
      }
      if (!high.is_null() && high.get<int64_t>() < INT64_MAX - 1) {
        builder.require(less_equal(size, high.get<int64_t>()), source);
      }
    }
  }
  return relaxed;
}

std::vector<std::string> doubt_lost_guards(const Json& program, const ImportOptions& options) {
  constexpr int kFirstSchemaWithInferredRanges = 7;  // PyTorch 2.5
  if (program.contains("guards_code") ||
      program.at("schema_version").at("major") < kFirstSchemaWithInferredRanges ||
      dropped_labels(options).contains("all")) {
    return {};
  }
  std::vector<std::string> warnings;
  for (const auto& item : program.at("range_constraints").items()) {
    const Json& low = item.value().at("min_val");
    const Json& high = item.value().at("max_val");
    if (!item.key().starts_with('s') || low.is_null() || low < 2) {
      continue;
    }
    if (high.is_null() || high >= INT64_MAX - 1) {
      throw Unsupported(
          "PyTorch before 2.9 saves no guards, and the range of the size {} looks inferred, as by "
          "Dim.AUTO. So the sizes at which the model's Python takes another path are not known. "
          "Export it with PyTorch 2.9 or later, or with a named Dim that has a max",
          one_line(item.key()));
    }
    warnings = {
        "PyTorch before 2.9 saves no guards; if a size was Dim.AUTO or Dim.DYNAMIC and not a named "
        "Dim, export the model with a later one"};
  }
  return warnings;
}

std::vector<std::string> import_guards(Builder& builder, const Structure& structure,
                                       const Json& program, const ImportOptions& options) {
  std::set<std::string> unmatched = dropped_labels(options);
  const bool drop_all = unmatched.erase("all") > 0;
  std::vector<std::string> notes;
  size_t number = 0;
  size_t on_layout = 0;
  size_t dropped = 0;
  for (const Json& code : program.value("guards_code", Json::array())) {
    const std::string label = std::to_string(++number);
    if (unmatched.erase(label) > 0 || drop_all) {
      ++dropped;
      continue;
    }
    try {
      const Expr condition = builder.simplify(
          parse_expression(with_room_to_add(code.get<std::string>()), [&](const std::string& name) {
            return resolve_guard_name(builder.trace(), structure, name);
          }));
      if (condition != 1) {
        notes.push_back(fmt::format("guard {}: {}", label, to_string(condition)));
        builder.require(condition, fmt::format("guard {} of the export", label));
      }
    } catch (const LayoutGuard&) {
      ++on_layout;
    } catch (const Error& error) {
      throw Unsupported(
          "guard {0} of the export cannot be checked: {1}\n  {2}\nThe model may take another path "
          "where "
          "it fails, so export it with that size fixed, or with a range in which it always holds",
          label, error.what(), one_line(code.get<std::string>()));
    }
  }
  if (!unmatched.empty()) {
    throw BadInput("--drop-guard {}: expected 'all' or a guard's number; the export has {}",
                   *unmatched.begin(), counted(number, "guard"));
  }
  if (dropped > 0) {
    notes.push_back(fmt::format("dropped {} as asked, so the traced path is taken at every size",
                                counted(dropped, "guard")));
  }
  if (on_layout > 0) {
    notes.push_back(fmt::format("dropped {} on the example's layout, since any layout is accepted",
                                counted(on_layout, "guard")));
  }
  return notes;
}

}  // namespace symtrace
