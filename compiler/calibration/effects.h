// How much a change to a model matters, and the bits that make the least of it.
#pragma once

#include "compiler/calibration/numerics.h"

namespace symtrace::calibration {

/// How far the outputs of a call lie from those of the float model, in a measure that adds up over
/// small changes. Scores count by their KL divergence, to second order. A model without scores has
/// each output count by its relative squared error.
class Yardstick {
 public:
  /// An output is taken for scores if its last axis is at least `least_scores` long.
  Yardstick(Numerics& numerics, Buffers outputs, int64_t least_scores);

  double distance(const Buffers& outputs) const;

 private:
  /// A class that is not too improbable to count.
  struct Class {
    int64_t index;
    float score;
    float probability;
  };
  using Row = std::vector<Class>;

  static Row likely_classes(std::span<const float> scores);
  double divergence(const std::vector<Row>& rows, const Buffer& scores) const;
  double relative_error(const Buffer& exact, const Buffer& other) const;

  Numerics& numerics_;
  /// By the output.
  std::map<size_t, std::vector<Row>> scores_;
  std::map<size_t, Buffer> others_;
};

/// The squared error of rounding to so many bits, in a unit of its own.
double rounding_error(int bits);

/// One format that some layers may get.
struct Option {
  int64_t bytes;
  double error;
};

/// Each list runs from the fewest bytes up. Gives an index into each, for the least error in all
/// within `budget`: the bytes go, a step at a time, where they gain most.
std::vector<size_t> spend_bytes(const std::vector<std::vector<Option>>& choices, int64_t budget);

}  // namespace symtrace::calibration
