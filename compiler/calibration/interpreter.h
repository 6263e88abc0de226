// Runs a trace on a call's inputs, as far as it is told to at a time.
#pragma once

#include "compiler/calibration/operations.h"

namespace symtrace::calibration {

/// A call in progress. It holds only the values that are still to be read. A copy shares those, and
/// goes on by itself.
struct Run {
  /// The flags that it came from.
  std::string name;
  Symbols symbols;
  /// An input that is missing here is zeros. A value that depends only on weights is here only to
  /// stand in for the true one.
  std::unordered_map<Value, Buffer> values;
  /// How many operations outside regions are done.
  size_t position = 0;
};

/// For each value that is watched, what it has been.
using Sightings = std::map<Value, Buffers>;

class Interpreter {
 public:
  Interpreter(const Trace& trace, Numerics& numerics);

  const Trace& trace() const { return trace_; }
  /// The position from which on a value exists, or for one in a region, has existed.
  size_t position_of(Value value) const;
  bool is_constant(Value value) const { return constants_.contains(value); }
  /// The furthest position that a run can reach, and what stops it there. That is empty at the end.
  size_t limit() const { return limit_; }
  const std::string& obstacle() const { return obstacle_; }

  /// Adds to the entries that `sightings` has. Throws BadInput if the model refuses the call.
  void advance(Run& run, size_t position, Sightings& sightings);
  /// One that the run holds, or that depends only on weights.
  Buffer read(const Run& run, Value value);
  /// Runs to the end, and gives the tensors among the outputs.
  Buffers finish(Run run);

 private:
  void study(const Region& region, const std::vector<Value>& kept, std::optional<size_t> position);
  Buffer constant(Value value);
  void define(Run& run, Value value, Buffer buffer);
  void step(Run& run, const Operation& operation);
  Buffers results_of(Run& run, const Operation& operation, Buffers operands);
  Buffers run_region(Run& run, const Region& region, const Buffers& arguments);
  Buffers run_loop(Run& run, const Operation& loop, Buffers carried);
  void note_sizes(Run& run, const Operation& operation, const Buffers& results) const;
  Buffers run_decomposed(const Run& run, const Operation& composite, const Buffers& operands);

  const Trace& trace_;
  Numerics& numerics_;
  std::set<Value> constants_;
  std::unordered_map<Value, size_t> positions_;
  /// The values that nothing reads after an operation.
  std::unordered_map<const Operation*, std::vector<Value>> spent_;
  size_t limit_;
  std::string obstacle_;

  Sightings* sightings_ = nullptr;
  /// The latest constants that took work, since the next run will want the same.
  std::deque<std::pair<Value, Buffer>> recent_;
  int64_t recent_bytes_ = 0;
  /// By the composite, with its sizes and types.
  struct Decomposition;
  std::map<std::string, std::shared_ptr<Decomposition>> decompositions_;
};

}  // namespace symtrace::calibration
