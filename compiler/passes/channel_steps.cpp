#include "compiler/passes/channel_steps.h"

#include <algorithm>
#include <cmath>

namespace symtrace {

void ChannelStatistics::Side::add(size_t channel, float reach) {
  reaches[channel] = std::max(reaches[channel], reach);
  if (reach >= most) {
    times_at_most = reach == most ? times_at_most + 1 : 1;
    most = reach;
  }
}

float ChannelStatistics::Side::limit(size_t channel, int64_t pixels) const {
  constexpr float kFewPixels = 1 << 14;
  constexpr float kManyPixels = 1 << 18;
  constexpr float kLeastShare = 1.0F / 64;
  constexpr int64_t kTimesAtABound = 16;
  // Deep layers have few pixels, and channels that wake only for things that calibration never saw.
  // So each channel starts from the widest, and with many pixels goes halfway to its own, by ratio.
  // A step that is finer still would make the next layer's weights too coarse.
  const float trust = std::log(std::clamp<float>(pixels, kFewPixels, kManyPixels) / kFewPixels) /
                      std::log(kManyPixels / kFewPixels);
  const float own = most * std::pow(std::max(reaches[channel] / most, kLeastShare), trust / 2);
  const float margin = std::lerp(1.6F, 1.25F, trust);
  // What is reached again and again is a bound, such as that of ReLU6 or of white.
  const float bound = times_at_most >= kTimesAtABound ? most : INFINITY;
  return most > 0 ? std::min(margin * own, bound) : 0;
}

ChannelStatistics::ChannelStatistics(int64_t channels, std::span<const Sample> samples)
    : above_{std::vector<float>(channels)}, below_{std::vector<float>(channels)}, sums_(channels) {
  for (const Sample& sample : samples) {
    for (size_t first = 0; first < sample.elements.size(); first += sums_.size(), ++pixels_) {
      for (size_t channel = 0; channel < sums_.size(); ++channel) {
        const float element = sample.elements[first + channel];
        above_.add(channel, element);
        below_.add(channel, -element);
        sums_[channel] += element;
      }
    }
  }
}

std::vector<float> ChannelStatistics::means() const {
  std::vector<float> means;
  for (const double sum : sums_) {
    means.push_back(static_cast<float>(sum / static_cast<double>(std::max<int64_t>(pixels_, 1))));
  }
  return means;
}

std::vector<float> ChannelStatistics::steps_and_zeros() const {
  constexpr float kLeastStep = 1e-18F;
  const size_t channels = sums_.size();
  std::vector<float> table(2 * channels);
  for (size_t channel = 0; channel < channels; ++channel) {
    const float above = above_.limit(channel, pixels_);
    const float below = below_.limit(channel, pixels_);
    // Zero must be a whole step, which may leave part of one unused.
    const float count = below > 0 ? UINT8_MAX - 1 : UINT8_MAX;
    table[channel] = std::max(above / count + below / count, kLeastStep);
    table[channels + channel] = std::ceil(below / table[channel]);
  }
  return table;
}

}  // namespace symtrace
