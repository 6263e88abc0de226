#include "compiler/passes/padded_batches.h"

#include <algorithm>

namespace symtrace {
namespace {

using Kind = SparseUse::Kind;

bool is_whole_axis(const Shape& shape, const AxisPart& part) {
  return shape[part.axis] == part.extent;
}

}  // namespace

PaddedBatches::PaddedBatches(const Trace& trace, const Picks& is_eligible) : trace_(trace) {
  for (const Port& input : trace.inputs) {
    if (input.kind == Port::Kind::Tensor) {
      early_.insert(input.tensor);
    }
  }
  for (const auto& operation : trace.computation.operations) {
    note_sources(*operation);
    const std::vector<Value>& operands = operation->operands;
    if (operation->is<prim::Attention>() && (operands.size() == 3 || is_early(operands[3])) &&
        is_eligible(*operation)) {
      note_attention(*operation);
    } else {
      follow_rows(*operation);
    }
  }
}

void PaddedBatches::note_sources(const Operation& operation) {
  const auto all_operands_in = [&](const std::unordered_set<Value>& set) {
    return operation.regions.empty() &&
           std::all_of(operation.operands.begin(), operation.operands.end(),
                       [&](Value operand) { return set.contains(operand); });
  };
  if (all_operands_in(fixed_) && !operation.is<prim::State>()) {
    fixed_.insert(operation.results.begin(), operation.results.end());
  }
  if (!all_operands_in(early_) || operation.is<prim::External, prim::Attention>() ||
      (operation.is<prim::MatMul, prim::Convolution>() && !all_operands_in(fixed_))) {
    return;
  }
  const Shape sizes = trace_.expressions_of(operation);
  if (std::all_of(sizes.begin(), sizes.end(), [&](Expr size) {
        return size.is_static() || is_known_from_inputs(trace_, size);
      })) {
    early_.insert(operation.results.begin(), operation.results.end());
  }
}

Wish PaddedBatches::batch_of(const Shape& shape, int position) {
  const Batch batch{shape[0], shape[position]};
  const size_t number = std::find(batches_.begin(), batches_.end(), batch) - batches_.begin();
  if (number == batches_.size()) {
    batches_.push_back(batch);
  }
  return {number, row_axes(shape, position, 0)};
}

void PaddedBatches::note_attention(const Operation& attention) {
  const Shape& result = trace_.type(attention.results[0]).shape;
  const Shape& keys = trace_.type(attention.operands[1]).shape;
  if (keys[0] == 0 || keys[2] == 0 || keys[2] == 1 ||
      !is_known_from_inputs(trace_, keys[0] * keys[2])) {
    return;
  }
  if (result[1] == keys[2]) {
    self_attentions_.insert(&attention);
    rows_[attention.results[0]] = batch_of(result, 1);
  } else if (attention.operands.size() == 4 || attention.as<prim::Attention>()->causal) {
    for (const size_t operand : {1, 2}) {
      uses_[&attention].push_back({Kind::Keys, operand, batch_of(keys, 2), 3});
    }
  }
}

void PaddedBatches::follow_rows(const Operation& operation) {
  for (size_t operand = 0; operand < operation.operands.size(); ++operand) {
    const std::optional<Wish> wish = rows_of(operation.operands[operand]);
    if (!wish) {
      continue;
    }
    const std::optional<SparseUse> use = sparse_use(operation, operand, *wish);
    const auto rows = rows_of_result(trace_, operation, operand, wish->rows);
    if (use) {
      uses_[&operation].push_back(*use);
    } else if (!rows || operation.is<prim::Attention>()) {
      mixers_[wish->choice] = &operation;
    }
    if (rows) {
      rows_.try_emplace(operation.results[0], Wish{wish->choice, *rows});
    }
  }
}

std::optional<SparseUse> PaddedBatches::sparse_use(const Operation& operation, size_t operand,
                                                   const Wish& wish) const {
  const Shape& shape = trace_.type(operation.operands[operand]).shape;
  const int position = wish.rows.position.axis;
  const bool is_apart = is_whole_axis(shape, wish.rows.position);
  if (const auto* part = operation.as<prim::Slice>()) {
    const bool is_known = is_known_from_inputs(trace_, part->start) &&
                          is_known_from_inputs(trace_, part->length * part->step);
    return is_apart && part->axis == position && part->length != 0 && is_known
               ? std::optional(SparseUse{Kind::Range, operand, wish})
               : std::nullopt;
  }
  if (const auto* gather = operation.as<prim::Gather>()) {
    const auto guide = static_cast<size_t>(position - gather->axis) + 1;
    const std::vector<Value> indices = sublist(operation.operands, 1);
    return is_apart && operand == 0 && position >= gather->axis && guide <= indices.size() &&
                   std::all_of(indices.begin(), indices.end(),
                               [&](Value index) { return is_early(index); })
               ? std::optional(SparseUse{Kind::Indexed, operand, wish, guide})
               : std::nullopt;
  }
  if (operation.is<prim::MatMul>()) {
    const int last = static_cast<int>(shape.size()) - 1;
    RowAxes rows = wish.rows;
    rows.position.axis = operand == 0 ? last - 1 : last;
    return position == (operand == 0 ? last : last - 1) &&
                   (!rows.sequence || rows.sequence->axis < last - 1)
               ? guided_use({Kind::Weighted, operand, wish, 1 - operand}, operation, rows)
               : std::nullopt;
  }
  const auto* map = operation.as<prim::Map>();
  if (map != nullptr && map->function == Function::Multiply) {
    return guided_use({Kind::Weighted, operand, wish, 1 - operand}, operation, wish.rows);
  }
  if (map != nullptr && map->function == Function::Where && operand != 0) {
    return guided_use({operand == 1 ? Kind::WhereTrue : Kind::WhereFalse, operand, wish, 0},
                      operation, wish.rows);
  }
  return std::nullopt;
}

std::optional<SparseUse> PaddedBatches::guided_use(SparseUse use, const Operation& operation,
                                                   const RowAxes& guide_rows) const {
  const Value guide = operation.operands[use.guide];
  const Shape& shape = trace_.type(guide).shape;
  const Shape distinct = distinct_shape(trace_, guide);
  use.guide_position = guide_rows.position.axis;
  if (guide_rows.sequence) {
    use.guide_sequence = guide_rows.sequence->axis;
  }
  // One that also varies within a row is data, such as a rotation, and not a mask.
  const Axes varying = significant_axes(distinct);
  const bool is_mask =
      operation.is<prim::MatMul>() || std::all_of(varying.begin(), varying.end(), [&](int axis) {
        return axis == use.guide_position || axis == use.guide_sequence;
      });
  return is_mask && is_early(guide) && depends_on_inputs(guide) &&
                 contains(varying, use.guide_position) &&
                 is_whole_axis(shape, guide_rows.position) &&
                 (!guide_rows.sequence || is_whole_axis(shape, *guide_rows.sequence))
             ? std::optional(use)
             : std::nullopt;
}

std::optional<Wish> PaddedBatches::rows_of(Value value) const {
  const auto found = rows_.find(value);
  return found != rows_.end() ? std::optional(found->second) : std::nullopt;
}

bool PaddedBatches::can_be_ragged(const Operation& attention, const Wish& wish) const {
  return self_attentions_.contains(&attention) && rows_.at(attention.results[0]) == wish;
}

bool PaddedBatches::masks_padding(const Operation& operation) const {
  return self_attentions_.contains(&operation) && operation.operands.size() == 4 &&
         depends_on_inputs(operation.operands[3]);
}

std::span<const SparseUse> PaddedBatches::sparse_uses(const Operation& operation) const {
  const auto found = uses_.find(&operation);
  return found != uses_.end() ? found->second : std::span<const SparseUse>();
}

const Operation* PaddedBatches::last_mixer(size_t batch) const {
  return mixers_.contains(batch) ? mixers_.at(batch) : nullptr;
}

}  // namespace symtrace
