// Sizes, strides and values as scalars, and what a program asserts of them.
#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

Argument assert_metadata(Invocation& call) {
  const Tensor x = call.tensor("a");
  call.ignore("stride");
  if (call.dtype(x.dtype()) != x.dtype()) {
    throw InvalidTrace("it expects {} and gets {}", name_of(call.dtype(x.dtype())),
                       name_of(x.dtype()));
  }
  int axis = 0;
  for (const Expr size : call.has("size") ? call.scalars("size") : Shape()) {
    call.builder().require(equal(x.size(axis++), size));
  }
  return {};
}

/// Only the layout that the model was saved with can be known.
Tensor dense_tensor(Invocation& call) {
  if (!call.owns_dense_memory()) {
    throw Unsupported("it depends on the layout of a tensor that is not contiguous");
  }
  return call.tensor();
}

Argument as_strided(Invocation& call, bool scatters) {
  Builder& builder = call.builder();
  const Tensor x = dense_tensor(call);
  const Shape shape = call.scalars("size");
  const Shape strides = call.scalars("stride");
  Expr last = call.scalar("storage_offset", 0);
  Tensor position = fill(builder, last, DType::I64);
  builder.require(less_equal(0, last));
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    builder.require(less_equal(0, strides.at(axis)));
    position = position + iota_along(builder, shape[axis], axis, static_cast<int>(shape.size())) *
                              strides[axis];
    last = last + (shape[axis] - 1) * strides[axis];
  }
  builder.require(either(equal(product(shape), 0), less(last, x.count())));
  if (scatters) {
    return reshape(scatter(flatten(x), 0, {position}, call.tensor("src"), Combiner::Replace),
                   x.shape());
  }
  return builder.emit(prim::GatherView{0}, {flatten(x), position});
}

Rule range_rule(std::optional<Expr> default_least) {
  return [=](Invocation& call) {
    const Expr value = call.scalar("size");
    call.builder().require(less_equal(call.scalar("min", default_least.value_or(value)), value));
    call.builder().require(less_equal(value, call.scalar("max", value)));
    return Argument();
  };
}

}  // namespace

void add_assertions(Registry& registry) {
  registry.add("sym_size size", [](Invocation& call) {
    const Tensor x = call.tensor();
    return call.has("dim") ? Argument(x.size(call.axis("dim", x.rank()))) : numbers(x.shape());
  });
  registry.add("sym_storage_offset", [](Invocation& call) { return dense_tensor(call), Expr(0); });
  registry.add("sym_stride", [](Invocation& call) {
    const Tensor x = dense_tensor(call);
    return dense_strides(x.shape()).at(call.axis("dim", x.rank()));
  });
  registry.add(
      "as_strided", [](Invocation& call) { return as_strided(call, false); }, Aliasing::Always);
  registry.add("as_strided_scatter", [](Invocation& call) { return as_strided(call, true); });
  registry.add("sym_numel numel", [](Invocation& call) { return call.tensor().count(); });
  registry.add("item _local_scalar_dense", [](Invocation& call) { return item(call.tensor()); });
  registry.add("is_nonzero",
               [](Invocation& call) { return item(convert(call.tensor(), DType::B8)); });
  registry.add("promote_types", [](Invocation& call) {
    return promote(call.get<DType>("type1"), call.get<DType>("type2"));
  });
  registry.add("_assert_tensor_metadata", assert_metadata);
  registry.add("_assert_scalar", [](Invocation& call) {
    call.ignore("assert_msg");  // it restates the condition, in the exporter's own symbols
    call.builder().require(call.scalar("self"), "an assertion in the exported program");
    return Argument();
  });
  registry.add("_assert_async", [](Invocation& call) {
    expect_within(convert(call.tensor(), DType::B8), 1, 1,
                  call.text("assert_msg", "an assertion failed"));
    return Argument();
  });
  registry.add("sym_constrain_range", range_rule(std::nullopt));
  registry.add("sym_constrain_range_for_size", range_rule(0));
}

}  // namespace symtrace
