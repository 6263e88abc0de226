#include "compiler/passes/row_axes.h"

#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// Besides an axis of the operand, an axis of a result may run with these.
constexpr int kNoAxis = -1;  // the operand is the same all along it
constexpr int kMixed = -2;   // an element depends on others along it, or on its place

std::optional<Expr> exact_quotient(Expr dividend, Expr divisor) {
  if (divisor == 0) {
    return std::nullopt;
  }
  const Division division = divide(dividend, divisor);
  return division.remainder == 0 ? std::optional(division.quotient) : std::nullopt;
}

/// A reshape keeps the distance between neighbours in row-major order.
std::optional<AxisPart> reshaped(const AxisPart& part, const Shape& from, const Shape& to) {
  const Expr stride = dense_strides(from)[part.axis] * part.inner;
  const Shape strides = dense_strides(to);
  for (const int axis : significant_axes(to)) {
    const std::optional<Expr> inner = exact_quotient(stride, strides[axis]);
    if (inner && exact_quotient(to[axis], *inner * part.extent)) {
      return AxisPart{axis, part.extent, *inner};
    }
  }
  return std::nullopt;
}

bool lies_outside(const AxisPart& outer, const AxisPart& inner) {
  return outer.axis != inner.axis
             ? outer.axis < inner.axis
             : exact_quotient(outer.inner, inner.inner * inner.extent).has_value();
}

std::optional<RowAxes> reshaped(const RowAxes& rows, const Shape& from, const Shape& to) {
  const auto position = reshaped(rows.position, from, to);
  if (!position || !rows.sequence) {
    return position ? std::optional(RowAxes{*position}) : std::nullopt;
  }
  const auto sequence = reshaped(*rows.sequence, from, to);
  return sequence && (lies_outside(*sequence, *position) || lies_outside(*position, *sequence))
             ? std::optional(RowAxes{*position, sequence})
             : std::nullopt;
}

/// The axes along which an operation works, if it leaves the others in their places.
std::optional<Axes> working_axes(const Operation& operation, int rank) {
  if (operation.is<prim::Map, prim::Convert>()) {
    return Axes();
  }
  if (operation.is<prim::ArgSort>()) {
    return Axes{rank - 1};
  }
  return std::visit(
      []<class P>(const P& typed) -> std::optional<Axes> {
        if constexpr (std::is_same_v<P, prim::Reduce> || std::is_same_v<P, prim::Normalize>) {
          return typed.axes;
        } else if constexpr (std::is_same_v<P, prim::Slice> || std::is_same_v<P, prim::Concat> ||
                             std::is_same_v<P, prim::Update> || std::is_same_v<P, prim::Scan> ||
                             std::is_same_v<P, prim::Softmax>) {
          return Axes{typed.axis};
        } else {
          return std::nullopt;
        }
      },
      operation.primitive);
}

int gathered_axis(const Trace& trace, const Operation& gather, size_t operand, int axis) {
  const int first = gather.as<prim::Gather>()->axis;
  const int end = first + trace.type(gather.operands[1]).rank();
  if (axis >= first && axis < end) {
    return operand == 0 ? kNoAxis : axis - first;
  }
  const int replaced = static_cast<int>(gather.operands.size()) - 1;
  return operand != 0 ? kNoAxis : (axis < first ? axis : axis - end + first + replaced);
}

int attended_axis(size_t operand, int axis) {
  if (axis == 1) {
    return operand == 0 || operand == 3 ? 2 : kNoAxis;
  }
  return axis == 0 ? 0 : kMixed;
}

