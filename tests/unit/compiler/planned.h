// A trace taken as far as its plan, for tests that then change the plan or its examples.
#pragma once

#include "compiler/driver/choices.h"
#include "compiler/emit/source.h"
#include "tests/unit/compiler/traces.h"

namespace symtrace {

/// Gives each size that the inputs name the example `size`.
inline void set_examples(Trace& trace, int64_t size) {
  const auto metadata = std::make_shared<Metadata>(*trace.metadata);
  for (const Port& input : trace.inputs) {
    for (const Expr extent : trace.expressions_of(input)) {
      for (const Expr symbol : extent.symbols()) {
        metadata->examples[symbol] = size;
      }
    }
  }
  trace.metadata = metadata;
}

/// Gives each weight its type, but no elements, which writing source does not read.
inline Trace with_weights_declared(Trace trace) {
  const auto metadata = std::make_shared<Metadata>(*trace.metadata);
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (const auto* weight = operation.as<prim::Weight>()) {
      const TensorType& type = trace.type(operation.results[0]);
      metadata->weights[weight->key] = {.strides = std::vector<int64_t>(type.rank()), .type = type};
    }
  });
  trace.metadata = metadata;
  return trace;
}

class Planned {
 public:
  Planned(Trace trace, const std::string& target, Precision precision = {})
      : options_{.precision = std::move(precision), .targets = {target}},
        machine_(choose_machine(options_)),
        executors_(choose_executors(options_, machine_.common())),
        contents_{.programs = {lowered(with_weights_declared(std::move(trace)))},
                  .machine = machine_} {
    plan_again();
  }

  Plan& plan() { return *contents_.plans[0][0][0]; }
  /// The one that the plan refers to.
  Trace& trace() { return contents_.programs[0].variants[0]; }

  void plan_again() {
    contents_.plans.clear();
    contents_.plans.emplace_back(1)[0].push_back(make_plan(trace(), executors_, machine_.common()));
  }

  /// The first whose row has that name.
  Step& step(std::string_view row) {
    for (auto& [result, step] : plan().schedule.steps) {
      if (step.row() != nullptr && step.row()->name == row) {
        return step;
      }
    }
    throw InternalError("no step runs on {} in\n{}", row, print_plan(plan(), "the test"));
  }

  std::string source() const {
    const Source source = write_source(contents_, contents_.plans[0]);
    return source.host + source.gpu;
  }

 private:
  Program lowered(Trace trace) const {
    Remarks remarks;
    trace = lower_trace(
        trace, executors_, [](const Trace&) {}, options_.precision, remarks);
    Trace general = trace;
    general.preferences.clear();
    return {general, {trace}, "forward"};
  }

  CompileOptions options_;
  Machine machine_;
  Executors executors_;
  Contents contents_;
};

}  // namespace symtrace
