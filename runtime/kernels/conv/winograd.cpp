// Winograd's convolution. A task transforms some tiles of the image, multiplies each of their
// points by its matrix of weights, and transforms the products back, all in its own scratch memory.
#include "runtime/kernels/conv/winograd_repair.h"
#include "runtime/kernels/conv/winograd_transforms.h"
#include "runtime/kernels/micro/tile.h"

namespace symtrace::rt {
namespace {

using winograd::from_points;
using winograd::to_points;
using winograd::transform_tile;

/// As many as the widest register tile spans, and at least two panels.
constexpr int64_t kFilters = panels_for(kTileRows) > 2 ? kWinogradFilters : 2 * kPanel;
/// Interleaving would take four stores for each of AVX-512's vectors.
constexpr Layout kLayout = kLanes == 16 ? Layout::Strided : Layout::Interleaved;
static_assert(kLayout == Layout::Strided || TileShape<float>::kLeastInterleaved == 1);
static_assert(kWinogradChannelGrain % kRun == 0);

template <class Count>
void store_channels(float* to, int64_t run_step, Floats value, Count lanes) {
  if constexpr (kLayout == Layout::Strided) {
    return store(to, value, lanes);
  }
#pragma GCC unroll 4
  for (int run = 0; run < kLanes / kRun; ++run) {
    const VectorOf<float, kRun>::Type part = {value[run * kRun], value[run * kRun + 1],
                                              value[run * kRun + 2], value[run * kRun + 3]};
    if (run * kRun < lanes) {
      __builtin_memcpy(to + run * run_step, &part, sizeof part);
    }
  }
}

/// Tiles of kHigh by kWide results.
template <int kHigh, int kWide>
class TileBlock {
 public:
  static constexpr int kRows = winograd_side(kHigh);
  static constexpr int kColumns = winograd_side(kWide);
  static constexpr int kPoints = kRows * kColumns;
  /// So many tiles' results stay in the first cache until the epilogue.
  static constexpr int64_t kDeliveredTiles = kWinogradTiles / kHigh / (kHigh == 1 ? 1 : 2);

  TileBlock(const WinogradTiles& tiles, int64_t group, Range own, Range filters, void* scratch)
      : tiles_(tiles),
        a_(tiles.a),
        group_(group),
        count_(own.count),
        filters_(filters),
        pixel_step_(smaller(kFilters, round_up(filters.count, kPanel))),
        // An odd number of panels keeps the points out of each other's cache sets.
        input_step_(round_up(count_ * tiles.depth, kPanel) | kPanel),
        product_step_(count_ * pixel_step_ | kPanel),
        inputs_(static_cast<float*>(scratch)),
        products_(inputs_ + kPoints * input_step_),
        results_(products_ + kPoints * product_step_) {
    Odometer<4> tile(tiles.grid, 4, own.first);
    const TileRows rows(count_);
    for (int64_t index = 0; index < count_; ++index, tile.advance()) {
      places_[index] = tiles.place_of(tile);
      columns_[index] = tile[3];
      rows_[index] = kLayout == Layout::Strided ? TileRows::Place{index * tiles.depth, kRun}
                                                : rows.place_of(index, tiles.depth);
    }
  }

  void run() const {
    for (int64_t piece = 0; piece < tiles_.pieces; ++piece) {
      transform_inputs(tiles_.piece_of(piece), piece * tiles_.channels);
    }
    for (int64_t done = 0; done < filters_.count; done += kFilters) {
      stop_point();
      const Range part = {filters_.first + done, smaller(kFilters, filters_.count - done)};
      multiply_points(part);
      for (int64_t index = 0; index < count_;) {
        index += finish_neighbours(index, part);
      }
    }
  }

