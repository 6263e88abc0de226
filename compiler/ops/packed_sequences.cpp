#include "compiler/ops/packed_sequences.h"

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

void expect_descending(Tensor x, const std::string& fault) {
  const Expr pairs = max(x.size(0) - 1, 0);
  expect_within(slice(x, 0, x.size(0) - pairs, pairs) <= slice(x, 0, 0, pairs), 1, 1, fault);
}

Argument pack(Invocation& call) {
  Builder& builder = call.builder();
  const Tensor x = transpose(call.tensor(), 0, call.flag("batch_first") ? 1 : 0);
  const Tensor lengths = as_index(call.tensor("lengths"));
  builder.require(both(equal(lengths.size(0), x.size(1)), less(0, x.count())));
  expect_within(lengths, 1, x.size(0), "length");
  expect_descending(lengths, "the lengths are not in decreasing order");
  const Expr steps = item(pick(lengths, 0, 0));
  builder.require(both(less(0, steps), less_equal(steps, x.size(0))));
  const Tensor is_present = iota_along(builder, steps, 0, 2) < lengths;
  return Tensors{gather(x, 0, nonzero_coordinates(is_present)),
                 flatten(sum(as_index(is_present), {1}))};
}

Argument unpack(Invocation& call) {
  Builder& builder = call.builder();
  const Tensor data = call.tensor("data");
  const Tensor sizes = call.tensor("batch_sizes");
  builder.require(less(0, sizes.size(0)));
  const Expr batch = item(pick(sizes, 0, 0));
  builder.require(less(0, batch));
  const PackedSteps packing(sizes, batch, data.size(0));
  const Expr total = call.scalar("total_length");
  const Expr missing = builder.simplify(select(less(0, total), total - sizes.size(0), 0));
  builder.require(less_equal(0, missing));
  const Expr value = call.scalar("padding_value");
  const Tensor steps = pad(packing.padded(data, value), 0, 0, missing, value);
  return Tensors{transpose(steps, 0, call.flag("batch_first") ? 1 : 0),
                 flatten(sum(as_index(packing.is_present), {0}))};
}

}  // namespace

PackedSteps::PackedSteps(Tensor batch_sizes, Expr batch, Expr rows) : rows(rows) {
  expect_within(batch_sizes, 1, batch, "batch size");
  expect_descending(batch_sizes, "the batch sizes are not in decreasing order");
  expect_within(sum(batch_sizes, {0}), rows, rows, "sum of the batch sizes");
  const Tensor sequence = iota(*batch_sizes.builder, batch);
  is_present = sequence < insert_axis(batch_sizes, 1);
  row = insert_axis(scan(batch_sizes, Combiner::Sum, 0) - batch_sizes, 1) + sequence;
}

Tensor PackedSteps::padded(Tensor data, Expr value) const {
  return where(padded_to_rank(is_present, data.rank() + 1), gather(data, 0, {row}), value);
}

Tensor PackedSteps::packed(Tensor steps) const {
  return gather(steps, 0, nonzero_coordinates(is_present, rows));
}

void add_packed_sequences(Registry& registry) {
  registry.add("_pack_padded_sequence", pack);
  registry.add("_pad_packed_sequence", unpack);
}

}  // namespace symtrace
