// Sums, statistics, extremes and running totals.
#include "compiler/ops/formulas.h"
#include "compiler/trace/meta.h"

namespace symtrace {
namespace {

/// Gives a result in which `axes` have size 1.
using Reduction = std::function<Tensor(Invocation& call, Tensor x, const Axes& axes)>;

Rule reduction_rule(const Reduction& formula) {
  return [=](Invocation& call) {
    const Axes axes = reduced_axes(call, call.tensor());
    return shaped(call, formula(call, call.tensor(), axes), axes);
  };
}

/// Applies `formula` in the compute type of the result: `dtype`, else i64 for any integer.
template <class Formula>
Tensor accumulated(Invocation& call, Tensor x, Formula formula) {
  const DType dtype = call.dtype(is_float(x.dtype()) ? x.dtype() : DType::I64);
  return convert(
      formula(convert(convert(x, dtype), dtype == DType::B8 ? DType::I64 : compute_type(dtype))),
      dtype);
}

/// The axes of a reduction that is one primitive, and so can take them at run time.
class ReducedAxes {
 public:
  explicit ReducedAxes(Invocation& call) : call_(call), x_(call.tensor()) {
    const Shape given = call.has("dim") ? call.scalars("dim") : Shape();
    if (x_.rank() > 0 &&
        !std::all_of(given.begin(), given.end(), [](Expr axis) { return axis.is_static(); })) {
      symbolic_ = call.symbolic_axes("dim", x_.rank());
    } else {
      const Axes known = reduced_axes(call, x_);
      symbolic_.assign(known.begin(), known.end());
      known_ = known;
    }
  }

  Tensor apply(Tensor wide, Combiner how) const {
    if (known_) {
      return shaped(call_, reduce(wide, how, *known_), *known_);
    }
    const bool bools = wide.dtype() == DType::B8;
    return convert(call_.builder().emit(prim::ReduceAlong{how, symbolic_, call_.flag("keepdim")},
                                        {bools ? convert(wide, DType::I32) : wide}),
                   wide.dtype());
  }

  /// The size of each axis of the tensor if it is reduced, else 1.
  Shape sizes() const {
    Shape sizes = x_.shape();
    for (int axis = 0; axis < x_.rank(); ++axis) {
      sizes[axis] = select(is_among(axis, symbolic_), sizes[axis], 1);
    }
    return sizes;
  }

