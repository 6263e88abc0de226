#include <algorithm>
#include <array>

#include "runtime/common/strided.h"
#include "runtime/common/winograd.h"
#include "runtime/kernels/conv/narrow.h"
#include "runtime/kernels/conv/taps.h"
#include "runtime/simd/vector.h"
#include "tests/unit/kernels/products.h"
#include "tests/unit/kernels/windows.h"

namespace symtrace::rt {
namespace {

int64_t pixels_of(const ConvolutionArguments& a) {
  return a.batch * a.slices.output * a.height.output * a.width.output;
}

/// Sums `term(tap, pixel of the image)` over the taps of an output pixel that miss the padding.
template <class Term>
double sum_taps(const ConvolutionArguments& a, int64_t pixel, Term term) {
  double total = 0;
  for_each_tap(a, pixel,
               [&](int64_t tap, int64_t from) { total += from < 0 ? 0 : term(tap, from); });
  return total;
}

/// Two random images, and packed weights.
struct Dense {
  Dense(std::mt19937& random, ConvolutionAxis height, ConvolutionAxis width, int64_t channels,
        int64_t filters, ConvolutionAxis slices = kFlat)
      : depth(slices.kernel * height.kernel * width.kernel * channels),
        image(2 * slices.input * height.input * width.input * channels, random),
        weights(depth * round_up(filters, kPanel), random),
        arguments{
            2,  height, width, channels, filters, image.data(), {weights.data(), DType::F32, {}},
            {}, 1,      {},    slices} {}

  double weight(int64_t tap, int64_t channel, int64_t filter) const {
    return weights[packed_index(depth, tap * arguments.channels + channel, filter)];
  }

  double operator()(int64_t pixel, int64_t filter) const {
    return sum_taps(arguments, pixel, [&](int64_t tap, int64_t from) {
      double total = 0;
      for (int64_t channel = 0; channel < arguments.channels; ++channel) {
        total += image[from * arguments.channels + channel] * weight(tap, channel, filter);
      }
      return total;
    });
  }

  int64_t depth;
  Fenced<float> image;
  Fenced<float> weights;
  ConvolutionArguments arguments;
};

/// The same with one filter for each channel.
struct Depthwise {
  Depthwise(std::mt19937& random, ConvolutionAxis height, ConvolutionAxis width, int64_t channels,
            ConvolutionAxis slices = kFlat)
      : image(2 * slices.input * height.input * width.input * channels, random),
        weights(slices.kernel * height.kernel * width.kernel * channels, random),
        arguments{2,
                  height,
                  width,
                  channels,
                  channels,
                  image.data(),
                  {weights.data(), DType::F32, {channels, 1}},
                  {},
                  1,
                  {},
                  slices} {}

  double operator()(int64_t pixel, int64_t channel) const {
    return sum_taps(arguments, pixel, [&](int64_t tap, int64_t from) {
      return image[from * arguments.channels + channel] *
             weights[tap * arguments.channels + channel];
    });
  }

  Fenced<float> image;
  Fenced<float> weights;
  ConvolutionArguments arguments;
};

TEST_CASE("convolution is right with any stride, padding and dilation") {
  for (unsigned seed = 0; seed < 80; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const Dense dense{random,
                      random_axis(random, {1, 2, 9}),
                      random_axis(random, {1, 2, 9}),
                      pick(random, {1, 3, 16, 70}),
                      pick(random, {1, 17}),
                      random_slices(random)};
    check_product(patch_convolution<float>, dense.arguments, pixels_of(dense.arguments),
                  dense.arguments.filters, std::cref(dense));
  }
}

TEST_CASE("so is convolution tap by tap, also where it must cut its work") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const Dense dense{random,
                      random_axis(random, {1, 2, 9}),
                      random_axis(random, {1, 2, seed % 6 == 0 ? 300 : 40}),
                      pick(random, {1, 3, seed % 6 == 1 ? 270 : 16}),
                      pick(random, {1, seed % 6 == 2 ? 270 : 17}),
                      random_slices(random)};
    check_product(tap_convolution, dense.arguments, pixels_of(dense.arguments),
                  dense.arguments.filters, std::cref(dense), kTapScratchBytes);
  }
}

