#include "compiler/frontend/custom_operators.h"

#include <dlfcn.h>
#include <symtrace/ops.h>

#include <nlohmann/json.hpp>

#include "compiler/support/text.h"
#include "compiler/symbolic/parser.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> items_of(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (const std::string& item : split(text, separator)) {
    if (!trim(item).empty()) {
      items.emplace_back(trim(item));
    }
  }
  return items;
}

CustomOperator read_entry(const symtrace_operator& entry, void* handle, const fs::path& library) {
  if (entry.name == nullptr || entry.parameters == nullptr || entry.kernel == nullptr) {
    throw BadInput("--ops '{}': an operator lacks its name, parameters or kernel",
                   library.string());
  }
  const std::string kernel = entry.kernel;
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  };
  if (!std::all_of(kernel.begin(), kernel.end(), is_plain) ||
      dlsym(handle, entry.kernel) == nullptr) {
    throw BadInput(
        "--ops '{}' does not export '{}', the kernel of {}; declare it SYMTRACE_API, "
        "and in C++ extern \"C\"",
        library.string(), one_line(kernel), one_line(entry.name));
  }
  std::string name = join(items_of(entry.name, ':'), ".");
  name.resize(name.ends_with(".default") ? name.rfind('.') : name.size());
  return {name, entry.parameters, kernel, entry.checks != nullptr ? entry.checks : "",
          fs::absolute(library)};
}

Expr resolve(Invocation& call, const std::string& path) {
  const std::string name = path.substr(0, path.find('.'));
  const std::string property = path.substr(name.size());
  if (const auto* number = call[name].as<Number>(); number != nullptr && property.empty()) {
    return number->value;
  }
  if (const auto* x = call[name].as<Tensor>()) {
    for (int axis = 0; axis < x->rank(); ++axis) {
      if (property == fmt::format(".shape[{}]", axis)) {
        return x->size(axis);
      }
    }
    const std::map<std::string_view, Expr> known = {
        {".ndim", x->rank()}, {".numel()", x->count()}, {".dtype", static_cast<int>(x->dtype())}};
    if (const auto found = known.find(property); found != known.end()) {
      return found->second;
    }
  }
  if (const std::optional<DType> dtype = parse_dtype(path)) {
    return static_cast<int>(*dtype);
  }
  throw Unsupported("'{}' is nothing that its arguments have", one_line(path));
}

void require_checks(const CustomOperator& custom, Invocation& call) {
  for (const std::string& check : items_of(custom.checks, ';')) {
    try {
      call.builder().require(
          truth(parse_expression(check,
                                 [&](const std::string& path) { return resolve(call, path); })),
          one_line(fmt::format("{} needs {}", custom.name, check)));
    } catch (const InvalidTrace&) {
      throw Unsupported("its check '{}' fails at every size", one_line(check));
    } catch (const Unsupported& error) {
      throw Unsupported("its check '{}' cannot be read: {}", one_line(check), error.what());
    }
  }
}

/// The argument of a parameter such as "radius=2". It joins the call, for the checks to use.
Argument argument_for(Invocation& call, const std::string& name, const std::string& fallback) {
  bool is_given = false;
  call.for_each([&](const std::string& each, Argument&) { is_given = is_given || each == name; });
  if (!is_given && !fallback.empty() && fallback != "None") {
    const Expr value = parse_expression(fallback, [&](const std::string&) -> Expr {
      throw Unsupported("the default of '{}' is not a number", one_line(name));
    });
    call.add(name, Number{value, fallback == "True" || fallback == "False"});
  }
  return call[name];
}

}  // namespace

