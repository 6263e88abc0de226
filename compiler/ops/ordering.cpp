// Sorting, and what is built on it.
#include "compiler/ops/formulas.h"
#include "compiler/ops/regions.h"

namespace symtrace {
namespace {

/// The first `count` values in order along `dim`, and where they came from.
Tensors sorted(Invocation& call, bool descending, std::optional<Expr> count = {}) {
  const Tensor x = as_vector_if_scalar(call.tensor());
  const int axis = call.axis("dim", x.rank(), -1);
  const int last = x.rank() - 1;
  call.ignore("stable sorted");  // it always is
  Tensors results = call.builder().emit_all(prim::Sort{descending, 0, count.value_or(x.size(axis))},
                                            {move_axis(x, axis, last)});
  for (Tensor& result : results) {
    result =
        remove_axes(move_axis(result, last, axis), call.tensor().rank() == 0 ? Axes{0} : Axes());
  }
  return results;
}

/// The elements of a vector in order, and where they came from.
Tensors in_order(Tensor vector) {
  return vector.builder->emit_all(prim::Sort{false, 0, vector.count()}, {vector});
}

/// The order of the rows of a matrix, as in a dictionary: a stable sort by each column from the
/// last.
Tensor order_of_rows(Tensor rows) {
  const Expr width = rows.size(1);
  const auto refine = [&](Expr trip, const Arguments& now) -> Arguments {
    const Tensor order = *now[0].as<Tensor>();
    return {gather(order, 0, {stable_order(gather(pick(rows, 1, width - 1 - trip), 0, {order}))})};
  };
  return *emit_for(*rows.builder, width, {iota(*rows.builder, rows.size(0))}, refine)[0]
              .as<Tensor>();
}

/// The rows of a matrix in order, and where they came from.
Tensors rows_in_order(Tensor rows) {
  if (rows.size(1) == 1) {
    const Tensors sorted = in_order(flatten(rows));
    return {reshape(sorted[0], rows.shape()), sorted[1]};
  }
  const Tensor order = order_of_rows(rows);
  return {gather(rows, 0, {order}), order};
}

/// Whether each row differs from the one before it.
Tensor starts_run(Tensor rows) {
  const Expr first = min(rows.size(0), 1);
  const Expr others = rows.size(0) - first;
  const Tensor changes =
      differs(widen(slice(rows, 0, first, others)), widen(slice(rows, 0, 0, others)));
  return pad(flatten(reduce(changes, Combiner::Max, {1})), 0, first, 0, 1);
}

Rule unique_rule(bool sorts, size_t results) {
  return [=](Invocation& call) {
    Builder& builder = call.builder();
    const bool is_flat = !call.has("dim");
    const int axis = is_flat ? 0 : call.axis("dim", call.tensor().rank());
    const Tensor x = is_flat ? flatten(call.tensor()) : move_axis(call.tensor(), axis, 0);
    const Expr length = x.size(0);
    call.ignore("sorted");
    const Tensor rows = reshape(x, {length, product(sublist(x.shape(), 1))});
    const Tensor position = iota(builder, length);
    const Tensors sorted = sorts ? rows_in_order(rows) : Tensors{rows, position};
    const Tensor order = sorted[1];
    const Tensor is_first = starts_run(sorted[0]);
    const Tensor starts = nonzero_coordinates(is_first)[0];
    const Tensor inverse = scatter(
        position, 0, {order}, scan(as_index(is_first), Combiner::Sum, 0) - 1, Combiner::Replace);
    const Tensor ends = slice(pad(starts, 0, 0, 1, length), 0, 1, starts.count());
    const Tensor nothing = fill(builder, 0, DType::I64, {0});
    const bool counts = call.flag("return_counts") || !is_flat;
    const bool inverts = call.flag("return_inverse") || !is_flat;
    Tensors all = {
        move_axis(gather(reshape(sorted[0], x.shape()), 0, {starts}), 0, axis),
        inverts ? reshape(inverse, is_flat ? call.tensor().shape() : inverse.shape()) : nothing,
        counts ? ends - starts : nothing};
    all.resize(results);
    return all;
  };
}

Argument search_sorted(Invocation& call) {
  const Argument& wanted = call["self"];
  Tensor sorted = call.tensor("sorted_sequence|boundaries");
  if (const auto sorter = call.optional_tensor("sorter")) {
    sorted =
        take_along(sorted, sorted.rank() - 1, checked_indices(*sorter, sorted.size(-1), false));
  }
  const DType dtype = result_type({sorted, wanted});
  const bool from_right = call.flag("right") | (call.text("side", "left") == "right");
  return convert(count_before(widen(convert(sorted, dtype)),
                              widen(as_tensor(call.builder(), wanted, dtype)), from_right),
                 call.flag("out_int32") ? DType::I32 : DType::I64);
}

/// Looks each element up among the sorted tests, of which there is at least one.
Tensor is_among_many(Tensor x, Tensor tests) {
  const Tensor sorted = in_order(tests)[0];
  // A search would pass over all that lies before a NaN.
  const Tensor probes = is_float(x.dtype()) ? where(is_nan(sorted), INFINITY, sorted) : sorted;
  return equals(gather(sorted, 0, {count_before(probes, x, false)}), x);
}

Argument is_in(Invocation& call) {
  const DType dtype = result_type({call["elements|element"], call["test_elements|test_element"]});
  const Tensor x = widen(as_tensor(call.builder(), call["elements|element"], dtype));
  const Tensor tests =
      flatten(widen(as_tensor(call.builder(), call["test_elements|test_element"], dtype)));
  call.ignore("assume_unique");
  constexpr double kMostToCompare = 64;
  const bool are_many = dtype != DType::B8 && call.builder().proves(less(0, tests.count())) &&
                        call.builder().trace().estimate(tests.count()) > kMostToCompare;
  const Tensor found =
      are_many
          ? is_among_many(x, tests)
          : remove_axes(reduce(equals(insert_axis(x, x.rank()), tests), Combiner::Max, {x.rank()}),
                        {x.rank()});
  return call.flag("invert") ? ~found : found;
}

}  // namespace

Tensor count_before(Tensor sorted, Tensor values, bool counts_equal) {
  if (const int last = sorted.rank() - 1; last > 0) {
    values = broadcast_to(values, replaced(sorted.shape(), last, values.size(-1)));
  }
  if (sorted.dtype() == DType::B8) {
    sorted = convert(sorted, DType::U8);
    values = convert(values, DType::U8);
  }
  return sorted.builder->emit(prim::Search{counts_equal}, {sorted, values});
}

void add_ordering(Registry& registry) {
  registry.add("sort", [](Invocation& call) { return sorted(call, call.flag("descending")); });
  registry.add("argsort",
               [](Invocation& call) { return sorted(call, call.flag("descending"))[1]; });
  registry.add("topk", [](Invocation& call) {
    return sorted(call, call.flag("largest", true), call.scalar("k"));
  });
  registry.add("msort", [](Invocation& call) {
    return invoke("sort", call.tensor(), {{"dim", Expr(0)}});
  });
  registry.add("_unique", unique_rule(true, 2));
  registry.add("_unique2 unique_dim", unique_rule(true, 3));
  registry.add("unique_consecutive unique_dim_consecutive", unique_rule(false, 3));
  registry.add("searchsorted bucketize", search_sorted);
  registry.add("isin", is_in);
}

}  // namespace symtrace
