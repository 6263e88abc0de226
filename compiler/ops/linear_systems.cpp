// Solving, inverting and determinants, by the LU and Cholesky factorisations.
#include "compiler/ops/linear_algebra.h"

namespace symtrace {
namespace {

/// Gives the two one batch.
void share_batch(Tensor& a, Tensor& b) {
  const Shape batch = broadcast_shapes(*a.builder, batch_of(a), batch_of(b));
  a = broadcast_to(a, joined(batch, sublist(a.shape(), -2)));
  b = broadcast_to(b, joined(batch, sublist(b.shape(), -2)));
}

Tensor solve_triangle(Tensor a, Tensor b, bool is_upper, bool has_unit_diagonal = false) {
  share_batch(a, b);
  return call_routine("solve_triangle", {a, b}, {is_upper, has_unit_diagonal})[0];
}

/// As LAPACK's `info`: the place of the first zero on the diagonal, counted from 1, or else 0.
Tensor first_zero_pivot(Tensor factors) {
  const Tensor diagonal = diagonal_of(factors);
  const Tensor place = convert(positions_along(diagonal, diagonal.rank() - 1) + 1, DType::I32);
  const Tensor first = reduce_last(where(equals(diagonal, 0), place, INT32_MAX), Combiner::Min);
  return where(equals(first, INT32_MAX), 0, first);
}

/// The forms that end in `_ex` give `info` back, unless they are asked to check it.
void check_info(Invocation& call, bool gives_info, Tensor info, const std::string& fault) {
  if (!gives_info || call.flag("check_errors")) {
    expect_within(equals(info, 0), 1, 1, fault);
  }
}

struct Lu {
  static Lu of(Tensor a) {
    const Tensors results = call_routine("lu", {a});
    return {results[0], results[1]};
  }

  static Lu given(Invocation& call) {
    const Tensor factors = matrix_of(call, "LU|LU_data");
    const Tensor pivots = as_index(call.tensor("pivots|LU_pivots"));
    expect_within(pivots, 1, factors.size(-2), "pivot");
    return {factors, pivots - 1};
  }

  Tensor pivots() const { return convert(swaps + 1, DType::I32); }
  /// The row of the matrix that each row of the factors' product is.
  Tensor order() const { return call_routine("order_after_swaps", {swaps}, {factors.size(-2)})[0]; }

  Tensor solve(Tensor b, bool is_transposed = false) const {
    Tensor a = factors;
    a.builder->require(both(equal(a.size(-1), a.size(-2)), equal(a.size(-1), b.size(-2))));
    share_batch(a, b);
    const auto reordered = [](Tensor x, Tensor rows) {
      return take_along(x, x.rank() - 2, broadcast_to(insert_axis(rows, rows.rank()), x.shape()));
    };
    if (!is_transposed) {
      return solve_triangle(a, solve_triangle(a, reordered(b, order()), false, true), true);
    }
    const Tensor x =
        solve_triangle(transposed(a), solve_triangle(transposed(a), b, false), true, true);
    return reordered(x, stable_order(order()));
  }

  /// X with A X = B, or else with X A = B.
  Tensor solve_on(bool left, Tensor b, bool is_transposed = false) const {
    return left ? solve(b, is_transposed) : transposed(solve(transposed(b), !is_transposed));
  }

  /// Their product is the determinant.
  Tensor signed_pivots() const {
    factors.builder->require(equal(factors.size(-1), factors.size(-2)));
    const Tensor diagonal = diagonal_of(factors);
    return where(equals(swaps, positions_along(swaps, swaps.rank() - 1)), diagonal, -diagonal);
  }

  /// The permutation, the lower factor and the upper one.
  Tensors unpacked() const {
    const int rows = factors.rank() - 2;
    const Expr count = min(factors.size(-2), factors.size(-1));
    const Tensor lower = slice(factors, rows + 1, 0, count);
    return {convert(equals(insert_axis(order(), rows), positions_along(factors, rows)), DType::F64),
            where(is_on_diagonal(lower), 1, lower_triangle(lower)),
            invoke("triu", slice(factors, rows, 0, count))};
  }

