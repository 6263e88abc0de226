#include "compiler/ops/sequence_composites.h"

#include <bit>
#include <numbers>

#include "compiler/ops/complex.h"

namespace symtrace {
namespace {

Tensors sort(const prim::Sort& sort, Tensor x) {
  const int last = x.rank() - 1;
  const Tensor order =
      x.builder->emit(prim::ArgSort{sort.descending, sort.first + sort.count}, {x});
  const Tensor positions = slice(order, last, sort.first, sort.count);
  return {take_along(x, last, positions), positions};
}

/// How often `length` must be halved to leave nothing.
Expr halvings_of(Builder& builder, Expr length) {
  if (const auto known = length.constant()) {
    return std::bit_width(static_cast<uint64_t>(*known));
  }
  const Expr halvings = builder.fresh_symbol("halvings");
  builder.emit_all(prim::Item{halvings},
                   {as_index(map(Function::LogB, {fill(builder, 2 * length + 1, DType::F64)}))});
  return halvings;
}

/// Its symbols have stems of their own, since the builder has yet to see the rest of the trace.
Tensor search(Tensor sorted, Tensor values, bool counts_equal) {
  Builder& builder = *sorted.builder;
  const Expr length = sorted.size(-1);
  const int last = sorted.rank() - 1;
  const Tensor padded = pad(sorted, last, 0, 1);
  // The same probes as PyTorch makes, so that even an unsorted sequence gives its answer.
  const auto halve = [&](const Tensors& now) -> Tensors {
    const Tensor low = now[0];
    const Tensor high = now[1];
    const Tensor middle = (low + high) / 2;
    const Tensor probe = last == 0 ? gather(padded, 0, {middle}) : take_along(padded, last, middle);
    const Tensor goes_up = (low < high) & ~(counts_equal ? probe > values : probe >= values);
    return {where(goes_up, middle + 1, low), where(goes_up, high, middle)};
  };
  const prim::For loop{builder.fresh_symbol("halving"), halvings_of(builder, length)};
  const Tensors bounds = {fill(builder, 0, DType::I64, values.shape()),
                          fill(builder, length, DType::I64, values.shape())};
  const TensorType type = bounds[0].type();
  return builder.emit_all(loop, bounds, {builder.region(loop, 0, {type, type}, halve)})[0];
}

Tensor bag(Combiner how, const Tensors& operands) {
  Builder& builder = *operands[0].builder;
  const Expr length = operands[1].count();
  const Expr bags = operands[2].count() - 1;
  const Tensor bounds = clamp(operands[2], 0, length);
  const Tensor marks = scatter(fill(builder, 0, DType::I64, {length + 1}), 0, {bounds},
                               fill(builder, 1, DType::I64), Combiner::Sum);
  // What lies before the first bound or after the last goes to one more bag, which is cut off.
  const Tensor numbers = scan(slice(marks, 0, 0, length), Combiner::Sum, 0) - 1;
  Tensor rows = widen(gather(operands[0], 0, {operands[1]}));
  rows = operands.size() == 4 ? rows * insert_axis(operands[3], 1) : rows;
  const Expr initial = Expr::real(how == Combiner::Max ? -INFINITY : 0);
  if (how == Combiner::Max) {  // only a NaN in a bag's first row stays
    rows = where(is_nan(rows) & insert_axis(slice(marks, 0, 0, length) < 1, 1), initial, rows);
  }
  const Tensor base = fill(builder, initial, rows.dtype(), {bags + 1, rows.size(1)});
  const Tensor totals = slice(scatter(base, 0, {numbers}, rows, how), 0, 0, bags);
  const Tensor is_empty = slice(bounds, 0, 1, bags) <= slice(bounds, 0, 0, bags);
  return how == Combiner::Max ? where(insert_axis(is_empty, 1), 0, totals) : totals;
}

/// The whole spectrum of a real signal, from its first half.
Tensor mirrored(Tensor half, int axis, Expr length) {
  const Tensor position = iota(*half.builder, length);
  const Parts z = parts_of({gather(half, axis, {minimum(position, length - position)})});
  return from_parts(z.real, where(padded_to_rank(position * 2 > length, z.real.rank() - axis),
                                  -z.imaginary, z.imaginary))
      .pairs;
}

Tensor fourier_along(Tensor pairs, int axis, Tensor sign) {
  Builder& builder = *pairs.builder;
  const Expr length = pairs.size(axis);
  const Tensor turn = where(sign < 0, fill(builder, Expr::real(-2 * std::numbers::pi), DType::F64),
                            2 * std::numbers::pi);
  const Tensor angle = convert(iota(builder, length), DType::F64) * turn / length;
  const Tensor roots = convert(
      from_parts(map(Function::Cos, {angle}), map(Function::Sin, {angle})).pairs, pairs.dtype());
  const int last = pairs.rank() - 2;
  return move_axis(builder.emit(prim::Fourier{}, {move_axis(pairs, axis, last), roots}), last,
                   axis);
}

Tensor spectrum(const prim::Spectrum& spectrum, const Tensors& operands) {
  Tensor x = operands[0];
  const Tensor sign = operands[1];
  const Expr length = operands[2].count();
  const int axis = spectrum.axis;
  const auto weighted = [&](Tensor signal) {
    return signal * padded_to_rank(operands[2], signal.rank() - axis);
  };
  if (spectrum.to_real) {
    return weighted(parts_of({fourier_along(mirrored(x, axis, length), axis, sign)}).real);
  }
  if (operands.size() == 4) {
    const Tensor starts = clamp(operands[3], 0, x.size(axis) - length);
    x = gather(x, axis, {iota_along(*x.builder, length, 0, 2) + starts});
  }
  if (!spectrum.from_real) {
    return fourier_along(weighted(x), axis, sign);
  }
  const Tensor pairs = as_complex(*x.builder, weighted(x), x.dtype()).pairs;
  return slice(fourier_along(pairs, axis, sign), axis, 0, floor_div(length, 2) + 1);
}

}  // namespace

Tensors decompose_sequence(const Operation& composite, const Tensors& operands) {
  if (const auto* typed = composite.as<prim::Sort>()) {
    return sort(*typed, operands[0]);
  }
  if (const auto* typed = composite.as<prim::Search>()) {
    return {search(operands[0], operands[1], typed->counts_equal)};
  }
  if (const auto* typed = composite.as<prim::Bag>()) {
    return {bag(typed->how, operands)};
  }
  if (const auto* typed = composite.as<prim::Spectrum>()) {
    return {spectrum(*typed, operands)};
  }
  return {};
}

}  // namespace symtrace
