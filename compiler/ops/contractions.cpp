// `einsum`, and the products that are cases of it.
#include <cctype>
#include <numeric>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// A tensor with a label on each axis. Labels of an ellipsis are negative, counted from its end.
struct Labelled {
  Tensor tensor;
  Axes labels;

  int axis_of(int label) const {
    return static_cast<int>(std::find(labels.begin(), labels.end(), label) - labels.begin());
  }
  Expr size_of(int label) const { return tensor.size(axis_of(label)); }

  Tensor in_order(const Axes& wanted) const {
    Axes order;
    for (const int label : wanted) {
      order.push_back(axis_of(label));
    }
    return permute(tensor, order);
  }
};

Axes filtered(Axes labels, const std::function<bool(int)>& keeps) {
  std::erase_if(labels, std::not_fn(keeps));
  return labels;
}

Labelled with_diagonals_taken(Labelled x) {
  for (int axis = 0; axis < std::ssize(x.labels); ++axis) {
    const int label = x.labels[axis];
    if (const int first = x.axis_of(label); first != axis) {
      x.tensor.builder->require(equal(x.tensor.size(first), x.tensor.size(axis)));
      x.tensor = invoke("diagonal", x.tensor, {{"dim1", Expr(first)}, {"dim2", Expr(axis)}});
      x.labels.erase(x.labels.begin() + axis);
      x.labels.erase(x.labels.begin() + first);
      x.labels.push_back(label);
      return with_diagonals_taken(x);
    }
  }
  return x;
}

Labelled summed_down_to(const Labelled& x, const Axes& needed) {
  const Axes axes = filtered(axis_range(0, x.tensor.rank()),
                             [&](int axis) { return !contains(needed, x.labels[axis]); });
  return {axes.empty() ? x.tensor
                       : convert(remove_axes(sum(widen(x.tensor), axes), axes), x.tensor.dtype()),
          filtered(x.labels, [&](int label) { return contains(needed, label); })};
}

/// One batched matrix product, which keeps the labels that are `needed`.
Labelled contract(Labelled a, Labelled b, const Axes& needed) {
  Builder& builder = *a.tensor.builder;
  a = summed_down_to(a, joined(needed, b.labels));
  b = summed_down_to(b, joined(needed, a.labels));
  const Axes shared = filtered(a.labels, [&](int label) { return contains(b.labels, label); });
  for (const int label : shared) {
    const Expr size = broadcast_shapes(builder, {a.size_of(label)}, {b.size_of(label)})[0];
    for (Labelled* side : {&a, &b}) {
      side->tensor =
          broadcast_to(side->tensor, replaced(side->tensor.shape(), side->axis_of(label), size));
    }
  }
  const Axes batch = filtered(shared, [&](int label) { return contains(needed, label); });
  const Axes depth = filtered(shared, [&](int label) { return !contains(needed, label); });
  const Axes rows = filtered(a.labels, [&](int label) { return !contains(shared, label); });
  const Axes columns = filtered(b.labels, [&](int label) { return !contains(shared, label); });
  const auto sizes = [](const Labelled& x, const Axes& labels) {
    Shape shape;
    for (const int label : labels) {
      shape.push_back(x.size_of(label));
    }
    return shape;
  };
  const auto matrices = [&](const Labelled& x, const Axes& first, const Axes& second) {
    return reshape(x.in_order(joined(joined(batch, first), second)),
                   joined(sizes(x, batch), {product(sizes(x, first)), product(sizes(x, second))}));
  };
  const Tensor left = matrices(a, rows, depth);
  const Tensor right = matrices(b, depth, columns);
  const Tensor result = [&] {
    if (depth.empty()) {
      return widen(left) * widen(right);
    }
    const int last = left.rank() - 1;
    // Products of two vectors are reductions, which fuse and have all the threads.
    return rows.empty() && columns.empty() && is_float(left.dtype())
               ? sum(widen(left) * widen(transpose(right, last - 1, last)), {last})
               : builder.emit(prim::MatMul{}, {left, right});
  }();
  return {reshape(convert(result, left.dtype()),
                  joined(joined(sizes(a, batch), sizes(a, rows)), sizes(b, columns))),
          joined(joined(batch, rows), columns)};
}

