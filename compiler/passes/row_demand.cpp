#include "compiler/passes/row_demand.h"

#include <algorithm>

#include "compiler/passes/passes.h"

namespace symtrace {

RowDemand::RowDemand(const Trace& trace, const DemandRules& rules) {
  for (const Writeback& writeback : trace.writebacks) {
    want(writeback.value, std::nullopt);
  }
  for (const Port& output : trace.outputs) {
    if (output.kind == Port::Kind::Tensor) {
      const auto found = rules.outputs.find(output.tensor);
      want(output.tensor,
           found != rules.outputs.end() ? std::optional(found->second) : std::nullopt);
    }
  }
  walk(trace, trace.computation, rules);
  for (auto& [choice, operations] : by_choice_) {
    std::reverse(operations.begin(), operations.end());
  }
}

void RowDemand::want(Value value, const std::optional<Wish>& wish) {
  const auto [at, is_first] = wishes_.try_emplace(value, wish);
  if (!is_first && at->second != wish) {
    at->second.reset();
  }
}

void RowDemand::walk(const Trace& trace, const Region& region, const DemandRules& rules) {
  for (const Value result : region.results) {
    want(result, std::nullopt);
  }
  for (auto at = region.operations.rbegin(); at != region.operations.rend(); ++at) {
    const Operation& operation = **at;
    if (!operation.regions.empty()) {
      for (const Value read : operation.reads()) {
        want(read, std::nullopt);
      }
      for (const Region& inner : operation.regions) {
        walk(trace, inner, rules);
      }
      continue;
    }
    const std::optional<Wish> wish =
        operation.results.size() == 1 ? wishes_[operation.results[0]] : std::nullopt;
    std::map<size_t, Wish> wishes;
    if (const auto operands = wish ? rules.pass_on(operation, *wish) : std::nullopt) {
      by_choice_[wish->choice].push_back(
          &(found_[operation.results[0]] = {&operation, *wish, *operands}));
      for (size_t index = 0; index < operands->size(); ++index) {
        if (const std::optional<RowAxes>& rows = (*operands)[index]) {
          wishes[index] = {wish->choice, *rows};
        }
      }
    } else {
      wishes = rules.wishes_of(operation);
    }
    for (size_t index = 0; index < operation.operands.size(); ++index) {
      want(operation.operands[index],
           wishes.contains(index) ? std::optional(wishes[index]) : std::nullopt);
    }
  }
}

const RowOperation* RowDemand::find(Value value) const {
  const auto found = found_.find(value);
  return found != found_.end() ? &found->second : nullptr;
}

std::span<const RowOperation* const> RowDemand::operations(size_t choice) const {
  const auto found = by_choice_.find(choice);
  return found != by_choice_.end() ? found->second : std::span<const RowOperation* const>();
}

RowRewriter::RowRewriter(const Trace& source, const RowDemand& demand)
    : Rewriter(source), demand_(demand) {
  builder().share_repeats();
}

Tensor RowRewriter::chosen(Value old, const Wish& wish, const RowChoice& choice) {
  const auto operations = demand_.operations(wish.choice);
  for (size_t& next = emitted_[wish.choice];
       next < operations.size() && operations[next]->operation->results[0] <= old; ++next) {
    const Operation& operation = *operations[next]->operation;
    builder().set_origin(operation.origin);
    const auto first_new = static_cast<Value>(builder().trace().values.size());
    const Tensor result = chosen_[operation.results[0]] = emit_on_rows(*operations[next], choice);
    if (result.value >= first_new) {
      builder().rename(result, source()[operation.results[0]].name);
    }
  }
  return rows_of(old, wish.rows, choice);
}

Tensor RowRewriter::rows_of(Value old, const RowAxes& rows, const RowChoice& choice) {
  return is_on_rows(old) ? chosen_.at(old) : choice.take(lookup(old), rows);
}

Tensor RowRewriter::emit_on_rows(const RowOperation& each, const RowChoice& choice) {
  const Operation& operation = *each.operation;
  Tensors operands = lookup_all(operation.operands);
  for (size_t index = 0; index < operands.size(); ++index) {
    if (const std::optional<RowAxes>& rows = each.operands[index]) {
      operands[index] = rows_of(operation.operands[index], *rows, choice);
    }
  }
  if (operation.is<prim::Attention>()) {
    return attend(each, operands, choice);
  }
  Primitive primitive = operation.primitive;
  const Shape shape = choice.shape(source().type(operation.results[0]).shape, each.wish.rows);
  if (operation.is<prim::Reshape>()) {
    primitive = prim::Reshape{shape};
  } else if (operation.is<prim::Broadcast>()) {
    primitive = prim::Broadcast{shape};
  }
  return emit_simplified(builder(), primitive, operands);
}

}  // namespace symtrace