  Tensor factors;
  Tensor swaps;
};

Lu factorized(Invocation& call) {
  if (!call.flag("pivot", true)) {
    throw Unsupported("LU without pivoting is not supported");
  }
  return Lu::of(matrix_of(call));
}

Tensors inverse_of(Invocation& call, bool gives_info) {
  const Lu lu = factorized(call);
  const Tensor info = first_zero_pivot(lu.factors);
  check_info(call, gives_info, info, "a matrix is singular");
  return sublist(Tensors{lu.solve(identity_like(lu.factors, lu.factors.size(-1))), info}, 0,
                 gives_info ? 2 : 1);
}

/// The solution, the factors, the pivots and `info`.
Tensors solution_of(Invocation& call, bool gives_info) {
  Builder& builder = call.builder();
  const Lu lu = factorized(call);
  const Tensor info = first_zero_pivot(lu.factors);
  check_info(call, gives_info, info, "a matrix is singular");
  Tensor b = convert(call.tensor("B"), DType::F64);
  // Eager takes B for a batch of vectors wherever its sizes allow.
  Expr is_vector = b.rank() == 1 || b.rank() + 1 == lu.factors.rank();
  for (int axis = 0; is_vector != 0 && b.rank() > 1 && axis < b.rank(); ++axis) {
    is_vector = both(is_vector, equal(b.size(axis), lu.factors.size(axis)));
  }
  const bool has_vectors = builder.trace().example(is_vector).value_or(1) == 1;
  builder.require(has_vectors ? is_vector : negate(is_vector));
  b = lu.solve_on(call.flag("left", true), has_vectors ? insert_axis(b, b.rank()) : b);
  return {has_vectors ? remove_axes(b, {b.rank() - 1}) : b, lu.factors, lu.pivots(), info};
}

/// The sign, the logarithm of the size, the factors and the pivots.
Tensors log_determinant(Invocation& call) {
  const Lu lu = factorized(call);
  const Tensor terms = lu.signed_pivots();
  return {reduce_last(invoke("sign", terms), Combiner::Product),
          reduce_last(log(abs(terms)), Combiner::Sum), lu.factors, lu.pivots()};
}

/// The argument `name` as a lower triangle, if it is an upper one.
Tensor as_lower(Invocation& call, std::string_view name) {
  return call.flag("upper") ? transposed(matrix_of(call, name)) : matrix_of(call, name);
}

Tensors cholesky(Invocation& call, bool gives_info) {
  const Tensors results = call_routine("cholesky", {as_lower(call, kMatrix)});
  check_info(call, gives_info, results[1], "a matrix is not positive definite");
  const Tensor lower = lower_triangle(results[0]);
  return sublist(Tensors{call.flag("upper") ? transposed(lower) : lower, results[1]}, 0,
                 gives_info ? 2 : 1);
}

Tensor solve_by_cholesky(Tensor lower, Tensor b) {
  return solve_triangle(transposed(lower), solve_triangle(lower, b, false), true);
}

Tensors solve_triangular(Invocation& call) {
  const Tensor a = matrix_of(call);
  const Tensor b = matrix_of(call, "B");
  const bool is_upper = call.flag("upper");
  const bool is_unit = call.flag("unitriangular");
  return {call.flag("left", true)
              ? solve_triangle(a, b, is_upper, is_unit)
              : transposed(solve_triangle(transposed(a), transposed(b), !is_upper, is_unit))};
}

Tensors solve_triangular_with_copy(Invocation& call) {
  Tensor a = matrix_of(call, "A");
  Tensor b = matrix_of(call, "self");
  share_batch(a, b);
  const bool transposes = call.flag("transpose");
  return {solve_triangle(transposes ? transposed(a) : a, b, call.flag("upper", true) != transposes,
                         call.flag("unitriangular")),
          a};
}

Tensors unpack_lu(Invocation& call) {
  const Tensor nothing = fill(call.builder(), 0, DType::F64, {0});
  Tensors parts = Lu::given(call).unpacked();
  parts[0] = call.flag("unpack_pivots", true) ? parts[0] : nothing;
  return call.flag("unpack_data", true) ? parts : Tensors{parts[0], nothing, nothing};
}

Argument tensor_inverse(Invocation& call) {
  const Shape shape = call.tensor().shape();
  const auto cut =
      static_cast<int>(std::clamp<int64_t>(call.integer("ind", 2), 0, std::ssize(shape)));
  const Shape front = sublist(shape, 0, cut);
  const Shape back = sublist(shape, cut);
  return reshape(invoke("linalg_inv", reshape(call.tensor(), {product(front), product(back)})),
                 joined(back, front));
}

Argument tensor_solve(Invocation& call) {
  const Tensor b = call.tensor("other");
  const Axes moved = call.has("dims") ? call.axes("dims", call.tensor().rank()) : Axes();
  Axes order = axis_range(0, call.tensor().rank());
  std::erase_if(order, [&](int axis) { return contains(moved, axis); });
  const Tensor a = permute(call.tensor(), joined(order, moved));
  const Shape unknowns = sublist(a.shape(), std::min(b.rank(), a.rank()));
  return reshape(
      invoke("linalg_solve", reshape(a, {b.count(), product(unknowns)}), {{"B", flatten(b)}}),
      unknowns);
}

}  // namespace

void add_linear_systems(Registry& registry) {
  const auto add = [&](std::string_view names, Tensors (*formula)(Invocation&)) {
    registry.add(names, matrix_rule(formula));
  };
  add("linalg_inv inverse", [](Invocation& call) { return inverse_of(call, false); });
  add("linalg_inv_ex", [](Invocation& call) { return inverse_of(call, true); });
  add("linalg_solve", [](Invocation& call) { return Tensors{solution_of(call, false)[0]}; });
  add("linalg_solve_ex", [](Invocation& call) {
    return permuted(solution_of(call, true), {0, 3});
  });
  add("_linalg_solve_ex", [](Invocation& call) { return solution_of(call, true); });
  add("linalg_solve_triangular", solve_triangular);
  add("triangular_solve", solve_triangular_with_copy);
  registry.add("linalg_tensorinv", tensor_inverse);
  registry.add("linalg_tensorsolve", tensor_solve);

  add("linalg_det det", [](Invocation& call) {
    return Tensors{reduce_last(factorized(call).signed_pivots(), Combiner::Product)};
  });
  add("_linalg_det", [](Invocation& call) {
    const Lu lu = factorized(call);
    return Tensors{reduce_last(lu.signed_pivots(), Combiner::Product), lu.factors, lu.pivots()};
  });
  add("linalg_slogdet slogdet",
      [](Invocation& call) { return sublist(log_determinant(call), 0, 2); });
  add("_linalg_slogdet", log_determinant);
  add("logdet", [](Invocation& call) {
    const Tensors parts = log_determinant(call);
    return Tensors{where(parts[0] < 0, NAN, parts[1])};
  });

  add("linalg_lu", [](Invocation& call) { return factorized(call).unpacked(); });
  for (const bool gives_info : {false, true}) {
    registry.add(gives_info ? "linalg_lu_factor_ex" : "linalg_lu_factor",
                 matrix_rule([=](Invocation& call) {
                   const Lu lu = factorized(call);
                   const Tensor info = first_zero_pivot(lu.factors);
                   check_info(call, gives_info, info, "a matrix is singular");
                   return sublist(Tensors{lu.factors, lu.pivots(), info}, 0, gives_info ? 3 : 2);
                 }));
  }
  add("_lu_with_info", [](Invocation& call) {
    call.ignore("check_errors");  // as eager does
    const Lu lu = factorized(call);
    return Tensors{lu.factors, lu.pivots(), first_zero_pivot(lu.factors)};
  });
  add("lu_unpack", unpack_lu);
  add("linalg_lu_solve lu_solve", [](Invocation& call) {
    return Tensors{Lu::given(call).solve_on(call.flag("left", true), matrix_of(call, "B|self"),
                                            call.flag("adjoint"))};
  });

  add("linalg_cholesky cholesky", [](Invocation& call) { return cholesky(call, false); });
  add("linalg_cholesky_ex", [](Invocation& call) { return cholesky(call, true); });
  add("cholesky_solve", [](Invocation& call) {
    return Tensors{solve_by_cholesky(as_lower(call, "input2"), matrix_of(call))};
  });
  add("cholesky_inverse", [](Invocation& call) {
    const Tensor lower = as_lower(call, kMatrix);
    expect_within(differs(diagonal_of(lower), 0), 1, 1, "a matrix is singular");
    return Tensors{solve_by_cholesky(lower, identity_like(lower, lower.size(-1)))};
  });
  registry.add("_linalg_check_errors", [](Invocation& call) {
    call.ignore("is_matrix");
    expect_within(equals(call.tensor("info"), 0), 1, 1,
                  call.text("api_name", "") + " fails on a matrix");
    return Argument();
  });
}

}  // namespace symtrace
