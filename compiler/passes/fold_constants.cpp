#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/trace/rewriter.h"

namespace symtrace {
namespace {

/// How many elements of weights each is made from.
using Constants = std::unordered_map<Value, double>;

constexpr double kSmall = 1 << 16;

/// How many elements of weights an operation is made from, if it can be folded.
std::optional<double> weight_elements(const Trace& trace, const Operation& operation,
                                      const Constants& constants) {
  constexpr double kMostGrowth = 16;         // a single column is padded to a panel
  constexpr double kMostProducts = 1 << 27;  // about 0.2 s of the reference kernel
  const Shape sizes = trace.expressions_of(operation);
  if (!std::all_of(sizes.begin(), sizes.end(), [](Expr size) { return size.is_static(); }) ||
      operation.is_composite() ||
      operation.is<prim::External, prim::Winograd, prim::PlanarConvolution>() ||
      (operation.is_hosted() && !operation.is<prim::Weight>())) {
    return std::nullopt;
  }
  const double count = trace.estimate(trace.type(operation.results[0]).count());
  double weights = operation.is<prim::Weight>() ? count : 0;
  for (const Value operand : operation.operands) {
    const auto found = constants.find(operand);
    if (found == constants.end()) {
      return std::nullopt;
    }
    weights += found->second;
  }
  if (operation.is<prim::MatMul>() &&
      count * trace.estimate(trace.type(operation.operands[0]).shape.back()) > kMostProducts) {
    return std::nullopt;
  }
  const bool is_free = operation.is<prim::Fill, prim::Broadcast>();
  return is_free || count <= weights * kMostGrowth + kSmall
             ? std::optional(std::min(weights, count))
             : std::nullopt;
}

class Folder : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  /// Finds the values that can be known at compile time, and folds those worth storing.
  void begin() override {
    for_each_operation(source().computation, [&](const Operation& operation) {
      const std::optional<double> weights = weight_elements(source(), operation, constants_);
      if (operation.is<prim::Resample>()) {  // its tables would be stored at every call
        for (const Value table : sublist(operation.operands, 1)) {
          if (constants_.contains(table) &&
              source().estimate(source().type(table).count()) <= kSmall) {
            stored_[table] = fold(table);
          }
        }
      }
      if (!weights) {
        return;
      }
      const Value result = operation.results[0];
      constants_[result] = *weights;
      // A broadcast, like what is made from no weight, is cheaper to redo than to read.
      if (operation.is<prim::Weight>() || (*weights > 0 && !operation.is<prim::Broadcast>())) {
        stored_[result] = fold(result);
      }
    });
  }

  Tensor fold(Value wanted) {
    for (std::vector<Value> pending = {wanted}; !pending.empty();) {
      const Value value = pending.back();
      const Operation& operation = *source().producer(value);
      Tensors operands;
      for (const Value operand : operation.operands) {
        if (const auto found = folded_.find(operand); found != folded_.end()) {
          operands.push_back(found->second);
        } else {
          pending.push_back(operand);
          break;
        }
      }
      if (operands.size() == operation.operands.size()) {
        builder().set_origin(operation.origin);
        builder().set_executor(kFolded);
        builder().rename(folded_[value] = keep(operation, operands)[0], source()[value].name);
        pending.pop_back();
      }
    }
    return folded_[wanted];
  }

  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    const auto found =
        operation.results.empty() ? stored_.end() : stored_.find(operation.results[0]);
    return found != stored_.end() ? Tensors{found->second} : keep(operation, operands);
  }

  Constants constants_;
  std::unordered_map<Value, Tensor> folded_;
  std::unordered_map<Value, Tensor> stored_;
};

}  // namespace

std::unordered_set<Value> folded_values(const Trace& trace) {
  Constants constants;
  std::unordered_set<Value> folded;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (const std::optional<double> weights = weight_elements(trace, operation, constants)) {
      constants[operation.results[0]] = *weights;
      if (*weights > 0) {
        folded.insert(operation.results[0]);
      }
    }
  });
  return folded;
}

Trace fold_constants(const Trace& trace) {
  return Folder(trace).run("fold constants");
}

}  // namespace symtrace
