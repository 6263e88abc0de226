#include "runtime/tasks/folder/resize.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

namespace symtrace::tasks {
namespace {

/// Of a weight. A sum of levels then has two bits to spare, for filters that overshoot.
constexpr int kFractionBits = 22;
constexpr int32_t kOne = 1 << kFractionBits;

double sinc(double x) {
  const double angle = x * std::numbers::pi;
  return x == 0 ? 1 : std::sin(angle) / angle;
}

double reach_of(Filter filter) {
  constexpr double kReaches[] = {0, 3, 1, 2, 0.5, 1};
  return kReaches[static_cast<size_t>(filter)];
}

double weight_at(Filter filter, double offset) {
  const double x = std::abs(offset);
  if (filter == Filter::Box) {
    return offset > -0.5 && offset <= 0.5 ? 1 : 0;
  }
  if (x >= reach_of(filter)) {
    return 0;
  }
  switch (filter) {
    case Filter::Lanczos:
      return sinc(x) * sinc(x / 3);
    case Filter::Bicubic:  // Catmull and Rom's
      return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - x / 2) * x - 4) * x + 2;
    case Filter::Hamming:
      return x == 0 ? 1 : sinc(x) * (0.54F + 0.46F * std::cos(x * std::numbers::pi));
    default:
      return 1 - x;
  }
}

/// For each wanted pixel of an axis, the run of old ones that it is a weighted sum of.
class Taps {
 public:
  struct Run {
    size_t first;
    std::span<const int32_t> weights;
  };

  Taps(size_t old_size, Stretch stretch, Filter filter) {
    const double step = static_cast<double>(old_size) / static_cast<double>(stretch.size);
    if (filter == Filter::Nearest || old_size == stretch.size) {
      pick(old_size, stretch, step);
    } else {
      blend(old_size, stretch, step, filter);
    }
  }

  size_t size() const { return firsts_.size(); }
  /// Old pixels are counted from `begin`.
  Run operator[](size_t at) const {
    return {firsts_[at] - begin(), {weights_.data() + starts_[at], starts_[at + 1] - starts_[at]}};
  }
  /// The old pixels that are read at all.
  size_t begin() const { return firsts_.front(); }
  size_t reach() const { return (*this)[size() - 1].first + (*this)[size() - 1].weights.size(); }

 private:
  void end_run(size_t first) {
    firsts_.push_back(first);
    starts_.push_back(weights_.size());
  }

  void pick(size_t old_size, Stretch stretch, double step) {
    double center = step / 2;  // summed, since a product would settle some ties the other way
    for (size_t at = 0; at < stretch.first + stretch.count; ++at, center += step) {
      if (at >= stretch.first) {
        weights_.push_back(kOne);
        end_run(std::min(static_cast<size_t>(center), old_size - 1));
      }
    }
  }

  void blend(size_t old_size, Stretch stretch, double step, Filter filter) {
    const double spread = std::max(step, 1.0);
    const double reach = reach_of(filter) * spread;
    const auto edge = [&](double place) {
      return static_cast<size_t>(std::clamp(place + 0.5, 0.0, static_cast<double>(old_size)));
    };
    std::vector<double> exact;
    for (size_t at = stretch.first; at < stretch.first + stretch.count; ++at) {
      const double center = (static_cast<double>(at) + 0.5) * step;
      const size_t first = edge(center - reach);
      exact.resize(edge(center + reach) - first);
      for (size_t tap = 0; tap < exact.size(); ++tap) {
        const double offset = static_cast<double>(first + tap) - center + 0.5;
        exact[tap] = weight_at(filter, offset * (1 / spread));
      }
      const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
      for (const double weight : exact) {
        weights_.push_back(total == 0 ? 0
                                      : static_cast<int32_t>(std::lround(weight / total * kOne)));
      }
      end_run(first);
    }
  }

  std::vector<size_t> firsts_;
  std::vector<size_t> starts_{0};
  std::vector<int32_t> weights_;
};

uint8_t level_of(int32_t sum) {
  return static_cast<uint8_t>(std::clamp((sum + kOne / 2) >> kFractionBits, 0, 255));
}

template <size_t kChannels>
void resize_row(const uint8_t* row, const Taps& taps, uint8_t* result) {
  for (size_t at = 0; at < taps.size(); ++at) {
    const auto [first, weights] = taps[at];
    const uint8_t* pixel = row + first * kChannels;
    int32_t sums[kChannels] = {};
    for (const int32_t weight : weights) {
      for (int32_t& sum : sums) {
        sum += weight * *pixel++;
      }
    }
    result = std::transform(sums, sums + kChannels, result, level_of);
  }
}

std::vector<uint8_t> resize_across(const Levels& image, const Taps& taps) {
  const size_t row_bytes = taps.size() * image.channels;
  std::vector<uint8_t> result(image.height * row_bytes);
  for (size_t row = 0; row < image.height; ++row) {
    (image.channels == 1 ? resize_row<1> : resize_row<3>)(image.data + row * image.row_bytes, taps,
                                                          &result[row * row_bytes]);
  }
  return result;
}

std::vector<uint8_t> resize_down(const Levels& image, const Taps& taps) {
  const size_t row_bytes = image.width * image.channels;
  std::vector<uint8_t> result(taps.size() * row_bytes);
  std::vector<int32_t> sums(row_bytes);
  for (size_t at = 0; at < taps.size(); ++at) {
    const auto [first, weights] = taps[at];
    std::ranges::fill(sums, 0);
    for (size_t tap = 0; tap < weights.size(); ++tap) {
      const uint8_t* row = image.data + (first + tap) * image.row_bytes;
      const int32_t weight = weights[tap];
      for (size_t column = 0; column < row_bytes; ++column) {
        sums[column] += weight * row[column];
      }
    }
    std::ranges::transform(sums, &result[at * row_bytes], level_of);
  }
  return result;
}

}  // namespace

std::vector<uint8_t> resize(const Levels& image, Stretch across, Stretch down, Filter filter,
                            bool is_width_first) {
  const Taps columns(image.width, across, filter);
  const Taps rows(image.height, down, filter);
  const size_t channels = image.channels;
  const Levels read{image.data + rows.begin() * image.row_bytes + columns.begin() * channels,
                    columns.reach(), rows.reach(), channels, image.row_bytes};
  if (is_width_first) {
    const std::vector<uint8_t> half = resize_across(read, columns);
    return resize_down({half.data(), across.count, read.height, channels, across.count * channels},
                       rows);
  }
  const std::vector<uint8_t> half = resize_down(read, rows);
  return resize_across({half.data(), read.width, down.count, channels, read.width * channels},
                       columns);
}

}  // namespace symtrace::tasks
