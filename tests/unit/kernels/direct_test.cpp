#include "runtime/kernels/conv/direct.h"

#include <array>

#include "runtime/common/strided.h"
#include "runtime/kernels/conv/direct_blocks.h"
#include "tests/unit/kernels/products.h"

namespace symtrace::rt {
namespace {

ConvolutionAxis random_axis(std::mt19937& random, std::initializer_list<int64_t> inputs) {
  const int64_t kernel = pick(random, {1, 2, 3, 3});
  const int64_t stride = pick(random, {1, 1, 1, 2, 3});
  const int64_t padding = pick(random, {0, 1, 1, 4});
  const int64_t dilation = pick(random, {1, 1, 2, 9});
  const int64_t span = dilation * (kernel - 1) + 1;
  const int64_t padded = padding + pick(random, {0, padding});
  const int64_t input = larger(pick(random, inputs), span - padded);
  return {input, (input + padded - span) / stride + 1, kernel, stride, padding, dilation};
}

template <class Storage>
void check_direct(std::mt19937& random, DType dtype, DirectArguments a) {
  const auto& [depth, height, width] = a.axes;
  const int64_t channels = a.groups * a.channels;
  const int64_t filters = a.groups * a.filters;
  const int64_t area = depth.input * height.input * width.input;
  const int64_t kernel[] = {depth.kernel, height.kernel, width.kernel};
  const int64_t outputs[] = {depth.output, height.output, width.output};
  const int64_t taps = element_count(kernel, 3);
  const int64_t pixels = element_count(outputs, 3);
  const Fenced<Storage> image(a.batch * channels * area, random);
  const Fenced<Storage> weights(taps * a.channels * filters, random);
  const int64_t step = random() % 2 == 0 ? 1 : channels;
  a.image = {image.data(),
             dtype,
             {channels * area, step == 1 ? area : 1, height.input * width.input * step,
              width.input * step, step}};
  a.weights = weights.data();
  a.is_planar = random() % 2 == 0;
  const auto expected = [&](int64_t row, int64_t column) {
    const int64_t filter = a.is_planar ? row % filters : column;
    const Odometer<3> at(outputs, 3, a.is_planar ? column : row % pixels);
    Odometer<3> tap(kernel, 3);
    double total = 0;
    for (int64_t index = 0; index < taps; ++index, tap.advance()) {
      int64_t offset = row / (a.is_planar ? filters : pixels) * a.image.strides[0] +
                       filter / a.filters * a.channels * a.image.strides[1];
      bool is_inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const ConvolutionAxis& window = a.axes[axis];
        const int64_t place =
            at[axis] * window.stride + tap[axis] * window.dilation - window.padding;
        is_inside = is_inside && place >= 0 && place < window.input;
        offset += place * a.image.strides[2 + axis];
      }
      for (int64_t channel = 0; is_inside && channel < a.channels; ++channel) {
        total += image[offset + channel * a.image.strides[1]] *
                 weights[(index * a.channels + channel) * filters + filter];
      }
    }
    return total;
  };
  check_product(direct_convolution<Storage>, a, a.batch * (a.is_planar ? filters : pixels),
                a.is_planar ? pixels : filters, expected,
                round_up(kDirectScratchBytes + taps * kDirectScratchBytesPerTap, kAlignment));
}

constexpr ConvolutionAxis kFlat{1, 1, 1, 1, 0, 1};

TEST_CASE("direct convolution takes any groups, strides, dilations and layouts") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const DirectArguments arguments{
        pick(random, {1, 2}),
        {seed % 4 == 0 ? random_axis(random, {1, 3}) : kFlat, random_axis(random, {1, 2, 6}),
         random_axis(random, {1, 5, 16, 35})},
        pick(random, {1, 1, 2, 5}),
        pick(random, {0, 1, 1, 3, 18}),
        pick(random, {1, 2, 3, 7, 11})};
    seed % 5 == 0 ? check_direct<BFloat16>(random, DType::BF16, arguments)
                  : check_direct<float>(random, DType::F32, arguments);
  }
}

TEST_CASE("direct convolution is right where it must cut its work") {
  const std::array<DirectArguments, 6> cases = {{
      {1, {kFlat, kFlat, {9000, 9000, 3, 1, 1, 1}}, 1, 2, 2},             // a line
      {1, {kFlat, {70, 70, 2, 1, 1, 1}, {70, 69, 2, 1, 0, 1}}, 2, 1, 3},  // the lines
      {1, {kFlat, {3, 3, 3, 1, 1, 1}, {5, 5, 3, 1, 1, 1}}, 1, 150, 5},    // the channels
      {1, {kFlat, kFlat, {20, 20, 1, 1, 0, 1}}, 2, 3, 150},               // the filters
      {1, {kFlat, kFlat, {700, 14, 600, 10, 15, 1}}, 1, 2, 3},         // more taps than a tile sums
      {1, {kFlat, {4, 4, 3, 1, 1, 1}, {4, 4, 3, 1, 1, 1}}, 37, 1, 1},  // the groups
  }};
  for (unsigned seed = 0; seed < 3 * cases.size(); ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    check_direct<float>(random, DType::F32, cases[seed % cases.size()]);
  }
}

TEST_CASE("direct convolution slides down the lines with one filter for each channel") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const int64_t kernel = pick(random, {3, 5, 7});
    const int64_t lines = pick(random, {7, 9, 23});
    const int64_t padding = pick(random, {0, kernel / 2});
    const DirectArguments arguments{
        1,
        {seed % 4 == 0 ? random_axis(random, {1, 3}) : kFlat,
         {lines + kernel - 1 - 2 * padding, lines, kernel, 1, padding, 1},
         random_axis(random, {14, 45, seed % 8 == 1 ? 700 : 31})},
        pick(random, {1, 3, 18}),
        1,
        1};
    check_direct<float>(random, DType::F32, arguments);
  }
}

TEST_CASE("the blocks of a direct convolution fit the scratch with any number of threads") {
  DirectArguments a{1, {kFlat, {82, 112, 31, 1, 30, 1}, {73, 233, 21, 1, 160, 8}}, 8, 1, 8};
  a.image.strides[1] = 1;
  for (int64_t threads = 1; threads <= 64; ++threads) {
    const DirectBlocks blocks(a, threads);
    REQUIRE(blocks.groups * blocks.channels * blocks.channel_step <= kDirectImage);
    REQUIRE(blocks.groups * blocks.filters * blocks.filter_step <= kDirectResult);
  }
}

}  // namespace
}  // namespace symtrace::rt