TEST_CASE("so is depthwise convolution") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const Depthwise layer{random, random_axis(random, {1, 4}),
                          random_axis(random, {1, 2, 15, 37}, {1, 2, 3, 3, 5, 5, 7, 9}),
                          pick(random, {1, 3, 16, 35, 130, seed % 16 == 0 ? 1030 : 7}),
                          random_slices(random)};
    const ConvolutionArguments& a = layer.arguments;
    const int64_t taps = a.slices.kernel * a.height.kernel * a.width.kernel;
    check_product(depthwise_convolution, a, pixels_of(a), a.filters, std::cref(layer),
                  4 * kDepthwiseBlock + taps * kDepthwiseScratchBytesPerTap);
  }
}

TEST_CASE("so is convolution in narrow groups") {
  int taken = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const int64_t channels = pick(random, {1, 2, 3, 4, 8, 12, 24});
    const NarrowGroups sizes{pick(random, {2, 5, 13}), channels,
                             pick(random, {channels, channels, 2 * channels, 5, 1}), kLanes};
    const int64_t filters = sizes.groups * sizes.filters;
    const Dense dense{random,
                      random_axis(random, {1, 3}),
                      random_axis(random, {1, 9, 26}),
                      sizes.groups * channels,
                      1,
                      random_slices(random)};
    ConvolutionArguments a = dense.arguments;
    const int64_t taps = a.slices.kernel * a.height.kernel * a.width.kernel;
    const Fenced<float> weights(taps * channels * round_up(filters, kPanel), random);
    a.weights.data = weights.data();
    a.filters = filters;
    a.groups = sizes.groups;
    const auto expected = [&](int64_t pixel, int64_t filter) {
      return sum_taps(a, pixel, [&](int64_t tap, int64_t from) {
        double total = 0;
        for (int64_t channel = 0; channel < channels; ++channel) {
          total += dense.image[from * a.channels + filter / sizes.filters * channels + channel] *
                   weights[packed_index(taps * channels, tap * channels + channel, filter)];
        }
        return total;
      });
    };
    if (sizes.are_taken()) {
      ++taken;
      check_product(narrow_convolution, a, pixels_of(a), filters, expected,
                    4 * kDepthwiseBlock + taps * kDepthwiseScratchBytesPerTap);
    }
  }
  CHECK(taken > 75);
}

/// An epilogue that fills the image of the next convolution.
Epilogue into_image(const ConvolutionArguments& next) {
  return {[](const void* erased, const Block& block) {
            const auto& to = *static_cast<const ConvolutionArguments*>(erased);
            auto* image = static_cast<float*>(const_cast<void*>(to.image));
            for (int64_t row = 0; row < block.rows; ++row) {
              std::copy_n(static_cast<const float*>(block.data) + row * block.stride, block.columns,
                          image + (block.first_row + row) * to.channels + block.first_column);
            }
          },
          &next};
}

TEST_CASE("three convolutions in bands give what they give one after another") {
  const auto pointwise = [](int64_t size) { return axis_of(size, 1, 1, 0, 1); };
  for (unsigned seed = 0; seed < 30; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const ConvolutionAxis height = random_axis(random, {3, 30, 75});
    const ConvolutionAxis width = random_axis(random, {2, 23, 50});
    const int64_t channels = pick(random, {3, 17});
    const ConvolutionAxis slices = random_slices(random);
    Dense before(random, pointwise(height.input), pointwise(width.input), 2, channels,
                 pointwise(slices.input));
    Depthwise middle(random, height, width, channels, slices);
    Dense after(random, pointwise(height.output), pointwise(width.output), channels, 3,
                pointwise(slices.output));
    before.arguments.epilogue = into_image(middle.arguments);
    middle.arguments.epilogue = into_image(after.arguments);

    const Collector expected{3, std::vector<float>(pixels_of(after.arguments) * 3)};
    after.arguments.epilogue = expected.epilogue();
    const FakeWorkers one(1, kProductScratchBytes);
    patch_convolution<float>(one.get(), before.arguments);
    depthwise_convolution(one.get(), middle.arguments);
    patch_convolution<float>(one.get(), after.arguments);

    const auto kernel = [&](const Workers& workers, const ConvolutionArguments& last) {
      std::fill_n(middle.image.data(), pixels_of(before.arguments) * channels, NAN);
      std::fill_n(after.image.data(), pixels_of(middle.arguments) * channels, NAN);
      separable_convolution(workers, &before.arguments, middle.arguments, &last);
    };
    check_product(
        kernel, after.arguments, pixels_of(after.arguments), 3,
        [&](int64_t pixel, int64_t filter) { return expected.values[pixel * 3 + filter]; },
        kProductScratchBytes + kSeparableScratchBytes);
  }
}