/// `path` holds the pairs to contract in turn; each product goes to the end of the list.
Tensor contract_all(std::vector<Labelled> operands, const Axes& output, const Shape& path = {}) {
  std::transform(operands.begin(), operands.end(), operands.begin(), with_diagonals_taken);
  for (size_t step = 0; operands.size() > 1; step += 2) {
    const bool follows = step + 1 < path.size();
    const int64_t first = follows ? path[step].constant().value_or(-1) : 0;
    const int64_t second = follows ? path[step + 1].constant().value_or(-1) : 1;
    const Labelled a = operands.at(std::min(first, second));
    const Labelled b = operands.at(first == second ? -1 : std::max(first, second));
    operands.erase(operands.begin() + std::max(first, second));
    operands.erase(operands.begin() + std::min(first, second));
    Axes needed = output;
    for (const Labelled& other : operands) {
      needed = joined(std::move(needed), other.labels);
    }
    operands.insert(follows ? operands.end() : operands.begin(), contract(a, b, needed));
  }
  return summed_down_to(operands.at(0), output).in_order(output);
}

/// `rank_of_ellipsis` is given how many letters there are.
Axes read_labels(std::string_view text, const std::function<int(int)>& rank_of_ellipsis) {
  const auto letters = static_cast<int>(
      std::count_if(text.begin(), text.end(), [](unsigned char c) { return std::isalpha(c); }));
  Axes labels;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at).starts_with("...")) {
      labels = joined(std::move(labels), axis_range(-rank_of_ellipsis(letters), 0));
      at += 2;
    } else if (text[at] != ' ') {
      labels.push_back(static_cast<unsigned char>(text[at]));
    }
  }
  return labels;
}

Argument einsum(Invocation& call) {
  const std::string equation = call.text("equation", "");
  const size_t arrow = equation.find("->");
  const Tensors tensors = in_common_type(call.tensors("tensors"));
  std::vector<Labelled> operands;
  std::map<int, int> uses;
  for (const std::string& term : split(equation.substr(0, arrow), ',')) {
    const Tensor x = tensors.at(operands.size());
    operands.push_back({x, read_labels(term, [&](int letters) { return x.rank() - letters; })});
    if (std::ssize(operands.back().labels) != x.rank()) {
      throw InvalidTrace("'{}' does not label {} dimensions", one_line(term), x.rank());
    }
    for (const int label : operands.back().labels) {
      ++uses[label];
    }
  }
  Axes output;
  if (arrow != std::string::npos) {
    output = read_labels(equation.substr(arrow + 2),
                         [&](int) { return uses.empty() ? 0 : std::max(-uses.begin()->first, 0); });
  }
  for (const auto& [label, count] : arrow == std::string::npos ? uses : std::map<int, int>()) {
    if (label < 0 || count == 1) {
      output.push_back(label);
    }
  }
  const Tensor result =
      contract_all(operands, output, call.has("path") ? call.scalars("path") : Shape());
  const bool is_view = operands.size() == 1 && uses.size() == output.size();
  return is_view ? result : call.builder().emit(prim::Copy{}, {result});
}

Tensor tensor_dot(Tensor a, Tensor b, const Axes& of_a, const Axes& of_b) {
  Labelled left{a, axis_range(0, a.rank())};
  Labelled right{b, axis_range(a.rank(), a.rank() + b.rank())};
  for (size_t index = 0; index < of_a.size(); ++index) {
    right.labels.at(of_b.at(index)) = of_a[index];
  }
  return contract_all({left, right}, filtered(joined(left.labels, right.labels),
                                              [&](int label) { return !contains(of_a, label); }));
}

Argument bilinear(Invocation& call) {
  enum Label : uint8_t { Out, First, Second };
  const Tensor a = call.tensor("input1");
  const Axes batch = axis_range(1 - a.rank(), 0);
  const Tensor result = contract_all({{widen(a), joined(batch, {First})},
                                      {widen(call.tensor("weight")), {Out, First, Second}},
                                      {widen(call.tensor("input2")), joined(batch, {Second})}},
                                     joined(batch, {Out}));
  return convert(call.has("bias") ? result + widen(call.tensor("bias")) : result, a.dtype());
}

