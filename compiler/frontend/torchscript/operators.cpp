#include "compiler/frontend/torchscript/operators.h"

#include "compiler/frontend/whole_operator.h"
#include "compiler/ops/promotion.h"
#include "compiler/ops/registry.h"
#include "compiler/support/text.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// The file has no strides. These are what PyTorch has if the tensor's base is contiguous.
Shape presumed_strides(Tensor x) {
  if (const auto* permutation = x.from<prim::Permute>()) {
    return permuted(presumed_strides(x.operand()), permutation->order);
  }
  if (const auto* part = x.from<prim::Slice>()) {
    const Shape strides = presumed_strides(x.operand());
    return replaced(strides, part->axis, strides[part->axis] * part->step);
  }
  Shape strides = dense_strides(x.shape());
  if (x.from<prim::Broadcast>() != nullptr) {
    strides = presumed_strides(x.operand());
    for (int axis = 0; axis < x.rank(); ++axis) {
      strides[axis] = x.size(axis) == x.operand().size(axis) ? strides[axis] : 0;
    }
  } else if (x.from<prim::Reshape>() != nullptr) {
    const Shape before = presumed_strides(x.operand());
    for (const AxisGroup& group : reshape_groups(x.operand().shape(), x.shape())) {
      Expr stride = group.from.empty() ? 1 : before[group.from.back()];
      for (auto axis = group.to.rbegin(); axis != group.to.rend(); ++axis) {
        strides[*axis] = std::exchange(stride, stride * x.size(*axis));
      }
    }
  }
  return strides;
}

bool is_contiguous(Tensor x) {
  const Axes axes = significant_axes(x.shape());
  return permuted(presumed_strides(x), axes) == permuted(dense_strides(x.shape()), axes);
}

Tensor literal_tensor(Builder& builder, const Argument& data, DType dtype) {
  const auto* list = data.as<Arguments>();
  if (list == nullptr || list->empty()) {
    return list == nullptr ? as_tensor(builder, data, dtype) : fill(builder, 0, dtype, {0});
  }
  Tensors pieces;
  for (const Argument& item : *list) {
    pieces.push_back(insert_axis(literal_tensor(builder, item, dtype), 0));
  }
  return concat(pieces, 0);
}

/// What `unbind` or `split` gives, if its length is known only at run time.
std::optional<ScriptValue> list_of_parts(const std::string& name, Invocation call) {
  Builder& builder = call.builder();
  const Tensor x = call.tensor();
  const int axis = call.axis("dim", x.rank(), 0);
  const Expr extent = x.size(axis);
  const ScriptValue list = make_container(Container::Kind::List, {}, builder.depth());
  if (name == "unbind") {
    list.container->rows = move_axis(x, axis, 0);
    return extent.is_static() ? std::nullopt : std::optional(list);
  }
  if (call["split_size"].as<Number>() == nullptr) {
    return std::nullopt;
  }
  const Expr length = call.scalar("split_size");
  builder.require(either(less(0, length), equal(extent, 0)));
  const Expr count = builder.simplify(max(ceil_div(extent, max(length, 1)), 1));
  list.container->rows = x;
  list.container->cuts = {axis, minimum((iota(builder, count) + 1) * length, extent)};
  return count.is_static() ? std::nullopt : std::optional(list);
}

}  // namespace

Tensor ScriptOperators::boxed_number(Expr value, DType dtype) {
  const Tensor tensor = builder_.emit(prim::Copy{}, {fill(builder_, value, dtype)});
  if (dtype == DType::I64) {
    numbers_[tensor.value] = value;
  }
  return tensor;
}

