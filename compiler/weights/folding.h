// Runs a trace's folded operations with the reference kernels.
#pragma once

#include <span>

#include "compiler/trace/trace.h"

namespace symtrace {

using Bytes = std::shared_ptr<const char[]>;

/// Dense and row-major.
Bytes read_weight(const WeightData& weight);

/// For a trace that has no inputs. Calls `deliver` with the dense bytes of each value, in order. A
/// value is dropped after its last use, so memory holds a few weights at a time, and one that needs
/// no change is never copied.
void evaluate_folded(const Trace& trace,
                     const std::function<void(Value, std::span<const char>)>& deliver);

/// The least and the greatest element of a value that constant folding can compute.
std::pair<double, double> range_of_folded(const Trace& trace, Value value);

}  // namespace symtrace
