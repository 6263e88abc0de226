#include "runtime/kernels/bytes/bytes.h"

#include <algorithm>
#include <cmath>

#include "runtime/common/strided.h"
#include "runtime/simd/vector.h"
#include "tests/unit/kernels/products.h"
#include "tests/unit/kernels/windows.h"

namespace symtrace::rt {
namespace {

using ByteKernel = void (*)(const Workers&, const ByteConvolutionArguments&);

template <Dot kDot>
ByteKernel byte_kernel(bool is_depthwise) {
  return is_depthwise ? byte_depthwise<kDot> : byte_convolution<kDot>;
}

std::vector<ByteKernel> byte_kernels(bool is_depthwise, bool has_small_sums) {
  std::vector<ByteKernel> all = {byte_kernel<Dot::Wide>(is_depthwise)};
  if (has_small_sums) {
    all.push_back(byte_kernel<Dot::Narrow>(is_depthwise));
  }
#if defined(__AVX2__) && !defined(SYMTRACE_LANES)
  if (has(kLanes == 16 ? Extension::Avx512Vnni : Extension::AvxVnni)) {
    all.push_back(byte_kernel<Dot::Vnni>(is_depthwise));
  }
#endif
  return all;
}

/// Half of them are as large as they can be.
void fill_bytes(std::mt19937& random, uint8_t* to, int64_t count) {
  std::generate_n(to, count, [&] { return random() % 2 == 0 ? UINT8_MAX : random(); });
}

/// Two images, each with its own border, and filters that are laid out as byte_filters.h says.
struct ByteProblem {
  ByteProblem(std::mt19937& random, const ByteConvolutionArguments& shape, bool has_small_sums)
      : arguments(shape),
        is_depthwise(shape.groups != 1 && shape.groups == shape.channels),
        channels(shape.channels / shape.groups),
        taps(shape.slices.kernel * shape.height.kernel * shape.width.kernel),
        run_length(is_depthwise ? shape.height.kernel
                                : channels * (shape.groups == 1 && shape.width.dilation == 1
                                                  ? shape.width.kernel
                                                  : 1)),
        runs(taps * channels / run_length),
        words(ceil_div(run_length, kBytesInWord)),
        pixels(shape.slices.output * shape.height.output * shape.width.output),
        bytes(2 * shape.slices.input * shape.height.input * shape.width.input * shape.channels),
        image(bytes),
        weights(round_up(shape.filters, kPanel) * runs * words * kBytesInWord),
        border(2 * shape.channels) {
    fill_bytes(random, image.data(), bytes);
    std::generate_n(border.data(), 2 * shape.channels, [&] { return random() % 256; });
    for (int64_t filter = 0; filter < shape.filters; ++filter) {
      for (int64_t index = 0; index < taps * channels; ++index) {
        const int64_t most = has_small_sums ? 32 : 127;
        const int64_t any = static_cast<int64_t>(random() % (2 * most + 1)) - most;
        weight(index / channels, index % channels, filter) =
            static_cast<int8_t>(filter % 3 == 2 ? any : (filter % 3 == 0 ? most : -most));
      }
    }
    arguments.image = image.data();
    arguments.weights = weights.data();
    arguments.border = {border.data(), DType::F32, {shape.channels, 1}};
  }

  int8_t& weight(int64_t tap, int64_t channel, int64_t filter) const {
    const int64_t index = tap * channels + channel;
    const int64_t run = is_depthwise ? tap % runs : index / run_length;
    const int64_t place = is_depthwise ? tap / runs : index % run_length;
    const int64_t word = packed_index(runs * words, run * words + place / kBytesInWord, filter);
    return weights.data()[word * kBytesInWord + place % kBytesInWord];
  }

  int32_t sum(int64_t pixel, int64_t filter) const {
    const int64_t first = filter / (arguments.filters / arguments.groups) * channels;
    const float* const outside = border.data() + pixel / pixels * arguments.channels + first;
    int32_t total = 0;
    for_each_tap(arguments, pixel, [&](int64_t tap, int64_t from) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        total += weight(tap, channel, filter) *
                 (from < 0 ? static_cast<int>(outside[channel])
                           : image.data()[from * arguments.channels + first + channel]);
      }
    });
    return total;
  }