 private:
  [[gnu::flatten]] void transform_inputs(const FilterPiece& piece, int64_t depth) const {
    const int64_t channels = tiles_.channels;
    const int64_t row_step = tiles_.row_step;
    const int64_t column_step = tiles_.column_step;
    const int64_t point_step = input_step_;
    for (int64_t index = 0; index < count_; ++index) {
      const TilePixels from = tiles_.pixels_of(places_[index], piece, group_);
      const int64_t run_step = rows_[index].run_step;
      float* to = inputs_ + rows_[index].offset + depth / kRun * run_step;
      const auto transform = [&](int64_t channel, auto lanes, uint32_t rows, uint32_t columns) {
        transform_tile<kRows, kColumns>(
            to_points<kRows>, to_points<kColumns>,
            [&](int row, int column) {
              return ((rows >> row) & 1) != 0 && ((columns >> column) & 1) != 0
                         ? load(from.corner + row * row_step + column * column_step + channel,
                                lanes)
                         : Floats{};
            },
            [&](int row, int column, Floats value) {
              store_channels(to + (row * kColumns + column) * point_step, run_step, value, lanes);
            });
        to += kLanes / kRun * run_step;
      };
      const bool is_whole = from.rows == low_bits(kRows) && from.columns == low_bits(kColumns);
      int64_t channel = 0;
      for (; is_whole && channel + kLanes <= channels; channel += kLanes) {
        transform(channel, AllLanes(), low_bits(kRows), low_bits(kColumns));
      }
      for_vectors(channel, channels,
                  [&](int64_t at, auto lanes) { transform(at, lanes, from.rows, from.columns); });
    }
  }

  void multiply_points(Range filters) const {
    const int64_t depth = tiles_.depth;
    const int64_t panels = ceil_div(filters.count, kPanel);
    const int64_t point_step = round_up(a_.filters, kPanel) * depth;
    const int64_t at_once = panels_for(count_);
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t panel = 0; panel < panels; panel += at_once) {
        const float* weights = static_cast<const float*>(a_.weights.data) + point * point_step +
                               (filters.first + panel * kPanel) * depth;
        const float* upcoming = panel + at_once < panels
                                    ? weights + at_once * kPanel * depth
                                    : weights - panel * kPanel * depth + point_step;
        multiply<kLayout, float>({inputs_ + point * input_step_, depth, 1, weights, depth * kPanel,
                                  products_ + point * product_step_ + panel * kPanel, pixel_step_,
                                  depth, false, upcoming},
                                 count_, smaller(at_once, panels - panel));
      }
    }
  }

  /// Finishes some tiles of a line from `first` on, and says how many. They are all of a few sets
  /// that interleave, whose results have no gaps, or else part of one set.
  int64_t finish_neighbours(int64_t first, Range filters) const {
    const int64_t dilation = a_.width.dilation;
    const int64_t phase = dilation == 1 ? 0 : columns_[first] % dilation;
    const int64_t most =
        smaller(smaller(count_ - first, kDeliveredTiles), tiles_.grid[3] - columns_[first]);
    const int64_t phases = smaller(most, dilation - phase);
    const int64_t sets = phases == dilation ? most / dilation : 1;
    const int64_t row_step = sets * phases * kWide * pixel_step_;
    for (int64_t set = 0, index = first; set < sets; ++set) {
      for (int64_t each = 0; each < phases; ++each, ++index) {
        float* const to = results_ + (set * phases * kWide + each) * pixel_step_;
        transform_products(index, {to, row_step, phases * pixel_step_, filters});
      }
    }
    const int64_t runs = phases == dilation ? 1 : kWide;
    deliver(places_[first], runs, sets * phases * kWide / runs, filters);
    return sets * phases;
  }

  [[gnu::flatten]] void transform_products(int64_t index, WinogradResults all) const {
    const float* const from = products_ + index * pixel_step_;
    const int64_t point_step = product_step_;
    for (int64_t done = 0; done < all.filters.count; done += kJudgedFilters) {
      const int64_t count = smaller(kJudgedFilters, all.filters.count - done);
      QuickJudge<kHigh, kWide> judge;
      for (int64_t filter = done; filter < done + count; filter += kLanes) {
        transform_tile<kHigh, kWide>(
            from_points<kHigh>, from_points<kWide>,
            [&](int row, int column) {
              return load(from + (row * kColumns + column) * point_step + filter);
            },
            [&](int row, int column, Floats value) {
              store(all.data + row * all.row_step + column * all.column_step + filter, value);
              judge.see(value);
            });
        judge.end_vector();
      }
      if (!judge.is_surely_sound()) {
        repair<kHigh, kWide>(
            tiles_, places_[index], group_,
            {all.data + done, all.row_step, all.column_step, {all.filters.first + done, count}});
      }
    }
  }

