#include "compiler/calibration/calls.h"

#include <algorithm>
#include <cmath>

#include "compiler/support/text.h"
#include "compiler/symbolic/parser.h"
#include "compiler/trace/bindings.h"
#include "compiler/trace/layout.h"

namespace symtrace::calibration {
namespace {

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

const Port* find_input(const Trace& trace, const std::string& name) {
  const auto found = std::ranges::find(trace.inputs, name, &Port::name);
  return found != trace.inputs.end() ? &*found : nullptr;
}

std::string input_names(const Trace& trace) {
  return trace.inputs.empty()
             ? "none"
             : join(trace.inputs, ", ", [](const Port& input) { return one_line(input.name); });
}

/// Minus infinity is how a mask hides a score.
void insist_on_numbers(const Buffer& buffer, const Port& input) {
  rt::with_storage_type(buffer.dtype, [&]<class Storage>(Storage) {
    for (const Storage element : std::span(buffer.elements<Storage>(), buffer.count())) {
      if (const auto value = static_cast<double>(rt::widen(element)); !(value < INFINITY)) {
        throw BadInput("input '{}' holds {}", one_line(input.name),
                       std::isnan(value) ? "a NaN" : "an infinity");
      }
    }
  });
}

Buffer as_buffer(Array given, const Port& input) {
  given.check_type();
  const auto array = std::make_shared<const Array>(std::move(given));
  const bool is_complex = array->dtype.code == kDLComplex;
  const rt::DTypeInfo* type = rt::find_dtype(
      is_complex ? DLDataType{kDLFloat, static_cast<uint8_t>(array->dtype.bits / 2), 1}
                 : array->dtype);
  if (type == nullptr || is_complex != input.is_complex) {
    throw BadInput("input '{}' has another kind of number than the model takes",
                   one_line(input.name));
  }
  const Sizes shape = joined(array->shape, is_complex ? Sizes{2} : Sizes());
  Buffer buffer{array, array->bytes.data(), type->dtype, shape,
                sizes_of(dense_strides({shape.begin(), shape.end()}))};
  for (size_t axis = 0; axis < array->strides.size(); ++axis) {
    buffer.strides[axis] = array->strides[axis] * (is_complex ? 2 : 1);
  }
  insist_on_numbers(buffer, input);
  return buffer;
}

void set_scalar(CallInputs& call, const Port& input, Expr value) {
  if (value.is_real() && input.kind != Port::Kind::Float) {
    throw BadInput("input '{}': got {}, expected an integer", one_line(input.name),
                   to_string(value));
  }
  call.scalars[input.name] = input.kind == Port::Kind::Float ? to_real(value) : value;
}

void set_array(CallInputs& call, const Trace& trace, const Port& input, Array array) {
  const Buffer buffer = as_buffer(std::move(array), input);
  const std::string got = to_string({buffer.dtype, {buffer.shape.begin(), buffer.shape.end()}});
  if (input.kind != Port::Kind::Tensor) {
    if (buffer.rank() != 0 || !input.is_scalar()) {
      throw BadInput("input '{}': got {}, expected {}", one_line(input.name), got,
                     name_of(input.kind));
    }
    return set_scalar(call, input, only_element(buffer));
  }
  const TensorType& type = trace.type(input.tensor);
  if ((buffer.dtype != type.dtype && buffer.dtype != compute_type(type.dtype)) ||
      buffer.rank() != type.rank()) {
    throw BadInput("input '{}': got {}, expected {}", one_line(input.name), got, to_string(type));
  }
  call.tensors[input.name] = buffer;
}

Expr parse_number(const Port& input, const std::string& text) {
  try {
    return parse_expression(lowercase(text), [](const std::string&) -> Expr { throw Error(""); });
  } catch (const Error&) {
    throw BadInput("input '{}': got '{}', expected a number", one_line(input.name), one_line(text));
  }
}

bool has(const CallInputs& call, const std::string& name) {
  return call.tensors.contains(name) || call.scalars.contains(name) || call.blanks.contains(name);
}

/// A cache that was left out has the pages that the call's table names.
void add_blank_caches(CallInputs& call, const Trace& trace) {
  Symbols scalars;
  std::map<Value, std::string> names;
  for (const Port& input : trace.inputs) {
    if (input.kind == Port::Kind::Tensor) {
      names[input.tensor] = input.name;
    } else if (call.scalars.contains(input.name)) {
      scalars.set(input.scalar, call.scalars.at(input.name));
    }
  }
  for_each_operation(trace.computation, [&](const Operation& operation) {
    const auto* attention = operation.as<prim::PagedAttention>();
    const Operation* store = attention != nullptr ? trace.producer(operation.operands[1]) : nullptr;
    if (store == nullptr || !store->is<prim::StoreInPages>() ||
        !names.contains(store->operands[0]) || has(call, names[store->operands[0]]) ||
        !call.tensors.contains(names[operation.operands[2]]) || !scalars.knows(attention->bits)) {
      return;
    }
    const Buffer& table = call.tensors.at(names[operation.operands[2]]);
    int64_t pages = 1;
    for (const int64_t page : std::span(table.elements<int64_t>(), table.count())) {
      if (page >= table.count()) {
        throw BadInput("input '{}' names page {}; without a cache, number the pages from 0",
                       names[operation.operands[2]], page);
      }
      pages = std::max(pages, page + 1);
    }
    const Sizes heads = sizes_of(sublist(trace.type(store->operands[1]).shape, 1));
    const rt::PageLayout layout{heads[1], scalars.integer(attention->value_width),
                                std::clamp<int64_t>(scalars.integer(attention->bits), 8, 32)};
    call.blanks[names[store->operands[0]]] = {pages, heads[0] * layout.head_bytes()};
  });
}

void complete(CallInputs& call, const Trace& trace) {
  add_blank_caches(call, trace);
  for (const Port& input : trace.inputs) {
    if (input.is_scalar() && input.scalar.is_static()) {
      call.scalars.try_emplace(input.name, input.scalar);
    }
    if (!has(call, input.name) && (input.is_scalar() || input.kind == Port::Kind::Tensor)) {
      throw BadInput("{}: input '{}' is missing", call.name, one_line(input.name));
    }
  }
}

/// Gives the first fault, if any size is not what the others make it.
std::string bind_symbols(Symbols& symbols, const Trace& trace, const CallInputs& call) {
  for (const InputSlot& slot : bind_inputs(trace)) {
    const std::string& name = trace.inputs[slot.input].name;
    const Expr got = !slot.axis                   ? call.scalars.at(name)
                     : call.blanks.contains(name) ? Expr(call.blanks.at(name)[*slot.axis])
                                                  : Expr(call.tensors.at(name).shape[*slot.axis]);
    if (slot.sets) {
      symbols.set(*slot.sets,
                  slot.expected.is_symbol()
                      ? got
                      : floor_div(got - symbols(slot.solution.rest), slot.solution.slope));
    }
    if (symbols(slot.expected) != got) {
      return fmt::format("{}: got {}, expected {}{}", slot.describe(trace), to_string(got),
                         to_string(slot.expected),
                         slot.expected.is_static() || slot.sets
                             ? ""
                             : ", which is " + to_string(symbols(slot.expected)));
    }
  }
  return "";
}

bool satisfies(const Symbols& symbols, Expr condition) {
  try {
    return mentions_layout(condition) || symbols(condition) != 0;
  } catch (const ArithmeticError&) {
    return false;
  }
}

}  // namespace

std::optional<Run> start_run(const Trace& trace, const CallInputs& call) {
  Run run{.name = call.name};
  if (const std::string fault = bind_symbols(run.symbols, trace, call); !fault.empty()) {
    throw BadInput("{}: {}", call.name, one_line(fault));
  }
  for (const Preference& preference : trace.preferences) {
    if (!satisfies(run.symbols, preference.condition)) {
      return std::nullopt;
    }
  }
  for (const Requirement& requirement : trace.requirements) {
    if (!satisfies(run.symbols, requirement.condition)) {
      throw BadInput(
          "{}: got {}, expected {} ({})", call.name,
          join(requirement.condition.symbols(), ", ",
               [&](Expr symbol) { return symbol.name() + " = " + to_string(run.symbols(symbol)); }),
          to_string(requirement.condition), one_line(requirement.source));
    }
  }
  for (const Port& input : trace.inputs) {
    if (call.tensors.contains(input.name)) {
      run.values[input.tensor] = call.tensors.at(input.name);
    }
  }
  return run;
}

CallFlags::CallFlags(const std::vector<std::string>& flags,
                     const std::vector<std::string>& entries) {
  for (const std::string& text : flags) {
    Flag flag{.text = text, .entry = entries.size() == 1 ? entries[0] : "", .value = text};
    const size_t slash = text.find('/');
    if (const auto named =
            std::ranges::find(entries, trim(std::string_view(text).substr(0, slash)));
        slash != std::string::npos && named != entries.end()) {
      flag.entry = *named;
      // A folder may be called after its entry point.
      flag.value =
          is_file(text) && !is_file(text.substr(slash + 1)) ? text : text.substr(slash + 1);
    }
    if (const size_t equals = flag.value.find('=');
        equals != std::string::npos && !is_file(flag.value)) {
      flag.input = trim(std::string_view(flag.value).substr(0, equals));
      flag.value = std::string(trim(std::string_view(flag.value).substr(equals + 1)));
    }
    flags_.push_back(std::move(flag));
  }
}

CallInputs CallFlags::read(const Flag& flag, const Trace& trace) {
  CallInputs call;
  const Port* const named = flag.input.empty() ? nullptr : find_input(trace, flag.input);
  if (!flag.input.empty() && named == nullptr) {
    throw BadInput("the model has no input '{}'; its inputs are: {}", one_line(flag.input),
                   input_names(trace));
  }
  if (named != nullptr && named->kind != Port::Kind::Tensor && !flag.value.ends_with(".npy")) {
    if (named->is_scalar()) {
      set_scalar(call, *named, parse_number(*named, flag.value));
    }
    return call;
  }
  std::vector<Array> arrays = read_arrays(flag.value);
  for (Array& array : arrays) {
    if (named != nullptr && arrays.size() > 1 && array.name != named->name) {
      continue;
    }
    const Port* input = named != nullptr ? named : find_input(trace, array.name);
    input = array.name.empty() && trace.inputs.size() == 1 ? trace.inputs.data() : input;
    if (input != nullptr) {
      set_array(call, trace, *input, std::move(array));
    } else if (array.foreign_type.empty()) {  // labels, say, cannot be an input under a wrong name
      throw BadInput("it holds an array '{}', but the model's inputs are: {}; use NAME=FILE",
                     one_line(array.name), input_names(trace));
    }
  }
  if (call.tensors.empty() && call.scalars.empty()) {
    throw BadInput("it holds no array {}",
                   named != nullptr ? "'" + one_line(named->name) + "'" : "that the model takes");
  }
  return call;
}

std::vector<CallInputs> CallFlags::calls_of(const std::string& entry, const Trace& trace) {
  const auto attempt = [&](const std::vector<Flag*>& flags, const std::string& context,
                           const std::function<void()>& work) {
    try {
      work();
    } catch (const BadInput& error) {
      for (Flag* flag : flags) {
        if (!flag->entry.empty()) {
          throw BadInput("{}{}", context, error.what());
        }
        flag->faults.push_back(fmt::format("{}: {}{}", entry, context, error.what()));
      }
    }
  };
  std::vector<std::pair<CallInputs, std::vector<Flag*>>> drafts;
  for (Flag& flag : flags_) {
    if (!flag.entry.empty() && flag.entry != entry) {
      continue;
    }
    const std::string name = fmt::format("--calibrate '{}'", one_line(flag.text));
    attempt({&flag}, name + ": ", [&] {
      CallInputs part = read(flag, trace);
      const auto comes_again = [&](const Port& input) {
        return has(part, input.name) && has(drafts.back().first, input.name);
      };
      if (drafts.empty() || std::ranges::any_of(trace.inputs, comes_again)) {
        drafts.emplace_back().first.name = name;
      }
      drafts.back().first.tensors.merge(part.tensors);
      drafts.back().first.scalars.merge(part.scalars);
      drafts.back().second.push_back(&flag);
    });
  }
  std::vector<CallInputs> calls;
  for (auto& draft : drafts) {
    attempt(draft.second, "", [&] {
      complete(draft.first, trace);
      start_run(trace, draft.first);
      calls.push_back(std::move(draft.first));
      for (Flag* flag : draft.second) {
        flag->is_used = true;
      }
    });
  }
  return calls;
}

void CallFlags::insist_all_used() const {
  for (const Flag& flag : flags_) {
    if (!flag.is_used && !flag.faults.empty()) {
      throw BadInput("--calibrate '{}' fits no entry point:\n  {}", one_line(flag.text),
                     join(flag.faults, "\n  "));
    }
  }
}

std::vector<std::filesystem::path> CallFlags::files() const {
  std::vector<std::filesystem::path> paths;
  for (const Flag& flag : flags_) {
    if (is_file(flag.value)) {
      paths.emplace_back(flag.value);
    }
  }
  return paths;
}

}  // namespace symtrace::calibration