  FakeWorkers workers(int32_t threads) const {
    constexpr int64_t kForDepthwise = 1 << 18;
    return {threads,
            round_up(is_depthwise ? kForDepthwise
                                  : byte_convolution_scratch(runs, run_length * arguments.groups),
                     kAlignment)};
  }

  ByteConvolutionArguments arguments;
  bool is_depthwise;
  int64_t channels;  // of a group
  int64_t taps;
  int64_t run_length;
  int64_t runs;
  int64_t words;  // of a run
  int64_t pixels;
  int64_t bytes;
  Fenced<uint8_t> image;
  Fenced<int8_t> weights;
  Fenced<float> border;
};

ByteConvolutionArguments random_byte_shape(std::mt19937& random, int kind) {
  ByteConvolutionArguments shape{.batch = 2,
                                 .slices = kind == 0 ? kFlat : random_slices(random),
                                 .height = random_axis(random, {1, 4}, {1, 3, 5}),
                                 .width = random_axis(random, {1, 7, 19}),
                                 .channels = pick(random, {4, 5, 8, 12, 23}),
                                 .filters = pick(random, {1, 16, 21, 70}),
                                 .groups = 1};
  if (kind == 0) {
    shape.channels = shape.filters = shape.groups = pick(random, {4, 16, 35, 72});
  } else if (kind == 1) {
    shape.groups = pick(random, {2, 3});
    shape.channels = shape.groups * pick(random, {2, 8, 9});
    shape.filters = shape.groups * pick(random, {16, 48});
  }
  return shape;
}

void keep_sums(const void* erased, const Block& block) {
  const auto& [to, columns] = *static_cast<const std::pair<int32_t*, int64_t>*>(erased);
  for (int64_t row = 0; row < block.rows; ++row) {
    std::copy_n(static_cast<const int32_t*>(block.data) + row * block.stride, block.columns,
                to + (block.first_row + row) * columns + block.first_column);
  }
}

/// Bytes and losses, by the definition.
struct Rounded {
  Rounded(int64_t images, int64_t elements) : each(elements), losses(images) {}

  void add(float whole, float low, float high) {
    const float bounded = std::isnan(whole) ? whole : std::clamp(whole, low, high);
    const float byte = bounded > 0 ? std::min(bounded, 255.0F) : 0;
    const float excess = std::abs(bounded - byte);
    int64_t& loss = losses[bytes.size() / each];
    loss = excess <= ByteLoss::kMostExcess ? loss + static_cast<int64_t>(excess * excess)
                                           : loss | ByteLoss::kLost;
    bytes.push_back(static_cast<uint8_t>(byte));
  }

  int64_t each;
  std::vector<uint8_t> bytes;
  std::vector<int64_t> losses;
};

/// Powers of two, so that a fused multiply-add rounds as two steps do. Some channels clip.
void fill_table(std::mt19937& random, float* table, int64_t channels, float scale) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto row = [&](int index) -> float& { return table[index * channels + channel]; };
    row(ByteTable::kScale) = scale * static_cast<float>(pick(random, {1, 1, -1, 4}));
    row(ByteTable::kShift) = static_cast<float>(pick(random, {0, 128}));
    row(ByteTable::kLow) = random() % 2 == 0 ? -INFINITY : 3;
    row(ByteTable::kHigh) = random() % 2 == 0 ? INFINITY : 200;
    row(ByteTable::kWeight) = 0.25F;
  }
}

}  // namespace

