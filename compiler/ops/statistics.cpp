// Order statistics, reductions that skip NaN, and norms of matrices.
#include "compiler/ops/linear_algebra.h"

namespace symtrace {
namespace {

/// The lines along the argument `dim`, or the whole tensor as one line.
struct Lines {
  Lines(Invocation& call, std::optional<int64_t> default_axis) : call(call) {
    const Tensor self = call.tensor();
    const bool is_whole = !call.has("dim") && !default_axis;
    axes = is_whole || self.rank() == 0 ? axis_range(0, self.rank())
                                        : Axes{call.axis("dim", self.rank(), default_axis)};
    elements = axes.size() == 1 ? move_axis(self, axes[0], self.rank() - 1) : flatten(self);
    last = elements.rank() - 1;
    length = elements.size(last);
  }

  /// The values and the indices at some places of each line's order.
  Tensors places(Expr first, Expr count, bool descending = false) const {
    return call.builder().emit_all(prim::Sort{descending, first, count}, {elements});
  }

  /// `picked` has one element for each line, after any axes that `leading` describes.
  Tensor shaped_like_result(Tensor picked, const Shape& leading = {}) const {
    Shape shape = call.tensor().shape();
    Axes removed;
    for (const int axis : axes) {
      shape[axis] = 1;
      removed.push_back(axis + static_cast<int>(leading.size()));
    }
    return shaped(call, reshape(picked, joined(leading, shape)), removed);
  }

  Invocation& call;
  Axes axes;
  Tensor elements;
  int last;
  Expr length;
};

struct SortedLines : Lines {
  SortedLines(Invocation& call, std::optional<int64_t> default_axis) : Lines(call, default_axis) {
    const Tensors sorted = places(0, length);
    values = sorted[0];
    order = sorted[1];
    numbers = sum(as_index(~is_nan(elements)), {last});
  }

  /// The value and the index at one place of each line.
  Tensors at(Tensor place) const {
    call.builder().require(less(0, length));
    place = broadcast_to(place, numbers.shape());
    return {shaped_like_result(take_along(values, last, place)),
            shaped_like_result(take_along(order, last, place))};
  }