/// The axis of an operand that runs with `axis` of the only result. Not for a reshape.
int operand_axis(const Trace& trace, const Operation& operation, size_t operand, int axis) {
  const int rank = trace.type(operation.results[0]).rank();
  if (const auto* permutation = operation.as<prim::Permute>()) {
    return permutation->order[axis];
  }
  if (operation.is<prim::Broadcast>()) {
    const Expr size = trace.type(operation.operands[0]).shape[axis];
    if (size == 1) {
      return kNoAxis;
    }
    // An equal size of another form need not have the rows' factors.
    return size == trace.type(operation.results[0]).shape[axis] ? axis : kMixed;
  }
  if (operation.is<prim::Gather>()) {
    return gathered_axis(trace, operation, operand, axis);
  }
  if (operation.is<prim::Attention>()) {
    return attended_axis(operand, axis);
  }
  if (operation.is<prim::PagedAttention>() && axis == 0) {
    return operand == 0 || (operand >= 3 && operand <= 5) ? 0 : kNoAxis;
  }
  // Columns are left alone: choosing some would keep the weights from being packed and shared.
  if (operation.is<prim::MatMul>() && axis != rank - 1) {
    return axis == rank - 2 && operand == 1 ? kNoAxis : axis;
  }
  const std::optional<Axes> working = working_axes(operation, rank);
  return working && !contains(*working, axis) ? axis : kMixed;
}

AxisPart moved(AxisPart part, int axis) {
  part.axis = axis;
  return part;
}

Tensor reshape_simply(Tensor x, const Shape& shape) {
  return emit_simplified(*x.builder, prim::Reshape{shape}, {x});
}

/// A shape in which the sequence and the position each have an axis to themselves.
struct Separated {
  Shape shape;
  int sequence = 0;
  int position = 0;
};

Separated separated(const Shape& whole, const RowAxes& rows) {
  const AxisPart& position = rows.position;
  const AxisPart sequence =
      rows.sequence.value_or(AxisPart{position.axis, 1, position.inner * position.extent});
  const bool sequence_is_outer = lies_outside(sequence, position);
  Separated result;
  for (int axis = 0; axis < std::ssize(whole); ++axis) {
    Expr rest = whole[axis];
    const auto add_unless_one = [&](Expr size) {
      if (size != 1) {
        result.shape.push_back(size);
      }
    };
    for (const bool is_sequence : {sequence_is_outer, !sequence_is_outer}) {
      const AxisPart& part = is_sequence ? sequence : position;
      if (part.axis == axis) {
        add_unless_one(divide(rest, part.inner * part.extent).quotient);
        (is_sequence ? result.sequence : result.position) = static_cast<int>(result.shape.size());
        result.shape.push_back(part.extent);
        rest = part.inner;
      }
    }
    add_unless_one(rest);
  }
  return result;
}

Tensor gather_rows(Tensor x, const Separated& axes, const Tensors& indices) {
  const int beside = axes.sequence < axes.position ? axes.position - 1 : axes.position;
  return move_axis(gather(move_axis(x, axes.sequence, beside), beside, indices), beside,
                   axes.sequence);
}

}  // namespace

RowAxes row_axes(const Shape& shape, int position, std::optional<int> sequence) {
  RowAxes rows{{position, shape[position]}};
  if (sequence && shape[*sequence] != 1) {
    rows.sequence = AxisPart{*sequence, shape[*sequence]};
  }
  return rows;
}

std::optional<OperandRows> rows_of_operands(const Trace& trace, const Operation& operation,
                                            const RowAxes& rows, bool sequences_stay_apart) {
  if (operation.results.size() != 1 || operation.operands.empty()) {
    return std::nullopt;
  }
  if (operation.is<prim::Reshape>()) {
    const auto before = reshaped(rows, trace.type(operation.results[0]).shape,
                                 trace.type(operation.operands[0]).shape);
    return before ? std::optional(OperandRows{before}) : std::nullopt;
  }
  OperandRows found(operation.operands.size());
  for (size_t index = 0; index < found.size(); ++index) {
    const int position = operand_axis(trace, operation, index, rows.position.axis);
    const int sequence =
        rows.sequence ? operand_axis(trace, operation, index, rows.sequence->axis) : position;
    if (position >= 0 && sequence >= 0) {
      found[index] = RowAxes{moved(rows.position, position)};
      if (rows.sequence) {
        found[index]->sequence = moved(*rows.sequence, sequence);
      }
    } else if (position != kNoAxis || sequence == kMixed ||
               (sequence != kNoAxis && !sequences_stay_apart)) {
      return std::nullopt;
    }
  }
  return found;
}

