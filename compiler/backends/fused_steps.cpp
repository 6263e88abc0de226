#include "compiler/backends/fused_steps.h"

namespace symtrace {
namespace {

/// The operations of the plain method, with a multiply-add as two.
Expr arithmetic_of(const Trace& trace, const Operation& operation) {
  const Shape& left = trace.type(operation.operands[0]).shape;
  const Shape& right = trace.type(operation.operands[1]).shape;
  if (operation.is<prim::Attention>()) {
    return 2 * product(sublist(left, 0, 3)) * right[2] *
           (right[3] + trace.type(operation.operands[2]).shape[3]);
  }
  const Expr depth = operation.is<prim::Convolution>()
                         ? product(sublist(right, 0, -1))
                         : left.back() * (operation.is<prim::Winograd>() ? 9 : 1);
  return 2 * depth * trace.type(operation.results[0]).count();
}

void note_cost(const Trace& trace, const Kernel& kernel, Step& step) {
  if (kernel.library_call != nullptr) {
    step.operations = arithmetic_of(trace, *kernel.library_call);
    return;
  }
  step.bytes_read = 0;
  for (const LoopNest& nest : kernel.nests) {
    std::map<Value, Expr> loaded;
    for (size_t index = 0; index < nest.nodes.size(); ++index) {
      const LoopNode& node = nest.nodes[index];
      Expr runs = 1;
      for (const Loop& loop : nest.loops_around(index)) {
        runs = runs * loop.extent;
      }
      if (node.kind == LoopNode::Kind::Load) {
        loaded.try_emplace(node.buffer,
                           min(runs * rt::size_of(node.dtype), trace.type(node.buffer).bytes()));
      } else if (node.kind == LoopNode::Kind::Map) {
        step.operations = step.operations + runs;
      }
    }
    for (const auto& [buffer, bytes] : loaded) {
      step.bytes_read = *step.bytes_read + bytes;
    }
  }
}

}  // namespace

bool is_sequential(const Operation& operation) {
  return operation
      .is<prim::Scan, prim::ArgSort, prim::Scatter, prim::TruePositions, prim::Fourier>();
}

std::optional<Claim> claim_for_loops(const Operation& operation) {
  if (has_loop_form(operation) || is_sequential(operation)) {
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
                       std::set<Value>& needed, Schedule& schedule) {
  std::vector<const Operation*> fusible;
  for (const Operation* operation : assignment.operations) {
    if (is_sequential(*operation)) {
      needed.insert(operation->operands.begin(), operation->operands.end());
    } else {
      fusible.push_back(operation);
    }
  }
  Fusion fusion = fuse(assignment.trace, assignment.facts, fusible, needed, policy);
  for (const Value alias : fusion.aliases) {
    schedule.aliases[alias] = assignment.trace.producer(alias)->operands[0];
  }
  return fusion;
}

Step step_for(const Trace& trace, const Kernel& kernel) {
  Step step{.reads = kernel.reads(),
            .description = describe(kernel.operations),
            .unfused = std::string(kernel.unfused),
            .overwrites = kernel.copied_base(trace)};
  note_cost(trace, kernel, step);
  return step;
}

void write_nests(HostCode& host, const Kernel& kernel, std::optional<Value> base,
                 void (*write)(HostCode&, const Kernel&, const LoopNest&)) {
  for (const LoopNest& nest : kernel.nests) {
    if (base && &nest == kernel.nests.data()) {
      host.body().line("if ({} != {})", host.buffer(kernel.result), host.buffer(*base));
    }
    write(host, kernel, nest);
  }
}

std::string pointer_to(const HostCode& host, const StridedView& view) {
  return host.buffer(view.buffer) +
         (view.offset == 0 ? "" : fmt::format(" + ({})", host.scalar(view.offset)));
}

bool is_depthwise(const Trace& trace, const Operation& convolution) {
  const Expr groups = convolution.as<prim::Convolution>()->groups;
  return groups != 1 && sublist(trace.type(convolution.operands[1]).shape, -2) == Shape{1, groups};
}

std::string window_axis(const HostCode& host, const Operation& operation,
                        const prim::Convolution& geometry, const Shape& weights, int axis) {
  const Shape& image = host.trace().type(operation.operands[0]).shape;
  const Shape& result = host.trace().type(operation.results[0]).shape;
  return "{" +
         host.scalars(axis < 0 ? Shape{1, 1, 1, 1, 0, 1}
                               : Shape{image[axis + 1], result[axis + 1], weights[axis],
                                       geometry.strides[axis], geometry.padding_before[axis],
                                       geometry.dilations[axis]}) +
         "}";
}

}  // namespace symtrace
