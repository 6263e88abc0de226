#include "cli/run/inputs.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

#include "compiler/support/text.h"
#include "compiler/symbolic/parser.h"
#include "compiler/trace/types.h"

namespace symtrace {
namespace {

using Json = nlohmann::json;
using SymbolValues = std::map<std::string, Expr>;

std::string names_in(const Json& list) {
  return list.empty() ? "none" : join(list, ", ", [](const Json& item) {
    return one_line(item["name"].get<std::string>());
  });
}

Expr evaluate(const std::string& text, const SymbolValues& values, const std::string& context) {
  try {
    return parse_expression(text, [&](const std::string& name) {
      if (!values.contains(name)) {
        throw BadInput("'{}' has no value", one_line(name));
      }
      return values.at(name);
    });
  } catch (const Error& error) {
    throw BadInput("{}: {}", context, error.what());
  }
}

std::string text_of(const Json& scalar) {
  return scalar.is_string() ? scalar.get<std::string>() : scalar.dump();
}

/// Symbols start at their example's values.
SymbolValues symbol_values(const Json& symbols, const std::vector<std::string>& assignments) {
  SymbolValues values;
  for (const Json& symbol : symbols) {
    if (!symbol["example"].is_null()) {
      values[symbol["name"].get<std::string>()] =
          evaluate(text_of(symbol["example"]), {}, "the manifest");
    }
  }
  for (const std::string& assignment : assignments) {
    const std::vector<std::string> sides = split(assignment, '=');
    const std::string name(trim(sides[0]));
    if (trim(assignment).empty()) {
      continue;
    }
    if (sides.size() != 2 || std::none_of(symbols.begin(), symbols.end(), [&](const Json& symbol) {
          return symbol["name"] == name;
        })) {
      throw BadInput("--random: got '{}', expected SYMBOL=SIZE; the model's symbols are: {}",
                     assignment, names_in(symbols));
    }
    values[name] = evaluate(sides[1], {}, "--random " + assignment);
  }
  return values;
}

/// Normal floats, and 0 or 1 for the rest, which suits both masks and indices.
Array random_array(const Json& input, const SymbolValues& values, std::mt19937_64& generator) {
  const auto name = input["dtype"].get<std::string>();
  const DType dtype = parse_dtype(name).value_or(name == "c64" ? DType::F32 : DType::F64);
  Array array{.dtype = rt::outer_type(dtype, name.starts_with('c'))};
  int64_t bytes = array.dtype.bits / 8;
  for (const Json& size : input["shape"]) {
    const int64_t extent = evaluate(text_of(size), values, "--random").constant().value_or(-1);
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) {
      throw BadInput("--random: input '{}' cannot have those sizes",
                     one_line(input["name"].get<std::string>()));
    }
    array.shape.push_back(extent);
  }
  try {
    array.bytes.resize(std::min(static_cast<size_t>(bytes), array.bytes.max_size()));
  } catch (const std::bad_alloc&) {
    throw BadInput("--random: input '{}' would take {} bytes, which is more than there is",
                   one_line(input["name"].get<std::string>()), bytes);
  }
  std::normal_distribution<double> normal;
  rt::with_storage_type(dtype, [&]<class Storage>(Storage) {
    for (size_t at = 0; at < array.bytes.size(); at += sizeof(Storage)) {
      const double value =
          is_float(dtype) ? normal(generator) : static_cast<double>(generator() % 2);
      const auto element = rt::narrow<Storage>(rt::fn::convert<Storage>(value));
      std::memcpy(&array.bytes[at], &element, sizeof element);
    }
  });
  return array;
}

}  // namespace

CallInputs::CallInputs(const Json& entry, const std::vector<std::string>& given,
                       const std::optional<std::vector<std::string>>& random)
    : entry_(entry), values_(entry["inputs"].size()), is_set_(values_.size()) {
  for (const std::string& flag : given) {
    add(flag);
  }
  if (random) {
    make_up(*random);
  }
  for (size_t index = 0; index < values_.size(); ++index) {
    const Json& input = entry["inputs"][index];
    if (is_set_[index] || input["kind"] == "none") {
      continue;
    }
    if (input["kind"] != "str" && !input.value("value", Json()).is_number()) {
      throw BadInput("input '{0}' is missing; give it with --input {0}={1}, or use --random",
                     one_line(input["name"].get<std::string>()),
                     input["kind"] == "tensor" ? "FILE" : "VALUE");
    }
    set_literal(index, text_of(input["value"]));  // the only value that it may have
  }
}

std::optional<size_t> CallInputs::find(const std::string& name) const {
  for (size_t index = 0; index < values_.size(); ++index) {
    if (entry_["inputs"][index]["name"] == name) {
      return index;
    }
  }
  return std::nullopt;
}

void CallInputs::set(size_t index, Input value) {
  if (is_set_[index]) {
    throw BadInput("input '{}' is given twice",
                   one_line(entry_["inputs"][index]["name"].get<std::string>()));
  }
  values_[index] = std::move(value);
  is_set_[index] = true;
}

