// Chooses how each channel of an image is rounded to bytes, from what calibration saw.
#pragma once

#include "compiler/passes/calibration.h"

namespace symtrace {

/// Of the channels of an image, which are its last axis.
class ChannelStatistics {
 public:
  ChannelStatistics(int64_t channels, std::span<const Sample> samples);

  std::vector<float> means() const;
  /// [2, channels]: the size of a step, and the byte that stands for zero.
  std::vector<float> steps_and_zeros() const;

 private:
  /// How far the channels reach one way from zero.
  struct Side {
    void add(size_t channel, float reach);
    /// With room for inputs that calibration did not see.
    float limit(size_t channel, int64_t pixels) const;

    std::vector<float> reaches;
    float most = 0;
    int64_t times_at_most = 0;
  };

  Side above_;
  Side below_;
  std::vector<double> sums_;
  int64_t pixels_ = 0;
};

}  // namespace symtrace
