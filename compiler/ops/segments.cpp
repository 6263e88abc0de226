// Reductions over groups that the data defines: bags, segments and bins.
#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// Along the last axis: for each of `length` positions, how many of `ends` are at or before it.
Tensor segment_numbers(Tensor ends, Expr length) {
  Builder& builder = *ends.builder;
  const int last = ends.rank() - 1;
  expect_within(ends, 0, length, "offset");
  expect_within(equals(scan(ends, Combiner::Max, last), ends), 1, 1,
                "the offsets are not in order");
  const Tensor marks =
      scatter(fill(builder, 0, DType::I64, replaced(ends.shape(), last, length + 1)), 0,
              coordinates_along(last, ends), fill(builder, 1, DType::I64), Combiner::Sum);
  return scan(slice(marks, last, 0, length), Combiner::Sum, last);
}

/// Combines the rows of `values` along `axis` into `count` segments. Those numbered `count` are
/// left out.
Tensor into_segments(Tensor values, int axis, Tensor numbers, Expr count, Combiner how,
                     Expr initial) {
  const Tensor base =
      fill(*values.builder, initial, values.dtype(), replaced(values.shape(), axis, count + 1));
  return slice(scatter(base, 0, coordinates_along(axis, numbers), values, how), axis, 0, count);
}

Tensor segment_sizes(Tensor numbers, Expr count, Tensor like) {
  const Tensor ones = fill(*like.builder, 1, like.dtype(), numbers.shape());
  return padded_to_rank(into_segments(ones, numbers.rank() - 1, numbers, count, Combiner::Sum, 0),
                        like.rank());
}

/// What the Bag primitive takes after its table.
struct Bags {
  /// Moves the entries that are kept to the front.
  void keep_only(Tensor is_kept) {
    const Tensor kept = nonzero_coordinates(is_kept, is_kept.count())[0];
    bounds = gather(pad(scan(as_index(is_kept), Combiner::Sum, 0), 0, 1, 0), 0, {bounds});
    indices = gather(indices, 0, {kept});
    for (Tensor& each : weights) {
      each = gather(each, 0, {kept});
    }
  }

  Tensor sizes() const {
    const Expr count = bounds.count() - 1;
    return slice(bounds, 0, 1, count) - slice(bounds, 0, 0, count);
  }

  Tensor indices;
  Tensor bounds;
  Tensors weights;  // none or one
};

/// The other results serve the backward pass.
Argument embedding_bag(Invocation& call, bool counts_from_end) {
  enum class Mode : uint8_t { Sum, Mean, Max };
  const auto mode = static_cast<Mode>(call.integer("mode", 0));
  const Tensor table = call.tensor("weight");
  const Tensor index = checked_indices(flatten(call.tensor("indices")), table.size(0), false);
  const Tensor offsets = as_index(call.tensor("offsets"));
  call.ignore("scale_grad_by_freq sparse");
  expect_within(slice(offsets, 0, 0, min(offsets.size(0), 1)), 0, 0, "first offset");
  expect_within(offsets, 0, index.count(), "offset");
  Bags bags{index,
            call.flag("include_last_offset") ? offsets : pad(offsets, 0, 0, 1, index.count())};
  expect_within(bags.sizes() >= 0, 1, 1, "the offsets are not in order");
  if (call.has("per_sample_weights")) {
    bags.weights = {reshape(widen(call.tensor("per_sample_weights")), index.shape())};
  }
  if (call.has("padding_idx")) {
    const Expr given = call.scalar("padding_idx");
    const Expr padding = counts_from_end ? mod(given, max(table.size(0), 1)) : given;
    if (!call.builder().proves(less(padding, 0))) {
      bags.keep_only(differs(index, padding));
    }
  }
  Tensor result = call.builder().emit(prim::Bag{mode == Mode::Max ? Combiner::Max : Combiner::Sum},
                                      joined({table, bags.indices, bags.bounds}, bags.weights));
  if (mode == Mode::Mean) {
    result = result / insert_axis(convert(maximum(bags.sizes(), 1), result.dtype()), 1);
  }
  return Tensors{convert(result, table.dtype())};
}

Argument segment_reduce(Invocation& call) {
  static const std::map<std::string, std::pair<Combiner, double>> kWays = {
      {"sum", {Combiner::Sum, 0}},          {"mean", {Combiner::Sum, 0}},
      {"prod", {Combiner::Product, 1}},     {"max", {Combiner::Max, -INFINITY}},
      {"amax", {Combiner::Max, -INFINITY}}, {"min", {Combiner::Min, INFINITY}},
      {"amin", {Combiner::Min, INFINITY}}};
  const std::string way = call.text("reduce", "");
  const Tensor x = widen(call.tensor("data"));
  const int axis = call.axis("axis", x.rank(), 0);
  call.ignore("unsafe");
  const Tensor offsets =
      call.has("offsets")
          ? as_index(call.tensor("offsets"))
          : pad(scan(as_index(call.tensor("lengths")), Combiner::Sum, axis), axis, 1, 0);
  const Expr count = offsets.size(axis) - 1;
  Tensor numbers = segment_numbers(offsets, x.size(axis)) - 1;
  numbers = where(numbers < 0, count, numbers);
  const Tensor total = into_segments(x, axis, numbers, count, kWays.at(way).first,
                                     call.scalar("initial", Expr::real(kWays.at(way).second)));
  const Tensor sizes = segment_sizes(numbers, count, x);
  return convert(way == "mean" ? total / maximum(sizes, Expr(call.has("initial"))) : total,
                 call.tensor("data").dtype());
}