 private:
  Invocation& call_;
  Tensor x_;
  Shape symbolic_;
  std::optional<Axes> known_;
};

Rule total_rule(Combiner how, bool averages = false) {
  return [=](Invocation& call) {
    const ReducedAxes axes(call);
    return accumulated(call, call.tensor(), [&](Tensor wide) {
      const Tensor total = axes.apply(wide, how);
      return averages ? total / product(axes.sizes()) : total;
    });
  };
}

Rule plain_extreme_rule(Combiner how) {
  return [=](Invocation& call) {
    const ReducedAxes axes(call);
    for (const Expr size : axes.sizes()) {
      call.builder().require(less(0, size));
    }
    return convert(axes.apply(widen(call.tensor()), how), call.tensor().dtype());
  };
}

Rule running_rule(Combiner how) {
  return [=](Invocation& call) {
    const Tensor x = as_vector_if_scalar(call.tensor());
    const int axis = call.axis("dim", x.rank());
    return reshape(accumulated(call, x, [&](Tensor wide) { return scan(wide, how, axis); }),
                   call.tensor().shape());
  };
}

Tensor extreme(Tensor x, Combiner how, const Axes& axes) {
  for (const int axis : axes) {
    x.builder->require(less(0, x.size(axis)));
  }
  return convert(reduce(widen(x), how, axes), x.dtype());
}

/// The first position of the extreme, counted through all the axes.
Tensor position_of_extreme(Tensor x, Combiner how, const Axes& axes) {
  Builder& builder = *x.builder;
  const Tensor wide = widen(x);
  const Tensor is_extreme = equals(wide, extreme(wide, how, axes)) | is_nan(wide);
  Tensor position = fill(builder, 0, DType::I64);
  for (const int axis : axes) {
    position = position * x.size(axis) + iota_along(builder, x.size(axis), axis, x.rank());
  }
  // Twice as many positions fit a register in 32 bits.
  const bool is_narrow = builder.proves(less(product(permuted(x.shape(), axes)), INT32_MAX));
  const Tensor candidates =
      where(is_extreme, convert(position, is_narrow ? DType::I32 : DType::I64),
            Expr(is_narrow ? INT32_MAX : INT64_MAX));
  return convert(reduce(candidates, Combiner::Min, axes), DType::I64);
}

/// `max(x)`, `max(x, dim)` and `max(x, other)`.
Rule extreme_rule(Combiner how) {
  return [=](Invocation& call) -> Argument {
    const Tensor x = call.tensor();
    if (call.has("other")) {
      return operators().apply(how == Combiner::Max ? "maximum" : "minimum", call, {});
    }
    const Axes axes = reduced_axes(call, x);
    const Tensor values = shaped(call, extreme(x, how, axes), axes);
    if (!call.has("dim")) {
      return values;
    }
    return Tensors{values, shaped(call, position_of_extreme(x, how, axes), axes)};
  };
}

Rule truth_rule(Combiner how) {
  return [=](Invocation& call) {
    const Tensor x = call.tensor();
    // Unlike the other reductions, these take an empty list to mean no axes.
    const Axes axes = call.has("dim") ? call.axes("dim", x.rank()) : axis_range(0, x.rank());
    return convert(shaped(call, reduce(convert(x, DType::B8), how, axes), axes),
                   x.dtype() == DType::U8 ? DType::U8 : DType::B8);
  };
}

/// In f64, as in eager, where the square of no narrower number overflows or vanishes.
Rule spread_rule(bool root, bool with_mean) {
  return [=](Invocation& call) -> Argument {
    const Tensor x = convert(call.tensor(), DType::F64);
    const Axes axes = reduced_axes(call, x);
    const Expr correction = call.scalar("correction", Expr(call.flag("unbiased", true)));
    const Tensor centre = x == call.tensor() ? centre_of(x, axes) : mean(x, axes);
    const Tensor deviation = x - centre;
    const Tensor variance =
        sum(deviation * deviation, axes) / max(product(permuted(x.shape(), axes)) - correction, 0);
    const auto finish = [&](Tensor wide) {
      return shaped(call, convert(wide, call.tensor().dtype()), axes);
    };
    const Tensor spread = finish(root ? sqrt(variance) : variance);
    return with_mean ? Argument(Tensors{spread, finish(centre)}) : spread;
  };
}

Tensor norm(Invocation& call, Tensor x, const Axes& axes) {
  const double order = constant(call, "ord|p", 2);
  return accumulated(call, x, [&](Tensor wide) { return vector_norm(wide, axes, order); });
}

Tensor log_sum_exp(Invocation& /*call*/, Tensor x, const Axes& axes) {
  const DType dtype = float_type(x.dtype());
  x = widen(convert(x, dtype));
  const Tensor greatest = reduce(x, Combiner::Max, axes);
  const Tensor shift = where(is_infinite(greatest), 0, greatest);
  return convert(log(sum(exp(x - shift), axes)) + shift, dtype);
}

}  // namespace

void add_reductions(Registry& registry) {
  registry.add("sum", total_rule(Combiner::Sum));
  registry.add("prod", total_rule(Combiner::Product));
  registry.add("mean", total_rule(Combiner::Sum, true));
  for (const Combiner how : {Combiner::Max, Combiner::Min}) {
    const std::string name(name_of(how));
    registry.add(name, extreme_rule(how));
    registry.add("a" + name, plain_extreme_rule(how));
    registry.add("arg" + name, reduction_rule([=](Invocation&, Tensor x, const Axes& axes) {
                   return position_of_extreme(x, how, axes);
                 }));
  }
  registry.add("any _is_any_true", truth_rule(Combiner::Max));
  registry.add("all _is_all_true", truth_rule(Combiner::Min));
  registry.add("var", spread_rule(false, false));
  registry.add("std", spread_rule(true, false));
  registry.add("var_mean", spread_rule(false, true));
  registry.add("std_mean", spread_rule(true, true));
  registry.add("linalg_vector_norm norm", reduction_rule(norm));
  registry.add("logsumexp special_logsumexp", reduction_rule(log_sum_exp));
  registry.add("cumsum", running_rule(Combiner::Sum));
  registry.add("cumprod", running_rule(Combiner::Product));
  registry.add("logcumsumexp", running_rule(Combiner::LogSumExp));
  registry.add("aminmax", [](Invocation& call) {
    return Arguments{plain_extreme_rule(Combiner::Min)(call),
                     plain_extreme_rule(Combiner::Max)(call)};
  });
}

}  // namespace symtrace