std::optional<Expr> ScriptOperators::number_in(const ScriptValue& value) const {
  const auto* tensor = value.leaf.as<Tensor>();
  const auto found = tensor != nullptr ? numbers_.find(tensor->value) : numbers_.end();
  return found != numbers_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Expr> ScriptOperators::follow(const ScriptCall& call) const {
  const auto operand = [&](size_t index) -> std::optional<Expr> {
    const auto* number = index < call.in.size() ? call.in[index].leaf.as<Number>() : nullptr;
    if (number != nullptr) {
      return number->value.is_real() ? std::nullopt : std::optional(number->value);
    }
    return index < call.in.size() ? number_in(call.in[index]) : std::nullopt;
  };
  const std::string name =
      is_in_place(call.name) ? call.name.substr(0, call.name.size() - 1) : call.name;
  const std::optional<Expr> a = operand(0);
  const std::optional<Expr> b = operand(1);
  if (a && (name == "neg" || name == "clone")) {
    return name == "neg" ? -*a : *a;
  }
  if (!a || !b) {
    return std::nullopt;
  }
  const auto* mode = call.in.back().leaf.as<std::string>();
  if (name == "floor_divide" ||
      (name == "div" && mode != nullptr &&
       (*mode == "floor" || builder_.proves(both(less_equal(0, *a), less(0, *b)))))) {
    return floor_div(*a, *b);
  }
  if (name == "mul" || name == "remainder") {
    return name == "mul" ? *a * *b : mod(*a, *b);
  }
  if (operand(2) == Expr(1) && (name == "add" || name == "sub" || name == "rsub")) {
    return name == "add" ? *a + *b : (name == "sub" ? *a - *b : *b - *a);
  }
  return std::nullopt;
}

Invocation ScriptOperators::invocation_of(const ScriptCall& call) const {
  if (!call.node.contains("parameters")) {
    throw Unsupported("");
  }
  Invocation invocation(builder_);
  for (size_t index = 0; index < call.in.size(); ++index) {
    const Json& parameter = call.node["parameters"].at(index);
    Argument argument = call.in[index].argument();
    const auto name = parameter.at("name").get<std::string>();
    if (name.ends_with("dtype") && argument.as<Number>() != nullptr) {
      const auto code = call.in[index].scalar().constant();
      if (!code) {
        throw Unsupported("its element type is known only at run time");
      }
      argument.value = dtype_from_script(*code);
    }
    if (!parameter.contains("is_default") && name != "requires_grad") {
      invocation.add(name, argument);
    }
  }
  if (call.node.contains("unpacked")) {
    invocation.expected_results = call.node["unpacked"].get<int64_t>();
  }
  return invocation;
}

Argument ScriptOperators::emit_native(const ScriptCall& call, const std::string& name,
                                      Invocation& invocation) {
  if ((name == "tensor" || name == "as_tensor") && call.in[0].leaf.as<Tensor>() == nullptr) {
    const Arguments numbers = call.in[0].leaves();
    const DType dtype = invocation.dtype(numbers.empty() ? DType::F32 : result_type(numbers));
    return builder_.emit(prim::Copy{}, {literal_tensor(builder_, call.in[0].argument(), dtype)});
  }
  if (name == "_weight_int4pack_mm_for_cpu") {
    invocation.add("packing", request_.int4_packing.c_str());
  }
  const Tensor* self = call.in.empty() ? nullptr : call.in[0].leaf.as<Tensor>();
  if (self != nullptr) {
    invocation.strides = [x = *self] { return presumed_strides(x); };
  }
  const Argument result = operators().apply(name, invocation, [&] {
    return name == "to" || name == "type_as" || self == nullptr || is_contiguous(*self);
  });
  // Whether a tensor is channels-last already is not known.
  constexpr int kContiguous = 0;
  constexpr int kPreserved = 1;
  const auto* format = invocation["memory_format"].as<Number>();
  if (format != nullptr && format->value != kContiguous && format->value != kPreserved &&
      self != nullptr && result.as<Tensor>() != nullptr && (name == "to" || name == "contiguous") &&
      result.as<Tensor>()->dtype() == self->dtype()) {
    return builder_.emit(prim::DoubtfulCopy{1}, {*result.as<Tensor>(), *self});
  }
  return result;
}

Argument ScriptOperators::keep_whole(const ScriptCall& call, const std::string& name,
                                     const std::string& target, Invocation& invocation,
                                     const std::string& reason, bool has_rule) {
  std::vector<WholeResult> results;
  bool is_list = false;
  if (has_rule) {  // run in a region that is thrown away, for the sake of the types
    builder_.region(prim::While{}, 0, {}, [&](const Tensors&) {
      const Argument native = emit_native(call, name, invocation);
      is_list = native.as<Arguments>() != nullptr;
      for (const Argument& leaf : native.leaves()) {
        if (leaf.as<Complex>() != nullptr) {
          throw Unsupported("LibTorch cannot hand over complex tensors");
        }
        const auto* number = leaf.as<Number>();
        results.push_back(number != nullptr
                              ? WholeResult{TensorType{number->dtype(), {}}, true}
                              : WholeResult{leaf.is_none()
                                                ? std::nullopt
                                                : std::optional(leaf.as<Tensor>()->type())});
      }
      return Tensors();
    });
  } else {
    results = probe_results(invocation, target, is_list);
  }
  const Arguments values = emit_whole(invocation, target, results, reason, request_.uses_libtorch);
  return is_list ? Argument(values) : (values.empty() ? Argument() : values[0]);
}

ScriptValue ScriptOperators::apply(const ScriptCall& call,
                                   const std::shared_ptr<const Origin>& origin) {
  const std::string name = origin->target.starts_with("aten.")
                               ? call.name
                               : split(origin->target, '.')[0] + "." + call.name;
  if ((name == "unbind" || name == "split") && !call.node.contains("unpacked") &&
      !request_.keeps_all_whole && call.in.at(0).leaf.as<Tensor>() != nullptr) {
    if (const std::optional<ScriptValue> list = list_of_parts(name, invocation_of(call))) {
      return *list;
    }
  }
  Invocation invocation = invocation_of(call);
  const std::optional<Expr> number = follow(call);
  Argument result;
  const auto give_up = [&](const Error& error) {
    builder_.set_origin(origin);
    try {
      result = keep_whole(call, name, origin->target, invocation, error.what(), false);
    } catch (const Unsupported&) {
      return false;
    }
    return true;
  };
  try {
    const bool whole = call.output_kind() != "int" && name != "size" && !name.ends_with("tensor") &&
                       stays_whole(request_, origin->name, name);
    result = whole ? keep_whole(call, name, origin->target, invocation, "", true)
                   : emit_native(call, name, invocation);
  } catch (const InvalidTrace& error) {
    if (!give_up(error)) {
      throw Raised("{}: {}", origin->describe(), error.what());
    }
  } catch (const Unsupported& error) {
    if (!give_up(error)) {
      throw;
    }
  } catch (const std::out_of_range&) {
    throw Unsupported("its arguments are not in a form that is supported");
  }
  const auto* tensor = result.as<Tensor>();
  if (is_in_place(name) &&
      (tensor == nullptr || (tensor->producer() != nullptr && tensor->producer()->is_view()))) {
    forget_numbers();
  } else if (is_in_place(name)) {
    numbers_.erase(tensor->value);
  }
  if (number && tensor != nullptr && tensor->dtype() == DType::I64 && tensor->rank() == 0) {
    numbers_[tensor->value] = *number;
  }
  return from_argument(result, builder_.depth());
}

}  // namespace symtrace
