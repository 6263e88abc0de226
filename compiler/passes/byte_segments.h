// Decides which convolutions of a channels-last trace multiply bytes, and where images are rounded.
#pragma once

#include "compiler/passes/quantization.h"

namespace symtrace {

/// Some convolutions, and what follows from them for as far as it can be computed twice. If a call
/// clips too much, it is.
struct ByteSegment {
  /// In the trace's order.
  std::vector<const Operation*> operations;
  /// What they make.
  std::set<Value> values;
  /// Those of them that something else reads.
  std::vector<Value> exits;
  /// The first operation after it, or null.
  const Operation* next = nullptr;

  /// The images that are rounded to bytes.
  std::set<Value> rounded;
  /// Those of them whose floats are never stored, since all their users read the bytes.
  std::set<Value> replaced;
  /// The images that are joined, cut or pooled from bytes.
  std::set<Value> moved;
};

struct BytePlan {
  std::set<const Operation*> convolutions;
  std::vector<ByteSegment> segments;
};

/// It remarks on each convolution that `quantize` has left for it, and that it does not take.
BytePlan plan_byte_images(const Trace& trace, const QuantizationContext& context);

/// The operands of a Concat, Slice or Resample that are images.
std::vector<Value> moved_images(const Operation& operation);

}  // namespace symtrace
