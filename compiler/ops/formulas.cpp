#include "compiler/ops/formulas.h"

namespace symtrace {

Rule float_rule(const std::function<Tensor(Tensor x, Invocation& call)>& formula) {
  return [=](Invocation& call) {
    const DType dtype = float_type(call.tensor().dtype());
    return convert(formula(as_operand(call.builder(), call.tensor(), dtype), call), dtype);
  };
}

Rule float_rule(Tensor (*formula)(Tensor x)) {
  return float_rule([=](Tensor x, Invocation& /*call*/) { return formula(x); });
}

Rule unary_rule(const std::function<Tensor(Tensor x, Invocation& call)>& formula) {
  return [=](Invocation& call) {
    return convert(formula(widen(call.tensor()), call), call.tensor().dtype());
  };
}

Rule unary_rule(Tensor (*formula)(Tensor x)) {
  return unary_rule([=](Tensor x, Invocation& /*call*/) { return formula(x); });
}

Tensor arithmetic(Invocation& call, const Binary& formula, bool to_float) {
  const Argument& a = call["self|input"];
  const Argument& b = call["other|exponent|values"];
  const DType dtype = to_float ? float_type(result_type({a, b})) : result_type({a, b});
  const Tensor left = widen(as_tensor(call.builder(), a, dtype));
  return convert(formula(left, widen(as_tensor(call.builder(), b, dtype))), dtype);
}

Rule arithmetic_rule(const Binary& formula, bool to_float) {
  return [=](Invocation& call) { return arithmetic(call, formula, to_float); };
}

Argument invoke_all(Builder& builder, std::string_view name, const NamedArguments& arguments) {
  Invocation call(builder);
  for (const auto& [parameter, argument] : arguments) {
    call.add(parameter, argument);
  }
  return operators().rule(name)(call);
}

Tensor invoke(std::string_view name, Tensor self, const NamedArguments& others) {
  return *invoke_all(*self.builder, name, joined({{"self", self}}, others))
              .leaves()
              .at(0)
              .as<Tensor>();
}

Argument numbers(const Shape& values) {
  Arguments list;
  for (const Expr value : values) {
    list.emplace_back(Number{value});
  }
  return list;
}

Tensors in_common_type(Tensors tensors) {
  DType dtype = tensors.at(0).dtype();
  for (const Tensor tensor : tensors) {
    dtype = promote(dtype, tensor.dtype());
  }
  for (Tensor& tensor : tensors) {
    tensor = convert(tensor, dtype);
  }
  return tensors;
}

Axes reduced_axes(Invocation& call, Tensor x) {
  const Axes axes = call.has("dim") ? call.axes("dim", x.rank()) : Axes();
  return axes.empty() ? axis_range(0, x.rank()) : axes;
}

Tensor shaped(Invocation& call, Tensor result, const Axes& axes) {
  return call.flag("keepdim") ? result : remove_axes(result, axes);
}

Tensor centre_of(Tensor x, const Axes& axes) {
  if (x.dtype() != DType::F64) {
    return convert(mean(convert(x, DType::F64), axes), x.dtype());
  }
  const Tensor rough = mean(x, axes);
  return where(abs(rough) < INFINITY, rough + mean(x - rough, axes), rough);
}

Tensor vector_norm(Tensor x, const Axes& axes, double order) {
  if (std::isinf(order)) {
    for (const int axis : axes) {
      x.builder->require(less(0, x.size(axis)));
    }
    return reduce(abs(x), order > 0 ? Combiner::Max : Combiner::Min, axes);
  }
  if (order == 0 || order == 1) {
    return sum(order == 0 ? convert(differs(x, 0), x.dtype()) : abs(x), axes);
  }
  return order == 2 ? sqrt(sum(x * x, axes)) : pow(sum(pow(abs(x), order), axes), 1 / order);
}

double constant(Invocation& call, std::string_view name, std::optional<Expr> fallback) {
  const auto value = call.scalar(name, fallback).number();
  if (!value) {
    throw Unsupported("its argument '{}' must be a constant", name);
  }
  return *value;
}

Tensors on_images(Tensor x, int spatial, const std::function<Tensors(Tensor image)>& formula) {
  const bool batched = x.rank() == spatial + 2;
  if (spatial < 1 || (!batched && x.rank() != spatial + 1)) {
    throw InvalidTrace("{} is not an image of {} dimensions", to_string(x.type()), spatial);
  }
  Tensors results = formula(to_channels_last(batched ? x : insert_axis(x, 0)));
  for (Tensor& result : results) {
    result = remove_axes(to_channels_first(result), batched ? Axes() : Axes{0});
  }
  return results;
}

Tensor flip(Tensor x, int axis) {
  const Expr extent = x.size(axis);
  return gather(x, axis, {(extent - 1) - iota(*x.builder, extent)});
}

Tensors coordinates_along(int axis, Tensor indices) {
  Tensors coordinates;
  for (int other = 0; other < indices.rank(); ++other) {
    coordinates.push_back(
        other == axis ? indices
                      : iota_along(*indices.builder, indices.size(other), other, indices.rank()));
  }
  return coordinates;
}

Tensor take_along(Tensor x, int axis, Tensor indices) {
  return gather(x, 0, coordinates_along(axis, indices));
}

Tensors nonzero_coordinates(Tensor x, std::optional<Expr> count) {
  Builder& builder = *x.builder;
  const Tensor mask = flatten(convert(x, DType::B8));
  if (!count) {
    count = item(sum(convert(mask, DType::I64), {0}));
    builder.require(both(less_equal(0, *count), less_equal(*count, mask.count())));
  }
  Tensor position = builder.emit(prim::TruePositions{*count}, {mask});
  Tensors coordinates(x.rank(), position);
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    coordinates[axis] = map(Function::Remainder, {position, x.size(axis)});
    coordinates[0] = position = position / x.size(axis);
  }
  return coordinates;
}

