// Runs a trace's folded operations with the reference kernels, on all cores.
//
// A large value is made a band of rows at a time, from bands of its operands, and so is never whole
// in memory unless an operation needs that, as a transpose does. Whatever is whole is dropped after
// its last use.
#pragma once

#include <span>

#include "compiler/weights/folded_rows.h"

namespace symtrace {

/// Dense and row-major, in the weight's own type.
Bytes read_weight(const WeightData& weight);

/// For a trace that has no inputs. Calls `deliver` with the dense bytes of each output. A weight
/// that needs no change is never copied.
void evaluate_folded(const Trace& trace,
                     const std::function<void(Value, std::span<const char>)>& deliver);

/// The same, but each output comes in parts that start at some offset, from several threads at
/// once.
void evaluate_in_parts(const Trace& trace,
                       const std::function<void(Value, int64_t, std::span<const char>)>& deliver);

/// The least and the greatest element of a value that constant folding can compute.
std::pair<double, double> range_of_folded(const Trace& trace, Value value);

}  // namespace symtrace
