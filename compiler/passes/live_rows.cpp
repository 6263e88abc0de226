#include "compiler/passes/live_rows.h"

#include <algorithm>
#include <cmath>

#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// A key this far below another has a weight of exactly 0, unless the scores are as far apart, and
/// then f32 holds none of their fractions. Models mask with -1e9 or less, or with -1e4, which
/// proves nothing.
constexpr double kHidingGap = 1e8;

/// The positions from `first` up to `end`. It is empty if they are in the other order.
struct Stretch {
  Tensor first;
  Tensor end;
};

/// The least stretch that covers those of `each` where `counts` holds, along `axes`.
Stretch cover(Tensor counts, const Stretch& each, const Axes& axes, Expr length) {
  return {reduce(where(counts, each.first, length), Combiner::Min, axes),
          reduce(where(counts, each.end, 0), Combiner::Max, axes)};
}

Stretch cover_flags(Tensor flags, const Axes& axes) {
  const Tensor positions = iota(*flags.builder, flags.size(-1));
  const Stretch found = cover(flags, {positions, positions + 1}, axes, flags.size(-1));
  const Shape shape = {flags.size(0), flags.rank() == 4 ? flags.size(2) : 1};
  return {reshape(found.first, shape), reshape(found.end, shape)};
}

Stretch cover_both(const Stretch& a, const Stretch& b) {
  return {minimum(a.first, b.first), maximum(a.end, b.end)};
}

/// `sights` is [sequences, queries], and the other two are [sequences, 1].
Stretch with_all_seen(const Stretch& wanted, const Stretch& sights, Expr length) {
  if (sights.first.size(1) == 1) {
    return cover_both(wanted, sights);
  }
  const Tensor positions = iota(*wanted.first.builder, length);
  const auto grow = [&](const Stretch& from) {
    const Tensor inside = (positions >= from.first) & (positions < from.end);
    return cover_both(from, cover(inside, sights, {1}, length));
  };
  // What any query sees is enough. It is too much where a padded query sees every key, as under
  // the least float, so what the wanted queries see is tried first.
  const Stretch once = grow(wanted);
  const Stretch twice = grow(once);
  const Stretch all = cover_both(
      wanted, {reduce(sights.first, Combiner::Min, {1}), reduce(sights.end, Combiner::Max, {1})});
  const Tensor is_closed = equals(once.first, twice.first) & equals(once.end, twice.end);
  return {where(is_closed, once.first, all.first), where(is_closed, once.end, all.end)};
}

}  // namespace

Tensor seen_keys(Tensor mask, Expr queries, Expr keys, bool is_causal) {
  Builder& builder = *mask.builder;
  mask = broadcast_to(widen(mask), replaced(mask.shape(), 3, keys));
  if (is_causal) {
    const Tensor visible = iota(builder, keys) <= iota_along(builder, queries, 2, 4);
    mask = mask.dtype() == DType::B8 ? mask & visible : where(visible, mask, -INFINITY);
  }
  return mask.dtype() == DType::B8
             ? mask
             : ~(mask < reduce(mask, Combiner::Max, {3}) - kHidingGap) & differs(mask, -INFINITY);
}

Tensor unpadded_keys(Tensor mask) {
  const Tensor distinct = widen(distinct_part(mask));
  return any_in_rows(mask.dtype() == DType::B8 ? distinct : ~(distinct < -kHidingGap), 3, 0);
}

Tensor any_in_rows(Tensor flags, int position, std::optional<int> sequence) {
  Axes others = significant_axes(flags.shape());
  std::erase_if(others, [&](int axis) { return axis == position || axis == sequence; });
  const Tensor found = reduce(flags, Combiner::Max, others);
  return reshape(sequence > position ? transpose(found, position, *sequence) : found,
                 {sequence ? flags.size(*sequence) : 1, flags.size(position)});
}

Packing pack_live_rows(Tensor wanted, const Tensors& seen) {
  Builder& builder = *wanted.builder;
  const Expr sequences = wanted.size(0);
  const Expr length = wanted.size(1);
  Stretch sights = cover_flags(seen.at(0), {1, 3});
  for (const Tensor more : sublist(seen, 1)) {
    sights = cover_both(sights, cover_flags(more, {1, 3}));
  }
  const Stretch live = with_all_seen(cover_flags(wanted, {1}), sights, length);
  // Each sequence keeps a row, so that there is always one to read when they are spread out again.
  const Tensor first = clamp(live.first, 0, max(length - 1, 0));
  const Tensor count = minimum(maximum(live.end, first + 1), length) - first;
  const Tensor starts =
      builder.emit(prim::Scan{Combiner::Sum, 0}, {pad(reshape(count, {sequences}), 0, 1, 0)});

  const Expr rows = builder.fresh_symbol("live_rows");
  builder.emit_all(prim::Item{rows}, {pick(starts, 0, sequences)});
  builder.require(both(less_equal(0, rows), less_equal(rows, sequences * length)));
  const Tensor offsets = iota(builder, length) - first;
  const Tensor is_kept = (offsets >= 0) & (offsets < count);
  const Tensor kept = reshape(is_kept, {sequences * length});
  const Tensor places = reshape(builder.emit(prim::TruePositions{rows}, {kept}), {1, rows});
  const Tensor owners = sequences == 1 ? fill(builder, 0, DType::I64, {1, rows}) : places / length;
  const Tensor packed_places =
      reshape(slice(starts, 0, 0, sequences), {sequences, 1}) + clamp(offsets, 0, count - 1);
  return {rows,
          starts,
          reshape(first, {sequences}),
          {owners, sequences == 1 ? places : places - owners * length},
          packed_places,
          is_kept};
}

}  // namespace symtrace