Tensor checked_indices(Tensor indices, Expr extent, bool may_be_negative) {
  if (!is_integer(indices.dtype())) {
    throw InvalidTrace("an index is {}, not an integer", name_of(indices.dtype()));
  }
  // An index that was expanded over the features is checked, and stored, once for all of them. If
  // there are none, it is not read.
  const Tensor distinct = indices.from<prim::Broadcast>() != nullptr ? indices.operand() : indices;
  Tensor read = distinct;
  for (int axis = 0; axis < indices.rank(); ++axis) {
    if (distinct.size(axis) != indices.size(axis)) {
      read = slice(read, axis, 0, indices.builder->simplify(min(indices.size(axis), 1)));
    }
  }
  expect_within(read, may_be_negative ? -extent : 0, extent - 1, "index");
  return broadcast_to(convert(distinct, DType::I64), indices.shape());
}

Windows sliding_windows(Tensor image, const std::vector<WindowAxis>& axes) {
  Builder& builder = *image.builder;
  const int spatial = static_cast<int>(axes.size());
  Windows windows{.inside = fill(builder, 1, DType::B8),
                  .kernel_axes = axis_range(1 + spatial, 1 + 2 * spatial)};
  Tensors indices;
  for (int axis = 0; axis < spatial; ++axis) {
    const WindowAxis& window = axes[axis];
    const Expr extent = image.size(axis + 1);
    Tensor position =
        iota_along(builder, window.count, axis, 2 * spatial) * window.stride +
        iota_along(builder, window.kernel, spatial + axis, 2 * spatial) * window.dilation -
        window.padding;
    windows.positions.push_back(reshape(position, joined(joined({1}, position.shape()), {1})));
    const Expr last = (window.count - 1) * window.stride + (window.kernel - 1) * window.dilation;
    if (!builder.proves(both(equal(window.padding, 0), less(last, extent)))) {
      windows.inside =
          windows.inside & (windows.positions[axis] >= 0) & (windows.positions[axis] < extent);
      position = clamp(position, 0, extent - 1);
    }
    indices.push_back(position);
  }
  windows.elements = gather(image, 1, indices);
  return windows;
}

}  // namespace symtrace
