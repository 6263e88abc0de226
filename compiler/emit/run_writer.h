// Writes the body of a model's `run` function. Each of its parts is in a file of that name.
#pragma once

#include "compiler/emit/refusals.h"
#include "compiler/plan/plan.h"
#include "compiler/weights/weight_layout.h"

namespace symtrace {

class RunWriter {
 public:
  RunWriter(HostCode& host, const Plan& plan, const WeightLayout::Offsets& weights)
      : host_(host),
        trace_(host.trace()),
        out_(host.body()),
        schedule_(plan.schedule),
        weights_(weights),
        plan_(*plan.memory),
        refusals_(host) {}

  /// The first half of the prologue. `passed` is a trace whose checks, and the choice of this
  /// variant, have already been made.
  void check_inputs(const Trace* passed = nullptr);
  /// Ends the dispatcher, by calling the first of `variants` whose preferences hold.
  void choose_variant(const std::vector<Trace>& variants);
  void write_prologue();
  void write_computation();
  void write_epilogue();

 private:
  // prologue.cpp
  void check_kinds();
  void bind_symbols();
  void compute_early_sizes();
  void plan_workspace();
  void answer_query();
  void check(Expr condition, const std::string& source);
  void refuse_if(const std::string& failure, const std::string& refusal);
  /// Returns the call's status unless `action`, a call of one of its methods, succeeds.
  void attempt(const std::string& action);
  /// Refuses sizes at which `expr` overflows.
  void check_fits(Expr expr);
  /// The same for what the loops of the step at `operation` count on, or for what of that is early.
  void check_loops_fit(const Operation& operation, bool only_early = false);
  void compute_scalar(const Operation& scalar);
  /// Gives a variable to each long part of `expr`, so that one that recurs is written once.
  void name_long_parts(Expr expr);
  void define_checked(Expr value, const std::string& name);

  // computation.cpp
  void write_operations(const Region& region);
  void write_with_buffers(const Operation& operation);
  void write_operation(const Operation& operation);
  void declare_buffer(Value value);

  /// The one element of `value`, as the host reads it.
  std::string element_of(Value value);
  void release(Value value);
  /// Tells a profiler of a step whose result has `bytes`.
  void announce(const Step& step, Expr bytes);
  /// Shows what a step has made to `symtrace verify`.
  void show_result(const Operation& operation, Value result);
  void write_call(const Operation& operation);
  void write_step(const Step& step);
  /// Declares `scratch_bytes`, which each worker gets.
  void declare_scratch(Expr bytes);
  /// Declares a variable for each size that the regions work out.
  void declare_varying_sizes(const Operation& operation);
  void use_varying_sizes(const Operation& operation);
  /// Makes result `index` of a branch or a loop a copy of `value`, which lies at `source`.
  void hand_over(const Operation& operation, size_t index, Value value, const std::string& source);
  void write_branch(const Operation& operation);
  void write_loop(const Operation& operation);
  /// Writes a region, then `finish`, which may read the region's results before they are freed.
  void write_region(const Operation& parent, size_t index, const std::function<void()>& finish);

  // long_computation.cpp
  bool is_long() const;
  void write_in_parts();
  /// Whether it only fills a buffer whose place is fixed for the whole call.
  bool fits_in_part(const Operation& operation) const;
  /// Declares those of `values` that are `pending`, and takes them out of it.
  void declare_pending(const std::vector<Value>& values, std::set<Value>& pending,
                       std::vector<Value>* declared = nullptr);

  // expectations.cpp
  void write_expect(const Operation& operation);
  /// Launches the checks that `step` cannot do on the way.
  void check_before(const Step& step);
  /// Waits for the GPU's checks so far, and refuses the call if one has failed.
  void settle_expectations();

  // epilogue.cpp
  bool is_known_early(const Port& output) const;
  void make_output(size_t index, bool for_query);
  void copy(const std::string& to, const std::string& from, Value like);
  /// The pointers to read `sources` from, such that writing to `targets` spoils none of them.
  std::vector<std::string> set_aside(const std::vector<Value>& sources,
                                     const std::vector<Value>& targets);

  HostCode& host_;
  const Trace& trace_;
  CodeWriter& out_;
  const Schedule& schedule_;
  const WeightLayout::Offsets& weights_;
  const MemoryPlan& plan_;
  Refusals refusals_;
  std::unordered_set<Expr> known_to_fit_;
  std::vector<const Operation*> unsettled_;
  int open_regions_ = 0;
  size_t fetches_ = 0;
  size_t named_parts_ = 0;
};

}  // namespace symtrace
