#include <algorithm>
#include <array>

#include "tests/unit/kernels/products.h"

namespace symtrace::rt {
namespace {

ConvolutionAxis axis_of(int64_t input, int64_t kernel, int64_t stride, int64_t padding,
                        int64_t dilation) {
  const int64_t span = dilation * (kernel - 1) + 1;
  input = larger(input, span - 2 * padding);
  return {input, (input + 2 * padding - span) / stride + 1, kernel, stride, padding, dilation};
}

ConvolutionAxis random_axis(std::mt19937& random, std::initializer_list<int64_t> inputs) {
  const std::array drawn{pick(random, inputs), pick(random, {1, 2, 3, 3}),
                         pick(random, {1, 1, 2, 3}), pick(random, {0, 0, 1, 4}),
                         pick(random, {1, 1, 2})};
  return std::apply(axis_of, drawn);
}

int64_t pixels_of(const ConvolutionArguments& a) {
  return a.batch * a.height.output * a.width.output;
}

/// Sums `term(tap, pixel of the image)` over the taps of an output pixel that miss the padding.
template <class Term>
double sum_taps(const ConvolutionArguments& a, int64_t pixel, Term term) {
  const auto place = [](const ConvolutionAxis& axis, int64_t position, int64_t tap) {
    return position % axis.output * axis.stride + tap * axis.dilation - axis.padding;
  };
  const int64_t line = pixel / a.width.output;
  double total = 0;
  for (int64_t tap = 0; tap < a.height.kernel * a.width.kernel; ++tap) {
    const int64_t y = place(a.height, line, tap / a.width.kernel);
    const int64_t x = place(a.width, pixel, tap % a.width.kernel);
    if (y >= 0 && y < a.height.input && x >= 0 && x < a.width.input) {
      total += term(tap, (line / a.height.output * a.height.input + y) * a.width.input + x);
    }
  }
  return total;
}

/// Two random images, and packed weights.
struct Dense {
  Dense(std::mt19937& random, ConvolutionAxis height, ConvolutionAxis width, int64_t channels,
        int64_t filters)
      : depth(height.kernel * width.kernel * channels),
        image(2 * height.input * width.input * channels, random),
        weights(depth * round_up(filters, kPanel), random),
        arguments{
            2, height, width, channels, filters, image.data(), {weights.data(), DType::F32, {}},
            {}} {}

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
  Depthwise(std::mt19937& random, ConvolutionAxis height, ConvolutionAxis width, int64_t channels)
      : image(2 * height.input * width.input * channels, random),
        weights(height.kernel * width.kernel * channels, random),
        arguments{2,
                  height,
                  width,
                  channels,
                  channels,
                  image.data(),
                  {weights.data(), DType::F32, {channels, 1}},
                  {}} {}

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
    const Dense dense{random, random_axis(random, {1, 2, 9}), random_axis(random, {1, 2, 9}),
                      pick(random, {1, 3, 16, 70}), pick(random, {1, 17})};
    check_product(patch_convolution<float>, dense.arguments, pixels_of(dense.arguments),
                  dense.arguments.filters, std::cref(dense));
  }
}

TEST_CASE("so is depthwise convolution") {
  for (unsigned seed = 0; seed < 80; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const Depthwise layer{random, random_axis(random, {1, 4}), random_axis(random, {1, 2, 15}),
                          pick(random, {1, 3, 16, 35, 130, seed % 8 == 0 ? 1030 : 7})};
    check_product(depthwise_convolution, layer.arguments, pixels_of(layer.arguments),
                  layer.arguments.filters, std::cref(layer));
  }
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
  for (unsigned seed = 0; seed < 20; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const ConvolutionAxis height = random_axis(random, {3, 30, 75});
    const ConvolutionAxis width = random_axis(random, {2, 23, 50});
    const int64_t channels = pick(random, {3, 17});
    Dense before(random, pointwise(height.input), pointwise(width.input), 2, channels);
    Depthwise middle(random, height, width, channels);
    Dense after(random, pointwise(height.output), pointwise(width.output), channels, 3);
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
        [&](int64_t pixel, int64_t filter) { return expected.values[pixel * 3 + filter]; });
  }
}

/// What a filter's three taps along an axis give to each of the tile + 2 transformed ones.
std::vector<std::array<double, 3>> filter_transform(int64_t tile) {
  const auto [near, far] = kWinogradPoints;
  const auto points =
      tile == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, near, -near, far, -far};
  std::vector<std::array<double, 3>> rows;
  for (const double point : points) {
    double scale = 1;
    for (const double other : points) {
      scale /= other == point ? 1 : point - other;
    }
    rows.push_back({scale, scale * point, scale * point * point});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

TEST_CASE("Winograd's method is right where tiles hang over the edge") {
  for (unsigned seed = 0; seed < 16; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const int64_t tile = pick(random, {2, 4});
    const auto axis = [&] {
      const int64_t padding = pick(random, {0, 1, 2});
      return axis_of(pick(random, {1, 4, 7, 17}), 3, 1, padding, 1);
    };
    const Dense dense{random, axis(), axis(), pick(random, {16, 32}), pick(random, {3, 16, 35})};
    ConvolutionArguments arguments = dense.arguments;
    const int64_t side = tile + 2;
    const int64_t padded = round_up(arguments.filters, kPanel);
    const auto transform = filter_transform(tile);
    const Fenced<float> weights(arguments.channels * side * side * padded);
    for (int64_t index = 0; index < arguments.channels * side * side * padded; ++index) {
      const int64_t channel = index % arguments.channels;
      const int64_t column = index / arguments.channels;
      const int64_t point = column / padded;
      double total = 0;
      for (int64_t tap = 0; tap < 9; ++tap) {
        total += transform[point / side][tap / 3] * transform[point % side][tap % 3] *
                 dense.weight(tap, channel, column % padded);
      }
      weights.data()[packed_index(arguments.channels, channel, column)] = static_cast<float>(total);
    }
    arguments.weights.data = weights.data();
    const auto kernel = tile == 2 ? winograd_convolution<2> : winograd_convolution<4>;
    check_product(kernel, arguments, pixels_of(arguments), arguments.filters, std::cref(dense),
                  winograd_scratch_bytes(arguments.channels, tile));
  }
}

}  // namespace
}  // namespace symtrace::rt