/// What tap `tap` of a piece gives to one of its points.
double share_of_tap(const WinogradAxis& axis, int64_t point, int64_t tap) {
  const auto [near, far] = kWinogradPoints;
  const auto points = axis.tile == 2 ? std::vector<double>{0, 1, -1}
                                     : std::vector<double>{0, near, -near, far, -far};
  if (point == axis.side() - 1) {
    return tap == axis.taps() - 1 ? 1 : 0;
  }
  double share = std::pow(points[point], tap);
  for (const double other : points) {
    share /= other == points[point] ? 1 : points[point] - other;
  }
  return share;
}

/// Adds each weight to the points of the piece that it falls in.
void transform_filters(const Dense& dense, const WinogradCut& cut, float* to) {
  const ConvolutionArguments& a = dense.arguments;
  const int64_t padded = round_up(a.filters, kPanel);
  const int64_t kernel[] = {a.slices.kernel, a.height.kernel, a.width.kernel};
  Odometer<3> tap(kernel, 3);
  for (int64_t index = 0; index < element_count(kernel, 3); ++index, tap.advance()) {
    int64_t piece = 0;
    int64_t within[3];
    for (int axis = 0; axis < 3; ++axis) {
      const WinogradAxis& along = cut.axes[axis];
      const int64_t step = tap[axis] / along.stride;
      piece =
          piece * along.pieces() + step / along.taps() * along.stride + tap[axis] % along.stride;
      within[axis] = step % along.taps();
    }
    for (int64_t point = 0; point < cut.points(); ++point) {
      const double share = share_of_tap(cut.axes[1], point / cut.axes[2].side(), within[1]) *
                           share_of_tap(cut.axes[2], point % cut.axes[2].side(), within[2]);
      for (int64_t each = 0; each < a.channels * padded; ++each) {
        const int64_t channel = each / padded;
        to[packed_index(cut.pieces() * a.channels, piece * a.channels + channel,
                        point * padded + each % padded)] +=
            static_cast<float>(share * dense.weight(index, channel, each % padded));
      }
    }
  }
}

TEST_CASE("Winograd's method is right with any filter, and where tiles hang over the edge") {
  for (unsigned seed = 0; seed < 90; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const int tile = std::array{2, 4, 5}[seed % 3];
    const auto axis = [&](std::initializer_list<int64_t> inputs) {
      const std::array whole{pick(random, inputs), int64_t{3}, int64_t{1}, pick(random, {0, 1, 5}),
                             pick(random, {1, 1, 2, 7})};
      return tile == 2 || random() % 3 == 0 ? std::apply(axis_of, whole)
                                            : random_axis(random, inputs, {2, 3, 4, 5, 7});
    };
    const Dense dense{random,
                      seed % 4 == 0 ? kFlat : axis({1, 4, 11}),
                      axis({1, 7, 17, seed % 4 == 0 ? 150 : 23}),
                      pick(random, {4, 12, 16, 20}),
                      pick(random, {3, 16, 35, seed % 5 == 0 ? 70 : 1}),
                      random_slices(random)};
    ConvolutionArguments a = dense.arguments;
    const WinogradCut cut(tile, {a.slices.kernel, a.height.kernel, a.width.kernel},
                          {a.slices.stride, a.height.stride, a.width.stride});
    const int64_t depth = cut.pieces() * a.channels;
    const Fenced<float> weights(depth * cut.points() * round_up(a.filters, kPanel));
    transform_filters(dense, cut, weights.data());
    a.weights.data = weights.data();
    const std::array kernels{winograd_convolution<2>, winograd_convolution<4>,
                             winograd_convolution<5>};
    check_product(kernels[seed % 3], a, pixels_of(a), a.filters, std::cref(dense),
                  round_up(winograd_scratch_bytes(depth, tile, cut.points()), kAlignment));
  }
}

}  // namespace
}  // namespace symtrace::rt
