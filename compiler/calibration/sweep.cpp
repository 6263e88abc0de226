#include "compiler/calibration/sweep.h"

namespace symtrace::calibration {

Sweep::Sweep(Interpreter& interpreter, std::vector<Run> runs, const std::vector<Value>& watched)
    : interpreter_(interpreter), runs_(std::move(runs)), sightings_(runs_.size()) {
  for (const Value value : watched) {
    ++watchers_[value];
  }
  for (size_t run = 0; run < runs_.size(); ++run) {
    for (const auto& [value, count] : watchers_) {
      Buffers& seen = sightings_[run][value];
      if (interpreter.position_of(value) == 0 || interpreter.is_constant(value)) {
        seen.push_back(interpreter.read(runs_[run], value));
      }
    }
  }
}

void Sweep::advance(size_t position) {
  for (size_t run = 0; run < runs_.size(); ++run) {
    interpreter_.advance(runs_[run], position, sightings_[run]);
  }
}

void Sweep::forget(Value value) {
  if (--watchers_.at(value) == 0) {
    for (Sightings& sightings : sightings_) {
      sightings.erase(value);
    }
  }
}

}  // namespace symtrace::calibration