Argument kronecker(Invocation& call) {
  const int rank = std::max(call.tensor().rank(), call.tensor("other").rank());
  return arithmetic(call, [&](Tensor a, Tensor b) {
    Shape left;
    Shape right;
    Shape merged;
    for (int back = rank; back > 0; --back) {
      left.insert(left.end(), {back > a.rank() ? 1 : a.size(-back), 1});
      right.insert(right.end(), {1, back > b.rank() ? 1 : b.size(-back)});
      merged.push_back(left[left.size() - 2] * right.back());
    }
    return reshape(reshape(a, left) * reshape(b, right), merged);
  });
}

Rule cross_rule(bool looks_for_axis) {
  return [=](Invocation& call) {
    const Tensor self = call.tensor();
    int axis = call.axis("dim", self.rank(), -1);
    for (int each = self.rank() - 1; looks_for_axis && !call.has("dim") && each >= 0; --each) {
      axis = call.builder().trace().example(self.size(each)) == Expr(3) ? each : axis;
    }
    for (int each = 0; looks_for_axis && !call.has("dim") && each < axis; ++each) {
      call.builder().require(not_equal(self.size(each), 3));
    }
    const auto turned = [&](Tensor x, int by) {
      call.builder().require(equal(x.size(axis), 3));
      return concat({slice(x, axis, by, 3 - by), slice(x, axis, 0, by)}, axis);
    };
    return arithmetic(call, [&](Tensor a, Tensor b) {
      return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1);
    });
  };
}

Argument matrix_power(Invocation& call) {
  Tensor square = call.tensor();
  int64_t left = call.integer("n");
  if (left < 0) {
    square = invoke("linalg_inv", square);
    left = -std::max(left, -INT64_MAX);
  }
  call.builder().require(equal(square.size(-1), square.size(-2)));
  std::optional<Tensor> result;
  for (; left > 0; left /= 2, square = invoke("matmul", square, {{"other", square}})) {
    result =
        left % 2 == 0 ? result : (result ? invoke("matmul", *result, {{"other", square}}) : square);
  }
  const Tensor identity = equals(positions_along(square, square.rank() - 1),
                                 positions_along(square, square.rank() - 2));
  return result.value_or(broadcast_to(convert(identity, square.dtype()), square.shape()));
}

}  // namespace

void add_contractions(Registry& registry) {
  registry.add("einsum", einsum, Aliasing::Always);
  registry.add("bilinear", bilinear);
  registry.add("kron", kronecker);
  registry.add("cross", cross_rule(true));
  registry.add("linalg_cross", cross_rule(false));
  registry.add("matrix_power linalg_matrix_power", matrix_power);
  registry.add("tensordot", [](Invocation& call) {
    const Tensor a = call.tensor();
    const Tensor b = call.tensor("other");
    return tensor_dot(a, b, call.axes("dims_self", a.rank()), call.axes("dims_other", b.rank()));
  });
  registry.add("inner", [](Invocation& call) {
    const Tensor a = call.tensor();
    const Tensor b = call.tensor("other");
    if (a.rank() == 0 || b.rank() == 0) {
      return invoke("mul", a, {{"other", b}});
    }
    call.builder().require(equal(a.size(-1), b.size(-1)));
    return tensor_dot(a, b, {a.rank() - 1}, {b.rank() - 1});
  });
  registry.add("linalg_vecdot", [](Invocation& call) {
    const Tensor terms = widen(call.tensor("x")) * widen(call.tensor("y"));
    return convert(invoke("sum", terms, {{"dim", call.scalar("dim", -1)}}),
                   call.tensor("x").dtype());
  });
  registry.add("linalg_multi_dot chain_matmul", [](Invocation& call) {
    const Tensors factors = call.tensors("tensors|matrices");
    return std::accumulate(factors.begin() + 1, factors.end(), factors.at(0),
                           [](Tensor a, Tensor b) {
                             return invoke("matmul", a, {{"other", b}});
                           });
  });
  registry.add("linalg_vander", [](Invocation& call) {
    const Tensor given = as_vector_if_scalar(call.tensor("x"));
    const Tensor x = insert_axis(is_float(given.dtype()) ? given : as_index(given), given.rank());
    return convert(pow(widen(x), convert(iota(call.builder(), call.scalar("N", given.size(-1))),
                                         compute_type(x.dtype()))),
                   x.dtype());
  });
}

}  // namespace symtrace
