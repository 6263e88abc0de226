// Calls operators through LibTorch's dispatcher, for models and for the compiler's questions.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <c10/core/GradMode.h>

#include <mutex>

#include "runtime/common/aten.h"
#include "runtime/torch/module.h"

namespace symtrace::libtorch {
namespace {

/// In the order of rt::DType.
constexpr c10::ScalarType kTypes[] = {at::kDouble, at::kFloat, at::kHalf, at::kBFloat16, at::kLong,
                                      at::kInt,    at::kShort, at::kChar, at::kByte,     at::kBool};

c10::ScalarType type_named(const std::string& name) {
  for (const c10::ScalarType type : kTypes) {
    if (dtype_name(type) == name) {
      return type;
    }
  }
  throw std::runtime_error("'" + name + "' is not an element type");
}

rt::DType our_type(c10::ScalarType type) {
  const auto* found = std::find(std::begin(kTypes), std::end(kTypes), type);
  if (found == std::end(kTypes)) {
    throw std::runtime_error("its result is " + dtype_name(type) + ", which symtrace cannot hold");
  }
  return static_cast<rt::DType>(found - kTypes);
}

c10::OperatorHandle find_operator(const std::string& target) {
  const size_t first = target.find('.');
  const size_t second = std::min(target.find('.', first + 1), target.size());
  const auto found = c10::Dispatcher::singleton().findSchema(
      {target.substr(0, first) + "::" + target.substr(first + 1, second - first - 1),
       target.substr(std::min(second + 1, target.size()))});
  if (!found) {
    throw std::runtime_error("LibTorch has no such operator; load the library that registers it");
  }
  return *found;
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

void flatten(const c10::IValue& value, std::vector<c10::IValue>& leaves) {
  if (!value.isList()) {
    leaves.push_back(value.isTensor() && !value.toTensor().defined() ? c10::IValue() : value);
    return;
  }
  for (const c10::IValue& item : value.toListRef()) {
    flatten(item, leaves);
  }
}

/// One call, with the arguments as runtime/common/aten.h describes them.
class BoxedCall {
 public:
  BoxedCall(std::vector<at::Tensor> tensors, std::vector<rt::aten::Scalar> scalars)
      : tensors_(std::move(tensors)), scalars_(std::move(scalars)) {}

  /// Gives what the operator returns, and leaves what it wrote to in `written`.
  std::vector<c10::IValue> run(const c10::OperatorHandle& handle, const Json& arguments) {
    const std::vector<c10::Argument>& parameters = handle.schema().arguments();
    std::vector<c10::IValue> stack;
    for (const c10::Argument& parameter : parameters) {
      const bool is_device = parameter.type()->kind() == c10::TypeKind::DeviceObjType;
      stack.push_back(is_device ? c10::Device(c10::kCPU)
                                : parameter.default_value().value_or(c10::IValue()));
    }
    for (const Json& argument : arguments) {
      const auto position =
          handle.schema().argumentIndexWithName(argument.at(0).get<std::string>());
      if (!position) {
        throw std::runtime_error("it has no argument " + argument[0].dump());
      }
      const c10::Argument& parameter = parameters[*position];
      if (!argument.at(1).is_null() || (parameter.type()->kind() == c10::TypeKind::OptionalType)) {
        stack[*position] = decode(argument[1], parameter.type(), is_written(parameter));
      }
    }
    for (size_t index = 0; index < stack.size(); ++index) {
      if (is_written(parameters[index]) && !stack[index].isNone()) {
        flatten(stack[index], written);
      }
    }
    const c10::NoGradGuard no_grad;
    handle.callBoxed(stack);
    std::vector<c10::IValue> leaves;
    for (const c10::IValue& result : stack) {
      flatten(result, leaves);
    }
    return leaves;
  }

  std::vector<c10::IValue> written;

 private:
  c10::IValue decode(const Json& form, c10::TypePtr type, bool copies) {
    if (form.is_null()) {
      return type->kind() == c10::TypeKind::TensorType ? c10::IValue(at::Tensor()) : c10::IValue();
    }
    if (const auto optional = type->cast<c10::OptionalType>()) {
      type = optional->getElementType();
    }
    if (const auto list_type = type->cast<c10::ListType>()) {
      c10::impl::GenericList list(list_type->getElementType());
      for (const Json& item : form.is_array() ? form : Json::array({form})) {
        list.push_back(decode(item, list_type->getElementType(), copies));
      }
      return list;
    }
    if (form.is_object()) {
      return form.contains("text") ? c10::IValue(form["text"].get<std::string>())
                                   : c10::IValue(type_named(form.at("dtype").get<std::string>()));
    }
    if (form == "tensor") {
      const at::Tensor& tensor = tensors_.at(next_tensor_++);
      return copies ? tensor.clone() : tensor;
    }
    const rt::aten::Scalar given = scalars_.at(next_scalar_++);
    const at::Scalar number = form == "float" ? at::Scalar(given.real)
                                              : (form == "bool" ? at::Scalar(given.integer != 0)
                                                                : at::Scalar(given.integer));
    if (type->kind() == c10::TypeKind::TensorType) {
      const at::Tensor wrapped = at::full({}, number, number.type());
      wrapped.unsafeGetTensorImpl()->set_wrapped_number(true);
      return wrapped;
    }
    return type->kind() == c10::TypeKind::FloatType ? c10::IValue(number.toDouble())
                                                    : c10::IValue(number);
  }

  std::vector<at::Tensor> tensors_;
  std::vector<rt::aten::Scalar> scalars_;
  size_t next_tensor_ = 0;
  size_t next_scalar_ = 0;
};

at::Tensor as_tensor(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor()
                          : at::full({}, value.toScalar(), value.toScalar().type());
}

/// The operator and the parsed arguments of a call site, looked up once.
const std::pair<c10::OperatorHandle, Json>& call_site(const rt::aten::Request& request) {
  static std::mutex mutex;
  static auto& sites = *new std::unordered_map<std::string, std::pair<c10::OperatorHandle, Json>>;
  const std::string key = std::string(request.target) + request.arguments;
  const std::lock_guard lock(mutex);
  const auto found = sites.find(key);
  return found != sites.end()
             ? found->second
             : sites.try_emplace(key, find_operator(request.target), Json::parse(request.arguments))
                   .first->second;
}

void call(const rt::aten::Request& request) {
  std::vector<at::Tensor> operands;
  for (size_t index = 0; index < request.tensor_count; ++index) {
    const rt::reference::Tensor& given = request.tensors[index];
    operands.push_back(at::from_blob(const_cast<void*>(given.data),
                                     {given.shape, static_cast<size_t>(given.rank)},
                                     kTypes[static_cast<int>(given.dtype)]));
  }
  const auto& [handle, arguments] = call_site(request);
  BoxedCall boxed(operands, {request.scalars, request.scalars + request.scalar_count});
  std::vector<c10::IValue> leaves = boxed.run(handle, arguments);
  leaves.insert(leaves.end(), boxed.written.begin(), boxed.written.end());
  std::erase_if(leaves, [](const c10::IValue& leaf) { return leaf.isNone(); });
  size_t wanted = 0;
  while (request.results[wanted] != nullptr) {
    ++wanted;
  }
  if (leaves.size() != wanted) {
    throw std::runtime_error("it gave " + std::to_string(leaves.size()) +
                             " results, and the model needs " + std::to_string(wanted));
  }
  for (size_t index = 0; index < wanted; ++index) {
    at::Tensor tensor = as_tensor(leaves[index]).resolve_neg().contiguous();
    // The model reuses an operand's memory once the operand is dead.
    if (std::any_of(operands.begin(), operands.end(),
                    [&](const at::Tensor& operand) { return tensor.is_alias_of(operand); })) {
      tensor = tensor.clone();
    }
    if (tensor.dim() > rt::kMaxRank || !tensor.is_cpu()) {
      throw std::runtime_error("its result has too many dimensions, or is not on the CPU");
    }
    rt::aten::Result& result = *request.results[index];
    result.tensor = {tensor.const_data_ptr(),
                     our_type(tensor.scalar_type()),
                     static_cast<int>(tensor.dim()),
                     {}};
    std::copy(tensor.sizes().begin(), tensor.sizes().end(), result.tensor.shape);
    result.free = [](void* owner) { delete static_cast<at::Tensor*>(owner); };
    result.owner = new at::Tensor(std::move(tensor));
  }
}

/// Which arguments it writes to, which of them each result is, and whether a result may be a view.
Json describe_schema(const c10::FunctionSchema& schema) {
  Json answer = {{"written", Json::array()}, {"returns", Json::array()}, {"may_alias", false}};
  for (const c10::Argument& parameter : schema.arguments()) {
    if (is_written(parameter)) {
      answer["written"].push_back(parameter.name());
    }
  }
  for (const c10::Argument& result : schema.returns()) {
    Json same;
    for (const c10::Argument& parameter : schema.arguments()) {
      if (is_written(result) && is_written(parameter) &&
          *result.alias_info() == *parameter.alias_info()) {
        same = parameter.name();
      }
    }
    answer["may_alias"] =
        answer["may_alias"].get<bool>() || (same.is_null() && result.alias_info() != nullptr);
    answer["returns"].push_back(same);
  }
  return answer;
}

/// Runs an operator on made-up values: zeros, or else ones, or else identity matrices.
Json probe(const Json& question) {
  const c10::OperatorHandle handle = find_operator(question.at("probe").get<std::string>());
  std::vector<rt::aten::Scalar> scalars;
  for (const Json& value : question.at("scalars")) {
    scalars.push_back(
        value.is_string()
            ? rt::aten::Scalar{0, std::strtod(value.get<std::string>().c_str(), nullptr)}
            : rt::aten::Scalar{value.get<int64_t>(), 0});
  }
  std::vector<c10::IValue> leaves;
  for (int attempt = 0;; ++attempt) {
    std::vector<at::Tensor> tensors;
    for (const Json& type : question.at("tensors")) {
      at::Tensor& tensor = tensors.emplace_back(
          at::full(type.at("shape").get<std::vector<int64_t>>(), attempt > 0 ? 1 : 0,
                   type_named(type.at("dtype").get<std::string>())));
      if (attempt == 2 && tensor.dim() >= 2) {
        tensor.copy_(at::eye(tensor.size(-2), tensor.size(-1)));
      }
    }
    try {
      leaves = BoxedCall(tensors, scalars).run(handle, question.at("arguments"));
      break;
    } catch (const std::exception&) {
      if (attempt == 2) {
        throw;
      }
    }
  }
  const std::vector<c10::Argument>& returns = handle.schema().returns();
  Json answer = {
      {"results", Json::array()},
      {"is_list", returns.size() > 1 || (returns.size() == 1 &&
                                         returns[0].type()->kind() == c10::TypeKind::ListType)}};
  for (const c10::IValue& leaf : leaves) {
    answer["results"].push_back(
        leaf.isNone() ? Json()
                      : Json{{"dtype", rt::info(our_type(as_tensor(leaf).scalar_type())).name},
                             {"rank", as_tensor(leaf).dim()},
                             {"is_number", !leaf.isTensor()}});
  }
  return answer;
}

/// LibTorch's messages go on with source text and stack frames.
std::string first_lines(const std::exception& error) {
  constexpr size_t kLongest = 400;
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  const std::string text = own != nullptr ? own->what_without_backtrace() : error.what();
  const size_t start = std::min(text.find_first_not_of('\n'), text.size());
  return text.substr(start, std::min(text.find('\n', start) - start, kLongest));
}

thread_local std::string reply;

}  // namespace

std::string dtype_name(c10::ScalarType type) {
  const auto* found = std::find(std::begin(kTypes), std::end(kTypes), type);
  return found != std::end(kTypes) ? rt::kDTypes[found - kTypes].name : c10::toString(type);
}

}  // namespace symtrace::libtorch

const char* symtrace_torch_call(const symtrace::rt::aten::Request* request) {
  using namespace symtrace::libtorch;
  try {
    call(*request);
    return nullptr;
  } catch (const std::exception& error) {
    return (reply = first_lines(error)).c_str();
  } catch (...) {
    return "it threw an exception of unknown type";
  }
}

const char* symtrace_torch_ask(const char* question) {
  using namespace symtrace::libtorch;
  Json answer;
  try {
    const Json asked = Json::parse(question);
    if (asked.contains("schema")) {
      answer = describe_schema(find_operator(asked["schema"].get<std::string>()).schema());
    } else {
      answer = asked.contains("probe") ? probe(asked) : describe_script(asked);
    }
  } catch (const std::exception& error) {
    answer = {{"error", first_lines(error)}};
  }
  return (reply = answer.dump(-1, ' ', false, Json::error_handler_t::replace)).c_str();
}