void CallInputs::set_array(size_t index, Array array) {
  array.check_type();
  const DLTensor tensor = arrays_.emplace_back(std::move(array)).tensor();
  const rt::DTypeInfo* type = rt::find_dtype(tensor.dtype);
  if (entry_["inputs"][index]["kind"] == "tensor" || tensor.ndim != 0 || type == nullptr) {
    set(index, tensor);
    return;
  }
  rt::with_storage_type(type->dtype,
                        [&]<class Storage>(Storage element) {  // NumPy saves a number so
                          std::memcpy(&element, tensor.data, sizeof element);
                          set(index, rt::widen(element));
                        });
}

void CallInputs::set_literal(size_t index, const std::string& text) {
  const Json& input = entry_["inputs"][index];
  const std::string word = lowercase(trim(text));
  if (input["kind"] == "str") {
    symtrace_value value{.kind = SYMTRACE_STRING};
    value.as.string = strings_.emplace_back(text).c_str();
    set(index, value);
  } else if (word == "none") {
    set(index, Input());
  } else {
    const Expr value = evaluate(word, {},
                                fmt::format("input '{}': got '{}', expected a number",
                                            input["name"].get<std::string>(), text));
    const bool is_bool = word == "true" || word == "false" ||
                         (input["kind"] == "bool" && (value == 0 || value == 1));
    set(index, value.is_real() ? Input(*value.number())
                               : (is_bool ? Input(value == 1) : Input(*value.constant())));
  }
}

void CallInputs::add(const std::string& flag) {
  const size_t equals = flag.find('=');
  const std::string name(trim(flag.substr(0, equals)));
  const std::optional<size_t> index = equals == std::string::npos ? std::nullopt : find(name);
  std::error_code ignored;
  if (const std::string_view list = trim(std::string_view(flag).substr(equals + 1));
      !index && find(name + ".0") && list.starts_with('[') && list.ends_with(']')) {
    size_t position = 0;
    for (const std::string& item : split(list.substr(1, list.size() - 2), ',')) {
      add(fmt::format("{}.{}={}", name, position++, item));
    }
    return;
  }
  if (!index && equals != std::string::npos && !std::filesystem::exists(flag, ignored)) {
    throw BadInput("the model has no input '{}'; its inputs are: {}", name,
                   names_in(entry_["inputs"]));
  }
  const std::string value = index ? std::string(trim(flag.substr(equals + 1))) : flag;
  if (index && entry_["inputs"][*index]["kind"] != "tensor" && !value.ends_with(".npy")) {
    set_literal(*index, value);
    return;
  }
  std::vector<Array> arrays = read_arrays(value);
  if (index) {
    const auto named = std::find_if(arrays.begin(), arrays.end(), [&](const Array& array) {
      return array.name == name || arrays.size() == 1;
    });
    if (named == arrays.end()) {
      throw BadInput("'{}' has no array '{}'", value, name);
    }
    set_array(*index, std::move(*named));
    return;
  }
  for (Array& array : arrays) {
    const std::optional<size_t> target =
        array.name.empty() && values_.size() == 1 ? 0 : find(array.name);
    if (!target && !array.foreign_type.empty()) {
      continue;  // labels, say, which cannot be an input under a wrong name
    }
    if (!target) {
      throw BadInput(
          "'{}' holds an array '{}', but the model's inputs are: {}; use --input NAME=FILE", value,
          one_line(array.name), names_in(entry_["inputs"]));
    }
    set_array(*target, std::move(array));
  }
}

void CallInputs::make_up(const std::vector<std::string>& assignments) {
  SymbolValues values = symbol_values(entry_["symbols"], assignments);
  // What was given outright sets its symbols too.
  for (const Json& symbol : entry_["symbols"]) {
    const auto index = symbol["input"].get<size_t>();
    const symtrace_value given = values_[index].value();
    const Json& axis = symbol["dimension"];
    if (given.kind == SYMTRACE_TENSOR && axis.is_number() &&
        axis.get<int>() < given.as.tensor.ndim &&
        entry_["inputs"][index]["shape"][axis.get<size_t>()] == symbol["name"]) {
      values[symbol["name"].get<std::string>()] = given.as.tensor.shape[axis.get<int>()];
    }
  }
  std::mt19937_64 generator(0);  // NOLINT(cert-msc51-cpp): the same inputs every time
  for (size_t index = 0; index < values_.size(); ++index) {
    const Json& input = entry_["inputs"][index];
    if (!is_set_[index] && input["kind"] == "tensor") {
      set_array(index, random_array(input, values, generator));
    } else if (!is_set_[index] && input["kind"] != "none" && input["kind"] != "str") {
      set_literal(index, to_string(evaluate(text_of(input["value"]), values, "--random")));
    }
  }
}

}  // namespace symtrace
