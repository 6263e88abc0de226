// The row of runtime/device/attention.h.
#include "compiler/backends/cuda/fixed_kernels.h"
#include "compiler/backends/cuda/rows.h"
#include "runtime/device/arguments.h"

namespace symtrace {
namespace {

namespace device = rt::device;

Claim conditions(const Problem& problem) {
  // Wider sums would not stay in registers.
  const int64_t widest = problem.operand(0).dtype == DType::F32 ? 160 : 256;
  const int64_t keys = problem.operand(0).shape[3].constant().value_or(0);
  const int64_t values = problem.operand(2).shape[3].constant().value_or(0);
  const bool fits =
      std::min(keys, values) >= 1 && std::max(keys, values) <= widest &&
      device::AttentionTiles(rt::size_of(problem.operand(0).dtype), keys, values).bytes <=
          device::kMostSharedBytes;
  return fits ? Claim::yes()
              : Claim::no("its attention needs heads of a fixed width that fit in shared memory");
}

KernelOptions options(const Problem& problem) {
  return options_where({{KernelOption::Strict, problem.tuning.precision.is_strict}});
}

}  // namespace

void write_attention(HostCode& host, const Step& step, std::string_view method,
                     std::string_view more) {
  const Operation& operation = *step.kernel().library_call;
  const auto* ragged = operation.as<prim::RaggedAttention>();
  const prim::Attention attention =
      ragged != nullptr ? ragged->whole() : *operation.as<prim::Attention>();
  const Fields fields(host, step);
  const Shape& query = fields.shape(0);
  const Shape& value = fields.shape(2);
  const Shape scores = ragged != nullptr ? fields.shape(3) : replaced(query, 3, value[2]);
  const size_t tensors = std::min<size_t>(operation.operands.size(), 4);
  const std::string element = HostCode::storage(fields.dtype());
  const device::AttentionTiles tiles(rt::size_of(fields.dtype()), *query[3].constant(),
                                     *value[3].constant());
  const std::string attend = define_fixed_kernel(
      host, "Attention",
      fmt::format("attend<{}, {}, {}, {}>", element,
                  tensors == 4 ? host.element_type(operation.operands[3]) : "void",
                  host.scalars({query[3], value[3]}), step.has(KernelOption::Strict)),
      device::kTileThreads, tiles.bytes);
  const std::string join = define_fixed_kernel(
      host, "Attention", fmt::format("join_splits<{}, {}>", element, host.scalar(value[3])),
      device::kLoopThreads);
  std::string operands;
  for (size_t index = 0; index < tensors; ++index) {
    operands +=
        fmt::format(", {{{}, {}}}", fields.pointer(index), fields.list(fields.strides(index)));
  }
  if (ragged != nullptr) {
    operands +=
        fmt::format(", {}, {}, {}", fields.pointer(4), fields.pointer(5), host.scalar(query[2]));
  }
  host.body().line("if (!call.{}({{{}, {}, {}}}, {{{}, {}, {}{}}}{})) return call.status();",
                   method, attend, join, host.scalar(value[3]), host.buffer(step.kernel().result),
                   host.scalars({scores[0], query[1], value[1], scores[2], scores[3],
                                 attention.causal, attention.plain_softmax}),
                   host.scalar(attention.scale), operands, more);
}

KernelRow attention_row() {
  return {
      .name = "cuda.attention",
      .pattern = Pattern::Attention,
      .types = kComputedInF32,
      .features = {Feature::Cuda},
      .conditions = conditions,
      .cost = own_cost,
      .use = strided_use,
      .entry = "attend",
      .write = [](HostCode& host, const Step& step) { write_attention(host, step, "attend", ""); },
      .options = options};
}

}  // namespace symtrace