  /// Each row of the results has `runs` runs of `length` pixels, which start a dilation apart.
  void deliver(const TilePlace& place, int64_t runs, int64_t length, Range filters) const {
    const ConvolutionAxis& height = a_.height;
    const ConvolutionAxis& width = a_.width;
    const int64_t first_line = (place.image * a_.slices.output + place.slice) * height.output;
    for (int64_t row = 0, y = place.top; row < kHigh && y < height.output;
         ++row, y += height.dilation) {
      for (int64_t run = 0, x = place.left; run < runs && x < width.output;
           ++run, x += width.dilation) {
        a_.epilogue.apply(a_.epilogue.arguments,
                          {results_ + (row * runs + run) * length * pixel_step_, pixel_step_,
                           (first_line + y) * width.output + x, smaller(length, width.output - x),
                           filters.first, filters.count});
      }
    }
  }

  const WinogradTiles& tiles_;
  const ConvolutionArguments& a_;
  int64_t group_;
  int64_t count_;
  Range filters_;
  int64_t pixel_step_;
  int64_t input_step_;
  int64_t product_step_;
  float* inputs_;    // for each point, [tiles, depth] in kLayout
  float* products_;  // [points, tiles, filters]
  float* results_;   // [kHigh, pixels, filters]
  TilePlace places_[kWinogradTiles];
  int64_t columns_[kWinogradTiles];       // which tile of its line each is
  TileRows::Place rows_[kWinogradTiles];  // in `inputs_`
};

/// How many ways the tiles and the filters of each group are shared out.
struct Shares {
  int64_t blocks;
  int64_t parts;
};

/// Each block of tiles reads all its weights, and each part of the filters transforms all its
/// tiles. This finds the shares with which the last thread is done soonest.
Shares share_out(int64_t groups, int64_t tiles, int64_t filters, int64_t threads) {
  // What those two cost, in the time that one more tile or filter would take.
  constexpr int64_t kTilesPerReading = 3;
  constexpr int64_t kFiltersPerTransform = 16;
  constexpr int64_t kEvenEnough = 16;
  const int64_t register_tiles = ceil_div(tiles, kTileRows);
  const int64_t judged = ceil_div(filters, kJudgedFilters);
  const int64_t least = ceil_div(tiles, kWinogradTiles);
  Shares best{least, 1};
  int64_t soonest = INT64_MAX;
  for (int64_t parts = 1; parts <= smaller(judged, threads); ++parts) {
    if (threads == 1 || groups * least >= kEvenEnough * threads) {
      break;
    }
    const int64_t rounds = ceil_div(groups * least * parts, threads);
    const int64_t blocks = smaller(rounds * threads / (groups * parts), register_tiles);
    const int64_t time = rounds * (ceil_div(tiles, blocks) + kTilesPerReading) *
                         (ceil_div(judged, parts) * kJudgedFilters + kFiltersPerTransform);
    if (time < soonest) {
      soonest = time;
      best = {blocks, parts};
    }
  }
  return best;
}

}  // namespace

template <int kTile>
void winograd_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  const WinogradTiles tiles(arguments, kTile);
  const int64_t count = element_count(tiles.grid, 4);
  const int64_t groups = arguments.groups;
  const int64_t filters = arguments.filters / groups;
  if (count == 0 || filters == 0) {
    return;
  }
  const int64_t threads = workers.useful(static_cast<double>(count * tiles.cut.points()) *
                                         static_cast<double>(tiles.depth * arguments.filters) / 2);
  const Shares shares = share_out(groups, count, filters, threads);
  workers.run(threads, groups * shares.blocks * shares.parts, [&](int64_t task, void* scratch) {
    // Neighbouring tasks, which one thread tends to take, share their weights.
    const int64_t group = task / shares.blocks / shares.parts;
    const Range own = part_of(count, kTileRows, shares.blocks, task % shares.blocks);
    Range part =
        part_of(filters, kJudgedFilters, shares.parts, task / shares.blocks % shares.parts);
    part.first += group * filters;
    tiles.cut.is_square() ? TileBlock<kTile, kTile>(tiles, group, own, part, scratch).run()
                          : TileBlock<1, kTile>(tiles, group, own, part, scratch).run();
  });
}

template void winograd_convolution<2>(const Workers&, const ConvolutionArguments&);
template void winograd_convolution<4>(const Workers&, const ConvolutionArguments&);
template void winograd_convolution<5>(const Workers&, const ConvolutionArguments&);

}  // namespace symtrace::rt
