// The second moments of a product's inputs, in the form that error feedback needs.
#pragma once

#include "compiler/calibration/numerics.h"

namespace symtrace::calibration {

/// The rows that a product has seen.
class Rows {
 public:
  Rows(Numerics& numerics, int64_t depth) : numerics_(numerics), depth_(depth) {}

  /// Rows that are not finite are left out.
  void add(const Buffer& matrix);
  int64_t count() const { return count_; }

  /// The mean square of each input. The fewer the rows, the less they differ.
  std::vector<float> energies() const;
  /// f32[depth, depth], in units of the median energy. The fewer the rows, the nearer it lies to
  /// that of inputs that are equally strong and independent, which is to round plainly.
  Buffer moments() const;

 private:
  /// Gives f32 matrices of the rows, each row multiplied by its weight.
  void for_each_batch(const std::function<void(const Buffer&)>& visit) const;

  Numerics& numerics_;
  int64_t depth_;
  int64_t count_ = 0;
  Buffers matrices_;
  std::vector<float> norms_;  // of each row, also of those that are left out
};

/// As in rt::calibration::FeedbackArguments.
struct Feedback {
  std::vector<int64_t> order;
  Buffer factor;
  std::vector<float> costs;
};

/// For inputs that are multiplied by `smoothing`, if that is not empty, and then rotated as the
/// format says. The strongest groups are rounded first, and within each the strongest inputs.
/// Nothing if the moments are too near to singular for f32.
std::optional<Feedback> plan_feedback(Numerics& numerics, const Buffer& moments,
                                      const std::vector<float>& smoothing,
                                      const prim::PackQuantized& format);

float median_of(std::vector<float> values);

}  // namespace symtrace::calibration
