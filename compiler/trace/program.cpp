// Questions about whole programs, once their operations are claimed.
#include <algorithm>

#include "compiler/trace/trace.h"

namespace symtrace {

bool has_claimed(const Trace& trace, std::string_view executor) {
  bool found = false;
  for_each_operation(trace.computation,
                     [&](const Operation& each) { found = found || each.executor == executor; });
  return found;
}

bool has_claimed(const Program& program, std::string_view executor) {
  return std::any_of(program.variants.begin(), program.variants.end(),
                     [&](const Trace& variant) { return has_claimed(variant, executor); });
}

bool has_claimed(const std::vector<Program>& programs, std::string_view executor) {
  return std::any_of(programs.begin(), programs.end(),
                     [&](const Program& each) { return has_claimed(each, executor); });
}

std::map<std::string, TensorType> state_of(const std::vector<Program>& programs) {
  std::map<std::string, TensorType> state;
  for (const Program& program : programs) {
    for (const Trace& trace : program.variants) {
      for_each_operation(trace.computation, [&](const Operation& operation) {
        const Operation* initial =
            operation.is<prim::State>() ? trace.producer(operation.operands[0]) : nullptr;
        if (initial != nullptr && initial->is<prim::Weight>()) {
          state[initial->as<prim::Weight>()->key] = trace.type(operation.results[0]);
        }
      });
    }
  }
  return state;
}

}  // namespace symtrace