std::optional<RowAxes> rows_of_result(const Trace& trace, const Operation& operation,
                                      size_t operand, const RowAxes& rows) {
  if (operation.results.size() != 1) {
    return std::nullopt;
  }
  const Shape& shape = trace.type(operation.results[0]).shape;
  if (operation.is<prim::Reshape>()) {
    return reshaped(rows, trace.type(operation.operands[0]).shape, shape);
  }
  const auto follow = [&](const AxisPart& part) -> std::optional<AxisPart> {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (operand_axis(trace, operation, operand, axis) == part.axis) {
        return moved(part, axis);
      }
    }
    return std::nullopt;
  };
  const auto position = follow(rows.position);
  const auto sequence = rows.sequence ? follow(*rows.sequence) : std::nullopt;
  return position && sequence.has_value() == rows.sequence.has_value()
             ? std::optional(RowAxes{*position, sequence})
             : std::nullopt;
}

Shape RowChoice::shape(Shape whole, const RowAxes& rows) const {
  const auto resize = [&](const AxisPart& part, Expr extent) {
    whole[part.axis] = divide(whole[part.axis], part.extent).quotient * extent;
  };
  if (rows.sequence) {
    resize(*rows.sequence, indices_[1].size(0));
  }
  resize(rows.position, range_ ? range_->length : indices_[1].size(1));
  return whole;
}

Tensor RowChoice::take(Tensor x, const RowAxes& rows) const {
  const Shape whole = x.shape();
  const Tensor source = distinct_part(x);
  Shape needed = source.shape();
  bool varies = needed[rows.position.axis] != 1;
  needed[rows.position.axis] = whole[rows.position.axis];
  if (rows.sequence) {
    varies = varies || source.size(rows.sequence->axis) != 1;
    needed[rows.sequence->axis] = whole[rows.sequence->axis];
  }
  Tensor taken = source;
  if (varies) {
    const Separated apart = separated(needed, rows);
    taken = reshape_simply(broadcast_to(source, needed), apart.shape);
    taken = range_ ? emit_simplified(
                         *x.builder,
                         prim::Slice{apart.position, range_->start, range_->length, range_->step},
                         {taken})
                   : gather_rows(taken, apart, indices_);
    taken = reshape_simply(taken, shape(needed, rows));
  }
  return emit_simplified(*x.builder, prim::Broadcast{shape(whole, rows)}, {taken});
}

Tensor spread_rows(Tensor packed, Expr length, Tensor places, const Shape& shape,
                   const RowAxes& rows) {
  Separated apart = separated(shape, rows);
  apart.shape[apart.sequence] = 1;
  apart.shape[apart.position] = length;
  const Tensor zero = fill(*packed.builder, 0, DType::I64);
  return reshape_simply(gather_rows(reshape_simply(packed, apart.shape), apart, {zero, places}),
                        shape);
}

Tensor along_rows(Tensor x, const Shape& shape, const RowAxes& rows) {
  const Separated apart = separated(shape, rows);
  Shape small(apart.shape.size(), 1);
  small[apart.sequence] = x.size(0);
  small[apart.position] = x.size(1);
  const Tensor ordered = apart.sequence < apart.position ? x : transpose(x, 0, 1);
  return reshape_simply(broadcast_to(reshape(ordered, small), apart.shape), shape);
}

Tensor distinct_part(Tensor x) {
  if (const std::optional<Expr> value = filler_of(x)) {
    return fill(*x.builder, *value, x.dtype(), Shape(x.rank(), 1));
  }
  return x.from<prim::Broadcast>() != nullptr ? x.operand() : x;
}

Shape distinct_shape(const Trace& trace, Value value) {
  const Operation* producer = trace.producer(value);
  if (producer != nullptr && producer->is<prim::Fill>()) {
    return Shape(trace.type(value).shape.size(), 1);
  }
  const bool repeats = producer != nullptr && producer->is<prim::Broadcast>();
  return trace.type(repeats ? producer->operands[0] : value).shape;
}

}  // namespace symtrace