Argument bin_count(Invocation& call) {
  const Tensor x = as_index(call.tensor());
  expect_within(x, 0, INT64_MAX - 1, "bin");
  const Expr bins = max(item(maximum(reduce(x, Combiner::Max, {0}), -1) + 1),
                        max(call.scalar("minlength", 0), 0));
  const auto given = call.optional_tensor("weights");
  const Tensor weights =
      given ? convert(*given, given->dtype() == DType::F32 ? DType::F32 : DType::F64)
            : Operand(1).beside(x);
  call.builder().require(equal(weights.count(), x.count()));
  return into_segments(weights, 0, x, bins, Combiner::Sum, 0);
}

/// From the arguments, or else from the data; a range of one point is widened by `margin`.
Tensors histogram_range(Tensor x, const Shape& given, double margin) {
  Builder& builder = *x.builder;
  Tensors ends;
  for (const Combiner how : {Combiner::Min, Combiner::Max}) {
    const Tensor extreme =
        where(fill(builder, less(0, x.count()), DType::B8), reduce(x, how, {0}), 0);
    ends.push_back(given.empty() ? extreme : fill(builder, given.at(ends.size()), x.dtype(), {1}));
  }
  expect_within((ends[0] <= ends[1]) & ~is_infinite(ends[0]) & ~is_infinite(ends[1]), 1, 1,
                "the range of a histogram is not finite and in order");
  const Tensor widening = convert(equals(ends[0], ends[1]), x.dtype()) * margin;
  return {ends[0] - widening, ends[1] + widening};
}

Argument histogram_counts(Invocation& call) {
  const DType dtype = call.tensor().dtype();
  const Tensor x =
      convert(flatten(call.tensor()), is_float(dtype) ? compute_type(dtype) : DType::F64);
  const Expr bins = call.scalar("bins", 100);
  const Shape given = {call.scalar("min", 0), call.scalar("max", 0)};
  const Expr is_unset = call.builder().simplify(equal(given[0], given[1]));
  call.builder().require(both(less(0, bins), is_unset == 1 ? 1 : negate(is_unset)));
  const Tensors ends = histogram_range(x, is_unset == 1 ? Shape() : given, 1);
  const auto rounded = [&](Tensor value) {
    return is_half(dtype) ? widen(convert(value, dtype)) : value;
  };
  const Tensor bin =
      minimum(as_index(rounded(rounded(rounded(x - ends[0]) * bins) / rounded(ends[1] - ends[0]))),
              bins - 1);
  return convert(
      into_segments(Operand(1).beside(bin), 0, where((x >= ends[0]) & (x <= ends[1]), bin, bins),
                    bins, Combiner::Sum, 0),
      dtype);
}

Argument histogram(Invocation& call) {
  Builder& builder = call.builder();
  const Tensor x = widen(flatten(call.tensor()));
  Tensor edges;
  if (const auto* given = call["bins"].as<Tensor>()) {
    edges = widen(*given);
  } else {
    const Tensors ends =
        histogram_range(x, call.has("range") ? call.scalars("range") : Shape(), 0.5);
    edges = *invoke_all(builder, "linspace",
                        {{"start", ends[0]},
                         {"end", ends[1]},
                         {"steps", call.scalar("bins", 100) + 1},
                         {"dtype", x.dtype()}})
                 .as<Tensor>();
  }
  const Expr bins = edges.count() - 1;
  builder.require(less(0, bins));
  const Tensor inside = (x >= slice(edges, 0, 0, 1)) & (x <= slice(edges, 0, bins, 1));
  const Tensor bin = where(inside, minimum(count_before(edges, x, true), bins) - 1, bins);
  const Tensor weights =
      call.has("weight") ? reshape(widen(call.tensor("weight")), x.shape()) : Operand(1).beside(x);
  Tensor counts = into_segments(weights, 0, bin, bins, Combiner::Sum, 0);
  counts = call.flag("density") ? counts / sum(counts, {0}) / invoke("diff", edges) : counts;
  return Tensors{convert(counts, call.tensor().dtype()), convert(edges, call.tensor().dtype())};
}

}  // namespace

void add_segments(Registry& registry) {
  registry.add("embedding_bag", [](Invocation& call) { return embedding_bag(call, true); });
  registry.add("_embedding_bag _embedding_bag_forward_only",
               [](Invocation& call) { return embedding_bag(call, false); });
  registry.add("segment_reduce", segment_reduce);
  registry.add("bincount", bin_count);
  registry.add("histc", histogram_counts);
  registry.add("histogram", histogram);
}

}  // namespace symtrace
