#include "runtime/kernels/pool/resample.h"

#include <deque>

#include "runtime/common/strided.h"
#include "tests/unit/kernels/products.h"

namespace symtrace::rt {
namespace {

template <Combiner kHow>
void check_resample(unsigned seed) {
  INFO("seed " << seed);
  std::mt19937 random(seed);
  const bool by_channel = seed % 2 == 0;
  ResampleArguments a{.outer = pick(random, {1, 3}),
                      .inner = by_channel ? pick(random, {1, 19, 150}) : pick(random, {1, 1, 3})};
  std::deque<Fenced<int64_t>> positions;
  std::deque<Fenced<float>> weights;
  for (int64_t index = pick(random, {0, 1, 2}); index < 3; ++index) {
    ResampledAxis& axis = a.axes[index];
    const bool is_long = index == 2 && !by_channel;
    axis.extent = is_long ? pick(random, {1, 20, 33, 150}) : pick(random, {1, 4});
    axis.count =
        is_long ? pick(random, {1, 17, 48, seed % 9 == 1 ? 1100 : 5}) : pick(random, {1, 3});
    axis.taps = kHow == Combiner::Replace ? 1 : pick(random, {1, 2, 3});
    int64_t* table = positions.emplace_back(axis.count * axis.taps).data();
    const int64_t jitter = pick(random, {1, 3, axis.extent});
    for (int64_t at = 0; at < axis.count * axis.taps; ++at) {
      // The first tap is always inside, so that a maximum is finite.
      table[at] =
          at / axis.taps * axis.extent / axis.count + static_cast<int64_t>(random() % jitter);
      table[at] = at % axis.taps == 0 ? table[at] % axis.extent : table[at] - 1;
    }
    axis.positions = table;
    axis.weights = weights.emplace_back(axis.count * axis.taps, random).data();
  }
  const auto& [depth, height, width] = a.axes;
  const Fenced<float> image(a.outer * depth.extent * height.extent * width.extent * a.inner,
                            random);
  a.image = image.data();
  const int64_t shape[] = {a.outer, depth.count, height.count, width.count, a.inner};
  const int64_t taps[] = {depth.taps, height.taps, width.taps};
  const int64_t columns = a.inner * (by_channel ? 1 : width.count);
  const auto expected = [&](int64_t row, int64_t column) {
    const Odometer<5> at(shape, 5, row * columns + column);
    Odometer<3> tap(taps, 3);
    double total = kHow == Combiner::Max ? -INFINITY : 0;
    for (int64_t done = 0; done < element_count(taps, 3); ++done, tap.advance()) {
      int64_t offset = at[0];
      double weight = 1;
      bool is_inside = true;
      for (int index = 0; index < 3; ++index) {
        const ResampledAxis& axis = a.axes[index];
        const int64_t entry = at[index + 1] * axis.taps + tap[index];
        const int64_t position = axis.positions != nullptr ? axis.positions[entry] : 0;
        weight *= kHow == Combiner::Sum && axis.weights != nullptr ? axis.weights[entry] : 1;
        is_inside = is_inside && position >= 0 && position < axis.extent;
        offset = offset * axis.extent + position;
      }
      total =
          is_inside ? fn::combine<kHow>(total, weight * image[offset * a.inner + at[4]]) : total;
    }
    return total;
  };
  const int64_t own =
      by_channel ? 4 * width.extent * round_up(smaller(a.inner, kResampledChannels), kPanel)
                 : 4 * width.extent * a.inner +
                       20 * width.taps * round_up(smaller(columns, kResampledColumns), kPanel);
  check_product(by_channel ? resample_channels<kHow> : resample_lines<kHow>, a,
                element_count(shape, 5) / columns, columns, expected,
                round_up(kResampleScratchBytes + 16 * depth.taps * height.taps + own, kAlignment));
}

TEST_CASE("resampling is right for positions that are near, far apart, or outside") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    check_resample<Combiner::Sum>(seed);
    check_resample<Combiner::Max>(seed);
    check_resample<Combiner::Replace>(seed);
  }
}

}  // namespace
}  // namespace symtrace::rt
