// Gives each stored value its memory, with sizes and offsets as expressions in the symbols.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

struct Placement {
  enum class Kind : uint8_t {
    Arena,   // slot number `index`
    Output,  // output number `index`, written in place
    Target,  // that of writeback number `index`, changed in place
    Lent,    // an executor's own
    Heap,    // its size depends on data or on a branch, so it gets memory when it is reached
  };

  Kind kind{};
  size_t index = 0;
};

class MemoryPlan {
 public:
  MemoryPlan(const Trace& trace, const Schedule& schedule);

  /// The value that owns the memory of `value`.
  Value storage_of(Value value) const { return schedule_.storage_of(value); }
  /// Null for inputs, weights, state, aliases, and what is never stored.
  const Placement* placement(Value value) const;
  /// The heap and lent values that nothing needs after `operation`.
  std::vector<Value> released_after(const Operation& operation) const;
  /// The heap values of a region that last until it has handed on its results.
  std::vector<Value> released_after(const Region& region) const;
  bool uses_heap() const;
  /// The stored values that `operation` and its regions read.
  std::vector<Value> reads_of(const Operation& operation) const;

  /// In bytes. Slots lie one after another, and values that are never live together share one.
  const std::vector<Expr>& slots() const { return slots_; }
  /// For each worker, and all steps but those whose need is known only when they are reached.
  Expr scratch_bytes() const { return scratch_bytes_; }
  bool has_late_scratch(const Step& step) const { return late_scratch_.contains(&step); }

  /// Whether the prologue can work `expr` out.
  bool is_known_early(Expr expr) const;

 private:
  /// For some sizes that depend on data, the most that they can be.
  using Bounds = std::unordered_map<Expr, Expr>;

  Bounds bound_packed_rows() const;
  /// The most bytes that a value can take, if the prologue can work that out.
  std::optional<Expr> early_bytes(Value value, const Bounds& bounds) const;
  void plan(const Region& region, const std::vector<Value>& results, bool is_outermost,
            const Bounds& bounds = {});
  /// Without `bytes`, it gets its memory when it is reached.
  void place(Value value, std::optional<Expr> bytes);
  void place_late_output(Value value);
  void place_pages();
  void place_writebacks();
  void place_scratch(const Step& step, bool is_outermost);
  size_t take_slot(Expr bytes);

  const Trace& trace_;
  const Schedule& schedule_;
  Facts facts_;
  std::unordered_set<Expr> input_symbols_;
  std::map<Value, Placement> placements_;
  std::map<const void*, std::vector<Value>> releases_;  // by operation or region
  std::vector<Expr> slots_;
  std::set<size_t> free_slots_;
  Expr scratch_bytes_ = 0;
  std::set<const Step*> late_scratch_;
};

}  // namespace symtrace
