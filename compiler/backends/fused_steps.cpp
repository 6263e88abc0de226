#include "compiler/backends/fused_steps.h"

#include "compiler/backends/convolution_shape.h"
#include "compiler/support/text.h"
#include "compiler/trace/quantized.h"
#include "runtime/common/pages.h"

namespace symtrace {
namespace {

Step& add_step(const Trace& trace, Kernel kernel, Schedule& schedule) {
  for (const Value other : kernel.other_results) {
    schedule.steps[other] = {};
  }
  Step& step = schedule.steps[kernel.result] = {.reads = kernel.reads(),
                                                .description = describe(kernel.operations),
                                                .unfused = std::string(kernel.unfused),
                                                .overwrites = kernel.copied_base(trace)};
  step.kernels.push_back({std::move(kernel)});
  return step;
}

/// An outer loop that would repeat a reduction. Lowering allows one only where it is hoisted.
std::optional<Expr> rows_sharing_a_reduction(const LoopNest& nest) {
  for (size_t loop = nest.loops.size(); loop-- > 0;) {
    const Expr counter = nest.loops[loop].counter;
    const bool is_inner = nest.last_loop_is_inner && loop + 1 == nest.loops.size();
    for (const LoopNode& node : nest.nodes) {
      if (!is_inner && node.kind == LoopNode::Kind::Reduce && !node.varies_with(counter)) {
        return counter;
      }
    }
  }
  return std::nullopt;
}

void add_cost(const Trace& trace, const Target& target, const LoopNest& nest, Step& step) {
  const std::optional<Expr> rows = rows_sharing_a_reduction(nest);
  std::map<Value, Expr> loaded;
  for (size_t index = 0; index < nest.nodes.size(); ++index) {
    const LoopNode& node = nest.nodes[index];
    Expr runs = 1;
    for (const Loop& loop : nest.loops_around(index, rows)) {
      runs = runs * loop.extent;
    }
    if (node.kind == LoopNode::Kind::Load) {
      loaded.try_emplace(node.buffer,
                         min(runs * rt::size_of(node.dtype), trace.type(node.buffer).bytes()));
    } else if (node.kind == LoopNode::Kind::Map) {
      step.operations = step.operations + runs;
    }
    step.selection.cost.cycles += trace.estimate(runs) * cost_of(node) / target.lanes;
  }
  for (const auto& [buffer, bytes] : loaded) {
    step.bytes_read = *step.bytes_read + bytes;
  }
}

std::string slowness_of(const Trace& trace, const Kernel& loops) {
  for (const Operation* operation : loops.operations) {
    if (operation->is<prim::MatMul>()) {
      return fmt::format("no tuned product takes {} in this shape, so plain loops multiply",
                         name_of(trace.type(operation->operands[0]).dtype));
    }
  }
  return "";
}

}  // namespace

std::optional<Claim> claim_for_loops(const Operation& operation) {
  if (has_loop_form(operation)) {
    return Claim::yes();
  }
  if (operation.is<prim::ReduceAlong>()) {
    return Claim::no("its loops need to know the axes; name them with --specialize");
  }
  if (operation.is<prim::Softmax, prim::Normalize>()) {
    return Claim::no("its parts fuse into one kernel with their neighbours");
  }
  return std::nullopt;
}

Fusion fuse_assignment(const Assignment& assignment, const LibraryPolicy& policy,
                       Schedule& schedule, bool shares_among_rows) {
  Fusion fusion = fuse(assignment.trace, assignment.facts, assignment.operations, assignment.needed,
                       policy, shares_among_rows);
  for (const Value alias : fusion.aliases) {
    schedule.aliases[alias] = assignment.trace.producer(alias)->operands[0];
  }
  return fusion;
}

void add_call(const Problem& problem, Kernel kernel, Selection selection, Schedule& schedule) {
  const KernelRow& row = *selection.row;
  Step& step = add_step(problem.trace, std::move(kernel), schedule);
  step.operations = selection.cost.operations;
  step.scratch_bytes = row.scratch != nullptr ? row.scratch(problem) : 0;
  if (row.pattern == Pattern::Quantize || row.pattern == Pattern::FitToBytes) {
    // Its origin is that of the product that it feeds.
    step.description.insert(0, "quantize for ");
  }
  step.options = row.options != nullptr ? row.options(problem) : KernelOptions();
  step.precision = problem.tuning.precision;
  step.slowness = selection.cost.slowness;
  step.selection = std::move(selection);
  if (row.may_overwrite) {
    const StridedView& base = step.kernel().operands[0];
    const TensorType& type = problem.result();
    // The operand itself may have the result's sizes under other names.
    if (base.buffer == problem.operation.operands[0] ||
        (base.offset == 0 && base.strides == dense_strides(type.shape) &&
         problem.trace.type(base.buffer).count() == type.count())) {
      step.overwrites = base.buffer;
    }
  }
}

Step& add_loops(const Trace& trace, const Target& target, Kernel kernel, const KernelRow& row,
                Schedule& schedule) {
  Step& step = add_step(trace, std::move(kernel), schedule);
  step.selection.row = &row;
  step.bytes_read = 0;
  for (const LoopNest& nest : step.kernel().nests) {
    add_cost(trace, target, nest, step);
  }
  step.slowness = slowness_of(trace, step.kernel());
  return step;
}

void write_nests(HostCode& host, const Step& step, const std::function<void(size_t nest)>& write) {
  const Kernel& kernel = step.kernel();
  for (size_t index = 0; index < kernel.nests.size(); ++index) {
    for (const auto& [symbol, value] : kernel.nests[index].definitions) {
      // Sizes of a trace have no two underscores in a row.
      host.define_scalar(
          symbol, fmt::format("_{}_of_{}", identifier(symbol.name()), host.names()[kernel.result]),
          host.scalar(value));
    }
    if (step.overwrites && index == 0) {
      host.body().line("if ({} != {})", host.buffer(kernel.result), host.buffer(*step.overwrites));
    }
    write(index);
  }
}

std::string pointer_to(const HostCode& host, const StridedView& view) {
  return host.buffer(view.buffer) +
         (view.offset == 0 ? "" : fmt::format(" + ({})", host.scalar(view.offset)));
}

LibraryUse heads_in_place(const Problem& problem) {
  LibraryUse use;
  for (const Value operand : problem.operation.operands) {
    use.operands.push_back({operand, problem.trace.type(operand).rank() != 3,
                            [](const Shape& strides) { return strides.back() == 1; }});
  }
  return use;
}

Expr arithmetic_of(const Problem& problem) {
  const Shape& left = problem.operand(0).shape;
  const Shape& right = problem.operand(1).shape;
  if (pattern_of(problem.operation) == Pattern::Attention) {
    const bool is_ragged = problem.operation.is<prim::RaggedAttention>();
    const Expr keys = is_ragged ? problem.operand(3).shape[3] : right[2];
    return 2 * product(sublist(left, 0, 3)) * keys * (right[3] + problem.operand(2).shape[3]);
  }
  if (problem.operation.is<prim::PagedAttention>()) {
    const Expr keys = problem.operand(2).shape[1] * rt::kPageTokens;
    return 2 * left[0] * left[1] * keys * (left[2] + problem.result().shape[2]);
  }
  if (const auto format = quantized_format(problem.trace, problem.operation)) {
    return 2 * format->packing.depth * problem.result().count();
  }
  const Expr depth = pattern_of(problem.operation) == Pattern::Convolution ||
                             problem.operation.is<prim::ByteConvolution>()
                         ? ConvolutionShape(problem.trace, problem.operation).depth()
                         : left.back();
  return 2 * depth * problem.result().count();
}

}  // namespace symtrace