  Tensor order;
  Tensor values;
  Tensor numbers;  // how many are not NaN; those come first
};

Expr median_of_nothing(DType dtype) {
  return is_float(dtype) ? Expr::real(NAN) : Expr(INT64_MIN);
}

/// A line that holds NaN gives the first of those.
Argument median(Invocation& call) {
  Lines lines(call, std::nullopt);
  const DType dtype = lines.elements.dtype();
  if (!call.has("dim")) {
    const Expr padding = call.builder().simplify(1 - min(lines.length, 1));
    lines.elements = pad(lines.elements, 0, 0, padding, median_of_nothing(dtype));
    lines.length = lines.length + padding;
  }
  call.builder().require(less(0, lines.length));
  Tensors results = lines.places(floor_div(lines.length - 1, 2), 1);
  const Tensors greatest = is_float(dtype) ? lines.places(0, 1, true) : Tensors();
  for (size_t index = 0; index < results.size(); ++index) {
    results[index] = lines.shaped_like_result(
        greatest.empty() ? results[index]
                         : where(is_nan(greatest[0]), greatest[index], results[index]));
  }
  return call.has("dim") ? Argument(results) : results[0];
}

Argument median_without_nan(Invocation& call) {
  const SortedLines lines(call, std::nullopt);
  const Tensor middle = maximum(lines.numbers - 1, 0) / 2;
  if (call.has("dim")) {
    return lines.at(middle);
  }
  const Tensor padded = pad(lines.values, 0, 0, 1, median_of_nothing(lines.values.dtype()));
  return reshape(gather(padded, 0, {middle}), {});
}

Argument kth_value(Invocation& call) {
  const Lines lines(call, -1);
  const Expr rank = call.scalar("k");
  call.builder().require(both(less_equal(1, rank), less_equal(rank, lines.length)));
  const Tensors found = lines.places(rank - 1, 1);
  return Tensors{lines.shaped_like_result(found[0]), lines.shaped_like_result(found[1])};
}

/// The end of the first of the longest runs.
Argument most_frequent(Invocation& call) {
  const SortedLines lines(call, -1);
  const Tensor values = widen(lines.values);
  const Tensor place = positions_along(values, lines.last);
  const Tensor previous = gather(values, lines.last, {maximum(flatten(place) - 1, 0)});
  const Tensor run =
      place - scan(where(differs(values, previous), place, 0), Combiner::Max, lines.last);
  return lines.at(invoke("argmax", run, {{"dim", Expr(-1)}, {"keepdim", Expr(1)}}));
}

Rule quantile_rule(bool skips_nan) {
  return [=](Invocation& call) {
    const SortedLines lines(call, std::nullopt);
    const Tensor shares = as_tensor(call.builder(), call["q"], lines.values.dtype());
    call.builder().require(less(0, lines.length));
    expect_within((shares >= 0) & (shares <= 1), 1, 1, "a quantile is not between 0 and 1");
    const Tensor top = convert(maximum(lines.numbers - 1, 0), shares.dtype());
    Tensor rank = flatten(shares) * top;
    rank = skips_nan ? rank : where(lines.numbers < lines.length, lines.length - 1, rank);
    const std::string way = call.text("interpolation", "linear");
    const auto read = [&](Function rounding) {
      return take_along(lines.values, lines.last, as_index(map(rounding, {rank})));
    };
    Tensor result = read(way == "higher" ? Function::Ceil
                                         : (way == "nearest" ? Function::Rint : Function::Floor));
    if (way == "linear" || way == "midpoint") {
      const Argument weight = way == "linear" ? Argument(rank - floor(rank)) : Expr::real(0.5);
      result = invoke("lerp", result, {{"end", read(Function::Ceil)}, {"weight", weight}});
    }
    return lines.shaped_like_result(move_axis(result, lines.last, 0), shares.shape());
  };
}

/// The running extreme, and the last place at which it was met.
Rule running_extreme_rule(Combiner how) {
  return [=](Invocation& call) {
    const Tensor self = call.tensor();
    const Tensor x = widen(as_vector_if_scalar(self.dtype() == DType::B8 ? as_index(self) : self));
    const int axis = call.axis("dim", x.rank());
    const Tensor running = scan(x, how, axis);
    const Tensor place = scan(where(equals(x, running) | is_nan(x), positions_along(x, axis), 0),
                              Combiner::Max, axis);
    return Tensors{reshape(convert(running, self.dtype()), self.shape()),
                   reshape(place, self.shape())};
  };
}

Rule without_nan_rule(bool averages) {
  return [=](Invocation& call) {
    const Tensor x = call.tensor();
    const Axes axes = reduced_axes(call, x);
    const DType dtype = call.dtype(is_float(x.dtype()) ? x.dtype() : DType::I64);
    const Tensor total = sum(widen(convert(where(is_nan(x), 0, x), dtype)), axes);
    return shaped(
        call,
        convert(averages ? total / sum(convert(~is_nan(x), total.dtype()), axes) : total, dtype),
        axes);
  };
}

Argument sum_to_size(Invocation& call) {
  const Tensor x = call.tensor();
  const Shape size = call.scalars("size");
  const Shape full = joined(Shape(std::max<int64_t>(x.rank() - std::ssize(size), 0), 1), size);
  Axes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (full.at(axis) == 1) {
      axes.push_back(axis);
    } else {
      call.builder().require(equal(full[axis], x.size(axis)));
    }
  }
  if (size == x.shape()) {
    return x;
  }
  return call.builder().emit(prim::Copy{},
                             {reshape(invoke("sum", x, {{"dim", numbers(axes)}}), size)});
}

Tensor limited_in_norm(Tensor x, const Axes& axes, double order, Expr limit) {
  const Tensor norm = vector_norm(widen(x), axes, order);
  return convert(widen(x) * where(norm > limit, limit / (norm + 1e-7), 1), x.dtype());
}

/// `linalg.norm` and `linalg.matrix_norm`.
Rule any_norm_rule(bool is_always_matrix) {
  return [=](Invocation& call) {
    const DType dtype = call.dtype(call.tensor().dtype());
    const Tensor x = widen(convert(call.tensor(), dtype));
    const Axes axes = is_always_matrix && !call.has("dim") ? axis_range(x.rank() - 2, x.rank())
                                                           : reduced_axes(call, x);
    const bool is_named = call["ord"].as<std::string>() != nullptr;
    const bool is_nuclear = is_named && call.text("ord", "") == "nuc";
    const bool is_plain = !call.has("ord") || (is_named && !is_nuclear);
    const double order = is_nuclear ? 1 : (is_plain ? 2 : constant(call, "ord"));
    if (is_plain || axes.size() != 2) {
      return shaped(call, convert(vector_norm(x, axes, order), dtype), axes);
    }
    if (is_nuclear || std::abs(order) == 2) {
      return shaped(call, convert(norm_of_singular_values(x, axes, order), dtype), axes);
    }
    const int summed = std::isinf(order) ? 1 : 0;
    const Tensor extreme = vector_norm(sum(abs(x), {axes[summed]}), {axes[1 - summed]},
                                       std::copysign(INFINITY, order));
    return shaped(call, convert(extreme, dtype), axes);
  };
}

}  // namespace

void add_statistics(Registry& registry) {
  registry.add("median", median);
  registry.add("nanmedian", median_without_nan);
  registry.add("kthvalue", kth_value);
  registry.add("mode", most_frequent);
  registry.add("quantile", quantile_rule(false));
  registry.add("nanquantile", quantile_rule(true));
  registry.add("cummax", running_extreme_rule(Combiner::Max));
  registry.add("cummin", running_extreme_rule(Combiner::Min));
  registry.add("nansum", without_nan_rule(false));
  registry.add("nanmean", without_nan_rule(true));
  registry.add("count_nonzero", [](Invocation& call) {
    return invoke("sum", convert(call.tensor(), DType::B8), {{"dim", call["dim"]}});
  });
  registry.add("trace",
               [](Invocation& call) { return invoke("sum", invoke("diagonal", call.tensor())); });
  registry.add("sum_to_size", sum_to_size, Aliasing::Always);
  registry.add("linalg_norm", any_norm_rule(false));
  registry.add("linalg_matrix_norm frobenius_norm", any_norm_rule(true));
  registry.add("renorm", [](Invocation& call) {
    Axes axes = axis_range(0, call.tensor().rank());
    std::erase(axes, call.axis("dim", call.tensor().rank()));
    return limited_in_norm(call.tensor(), axes, constant(call, "p"), call.scalar("maxnorm"));
  });
  registry.add("embedding_renorm", [](Invocation& call) {
    const Tensor table = call.tensor();
    const Tensor index = checked_indices(flatten(call.tensor("indices")), table.size(0), true);
    const Tensor rows = limited_in_norm(gather(table, 0, {index}), {1}, constant(call, "norm_type"),
                                        call.scalar("max_norm"));
    return scatter(table, 0, {index}, rows, Combiner::Replace);
  });
}

}  // namespace symtrace
