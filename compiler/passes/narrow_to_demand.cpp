#include <algorithm>
#include <cmath>

#include "compiler/passes/passes.h"
#include "compiler/passes/row_demand.h"
#include "compiler/support/text.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

constexpr const char* kTopic = "wanted rows";

/// A slice or a gather, which reads only some rows of its first operand.
struct Reader {
  const Operation* operation = nullptr;
  RowAxes rows;
  Expr length;
  /// Of a gather: the operand that holds the positions, and its axes that run along the sequences
  /// and along the positions that are read.
  size_t positions = 0;
  std::optional<int> across;
  std::optional<int> along;
};

/// The axis along which an index counts 0, 1, ..., if that is all that it does.
std::optional<int> counting_axis(const Trace& trace, Value index) {
  const Axes varying = significant_axes(distinct_shape(trace, index));
  const Operation* producer = trace.producer(index);
  if (producer != nullptr && producer->is<prim::Broadcast>()) {
    producer = trace.producer(producer->operands[0]);
  }
  if (producer != nullptr && producer->is<prim::Reshape>()) {
    producer = trace.producer(producer->operands[0]);
  }
  return producer != nullptr && producer->is<prim::Iota>() && varying.size() == 1
             ? std::optional(varying[0])
             : std::nullopt;
}

/// The gather as one whose operand number `positions` chooses rows, perhaps for each sequence.
std::optional<Reader> gather_reader(const Trace& trace, const Operation& gather, size_t positions) {
  const Shape& source = trace.type(gather.operands[0]).shape;
  const Shape index = distinct_shape(trace, gather.operands[positions]);
  const auto axis_of = [&](size_t operand) {
    return gather.as<prim::Gather>()->axis + static_cast<int>(operand) - 1;
  };
  Axes varying = significant_axes(index);
  Reader reader{&gather, row_axes(source, axis_of(positions)), 1, positions};
  for (size_t other = 1; other < gather.operands.size() && !reader.across; ++other) {
    const auto axis =
        other != positions ? counting_axis(trace, gather.operands[other]) : std::nullopt;
    if (axis && contains(varying, *axis) && index[*axis] == source[axis_of(other)] &&
        index[*axis] != 0) {
      reader.across = axis;
      reader.rows = row_axes(source, axis_of(positions), axis_of(other));
      std::erase(varying, *axis);
    }
  }
  if (!varying.empty()) {
    reader.along = varying[0];
    reader.length = index[varying[0]];
  }
  return varying.size() <= 1 ? std::optional(reader) : std::nullopt;
}

std::optional<Reader> reader_of(const Trace& trace, const Facts& facts,
                                const Operation& operation) {
  if (const auto* part = operation.as<prim::Slice>()) {
    const RowAxes rows = row_axes(trace.type(operation.operands[0]).shape, part->axis);
    return rows.position.extent != 1 && rows.position.extent != 0
               ? std::optional(Reader{&operation, rows, part->length})
               : std::nullopt;
  }
  for (size_t index = 1; operation.is<prim::Gather>() && index < operation.operands.size();
       ++index) {
    const std::optional<Reader> reader = gather_reader(trace, operation, index);
    // A gather may as well repeat rows, and then there would be more work.
    if (reader && trace.estimate(reader->length) < trace.estimate(reader->rows.position.extent) &&
        (reader->length.is_static() ||
         facts.proves(less_equal(reader->length, reader->rows.position.extent)))) {
      return reader;
    }
  }
  return std::nullopt;
}

/// A choice is numbered after the result of its reader.
using Readers = std::map<size_t, Reader>;

size_t choice_of(const Operation& operation) {
  return operation.results.size() == 1 ? static_cast<size_t>(operation.results[0]) : SIZE_MAX;
}

RowDemand demand_of(const Trace& trace, const Readers& readers, const std::set<Value>& constants) {
  return {trace,
          {.pass_on =
               [&](const Operation& operation, const Wish& wish) {
                 return constants.contains(operation.results[0])
                            ? std::nullopt
                            : rows_of_operands(trace, operation, wish.rows, true);
               },
           .wishes_of =
               [&](const Operation& operation) {
                 std::map<size_t, Wish> wishes;
                 if (const auto found = readers.find(choice_of(operation));
                     found != readers.end()) {
                   wishes[0] = {found->first, found->second.rows};
                 }
                 return wishes;
               }}};
}

size_t attentions_in(const RowDemand& demand, size_t choice) {
  return demand.count<prim::Attention>(choice) + demand.count<prim::PagedAttention>(choice);
}

/// Generated loops already compute only the elements that are read.
bool saves_work(const RowDemand& demand, size_t choice) {
  return demand.count<prim::MatMul>(choice) + attentions_in(demand, choice) > 0;
}

class Narrower : public RowRewriter {
 public:
  Narrower(const Trace& source, const RowDemand& demand, const Readers& readers)
      : RowRewriter(source, demand), readers_(readers) {}

