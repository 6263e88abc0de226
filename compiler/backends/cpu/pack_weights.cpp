#include "compiler/backends/cpu/pack_weights.h"

#include "compiler/backends/cpu/winograd_weights.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

class WeightPacker {
 public:
  WeightPacker(const Trace& trace, std::span<const KernelRow> rows, const Tuning& tuning,
               const std::function<bool(const Operation&)>& is_mine) {
    const std::set<Value> constants = constant_values(trace);
    for_each_operation(trace.computation, [&](const Operation& operation) {
      if (!operation.is<prim::MatMul, prim::GroupedMatMul, prim::Convolution>() ||
          stored_weight(trace, operation) || !is_mine(operation)) {
        return;
      }
      const Problem problem{trace, operation, tuning};
      const KernelRow* row =
          select_kernel(rows, problem, possible_encodings(problem, constants)).row;
      if (row == nullptr || row->encoding.is_plain()) {
        return;
      }
      encodings_[&operation] = row->encoding;
      const Operation* producer = trace.producer(operation.operands[1]);
      if (operation.is<prim::MatMul>() && producer->is<prim::Permute>()) {
        transposed_[producer->operands[0]] = row->encoding;
      }
    });
  }

  std::optional<Tensor> operator()(Builder& builder, const Operation& operation,
                                   const Tensors& operands) const {
    const auto* lookup = operation.as<prim::Gather>();
    if (lookup != nullptr && lookup->axis == 0 && operands.size() == 2 &&
        transposed_.contains(operation.operands[0])) {
      // An embedding that is tied to a product reads its packed form, so that it is stored once.
      const Tensor table =
          encode(transpose(operands[0], 0, 1), transposed_.at(operation.operands[0]));
      return gather(transpose(table, 0, 1), 0, {operands[1]});
    }
    const auto found = encodings_.find(&operation);
    if (found == encodings_.end()) {
      return std::nullopt;
    }
    if (const int tile = found->second.tile; tile != 0) {
      return by_winograd(*operation.as<prim::Convolution>(), operands[0], operands[1], tile);
    }
    return builder.emit(operation.primitive,
                        replaced(operands, 1, encode(operands[1], found->second)));
  }

 private:
  std::map<const Operation*, Encoding> encodings_;
  std::map<Value, Encoding> transposed_;  // the weights whose transposes are packed
};

}  // namespace

Encodings possible_encodings(const Problem& problem, const std::set<Value>& constants) {
  const Operation& operation = problem.operation;
  // A product of two constants is folded, and one with a batch of right factors is not packed.
  const bool can_pack =
      constants.contains(operation.operands[1]) &&
      (!operation.is<prim::MatMul>() ||
       (problem.operand(1).rank() == 2 && !constants.contains(operation.operands[0])));
  return [=, element = problem.operand(1).dtype](const Encoding& encoding) {
    return encoding.is_plain() || (can_pack && encoding.element == element);
  };
}

Trace pack_weights(const Trace& trace, std::span<const KernelRow> rows, const Tuning& tuning,
                   const std::function<bool(const Operation&)>& is_mine) {
  return rewrite(trace, "pack weights", WeightPacker(trace, rows, tuning, is_mine));
}

}  // namespace symtrace
