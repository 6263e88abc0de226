// Arithmetic on Python numbers, and the questions that a script asks about a tensor.
#include "compiler/frontend/torchscript/builtins.h"
#include "compiler/ops/promotion.h"
#include "compiler/ops/regions.h"
#include "compiler/ops/registry.h"
#include "compiler/support/text.h"
#include "compiler/symbolic/functions.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

constexpr std::pair<int64_t, DType> kCodes[] = {
    {0, DType::U8},  {1, DType::I8},  {2, DType::I16}, {3, DType::I32}, {4, DType::I64},
    {5, DType::F16}, {6, DType::F32}, {7, DType::F64}, {11, DType::B8}, {15, DType::BF16}};

ScriptValue as_output(const ScriptCall& call, Expr value) {
  const std::string kind = call.output_kind();
  if (kind == "bool") {
    return make_bool(truth(value));
  }
  if (kind == "int") {
    return make_int(to_integer(ExprKind::Truncate, value));
  }
  return make_int(kind == "float" ? to_real(value) : value);
}

/// What expressions cannot say is done on tensors of one element.
Expr through_tensors(const ScriptCall& call, const Shape& values) {
  const bool real = call.output_kind() == "float";
  Invocation invocation(call.builder);
  for (const Expr value : values) {
    invocation.add(invocation.count() == 0 ? "self" : "other",
                   fill(call.builder, value, real || value.is_real() ? DType::F64 : DType::I64));
  }
  return item(ScriptValue(operators().apply(call.name == "floordiv" ? "floor_divide" : call.name,
                                            invocation, {}))
                  .tensor());
}

Expr compute(const ScriptCall& call, const Shape& values) {
  static const std::map<std::string, std::string> kSpellings = {
      {"div", "truediv"}, {"remainder", "mod"}, {"__not__", "not_"},      {"Int", "pos"},
      {"Float", "pos"},   {"Bool", "pos"},      {"ScalarImplicit", "pos"}};
  if (call.name == "__range_length") {
    return max(ceil_div(values.at(1) - values[0], values.at(2)), 0);
  }
  if (call.name == "__derive_index") {
    return values.at(1) + values[0] * values.at(2);
  }
  if (call.output_kind() == "bool" && values.size() == 2 && call.name.starts_with("__")) {
    const auto logic = call.name == "__and__" ? both : (call.name == "__or__" ? either : not_equal);
    return logic(truth(values[0]), truth(values[1]));
  }
  const bool real = std::any_of(values.begin(), values.end(), std::mem_fn(&Expr::is_real));
  const ScalarFunction* function =
      find_scalar_function(kSpellings.contains(call.name) ? kSpellings.at(call.name) : call.name);
  if (function == nullptr || (real && (call.name == "floordiv" || call.name == "remainder"))) {
    return through_tensors(call, values);
  }
  return (*function)(call.name == "pow" && call.output_kind() == "float"
                         ? Shape{to_real(values[0]), values.at(1)}
                         : values);
}

/// `==` on lists of numbers, strings and devices.
Expr are_equal(const ScriptValue& a, const ScriptValue& b) {
  if (a.leaf.as<Number>() != nullptr && b.leaf.as<Number>() != nullptr) {
    return equal(a.scalar(), b.scalar());
  }
  if (!a.container || !b.container) {
    return !a.container && !b.container && is_same(a.leaf, b.leaf);
  }
  Expr same = a.contents().items.size() == b.contents().items.size();
  for (size_t index = 0; same != 0 && index < a.container->items.size(); ++index) {
    same = both(same, are_equal(a.container->items[index], b.container->items[index]));
  }
  return same;
}

/// Messages keep their wording, with each expression in its place.
ScriptValue formatted(const ScriptValues& in) {
  const auto text = [](const ScriptValue& value) {
    return join(value.leaves(), ", ", [](const Argument& leaf) -> std::string {
      if (leaf.as<Number>() != nullptr) {
        return to_string(leaf.as<Number>()->value);
      }
      return leaf.as<std::string>() != nullptr ? *leaf.as<std::string>() : "...";
    });
  };
  const bool is_exact = std::all_of(in.begin(), in.end(), [](const ScriptValue& value) {
    const auto* number = value.leaf.as<Number>();
    return number != nullptr ? number->value.constant() && !number->is_bool
                             : value.leaf.as<std::string>() != nullptr;
  });
  std::string message = text(in.at(0));
  for (size_t index = 1, at = 0;
       index < in.size() && (at = message.find("{}", at)) != std::string::npos; ++index) {
    message.replace(at, 2, text(in[index]));
  }
  return make_text(is_exact ? message : message + kRoughMark);
}

}  // namespace

