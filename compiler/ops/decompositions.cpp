// QR, eigenvalues and singular values, and the functions of a matrix that follow from them.
#include <cfloat>

#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/regions.h"

namespace symtrace {
namespace {

Expr least_side(Tensor x) {
  return min(x.size(-2), x.size(-1));
}

Tensor nothing(Invocation& call) {
  return fill(call.builder(), 0, DType::F64, {0});
}

Tensor reflected(Tensor vectors, Tensor coefficients, Tensor x, bool is_transposed = false) {
  return call_routine("reflect", {vectors, convert(coefficients, DType::F64), x},
                      {is_transposed})[0];
}

Tensors orthogonal_and_triangular(Invocation& call, const std::string& mode) {
  const Tensor a = matrix_of(call);
  const Tensors packed = call_routine("qr", {a});
  const Expr count = mode == "complete" ? a.size(-2) : least_side(a);
  return {mode == "r" ? nothing(call) : reflected(packed[0], packed[1], identity_like(a, count)),
          invoke("triu", slice(packed[0], a.rank() - 2, 0, count))};
}

Tensors multiply_by_q(Invocation& call) {
  const Tensor other = matrix_of(call, "input3");
  const bool left = call.flag("left", true);
  const Tensor result = reflected(matrix_of(call), call.tensor("input2"),
                                  left ? other : transposed(other), call.flag("transpose") == left);
  return {left ? result : transposed(result)};
}

Tensors eigen(Invocation& call, bool has_vectors) {
  const Tensor a = matrix_of(call);
  const Tensors results = call_routine(
      "symmetric_eigen", {lowercase(call.text("UPLO", "L")) == "u" ? transposed(a) : a},
      {has_vectors ? a.size(-1) : 0});
  return {results[0], has_vectors ? results[1] : nothing(call)};
}

enum class Vectors : uint8_t { None, Thin, Full };

/// U, S and Vh.
Tensors singular(Tensor a, Vectors vectors) {
  expect_within(abs(a) < INFINITY, 1, 1, "a matrix holds NaN or an infinity");
  const Expr thin = vectors == Vectors::None ? 0 : least_side(a);
  return call_routine("svd", {a},
                      vectors == Vectors::Full ? sublist(a.shape(), -2) : Shape{thin, thin});
}

Tensors singular_with(Invocation& call, bool is_full, bool has_vectors) {
  call.ignore("driver");
  const Tensors parts = singular(
      matrix_of(call), has_vectors ? (is_full ? Vectors::Full : Vectors::Thin) : Vectors::None);
  return has_vectors ? parts : Tensors{nothing(call), parts[1], nothing(call)};
}

/// `torch.svd` gives V, and zeros for the vectors that it leaves out.
Tensors older_singular(Invocation& call) {
  const bool has_vectors = call.flag("compute_uv", true);
  const Tensors parts = singular_with(call, !call.flag("some", true), has_vectors);
  const auto zeros = [&](int axis) {
    const Tensor a = call.tensor();
    return fill(call.builder(), 0, DType::F64, joined(batch_of(a), {a.size(axis), a.size(axis)}));
  };
  return has_vectors ? Tensors{parts[0], parts[1], transposed(parts[2])}
                     : Tensors{zeros(-2), parts[1], zeros(-1)};
}

/// left diag(values) right
Tensor recomposed(Tensor left, Tensor values, Tensor right) {
  return matrix_product(left * insert_axis(values, values.rank() - 1), right);
}

/// As `singular`, or for a matrix that is said to be symmetric, with signed values.
Tensors spectrum(Invocation& call, Vectors vectors) {
  if (!call.flag("hermitian")) {
    return singular(matrix_of(call), vectors);
  }
  const Tensors parts = eigen(call, vectors != Vectors::None);
  return {parts[1], parts[0], vectors == Vectors::None ? parts[1] : transposed(parts[1])};
}

/// Whether each value of a spectrum is above the tolerances.
Tensor is_significant(Invocation& call, Tensor values, std::optional<double> usual_relative = {}) {
  Builder& builder = call.builder();
  const Tensor a = call.tensor(kMatrix);
  const auto tolerance = [&](const Argument& given) {
    const Tensor each = as_tensor(builder, given, DType::F64);
    return insert_axis(each, each.rank());
  };
  const Expr epsilon = Expr::real(a.dtype() == DType::F64 ? DBL_EPSILON : FLT_EPSILON);
  const Tensor absolute = tolerance(call.has("atol|tol") ? call["atol|tol"] : Expr(0));
  const Tensor usual = tolerance(usual_relative ? Expr::real(*usual_relative)
                                                : epsilon * max(a.size(-2), a.size(-1)));
  const Tensor relative = call.has("rtol|rcond")
                              ? tolerance(call["rtol|rcond"])
                              : (call.has("tol") ? usual * 0 : where(absolute > 0, 0, usual));
  const Tensor greatest = reduce(abs(values), Combiner::Max, {values.rank() - 1});
  return abs(values) > maximum(absolute, relative * greatest);
}

Tensors pseudo_inverse(Invocation& call, std::optional<double> usual_relative) {
  const Tensors parts = spectrum(call, Vectors::Thin);
  return {recomposed(transposed(parts[2]),
                     where(is_significant(call, parts[1], usual_relative), 1 / parts[1], 0),
                     transposed(parts[0]))};
}

Tensors condition_number(Invocation& call) {
  const Tensor a = matrix_of(call);
  const Argument order = call.has("p") ? call["p"] : Expr(2);
  const double number = order.as<Number>() != nullptr ? constant(call, "p", 2) : 0;
  if (std::abs(number) == 2) {
    const Tensor values = singular(a, Vectors::None)[1];
    const Tensor greatest = reduce_last(values, Combiner::Max);
    const Tensor least = reduce_last(values, Combiner::Min);
    return {where(fill(call.builder(), equal(least_side(a), 0), DType::B8), 0,
                  number > 0 ? greatest / least : least / greatest)};
  }
  const Arguments inverse = invoke_all(call.builder(), "linalg_inv_ex", {{"A", a}}).leaves();
  const Tensor is_regular = equals(*inverse[1].as<Tensor>(), 0);
  const auto norm = [&](Tensor x) { return invoke("linalg_matrix_norm", x, {{"ord", order}}); };
  const Tensor finite = where(padded_to_rank(is_regular, a.rank()), *inverse[0].as<Tensor>(), 0);
  return {where(is_regular, norm(a) * norm(finite), INFINITY)};
}

/// Taylor's series of the exponential, to degree 19, as a polynomial in the fourth power. That
/// takes seven products.
Tensor exponential_series(Tensor a) {
  constexpr int kGroup = 4;
  constexpr int kTerms = 20;
  Tensors powers = {identity_like(a, a.size(-1)), a};
  while (std::ssize(powers) <= kGroup) {
    powers.push_back(matrix_product(powers.back(), a));
  }
  Tensor total = Operand(0).beside(a);
  for (int degree = kTerms - 1; degree >= 0; --degree) {
    total = total + powers[degree % kGroup] * (1 / std::tgamma(degree + 1));
    total = degree % kGroup == 0 && degree > 0 ? matrix_product(total, powers[kGroup]) : total;
  }
  return total;
}

/// Halves each matrix until its norm is below 1, sums Taylor's series, and squares as often.
Tensors exponential(Invocation& call) {
  Builder& builder = call.builder();
  const Tensor a = matrix_of(call);
  const int last = a.rank() - 1;
  builder.require(equal(a.size(-1), a.size(-2)));
  const Tensor norm = reduce(sum(abs(a), {last}), Combiner::Max, {last - 1});
  const Tensor halvings =
      where((norm >= 1) & (norm < INFINITY), map(Function::LogB, {norm}) + 1, 0);
  const Tensor series = exponential_series(a * map(Function::Power, {2, -halvings}));
  const Expr most =
      max(item(reduce(as_index(halvings), Combiner::Max, axis_range(0, a.rank()))), 0);
  const auto square = [&](Expr trip, const Arguments& now) {
    const Tensor x = *now[0].as<Tensor>();
    return Arguments{where(halvings > trip, matrix_product(x, x), x)};
  };
  return {*emit_for(builder, most, {series}, square)[0].as<Tensor>()};
}

}  // namespace

Tensor norm_of_singular_values(Tensor x, const Axes& axes, double order) {
  Axes others = axis_range(0, x.rank());
  std::erase_if(others, [&](int axis) { return contains(axes, axis); });
  const Tensor values =
      singular(convert(permute(x, joined(others, axes)), DType::F64), Vectors::None)[1];
  const Tensor norm =
      order < 0 ? vector_norm(values, {values.rank() - 1}, -INFINITY)
                : maximum(reduce_last(values, order == 1 ? Combiner::Sum : Combiner::Max), 0);
  return convert(reshape(norm, replaced(replaced(x.shape(), axes.at(0), 1), axes.at(1), 1)),
                 x.dtype());
}

void add_decompositions(Registry& registry) {
  const auto add = [&](std::string_view names, Tensors (*formula)(Invocation&)) {
    registry.add(names, matrix_rule(formula));
  };
  add("linalg_qr", [](Invocation& call) {
    return orthogonal_and_triangular(call, call.text("mode", "reduced"));
  });
  add("qr", [](Invocation& call) {
    return orthogonal_and_triangular(call, call.flag("some", true) ? "reduced" : "complete");
  });
  add("geqrf", [](Invocation& call) { return call_routine("qr", {matrix_of(call)}); });
  add("linalg_householder_product orgqr", [](Invocation& call) {
    const Tensor a = matrix_of(call);
    return Tensors{reflected(a, call.tensor("tau|input2"), identity_like(a, a.size(-1)))};
  });
  add("ormqr", multiply_by_q);

  add("linalg_eigh _linalg_eigh",
      [](Invocation& call) { return eigen(call, call.flag("compute_v", true)); });
  add("linalg_eigvalsh", [](Invocation& call) { return Tensors{eigen(call, false)[0]}; });
  add("linalg_matrix_sqrth", [](Invocation& call) {
    const Tensors parts = eigen(call, true);
    return Tensors{recomposed(parts[1], sqrt(maximum(parts[0], 0)), transposed(parts[1]))};
  });

  add("linalg_svd",
      [](Invocation& call) { return singular_with(call, call.flag("full_matrices", true), true); });
  add("_linalg_svd", [](Invocation& call) {
    return singular_with(call, call.flag("full_matrices"), call.flag("compute_uv", true));
  });
  add("svd", older_singular);
  add("linalg_svdvals",
      [](Invocation& call) { return Tensors{singular_with(call, false, false)[1]}; });
  add("linalg_polar", [](Invocation& call) {
    const Tensors parts = singular_with(call, false, true);
    return Tensors{matrix_product(parts[0], parts[2]),
                   recomposed(transposed(parts[2]), parts[1], parts[2])};
  });
  add("linalg_pinv", [](Invocation& call) { return pseudo_inverse(call, std::nullopt); });
  add("pinverse", [](Invocation& call) { return pseudo_inverse(call, 1e-15); });
  add("linalg_matrix_rank", [](Invocation& call) {
    const Tensor counts = as_index(is_significant(call, spectrum(call, Vectors::None)[1]));
    return Tensors{reduce_last(counts, Combiner::Sum)};
  });
  add("linalg_cond", condition_number);
  add("nuclear_norm", [](Invocation& call) {
    const Axes axes = reduced_axes(call, call.tensor());
    return Tensors{shaped(call, norm_of_singular_values(call.tensor(), axes, 1), axes)};
  });
  add("linalg_matrix_exp matrix_exp", exponential);
}

}  // namespace symtrace
