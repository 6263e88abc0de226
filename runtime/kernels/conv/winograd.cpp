// Winograd's convolution. A task transforms some tiles of the image, multiplies each transformed
// tap by its matrix of weights, and transforms the products back, all in its own scratch memory.
#include "runtime/common/strided.h"
#include "runtime/kernels/conv/winograd_repair.h"
#include "runtime/kernels/micro/tile.h"

namespace symtrace::rt {
namespace {

/// As many as the widest register tile spans, and at least two panels.
constexpr int64_t kFilters = panels_for(kTileRows) > 2 ? kWinogradFilters : 2 * kPanel;
/// Interleaving would take four stores for each of AVX-512's vectors.
constexpr Layout kLayout = kLanes == 16 ? Layout::Strided : Layout::Interleaved;
static_assert(kLayout == Layout::Strided || TileShape<float>::kLeastInterleaved == 1);

constexpr auto kNear = static_cast<float>(kWinogradPoints[0]);
constexpr auto kFar = static_cast<float>(kWinogradPoints[1]);

Floats plus(Floats sum, float factor, Floats term) {
  return multiply_add(splat(factor), term, sum);
}

/// From tile + 2 samples to a value for each point: 0, each pair, infinity.
template <int kTile>
void to_points(Floats (&x)[kTile + 2]) {
  if constexpr (kTile == 2) {
    const Floats result[] = {x[2] - x[0], x[2] + x[1], x[2] - x[1], x[3] - x[1]};
    __builtin_memcpy(x, result, sizeof result);
  } else {
    constexpr float kSum = kNear * kNear + kFar * kFar;
    constexpr float kProduct = kNear * kNear * kFar * kFar;
    const Floats near_even = plus(x[4], -kFar * kFar, x[2]);
    const Floats near_odd = plus(x[3], -kFar * kFar, x[1]);
    const Floats far_even = plus(x[4], -kNear * kNear, x[2]);
    const Floats far_odd = plus(x[3], -kNear * kNear, x[1]);
    x[0] = plus(plus(x[4], -kSum, x[2]), kProduct, x[0]);
    x[5] = plus(plus(x[5], -kSum, x[3]), kProduct, x[1]);
    x[1] = plus(near_even, kNear, near_odd);
    x[2] = plus(near_even, -kNear, near_odd);
    x[3] = plus(far_even, kFar, far_odd);
    x[4] = plus(far_even, -kFar, far_odd);
  }
}

/// From those values to the results, which take the first places.
template <int kTile>
void from_points(Floats (&x)[kTile + 2]) {
  const Floats near_even = x[1] + x[2];
  const Floats near_odd = x[1] - x[2];
  if constexpr (kTile == 2) {
    x[0] += near_even;
    x[1] = near_odd + x[3];
  } else {
    const Floats far_even = x[3] + x[4];
    const Floats far_odd = x[3] - x[4];
    x[0] += near_even + far_even;
    x[1] = plus(near_odd * kNear, kFar, far_odd);
    x[2] = plus(near_even * (kNear * kNear), kFar * kFar, far_even);
    x[3] = plus(plus(x[5], kNear * kNear * kNear, near_odd), kFar * kFar * kFar, far_odd);
  }
}

/// Applies `transform` down each column of a square, and then along its first `kKept` rows.
template <int kSide, int kKept, class Read, class Write>
[[gnu::always_inline]] inline void transform_square(void (*transform)(Floats (&)[kSide]),
                                                    const Read& read, const Write& write) {
  Floats square[kKept][kSide];
#pragma GCC unroll 6
  for (int column = 0; column < kSide; ++column) {
    Floats line[kSide];
#pragma GCC unroll 6
    for (int row = 0; row < kSide; ++row) {
      line[row] = read(row, column);
    }
    transform(line);
#pragma GCC unroll 6
    for (int row = 0; row < kKept; ++row) {
      square[row][column] = line[row];
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kKept; ++row) {
    transform(square[row]);
#pragma GCC unroll 6
    for (int column = 0; column < kKept; ++column) {
      write(row, column, square[row][column]);
    }
  }
}

template <int kTile>
class TileBlock {
 public:
  static constexpr int kSide = kTile + 2;

  TileBlock(const ConvolutionArguments& arguments, int64_t group, Range tiles, void* scratch)
      : a_(arguments),
        depth_(a_.channels / a_.groups),
        image_(static_cast<const float*>(a_.image) + group * depth_),
        tiles_(tiles),
        grid_{a_.batch, ceil_div(a_.height.output, kTile), ceil_div(a_.width.output, kTile)},
        // The extra panels keep the taps out of each other's cache sets.
        input_step_(tiles.count * depth_ | kPanel),
        product_step_(tiles.count * kFilters + kPanel),
        inputs_(static_cast<float*>(scratch)),
        products_(inputs_ + kSide * kSide * input_step_),
        results_(products_ + kSide * kSide * product_step_) {}

  void run(Range filters) const {
    Odometer<3> tile(grid_, 3, tiles_.first);
    for (int64_t index = 0; index < tiles_.count; ++index, tile.advance()) {
      transform_input(tile, kLayout == Layout::Strided
                                ? TileRows::Place{index * depth_, kRun}
                                : TileRows(tiles_.count).place_of(index, depth_));
    }
    for (int64_t done = 0; done < filters.count; done += kFilters) {
      const Range part = {filters.first + done, smaller(kFilters, filters.count - done)};
      multiply_taps(part);
      tile = Odometer<3>(grid_, 3, tiles_.first);
      for (int64_t index = 0; index < tiles_.count; ++index, tile.advance()) {
        finish(tile, products_ + index * kFilters, part);
      }
    }
  }

 private:
  [[gnu::flatten]] void transform_input(const Odometer<3>& tile, TileRows::Place place) const {
    const int64_t top = tile[1] * kTile - a_.height.padding;
    const int64_t left = tile[2] * kTile - a_.width.padding;
    const int64_t height = a_.height.input;
    const int64_t width = a_.width.input;
    const int64_t channels = a_.channels;
    const int64_t step = input_step_;
    const float* corner = image_ + ((tile[0] * height + top) * width + left) * channels;
    const auto each_channel = [&](auto is_inside) {
      float* to = inputs_ + place.offset;
      for (int64_t channel = 0; channel < depth_;
           channel += kLanes, to += kLanes / kRun * place.run_step) {
        transform_square<kSide, kSide>(
            to_points<kTile>,
            [&](int row, int column) {
              return is_inside(top + row, left + column)
                         ? load(corner + (row * width + column) * channels + channel)
                         : Floats{};
            },
            [&](int row, int column, Floats value) {
              if constexpr (kLayout == Layout::Strided) {
                return store(to + (row * kSide + column) * step, value);
              }
#pragma GCC unroll 4
              for (int run = 0; run < kLanes / kRun; ++run) {
                const VectorOf<float, kRun>::Type part = {value[run * kRun], value[run * kRun + 1],
                                                          value[run * kRun + 2],
                                                          value[run * kRun + 3]};
                __builtin_memcpy(to + (row * kSide + column) * step + run * place.run_step, &part,
                                 sizeof part);
              }
            });
      }
    };
    const auto is_inside = [&](int64_t y, int64_t x) {
      return y >= 0 && y < height && x >= 0 && x < width;
    };
    if (is_inside(top, left) && is_inside(top + kSide - 1, left + kSide - 1)) {
      each_channel([](int64_t, int64_t) { return true; });
    } else {
      each_channel(is_inside);
    }
  }

  void multiply_taps(Range filters) const {
    const int64_t panels = ceil_div(filters.count, kPanel);
    const int64_t tap_step = round_up(a_.filters, kPanel) * depth_;
    const int64_t at_once = panels_for(tiles_.count);
    for (int64_t tap = 0; tap < kSide * kSide; ++tap) {
      for (int64_t panel = 0; panel < panels; panel += at_once) {
        const float* weights = static_cast<const float*>(a_.weights.data) + tap * tap_step +
                               (filters.first + panel * kPanel) * depth_;
        const float* upcoming = panel + at_once < panels
                                    ? weights + at_once * kPanel * depth_
                                    : weights - panel * kPanel * depth_ + tap_step;
        multiply<kLayout, float>(
            {inputs_ + tap * input_step_, depth_, 1, weights, depth_ * kPanel,
             products_ + tap * product_step_ + panel * kPanel, kFilters, depth_, false, upcoming},
            tiles_.count, smaller(at_once, panels - panel));
      }
    }
  }

  [[gnu::flatten]] void finish(const Odometer<3>& tile, const float* from, Range filters) const {
    const int64_t step = product_step_;
    float* const results = results_;
    int64_t filter = 0;
    for (; filter < filters.count; filter += kLanes) {
      transform_square<kSide, kTile>(
          from_points<kTile>,
          [&](int row, int column) { return load(from + (row * kSide + column) * step + filter); },
          [&](int row, int column, Floats value) {
            store(results + (row * kTile + column) * kFilters + filter, value);
          });
    }
    for (; filter % kJudgedFilters != 0; filter += kLanes) {
      for (int pixel = 0; pixel < kTile * kTile; ++pixel) {
        store(results + pixel * kFilters + filter, Floats{});
      }
    }
    const int64_t top = tile[1] * kTile;
    const int64_t left = tile[2] * kTile;
    const int64_t rows = smaller(kTile, a_.height.output - top);
    const int64_t columns = smaller(kTile, a_.width.output - left);
    for (int64_t done = 0; done < filters.count; done += kJudgedFilters) {
      const Range some = {filters.first + done, smaller(kJudgedFilters, filters.count - done)};
      if (const WinogradTile judged{results + done, kFilters, some, rows, columns};
          !is_sound<kTile>(judged)) {
        redo_plainly<kTile>(a_, image_ + tile[0] * a_.height.input * a_.width.input * a_.channels,
                            top - a_.height.padding, left - a_.width.padding, judged);
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      a_.epilogue.apply(a_.epilogue.arguments,
                        {results + row * kTile * kFilters, kFilters,
                         (tile[0] * a_.height.output + top + row) * a_.width.output + left, columns,
                         filters.first, filters.count});
    }
  }

  const ConvolutionArguments& a_;
  int64_t depth_;  // the channels of a group
  const float* image_;
  Range tiles_;
  int64_t grid_[3];
  int64_t input_step_;
  int64_t product_step_;
  float* inputs_;    // for each tap, [tiles, channels] in kLayout
  float* products_;  // [taps, tiles, kFilters]
  float* results_;   // [kTile, kTile, kFilters]
};

}  // namespace

template <int kTile>
void winograd_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  const int64_t tiles = arguments.batch * ceil_div(arguments.height.output, kTile) *
                        ceil_div(arguments.width.output, kTile);
  const int64_t groups = arguments.groups;
  const int64_t filters = arguments.filters / groups;
  const int64_t threads = workers.useful(static_cast<double>(tiles * kTile * kTile) *
                                         static_cast<double>(arguments.channels * filters));
  // Each block of tiles reads all the weights, so with few tiles the filters are shared out
  // instead.
  int64_t blocks = ceil_div(tiles, kWinogradTiles);
  const bool is_even = groups % threads == 0 || groups >= 4 * threads;
  if (!is_even && blocks > 1 && tiles >= threads * kTileRows) {
    blocks = round_up(blocks, threads);
  }
  const int64_t parts =
      is_even || blocks % threads == 0 ? 1 : smaller(threads, ceil_div(filters, kJudgedFilters));
  workers.run(threads, groups * blocks * parts, [&](int64_t task, void* scratch) {
    const int64_t group = task / parts / blocks;
    const Range own = part_of(tiles, kTileRows, blocks, task / parts % blocks);
    const Range part = part_of(filters, kJudgedFilters, parts, task % parts);
    if (own.count > 0) {
      TileBlock<kTile>(arguments, group, own, scratch)
          .run({group * filters + part.first, part.count});
    }
  });
}

template void winograd_convolution<2>(const Workers&, const ConvolutionArguments&);
template void winograd_convolution<4>(const Workers&, const ConvolutionArguments&);

}  // namespace symtrace::rt
