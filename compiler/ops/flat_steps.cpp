// The operators of a decoder's flat step, which `symtrace export` records. Every layer of a model
// works out and checks the same places, and the passes keep one copy of that.
#include "compiler/ops/registry.h"
#include "runtime/common/pages.h"

namespace symtrace {
namespace {

/// Of `rows` rows, sequence s has those from starts[s] up to the next. Gives the ends.
Tensor checked_ends(Tensor starts, Expr count, Expr rows) {
  Builder& builder = *starts.builder;
  builder.require(equal(starts.size(0), count + 1), "one start for each sequence, and the end");
  const Tensor ends = slice(starts, 0, 1, count);
  expect_within(slice(starts, 0, 0, 1), 0, 0, "the first start");
  expect_within(slice(starts, 0, count, 1), rows, rows, "the last start");
  expect_within(starts, 0, rows, "the start");
  expect_within(ends - slice(starts, 0, 0, count), 1, rows, "a sequence of length");
  return ends;
}

/// The sequence of each row.
Tensor sequences_of(Tensor starts, Expr count, Expr rows) {
  Builder& builder = *starts.builder;
  return builder.emit(prim::Search{true}, {checked_ends(starts, count, rows), iota(builder, rows)});
}

Argument attend_in_pages(Invocation& call) {
  Builder& builder = call.builder();
  const Tensor query = call.tensor("query");
  const Tensor key = convert(call.tensor("key"), DType::F32);
  const Tensor value = convert(call.tensor("value"), DType::F32);
  const Tensor cache = call.tensor("cache");
  const Tensor positions = call.tensor("positions");
  const Tensor starts = call.tensor("starts");
  const Tensor pages = call.tensor("pages");
  const Expr bits = call.scalar("bits");
  if (query.rank() != 3 || key.rank() != 3 || value.rank() != 3 || cache.rank() != 2 ||
      positions.rank() != 1 || starts.rank() != 1 || pages.rank() != 2) {
    throw InvalidTrace("an argument has the wrong rank");
  }
  builder.require(either(equal(bits, 32), either(equal(bits, 16), equal(bits, 8))),
                  "the formats of a page");
  builder.require(less_equal(1, pages.size(0)));
  builder.require(less_equal(1, pages.size(1)));
  const Tensor sequences = sequences_of(starts, pages.size(0), query.size(0));
  expect_within(pages, 0, cache.size(0) - 1, "the page");
  expect_within(positions, 0, pages.size(1) * rt::kPageTokens - 1, "the position");
  const Tensor offsets = iota(builder, query.size(0)) - gather(starts, 0, {sequences});
  const Tensor leading = gather(positions, 0, {gather(starts, 0, {sequences})});
  expect_within(equals(positions, leading + offsets), 1, 1,
                "the positions of a sequence are not consecutive");

  const Expr page_tokens = rt::kPageTokens;
  const Tensor columns = positions / page_tokens;
  const Tensor slots = (gather(pages, 0, {sequences, columns}) - columns) * page_tokens + positions;
  const Tensor stored = builder.emit(prim::StoreInPages{bits}, {cache, key, value, slots});
  builder.emit_all(prim::Write{}, {cache, stored});

  const Tensor lasts = call.optional_tensor("lasts").value_or(positions);
  expect_within(lasts, 0, pages.size(1) * rt::kPageTokens - 1, "the position");
  Tensors operands = {convert(query, DType::F32), stored, pages, sequences,
                      call.tensor("firsts"),      lasts};
  if (const std::optional<Tensor> sinks = call.optional_tensor("sinks")) {
    operands.push_back(convert(*sinks, DType::F32));
  }
  const prim::PagedAttention attention{bits, key.size(1), value.size(2),
                                       to_real(call.scalar("scale")), to_real(call.scalar("cap"))};
  return convert(builder.emit(attention, operands), query.dtype());
}

Argument recur(Invocation& call) {
  const Tensor states = call.tensor("states");
  const Tensor sources = call.tensor("sources");
  const Tensor values = call.tensor("values");
  Tensors operands = {states,
                      sources,
                      call.tensor("starts"),
                      call.tensor("queries"),
                      call.tensor("keys"),
                      values,
                      call.tensor("decays")};
  for (const char* name : {"rates", "strengths"}) {
    if (call.has(name)) {
      operands.push_back(call.tensor(name));
    }
  }
  const Tensor both =
      call.builder().emit(prim::Recurrence{call.has("rates"), call.has("strengths")}, operands);
  const Expr rows = values.size(0);
  checked_ends(operands[2], sources.size(0), rows);
  expect_within(sources, -1, states.size(0) - 1, "the slot");
  const Tensor last = slice(both, 0, rows, sources.size(0) * states.size(2));
  return Tensors{reshape(slice(both, 0, 0, rows), values.shape()),
                 reshape(last, replaced(states.shape(), 0, sources.size(0)))};
}

Argument store_rows(Invocation& call) {
  const Tensor table = call.tensor("table");
  const Tensor targets = call.tensor("targets");
  const Tensor stored =
      call.builder().emit(prim::StoreRows{}, {table, call.tensor("rows"), targets});
  expect_within(targets, 0, table.size(0) - 1, "the slot");
  call.builder().emit_all(prim::Write{}, {table, stored});
  return {};
}

Argument multiply_picked(Invocation& call) {
  const Tensors operands = {call.tensor("rows"), call.tensor("pool"), call.tensor("starts"),
                            call.tensor("picks")};
  const Tensor result = call.builder().emit(prim::PickedMatMul{call.scalar("columns")}, operands);
  checked_ends(operands[2], operands[3].size(0), operands[0].size(0));
  return result;
}

}  // namespace

void add_flat_steps(Registry& registry) {
  registry.add("symtrace.paged_attention", attend_in_pages);
  registry.add("symtrace.recurrence", recur);
  registry.add("symtrace.store_rows", store_rows);
  registry.add("symtrace.picked_product", multiply_picked);
}

}  // namespace symtrace
