// Finds the values of which only some rows can reach a result, and rebuilds them with those alone.
#pragma once

#include "compiler/passes/row_axes.h"
#include "compiler/trace/rewriter.h"

namespace symtrace {

/// Only the rows of one choice are wanted. A pass numbers its own choices.
struct Wish {
  size_t choice = 0;
  RowAxes rows;

  bool operator==(const Wish&) const = default;
};

/// An operation whose users all have one wish, and which can be done on those rows alone.
struct RowOperation {
  const Operation* operation = nullptr;
  Wish wish;
  OperandRows operands;
};

struct DemandRules {
  /// What an operation needs to fulfil a wish, if it can.
  std::function<std::optional<OperandRows>(const Operation&, const Wish&)> pass_on;
  /// By operand, the wishes of an operation whose result is needed whole.
  std::function<std::map<size_t, Wish>(const Operation&)> wishes_of;
  std::map<Value, Wish> outputs;
};

/// One walk, from the results back to the inputs.
class RowDemand {
 public:
  RowDemand(const Trace& trace, const DemandRules& rules);

  /// Null if the value is computed whole.
  const RowOperation* find(Value value) const;
  /// In the trace's order.
  std::span<const RowOperation* const> operations(size_t choice) const;
  template <class P>
  size_t count(size_t choice) const {
    const auto all = operations(choice);
    return std::count_if(all.begin(), all.end(),
                         [](const RowOperation* each) { return each->operation->is<P>(); });
  }

 private:
  void walk(const Trace& trace, const Region& region, const DemandRules& rules);
  void want(Value value, const std::optional<Wish>& wish);

  std::unordered_map<Value, std::optional<Wish>> wishes_;
  std::unordered_map<Value, RowOperation> found_;
  std::map<size_t, std::vector<const RowOperation*>> by_choice_;
};

/// Emits every operation whole, which costs nothing once its users are gone, and again on the
/// chosen rows when a pass asks for those. By then whatever the choice is made from exists.
class RowRewriter : public Rewriter {
 protected:
  RowRewriter(const Trace& source, const RowDemand& demand);

  bool is_on_rows(Value old) const { return demand_.find(old) != nullptr; }
  /// The rows that `wish` names, of an old value.
  Tensor chosen(Value old, const Wish& wish, const RowChoice& choice);
  /// The operands that have rows come with only the chosen ones.
  virtual Tensor attend(const RowOperation& attention, Tensors operands,
                        const RowChoice& choice) = 0;

 private:
  Tensor emit_on_rows(const RowOperation& each, const RowChoice& choice);
  Tensor rows_of(Value old, const RowAxes& rows, const RowChoice& choice);

  const RowDemand& demand_;
  std::map<size_t, size_t> emitted_;  // how many operations of each choice
  std::unordered_map<Value, Tensor> chosen_;
};

}  // namespace symtrace
