// Making, moving and converting complex tensors.
#include "compiler/ops/complex.h"

#include "compiler/ops/bits.h"

namespace symtrace {
namespace {

Parts argument_parts(Invocation& call) {
  return parts_of(call.get<Complex>("self|input"));
}

/// Runs the real rule on both parts at once, by hiding their axis as vmap does. So a view stays
/// one.
Rule partwise_rule(const std::string& name, const std::string& operands) {
  return [=](Invocation& call) {
    constexpr int kLevel = 1000;  // inside any that the program has
    Builder& builder = call.builder();
    const std::vector<std::string> names = split(operands, ' ');
    Arguments given;
    for (const std::string& each : names) {
      given = joined(std::move(given), call[each].leaves());
    }
    if (call.has("value") && call.scalar("value").number() != 0) {
      throw Unsupported("on complex tensors, the value must be 0");
    }
    const DType dtype = part_type(given);
    const std::function<Argument(const Argument&, bool)> cross = [&](const Argument& value,
                                                                     bool enters) -> Argument {
      if (const auto* list = value.as<Arguments>()) {
        Arguments items;
        for (const Argument& item : *list) {
          items.push_back(cross(item, enters));
        }
        return items;
      }
      if (enters) {
        const Tensor pairs = as_complex(builder, value, dtype).pairs;
        return builder.emit(prim::EnterBatch{pairs.rank() - 1, kLevel}, {pairs});
      }
      const auto* tensor = value.as<Tensor>();
      return tensor != nullptr
                 ? Complex{builder.emit(prim::LeaveBatch{tensor->rank(), kLevel, 2}, {*tensor})}
                 : value;
    };
    Invocation inner = call;
    inner.for_each([&](const std::string& parameter, Argument& argument) {
      if (std::find(names.begin(), names.end(), parameter) != names.end()) {
        argument = cross(argument, true);
      } else if (const auto* type = argument.as<ComplexType>()) {
        argument = type->part;
      } else if (parameter == "other" && argument.as<Complex>() != nullptr) {
        argument = parts_of(*argument.as<Complex>()).real;  // it only lends its shape
      }
    });
    const Argument result = cross(operators().rule(name)(inner), false);
    inner.insist_all_read();
    call.for_each([&](const std::string& parameter, Argument&) { call.ignore(parameter); });
    return result;
  };
}

/// Runs the real rule on the pairs as they lie. That suits an operator that a last axis does not
/// disturb, once `dim` counts from the front; the result has `added_axes` more than the operands.
Rule pairwise_rule(const std::string& name, const std::string& operands, int added_axes) {
  return [=](Invocation& call) -> Argument {
    const std::vector<std::string> names = split(operands, ' ');
    Arguments given;
    for (const std::string& each : names) {
      given = joined(std::move(given), call[each].leaves());
    }
    const DType dtype = part_type(given);
    const auto pairs_of = [&](const Argument& value) {
      return as_complex(call.builder(), value, dtype).pairs;
    };
    const int rank = pairs_of(given.at(0)).rank() - 1 + added_axes;
    if (rank == 0 || (call.has("values") && pairs_of(call["values"]).count() == 2)) {
      return partwise_rule(name, operands)(call);  // the real rules treat a scalar apart
    }
    Invocation inner = call;
    inner.for_each([&](const std::string& parameter, Argument& argument) {
      const bool is_operand = std::ranges::find(names, parameter) != names.end();
      if (parameter == "dim") {
        argument = Expr(call.axis("dim", rank));
      } else if (const auto* type = argument.as<ComplexType>()) {
        argument = type->part;
      } else if (auto* list = std::get_if<Arguments>(&argument.value);
                 list != nullptr && is_operand) {
        std::transform(list->begin(), list->end(), list->begin(), pairs_of);
      } else if (is_operand) {
        argument = pairs_of(argument);
      }
    });
    const Argument result = operators().rule(name)(inner);
    inner.insist_all_read();
    call.for_each([&](const std::string& parameter, Argument&) { call.ignore(parameter); });
    return Complex{*result.as<Tensor>()};
  };
}

/// With another shape, or as another type.
Argument view(Invocation& call) {
  if (!call.has("dtype")) {
    return partwise_rule("view", "self")(call);
  }
  const auto* complex = call["self"].as<Complex>();
  Tensor x = complex != nullptr ? complex->pairs : call.tensor();
  if (complex != nullptr && x.rank() > 1) {
    x = reshape(x, joined(sublist(x.shape(), 0, -2), {2 * x.size(-2)}));
  }
  const auto* type = call["dtype"].as<ComplexType>();
  x = view_as_type(x, type != nullptr ? type->part : call.get<DType>("dtype"));
  if (type == nullptr) {
    return x;
  }
  call.builder().require(equal(mod(x.size(-1), 2), 0));
  return Complex{reshape(x, joined(sublist(x.shape(), 0, -1), {floor_div(x.size(-1), 2), 2}))};
}

Argument converted(Invocation& call) {
  const Argument& self = call["self"];
  const Argument& wanted = call["dtype|other"];
  call.ignore("copy");
  if (const auto* real = wanted.as<Tensor>(); real != nullptr || wanted.as<DType>() != nullptr) {
    const DType dtype = real != nullptr ? real->dtype() : *wanted.as<DType>();
    const Parts z = argument_parts(call);
    return dtype == DType::B8 ? differs(z.real, 0) | differs(z.imaginary, 0)
                              : convert(z.real, dtype);
  }
  const auto* type = wanted.as<ComplexType>();
  const Complex result =
      as_complex(call.builder(), self,
                 type != nullptr ? type->part : part_type({wanted.is_none() ? self : wanted}));
  return call.flag("copy") ? Complex{call.builder().emit(prim::Copy{}, {result.pairs})} : result;
}

Rule filled_rule(int value) {
  return [=](Invocation& call) -> Argument {
    const auto* like = call["self"].as<Complex>();
    const Shape shape = call.has("size") ? call.scalars("size")
                                         : (like != nullptr ? sublist(like->pairs.shape(), 0, -1)
                                                            : call.tensor().shape());
    if (const auto* real = call["dtype"].as<DType>()) {
      return fill(call.builder(), value, *real, shape);
    }
    const DType dtype =
        call.has("dtype") ? call.get<ComplexType>("dtype").part : part_type({call["self"]});
    return as_complex(call.builder(), fill(call.builder(), value, dtype, shape), dtype);
  };
}

Argument filled_with(Invocation& call) {
  const Argument& value = call["fill_value|s|value"];
  const auto* like = call["self"].as<Complex>();
  const DType dtype = call.has("dtype") ? call.get<ComplexType>("dtype").part
                                        : (like != nullptr ? like->pairs.dtype() : DType::F32);
  Shape shape = call.has("size") ? call.scalars("size") : Shape();
  if (!call.has("size") && call.has("self")) {
    shape = like != nullptr ? sublist(like->pairs.shape(), 0, -1) : call.tensor().shape();
  }
  return Complex{broadcast_to(as_complex(call.builder(), value, dtype).pairs, joined(shape, {2}))};
}

}  // namespace

DType part_type(const Arguments& arguments) {
  Arguments reals;
  for (const Argument& argument : arguments) {
    reals.push_back(argument.as<Complex>() != nullptr ? parts_of(*argument.as<Complex>()).real
                                                      : argument);
  }
  return compute_type(float_type(result_type(reals)));
}

Complex as_complex(Builder& builder, const Argument& value, DType dtype) {
  if (const auto* complex = value.as<Complex>()) {
    return {convert(complex->pairs, dtype)};
  }
  return from_parts(as_tensor(builder, value, dtype), fill(builder, 0, dtype));
}

void add_complex(Registry& registry) {
  registry.add("complex", [](Invocation& call) {
    return from_parts(call.tensor("real"), call.tensor("imag"));
  });
  registry.add("polar", [](Invocation& call) {
    return joined_parts(from_polar(call.tensor("abs"), call.tensor("angle")));
  });
  registry.add(
      "view_as_complex",
      [](Invocation& call) {
        const Tensor x = call.tensor();
        call.builder().require(equal(x.size(-1), 2));
        return Complex{x};
      },
      Aliasing::Always);

  const auto add_partwise = [&](std::string_view names, const std::string& operands) {
    for (const std::string& name : split(names, ' ')) {
      registry.add_complex(name, partwise_rule(name, operands), registry.aliasing(name));
    }
  };
  add_partwise(
      "alias detach lift_fresh lift_fresh_copy resolve_conj resolve_neg contiguous clone "
      "_unsafe_view reshape flatten "
      "unflatten squeeze unsqueeze expand permute transpose t mT movedim slice select narrow split "
      "split_with_sizes chunk "
      "unbind unfold diagonal flip roll repeat pad constant_pad_nd index index_select gather neg "
      "sum mean "
      "fft_fftshift fft_ifftshift sym_size size sym_numel numel view_as reshape_as expand_as "
      "broadcast_to swapaxes swapdims moveaxis numpy_T ravel tile repeat_interleave tril triu "
      "trace "
      "diag diag_embed masked_fill masked_select take_along_dim diff",
      "self");
  add_partwise("add sub rsub where", "self other");
  add_partwise("copy slice_scatter select_scatter", "self src");
  add_partwise("cat concat concatenate", "tensors");
  registry.add_complex("stack", pairwise_rule("stack", "tensors", 1));
  registry.add_complex("cumsum", pairwise_rule("cumsum", "self", 0));
  registry.add_complex("index_put", pairwise_rule("index_put", "self values", 0));
  registry.add_complex("view", view, Aliasing::Always);
  add_partwise("embedding", "weight");
  registry.add_complex(
      "view_as_real", [](Invocation& call) { return call.get<Complex>("self").pairs; },
      Aliasing::Always);
  registry.add_complex(
      "real", [](Invocation& call) { return argument_parts(call).real; }, Aliasing::Always);
  registry.add_complex(
      "imag", [](Invocation& call) { return argument_parts(call).imaginary; }, Aliasing::Always);
  const auto conjugate = [](Invocation& call) {
    return from_parts(argument_parts(call).real, -argument_parts(call).imaginary);
  };
  registry.add_complex("conj_physical _conj_physical", conjugate);
  registry.add_complex(
      "conj _conj",
      [=](Invocation& call) {
        return Complex{call.builder().emit(
            prim::DoubtfulCopy{1}, {conjugate(call).pairs, call.get<Complex>("self").pairs})};
      },
      Aliasing::Always);
  registry.add_complex(
      "mH adjoint matrix_H",
      [=](Invocation& call) {
        const Tensor pairs = conjugate(call).pairs;
        const int rank = pairs.rank();
        return Complex{call.builder().emit(prim::DoubtfulCopy{1},
                                           {rank < 3 ? pairs : transpose(pairs, rank - 3, rank - 2),
                                            call.get<Complex>("self").pairs})};
      },
      Aliasing::Always);
  registry.add_complex("full full_like new_full scalar_tensor fill", filled_with);
  registry.add_complex("eye", [](Invocation& call) {
    const DType dtype = call.get<ComplexType>("dtype").part;
    return as_complex(call.builder(),
                      invoke_all(call.builder(), "eye", {{"n", call["n"]}, {"m", call["m"]}}),
                      dtype);
  });
  registry.add_complex("to type_as", converted, Aliasing::IfLayoutAllows);
  registry.add_complex("_to_copy", converted);
  registry.add_complex("zeros zeros_like new_zeros empty empty_like new_empty", filled_rule(0));
  registry.add_complex("ones ones_like new_ones", filled_rule(1));
  registry.add_complex("_assert_tensor_metadata", [](Invocation& call) {
    call.ignore("a size stride dtype");  // the cross-check of each node has compared them
    return Argument();
  });
}

}  // namespace symtrace