CustomOperators load_custom_operators(const std::vector<fs::path>& libraries) {
  CustomOperators all;
  for (const fs::path& library : libraries) {
    void* handle = dlopen(fs::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      throw BadInput("--ops: {}", dlerror());
    }
    const auto get =
        reinterpret_cast<decltype(&symtrace_operators)>(dlsym(handle, "symtrace_operators"));
    const symtrace_operator_table* table = get != nullptr ? get() : nullptr;
    if (table == nullptr) {
      throw BadInput(
          "--ops '{}' gives no table through symtrace_operators(); a library that "
          "registers operators with LibTorch is for --load-library",
          library.string());
    }
    if (table->version != SYMTRACE_OPS_VERSION) {
      throw BadInput("--ops '{}' is for version {} of symtrace/ops.h, and this symtrace has {}",
                     library.string(), table->version, SYMTRACE_OPS_VERSION);
    }
    for (const symtrace_operator& entry : std::span(table->operators, table->count)) {
      const CustomOperator custom = read_entry(entry, handle, library);
      for (const CustomOperator& other : all) {
        if (other.library != custom.library &&
            (other.name == custom.name || other.kernel == custom.kernel)) {
          throw BadInput("--ops: '{}' and '{}' both have {}", other.library.string(),
                         library.string(),
                         one_line(other.name == custom.name ? custom.name : custom.kernel));
        }
      }
      all.push_back(custom);
    }
  }
  return all;
}

const CustomOperator* find_custom_operator(const CustomOperators& operators,
                                           std::string_view target) {
  const auto found = std::find_if(operators.begin(), operators.end(),
                                  [&](const CustomOperator& each) { return each.name == target; });
  return found != operators.end() ? &*found : nullptr;
}

Arguments emit_custom(const CustomOperator& custom, Invocation& call,
                      const std::vector<WholeResult>& results) {
  Builder& builder = call.builder();
  prim::External external{.target = std::string(kKernelPrefix) + custom.kernel,
                          .reason = "the kernels of --ops run only on the CPU"};
  nlohmann::json forms = nlohmann::json::array();
  Tensors operands;
  Tensors written;
  for (const std::string& parameter : items_of(custom.parameters, ',')) {
    const std::vector<std::string> parts = joined(items_of(parameter, '='), {"", ""});
    const bool is_written = parts[0].ends_with('!');
    const std::string name = parts[0].substr(0, parts[0].size() - (is_written ? 1 : 0));
    for (const Argument& leaf : argument_for(call, name, parts[1]).leaves()) {
      if (const auto* tensor = leaf.as<Tensor>()) {
        forms.push_back(is_written ? "written" : "tensor");
        operands.push_back(*tensor);
        written.insert(written.end(), is_written ? 1 : 0, *tensor);
      } else if (const auto* number = leaf.as<Number>()) {
        forms.push_back(number->is_bool ? "bool" : (number->value.is_real() ? "float" : "int"));
        external.scalars.push_back(number->value);
      } else if (const auto* text = leaf.as<std::string>()) {
        forms.push_back({{"text", *text}});
      } else if (leaf.is_none()) {
        forms.push_back(nullptr);
      } else {
        throw Unsupported("a kernel cannot be given its argument '{}'", one_line(name));
      }
    }
  }
  call.insist_all_read();
  require_checks(custom, call);
  external.arguments = forms.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);

  std::vector<TensorType> types;
  for (const WholeResult& result : results) {
    if (!result.type) {
      continue;
    }
    if (result.is_number || result.is_complex) {
      throw Unsupported("a kernel can give only real tensors");
    }
    for (const Expr size : types.emplace_back(*result.type).shape) {
      if (!builder.is_defined(size)) {
        throw Unsupported("the sizes of a kernel's results must follow from its arguments' sizes");
      }
      builder.require(less_equal(0, size));
    }
  }
  for (const Tensor tensor : written) {
    types.push_back(tensor.type());
  }
  if (types.empty()) {
    throw Unsupported("it has no result, and its parameters mark none with '!' as written to");
  }
  const Tensors tensors = builder.emit_all(external, operands, {}, types);
  Arguments values;
  auto next = tensors.begin();
  for (const WholeResult& result : results) {
    values.push_back(result.type ? Argument(*next++) : Argument());
  }
  for (const Tensor tensor : written) {
    builder.emit_all(prim::Write{}, {tensor, *next++});
  }
  return values;
}

}  // namespace symtrace