TEST_CASE("convolutions of bytes give exact sums, and round them by their table") {
  std::mt19937 random(26);
  for (int trial = 0; trial < 48; ++trial) {
    const bool has_small_sums = trial % 5 != 0;
    const ByteProblem problem(random, random_byte_shape(random, trial % 4), has_small_sums);
    const int64_t filters = problem.arguments.filters;
    const int64_t count = 2 * problem.pixels * filters;
    const Fenced<float> table(ByteTable::kRows * filters);
    const Fenced<uint8_t> other(count);
    const bool adds = trial % 3 == 0;
    fill_table(random, table.data(), filters, 0x1p-11F);
    fill_bytes(random, other.data(), count);
    std::vector<int32_t> sums;
    Rounded wanted(2, count / 2);
    for (int64_t at = 0; at < count; ++at) {
      const auto row = [&](int index) { return table.data()[index * filters + at % filters]; };
      const auto sum =
          static_cast<float>(sums.emplace_back(problem.sum(at / filters, at % filters)));
      const float steps = sum * row(ByteTable::kScale) + row(ByteTable::kShift);
      const float more = adds ? static_cast<float>(other.data()[at]) * row(ByteTable::kWeight) : 0;
      wanted.add(std::rint(steps + more), row(ByteTable::kLow), row(ByteTable::kHigh));
    }
    for (const ByteKernel kernel : byte_kernels(problem.is_depthwise, has_small_sums)) {
      CAPTURE(trial);
      const FakeWorkers workers = problem.workers(trial % 2 == 0 ? 1 : 5);
      ByteConvolutionArguments arguments = problem.arguments;
      std::vector<int32_t> found(count);
      const std::pair place(found.data(), filters);
      arguments.epilogue = {keep_sums, &place};
      kernel(workers.get(), arguments);
      REQUIRE((found == sums));

      const Fenced<uint8_t> bytes(count);
      std::vector<int64_t> losses(2, -1);
      arguments.rounded = {2,
                           problem.pixels,
                           filters,
                           table.data(),
                           bytes.data(),
                           losses.data(),
                           adds ? other.data() : nullptr};
      kernel(workers.get(), arguments);
      REQUIRE(std::equal(wanted.bytes.begin(), wanted.bytes.end(), bytes.data()));
      REQUIRE(losses == wanted.losses);
    }
  }
}

TEST_CASE("rounding to bytes counts what it clips, and notes what is faint or no number") {
  constexpr int64_t kImages = 5;
  constexpr int64_t kPixels = 37;
  std::mt19937 random(27);
  for (const int64_t channels : {4, 19, 64}) {
    const int64_t each = kPixels * channels;
    const Fenced<float> source(kImages * each, random);
    const Fenced<float> table(ByteTable::kRows * channels);
    fill_table(random, table.data(), channels, 64);
    table.data()[ByteTable::kLow * channels] = -INFINITY;
    table.data()[ByteTable::kHigh * channels] = INFINITY;
    std::fill_n(source.data() + each, each, 0);
    std::for_each_n(source.data() + 2 * each, each, [](float& x) { x /= 1024; });
    source.data()[3 * each + channels] = 1e30F;
    source.data()[4 * each + channels] = NAN;
    Rounded wanted(kImages, each);
    for (int64_t at = 0; at < kImages * each; ++at) {
      const auto row = [&](int index) { return table.data()[index * channels + at % channels]; };
      wanted.add(std::rint(source.data()[at] * row(ByteTable::kScale)) + row(ByteTable::kShift),
                 row(ByteTable::kLow), row(ByteTable::kHigh));
    }
    wanted.losses[2] |= ByteLoss::kLost;

    const Fenced<uint8_t> bytes(kImages * each);
    std::vector<int64_t> losses(kImages, -1);
    round_to_bytes(FakeWorkers(5, 0).get(), {source.data(), DType::F32, {each, channels, 1}},
                   {kImages, kPixels, channels, table.data(), bytes.data(), losses.data()}, true);
    REQUIRE(std::equal(bytes.data(), bytes.data() + 4 * each, wanted.bytes.begin()));
    REQUIRE(losses == wanted.losses);
  }
}

TEST_CASE("fitting to bytes spans each image's own range") {
  constexpr int64_t kPixels = 41;
  constexpr int64_t kChannels = 21;
  constexpr int64_t kEach = kPixels * kChannels;
  std::mt19937 random(28);
  const Fenced<float> source(3 * kEach, random);
  const Fenced<float> factors(kChannels, random);
  std::for_each_n(source.data(), kEach, [](float& x) { x *= 1e30F; });
  std::fill_n(source.data() + kEach, kEach, 0);
  const Fenced<uint8_t> bytes(3 * kEach);
  const Fenced<float> ranges(6);
  fit_to_bytes(FakeWorkers(5, 0).get(),
               {3, kPixels, kChannels, source.data(), factors.data(), bytes.data(), ranges.data()});
  for (int64_t at = 0; at < 3 * kEach; ++at) {
    const double step = ranges[at / kEach * 2];
    const double restored = (bytes.data()[at] - ranges[at / kEach * 2 + 1]) * step;
    REQUIRE(std::abs(restored - source[at] * factors[at % kChannels]) <= 0.501 * step);
  }
  REQUIRE(ranges[0] <= 2e30 / UINT8_MAX);
  REQUIRE(ranges[4] <= 2.0 / UINT8_MAX);
}

}  // namespace symtrace::rt