DType dtype_from_script(int64_t code) {
  for (const auto& [known, dtype] : kCodes) {
    if (known == code) {
      return dtype;
    }
  }
  throw Unsupported("complex, quantised and other narrow tensors are not supported");
}

std::optional<ScriptValue> apply_to_numbers(const ScriptCall& call) {
  const ScriptValues& in = call.in;
  if (call.name == "__is__" || call.name == "__isnot__") {
    const Expr same = in[0].container || in[1].container ? Expr(in[0].container == in[1].container)
                                                         : are_equal(in[0], in[1]);
    return make_bool(call.name == "__is__" ? same : negate(same));
  }
  if (call.name == "format" || call.name == "str") {
    return formatted(in);
  }
  Arguments leaves;
  for (const ScriptValue& value : in) {
    leaves = joined(std::move(leaves), value.leaves());
  }
  if (in.empty() || call.output_kind() == "tensor" ||
      std::any_of(leaves.begin(), leaves.end(), [](const Argument& leaf) {
        return leaf.as<Tensor>() != nullptr || leaf.as<Complex>() != nullptr;
      })) {
    return std::nullopt;
  }
  if (call.name == "eq" || call.name == "ne") {
    return make_bool(call.name == "eq" ? are_equal(in[0], in[1]) : negate(are_equal(in[0], in[1])));
  }
  if (call.name == "__contains__" && in[0].container && in[0].container->keys.empty()) {
    Expr found = 0;
    for (const ScriptValue& item : in[0].contents().items) {
      found = either(found, are_equal(item, in[1]));
    }
    return make_bool(found);
  }
  if (const auto* text = in[0].leaf.as<std::string>(); text != nullptr && call.name == "len") {
    return make_int(text->size());
  }
  if (call.name == "add" && call.output_kind() == "str") {
    return make_text(*in[0].leaf.as<std::string>() + *in[1].leaf.as<std::string>());
  }
  const bool folds = call.name == "min" || call.name == "max" || call.name == "sum";
  Shape values;
  for (const ScriptValue& value : folds ? ScriptValues(leaves.begin(), leaves.end()) : in) {
    if (value.leaf.as<Number>() == nullptr) {
      return std::nullopt;
    }
    values.push_back(value.scalar());
  }
  const std::string kind = call.output_kind();
  if (kind != "int" && kind != "float" && kind != "bool" && kind != "number") {
    return std::nullopt;
  }
  const Expr value = call.name == "sum" ? (*find_scalar_function("add"))(joined({0}, values))
                                        : compute(call, values);
  // A loop that is unrolled may double an expression on every trip. This gives it a name.
  constexpr size_t kLongest = 1000;
  return as_output(call, value.length() <= kLongest
                             ? value
                             : item(fill(call.builder, value, Number{value}.dtype())));
}

std::optional<ScriptValue> answer_about_tensor(const ScriptCall& call) {
  static const std::vector<std::string> kNever = split(
      "is_cuda is_nested is_sparse is_sparse_csr is_mkldnn is_quantized is_meta is_mps is_xpu "
      "requires_grad is_grad_enabled is_autocast_enabled is_autocast_cpu_enabled "
      "has_torch_function",
      ' ');
  if (std::find(kNever.begin(), kNever.end(), call.name) != kNever.end()) {
    return make_bool(0);
  }
  if (call.name == "device" || call.name == "type") {
    return make_text("cpu");
  }
  if (call.name == "is_complex") {
    return make_bool(call.in.at(0).leaf.as<Complex>() != nullptr);
  }
  const Tensor* x = call.in.size() == 1 ? call.in[0].leaf.as<Tensor>() : nullptr;
  if (x == nullptr) {
    return std::nullopt;
  }
  if (call.name == "dtype") {
    return make_int(std::find_if(std::begin(kCodes), std::end(kCodes), [&](const auto& each) {
                      return each.second == x->dtype();
                    })->first);
  }
  if (call.name == "dim" || call.name == "len" || call.name == "layout") {
    return make_int(call.name == "dim" ? x->rank() : (call.name == "len" ? x->size(0) : 0));
  }
  if (call.name == "is_floating_point" || call.name == "is_cpu") {
    return make_bool(call.name == "is_cpu" || is_float(x->dtype()));
  }
  if (call.name == "Int" || call.name == "Float" || call.name == "Bool" ||
      call.name.ends_with("Implicit")) {
    return as_output(call, item(*x));
  }
  return std::nullopt;
}

}  // namespace symtrace
