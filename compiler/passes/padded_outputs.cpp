#include "compiler/passes/padded_outputs.h"

#include <algorithm>

namespace symtrace {
namespace {

/// Rows that do not follow row by row from others, such as an input's: the value, and its axis.
using Sources = std::set<std::pair<Value, int>>;

/// What some rows are made from, row by row.
struct Lineage {
  RowAxes rows;
  Sources sources;
  /// The masks of the self-attentions on the way, and the sources that those speak of.
  std::set<Value> masks;
  Sources masked;
  /// Whether a row may still hold parts of several sequences, as when an input stacks two texts.
  bool may_be_stacked = false;
};

class Lineages {
 public:
  Lineages(const Trace& trace, const PaddedBatches& batches) : trace_(trace), batches_(batches) {}

  /// Follows `rows` back. It has a stack of its own, since a chain can be as long as the model.
  const Lineage& of(Value value, const RowAxes& rows) {
    for (std::vector<Part> pending = {{value, rows}}; !pending.empty();) {
      const Part part = pending.back();
      const size_t before = pending.size();
      if (find(part) == nullptr) {
        for (const Part& parent : joined(parents_of(part), keys_of(part))) {
          if (find(parent) == nullptr) {
            pending.push_back(parent);
          }
        }
        if (pending.size() > before) {
          continue;
        }
        known_.emplace(part.value, combine(part));
      }
      pending.pop_back();
    }
    return *find({value, rows});
  }

 private:
  struct Part {
    Value value;
    RowAxes rows;
  };

  const Lineage* find(const Part& part) const {
    for (auto [at, end] = known_.equal_range(part.value); at != end; ++at) {
      if (at->second.rows == part.rows) {
        return &at->second;
      }
    }
    return nullptr;
  }

  /// An attention's rows are those of its queries.
  std::vector<Part> parents_of(const Part& part) const {
    const Operation* operation = trace_.producer(part.value);
    if (operation == nullptr || !batches_.depends_on_inputs(part.value)) {
      return {};
    }
    if (operation->is<prim::Attention>() && part.rows.position.axis == 1) {
      return {attended(*operation, 0)};
    }
    auto operands = rows_of_operands(trace_, *operation, part.rows, true);
    if (!operands && operation->is<prim::Broadcast>()) {  // the same for every sequence
      operands = rows_of_operands(trace_, *operation, {part.rows.position}, false);
    }
    std::vector<Part> parents;
    for (size_t index = 0; operands && index < operands->size(); ++index) {
      const std::optional<RowAxes>& rows = (*operands)[index];
      if (rows && batches_.depends_on_inputs(operation->operands[index])) {
        parents.push_back({operation->operands[index], *rows});
      }
    }
    return parents;
  }

  Part attended(const Operation& attention, size_t operand) const {
    const Value value = attention.operands[operand];
    return {value, row_axes(trace_.type(value).shape, 2, 0)};
  }

  /// The keys, if `part` is the result of an attention whose mask could mark padding.
  std::vector<Part> keys_of(const Part& part) const {
    const Operation* operation = trace_.producer(part.value);
    if (operation == nullptr || !batches_.masks_padding(*operation) ||
        batches_.rows_of(part.value)->rows != part.rows) {
      return {};
    }
    return {attended(*operation, 1)};
  }

  Lineage combine(const Part& part) const {
    Lineage lineage{part.rows};
    for (const Part& parent : parents_of(part)) {
      const Lineage& more = *find(parent);
      lineage.sources.insert(more.sources.begin(), more.sources.end());
      lineage.masks.insert(more.masks.begin(), more.masks.end());
      lineage.masked.insert(more.masked.begin(), more.masked.end());
      lineage.may_be_stacked = lineage.may_be_stacked || more.may_be_stacked;
    }
    const Operation* operation = trace_.producer(part.value);
    if (operation != nullptr && operation->is<prim::MatMul>()) {
      lineage.may_be_stacked &= !has_rows_of(part, trace_.type(part.value).shape.back());
    } else if (lineage.may_be_stacked && lineage.masks.empty() && picks_a_part(part)) {
      lineage.sources.clear();
    }
    for (const Part& keys : keys_of(part)) {
      if (!lineage.sources.empty() && find(keys)->sources == lineage.sources) {
        lineage.masks.insert(trace_.producer(part.value)->operands[3]);
        lineage.masked = lineage.sources;
      }
    }
    if (lineage.sources.empty() && batches_.depends_on_inputs(part.value) && !repeats_a_row(part)) {
      lineage.sources = {{part.value, part.rows.position.axis}};
      lineage.may_be_stacked = !has_rows_of(part, 1);
    }
    return lineage;
  }

  bool has_rows_of(const Part& part, Expr width) const {
    return trace_.type(part.value).count() ==
           part.rows.sequences() * part.rows.position.extent * width;
  }

  /// A lookup by the rows, as in an embedding, does not.
  bool picks_a_part(const Part& part) const {
    const Operation& operation = *trace_.producer(part.value);
    return operation.is<prim::Slice, prim::Gather>() &&
           parents_of(part).at(0).value == operation.operands[0];
  }

  /// What is the same at every position belongs to no sequence.
  bool repeats_a_row(const Part& part) const {
    return distinct_shape(trace_, part.value)[part.rows.position.axis] == 1;
  }

  const Trace& trace_;
  const PaddedBatches& batches_;
  std::multimap<Value, Lineage> known_;
};

/// The masks, and all that they are made from.
std::set<Value> with_ancestors(const Trace& trace, std::set<Value> values) {
  for (std::vector<Value> pending(values.begin(), values.end()); !pending.empty();) {
    const Operation* operation = trace.producer(pending.back());
    pending.pop_back();
    for (const Value operand : operation != nullptr ? operation->operands : std::vector<Value>()) {
      if (values.insert(operand).second) {
        pending.push_back(operand);
      }
    }
  }
  return values;
}

}  // namespace

std::map<Value, PaddedOutput> padded_outputs(const Trace& trace, const PaddedBatches& batches) {
  Lineages lineages(trace, batches);
  std::map<Value, PaddedOutput> outputs;
  for (const Port& output : trace.outputs) {
    const auto wish =
        output.kind == Port::Kind::Tensor ? batches.rows_of(output.tensor) : std::nullopt;
    if (!wish) {
      continue;
    }
    const Lineage& lineage = lineages.of(output.tensor, wish->rows);
    const std::set<Value> of_masks = with_ancestors(trace, lineage.masks);
    if (!lineage.masks.empty() &&
        std::all_of(lineage.sources.begin(), lineage.sources.end(), [&](const auto& source) {
          return lineage.masked.contains(source) || of_masks.contains(source.first);
        })) {
      outputs[output.tensor] = {*wish, lineage.masks};
    }
  }
  return outputs;
}

}  // namespace symtrace
