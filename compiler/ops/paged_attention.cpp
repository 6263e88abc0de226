// The attention of a decoder's flat step, which `symtrace export` records. Every layer of a model
// works out and checks the same places, and the passes keep one copy of that.
#include "compiler/ops/registry.h"
#include "runtime/common/pages.h"

namespace symtrace {
namespace {

/// The sequence of each of `rows` rows, of which sequence s has those from starts[s] up to the
/// next.
Tensor sequences_of(Tensor starts, Expr count, Expr rows) {
  Builder& builder = *starts.builder;
  builder.require(equal(starts.size(0), count + 1), "one start for each sequence, and the end");
  const Tensor ends = slice(starts, 0, 1, count);
  expect_within(slice(starts, 0, 0, 1), 0, 0, "the first start");
  expect_within(slice(starts, 0, count, 1), rows, rows, "the last start");
  expect_within(starts, 0, rows, "the start");
  expect_within(ends - slice(starts, 0, 0, count), 1, rows, "a sequence of length");
  return builder.emit(prim::Search{true}, {ends, iota(builder, rows)});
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

  Tensors operands = {convert(query, DType::F32), stored,   pages, sequences,
                      call.tensor("firsts"),      positions};
  if (const std::optional<Tensor> sinks = call.optional_tensor("sinks")) {
    operands.push_back(convert(*sinks, DType::F32));
  }
  const prim::PagedAttention attention{bits, key.size(1), value.size(2),
                                       to_real(call.scalar("scale")), to_real(call.scalar("cap"))};
  return convert(builder.emit(attention, operands), query.dtype());
}

}  // namespace

void add_paged_attention(Registry& registry) {
  registry.add("symtrace.paged_attention", attend_in_pages);
}

}  // namespace symtrace