 private:
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    const auto found = readers_.find(choice_of(operation));
    if (found == readers_.end()) {
      return keep(operation, operands);
    }
    const Reader& reader = found->second;
    const Wish wish{found->first, reader.rows};
    if (const auto* part = operation.as<prim::Slice>()) {
      return {chosen(operation.operands[0], wish, RowChoice(*part))};
    }
    const Tensor index = operands[reader.positions];
    Tensors narrowed = operands;
    narrowed[0] = chosen(operation.operands[0], wish, choice_by(reader, distinct_part(index)));
    builder().set_origin(operation.origin);
    narrowed[reader.positions] =
        reader.along
            ? broadcast_to(iota_along(builder(), reader.length, *reader.along, index.rank()),
                           index.shape())
            : fill(builder(), 0, DType::I64, index.shape());
    return {emit_simplified(builder(), operation.primitive, narrowed)};
  }

  RowChoice choice_by(const Reader& reader, Tensor index) {
    if (reader.across && reader.along) {
      index =
          *reader.across < *reader.along ? index : transpose(index, *reader.across, *reader.along);
    }
    const Shape shape = {reader.rows.sequences(), reader.length};
    return {broadcast_to(iota_along(builder(), shape[0], 0, 2), shape), reshape(index, shape)};
  }

  /// The chosen queries no longer lie at their positions, so "causal" becomes part of the mask.
  Tensor attend(const RowOperation& each, Tensors operands, const RowChoice& choice) override {
    prim::Attention attention = *each.operation->as<prim::Attention>();
    const Shape query = lookup(each.operation->operands[0]).shape();
    const bool keeps_positions = choice.is_prefix() && each.wish.rows.position.extent == query[2];
    if (attention.causal && !each.operands[1] && !keeps_positions) {
      attention.causal = false;
      const Tensor positions = choice.take(
          broadcast_to(iota_along(builder(), query[2], 2, 4), query), *each.operands[0]);
      const Tensor visible = iota(builder(), operands[1].size(2)) <= distinct_part(positions);
      Tensor mask = visible;
      if (operands.size() == 4) {
        const Tensor given = distinct_part(operands[3]);
        mask = given.dtype() == DType::B8 ? given & visible : where(visible, given, -INFINITY);
      }
      operands.resize(4);
      operands[3] = broadcast_to(mask, replaced(operands[0].shape(), 3, operands[1].size(2)));
    }
    return emit_simplified(builder(), attention, operands);
  }

  const Readers& readers_;
};

Remark remark_on(const Reader& reader, const RowDemand& demand, size_t choice) {
  const size_t attentions = attentions_in(demand, choice);
  return {
      kTopic, reader.operation->origin->describe(),
      fmt::format("{} of {} rows in {}{}", to_string(reader.length),
                  to_string(reader.rows.position.extent),
                  counted(demand.count<prim::MatMul>(choice), "product"),
                  attentions > 0 ? " and the queries of " + counted(attentions, "attention") : "")};
}

std::optional<Trace> narrow_once(const Trace& trace, Remarks& remarks) {
  const Facts facts = prologue_facts(trace);
  const std::set<Value> constants = constant_values(trace);
  Readers readers;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (operation.is<prim::Slice, prim::Gather>() && !constants.contains(operation.operands[0]) &&
        trace.producer(operation.operands[0]) != nullptr) {
      if (const std::optional<Reader> reader = reader_of(trace, facts, operation)) {
        readers[choice_of(operation)] = *reader;
      }
    }
  });
  if (readers.empty()) {
    return std::nullopt;
  }
  // A reader that saves nothing must not hide one before it, as a slice of columns would.
  const RowDemand trial = demand_of(trace, readers, constants);
  std::erase_if(readers, [&](const auto& entry) {
    return trial.find(entry.second.operation->results[0]) == nullptr &&
           !saves_work(trial, entry.first);
  });
  const RowDemand demand = demand_of(trace, readers, constants);
  std::erase_if(readers, [&](const auto& entry) { return !saves_work(demand, entry.first); });
  if (readers.empty()) {
    return std::nullopt;
  }
  for (const auto& [choice, reader] : readers) {
    remarks.push_back(remark_on(reader, demand, choice));
  }
  return Narrower(trace, demand, readers).run("narrow to demand");
}

}  // namespace

std::optional<Trace> narrow_to_demand(const Trace& trace, Remarks& remarks) {
  constexpr int kMostAxes = 3;  // as in x[0, -1], each of which takes a round
  std::optional<Trace> result;
  for (int round = 0; round < kMostAxes; ++round) {
    std::optional<Trace> next = narrow_once(result ? *result : trace, remarks);
    if (!next) {
      break;
    }
    result = std::move(next);
  }
  if (!result) {
    remarks.push_back({kTopic, "all", "no slice or gather leaves a row of a product unread"});
  }
  return result;
}

}  // namespace symtrace
