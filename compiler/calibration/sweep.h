// Takes all the calls through a trace together, so that a layer's inputs are complete, and can be
// used and dropped, before the next layer is reached.
#pragma once

#include "compiler/calibration/interpreter.h"

namespace symtrace::calibration {

class Sweep {
 public:
  /// A value is kept until it has been forgotten as often as `watched` has it.
  Sweep(Interpreter& interpreter, std::vector<Run> runs, const std::vector<Value>& watched);

  size_t size() const { return runs_.size(); }
  const std::string& name_of(size_t run) const { return runs_[run].name; }
  void advance(size_t position);
  const Buffers& seen(size_t run, Value value) const { return sightings_[run].at(value); }
  void forget(Value value);

 private:
  Interpreter& interpreter_;
  std::vector<Run> runs_;
  std::vector<Sightings> sightings_;
  std::map<Value, int> watchers_;
};

}  // namespace symtrace::calibration
