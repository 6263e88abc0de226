// A convolution of bytes, as a tile of the block driver. A register tile sums the whole depth. With
// registers enough, it rounds its sums without storing them.
#include "runtime/kernels/bytes/patch_runs.h"
#include "runtime/kernels/bytes/rounding.h"
#include "runtime/kernels/bytes/steps.h"

namespace symtrace::rt {
namespace {

constexpr int kWidestTile = kLanes == 16 ? kMostPanels : 1;
/// Every height divides it.
constexpr int64_t kRowGrain = 24;

/// Each row takes a general register too. With SSE, the instructions overwrite a factor.
constexpr int rows_for(int panels, bool takes_two) {
  const int64_t fitting = (takes_two ? 8 : kAccumulators) / kVectorsPerPanel / panels;
  return fitting > 8 ? 8 : (fitting == 3 ? 2 : static_cast<int>(fitting));
}

using Unaligned [[gnu::aligned(1)]] = int32_t;

struct ByteProduct : MatMulArguments {
  const PatchRuns* patches;
};

/// Some panels of one group, for all the rows of a task.
struct ByteStrip {
  const uint8_t* const* starts;
  int64_t runs;
  /// The group's bytes in each run.
  Range bytes;
  const char* weights;
  int64_t panel_bytes;
  /// Where the sums go, unless they are rounded.
  Block block;
  const ByteResult* rounded;
  /// The next strip's weights, which are fetched so many bytes for each word.
  const char* upcoming;
  int64_t fetch_step;
};

[[gnu::always_inline]] inline void fetch_results(const ByteResult& result, int64_t first_row,
                                                 int64_t rows, int64_t column) {
  int64_t at = first_row * result.channels + column;
  for (int64_t row = 0; row < rows; ++row, at += result.channels) {
    __builtin_prefetch(result.bytes + at, 1);
    if (result.other != nullptr) {
      __builtin_prefetch(result.other + at);
    }
  }
}

template <class Step, int kRows, int kPanels>
[[gnu::flatten, gnu::noinline]] void multiply_tiles(ByteStrip& strip, int64_t first, int64_t end) {
  constexpr int kVectors = kPanels * kVectorsPerPanel;
  constexpr bool kFetches = kPanels + 1 >= kWidestTile;
  const Block& block = strip.block;
  const int64_t panel_bytes = strip.panel_bytes;
  const auto place_of = [&](int v) {
    return v / kVectorsPerPanel * panel_bytes + v % kVectorsPerPanel * int64_t{sizeof(Words)};
  };
  Words first_sums[kVectors];
  for_each_sum<1, kVectors>([&](int /*row*/, int v) {
    first_sums[v] = first_sum<Step>(strip.weights + place_of(v), panel_bytes / Packing::kRowBytes);
  });
  const char* upcoming = strip.upcoming;
  const int64_t fetch_step = strip.fetch_step;
  const bool rounds = kRoundsInRegisters && strip.rounded != nullptr;
  for (int64_t top = first; top < end; top += kRows) {
    if (kPanels == kMostPanels && rounds) {
      fetch_results(*strip.rounded, block.first_row + top, kRows, block.first_column);
    }
    Words sums[kRows][kVectors];
    for_each_sum<kRows, kVectors>([&](int row, int v) { sums[row][v] = pinned(first_sums[v]); });
    const char* weights = strip.weights;
    const uint8_t* const* starts = strip.starts + top;
    int64_t runs = strip.runs;
    do {
      const uint8_t* rows[kRows];
      const int64_t last = strip.bytes.first + strip.bytes.count;
      for_each_sum<kRows, 1>([&](int row, int /*v*/) { rows[row] = opaque(starts[row] + last); });
      int64_t at = -strip.bytes.count;
      const auto image_of = [&](int row, int word = 0) {
        return splat<int32_t>(reinterpret_cast<const Unaligned*>(rows[row] + at)[word]);
      };
      const auto weights_of = [&](int v, int word = 0) {
        return load_words(weights + word * Packing::kRowBytes + place_of(v));
      };
      const auto advance = [&](int words) {
        if constexpr (kFetches) {
          __builtin_prefetch(upcoming, 0, 2);
          upcoming += words * fetch_step;
        }
        weights = opaque(weights + words * Packing::kRowBytes);
        at += words * kBytesInWord;
        asm volatile("" : "+r"(at));  // or each row would get a counter of its own
      };
      // NOLINTBEGIN(bugprone-infinite-loop): `advance` moves `at`
      if constexpr (Step::kTakesTwo) {
        for (; at < -kBytesInWord; advance(2)) {
          multiply_two_words<Step>(sums, image_of, weights_of);
        }
        if (at < 0) {
          multiply_word<Step>(sums, image_of, weights_of);
          advance(1);
        }
      } else {
        do {
          multiply_word<Step>(sums, image_of, weights_of);
          advance(1);
        } while (at < 0);
      }
      // NOLINTEND(bugprone-infinite-loop)
      starts += kBytePatches;
    } while (--runs > 0);

    const bool is_whole = top + kRows <= end && block.columns == kPanels * kPanel;
    if (rounds && is_whole &&
        round_tile(sums, *strip.rounded, block.first_row + top, block.first_column)) {
      continue;
    }
    int32_t* const to = const_cast<int32_t*>(static_cast<const int32_t*>(block.data)) +
                        (rounds ? 0 : top * block.stride);
    const int64_t stride = block.stride;
    int32_t* line = to;
    for_each_sum<kRows, kVectors>([&](int row, int v) {
      line = row > 0 && v == 0 ? opaque(line + stride) : line;
      store(line + v * kLanes, sums[row][v]);
    });
    if (rounds) {
      round_sums(*strip.rounded, {to, stride, block.first_row + top, smaller(kRows, end - top),
                                  block.first_column, block.columns});
    }
  }
  strip.upcoming = upcoming;
}

/// Tiles that are one row shorter make up the count if they can. Otherwise the last is part empty.
template <class Step, int kPanels = kWidestTile>
void multiply_strip(ByteStrip& strip, int64_t panels) {
  if constexpr (kPanels > 1) {
    if (panels < kPanels) {
      return multiply_strip<Step, kPanels - 1>(strip, panels);
    }
  }
  constexpr int kRows = rows_for(kPanels, Step::kTakesTwo);
  const int64_t rows = strip.block.rows;
  const int64_t tiles = ceil_div(rows, kRows);
  const int64_t missing = tiles * kRows - rows;
  const int64_t tall_rows = missing <= tiles ? (tiles - missing) * kRows : rows;
  strip.fetch_step = smaller(ceil_div(kPanels * Packing::kRowBytes, tiles), kAlignment);
  multiply_tiles<Step, kRows, kPanels>(strip, 0, tall_rows);
  if (tall_rows < rows) {
    multiply_tiles<Step, kRows - 1, kPanels>(strip, tall_rows, rows);
  }
}

template <class Step>
class ByteImageTile {
 public:
  using Element = int32_t;
  static constexpr int64_t kBand = kRowGrain;

  static Cutting cutting(const Product& /*product*/) {
    return {kRowGrain, kMostPanels * kPanel, /*packs_rows=*/true, /*streams=*/false};
  }

  ByteImageTile(const Product& product, const BlockTask& task, Scratch& /*memory*/)
      : patches_(*static_cast<const ByteProduct&>(product.arguments).patches), task_(task) {}

  Walk walk() const {
    const int64_t panels = ceil_div(task_.columns.count, kPanel);
    return {1, 1, 1, 1, ceil_div(panels, ceil_div(panels, kWidestTile)), false};
  }
  static Rows<int32_t> pack(Rows<int32_t> table, Range /*depth*/) { return table; }
  static void release() {}

  void multiply(const Pass<int32_t>& pass) const {
    const ByteConvolutionArguments& arguments = patches_.arguments;
    const int64_t panel_bytes = patches_.runs * patches_.words * Packing::kRowBytes;
    const auto weights_at = [&](int64_t column) {
      return reinterpret_cast<const char*>(arguments.weights) + column / kPanel * panel_bytes;
    };
    const int64_t end = smaller(pass.column + pass.panels * kPanel, arguments.filters);
    for (int64_t column = pass.column, columns = 0; column < end; column += columns) {
      int64_t first_channel = 0;
      columns = end - column;
      if (arguments.groups != 1) {
        const int64_t filters = arguments.filters / arguments.groups;
        first_channel = column / filters * (arguments.channels / arguments.groups);
        columns = smaller(columns, filters - column % filters);
      }
      ByteStrip strip{.starts = reinterpret_cast<const uint8_t* const*>(pass.left.data),
                      .runs = patches_.runs,
                      .bytes = {first_channel, patches_.words * kBytesInWord},
                      .weights = weights_at(column),
                      .panel_bytes = panel_bytes,
                      .block = {pass.result + (column - pass.column), pass.result_step,
                                task_.rows.first, task_.rows.count, column, columns},
                      .rounded = arguments.rounded.table != nullptr ? &arguments.rounded : nullptr,
                      .upcoming = weights_at(pass.next_column + column - pass.column)};
      multiply_strip<Step>(strip, ceil_div(columns, kPanel));
    }
  }

 private:
  const PatchRuns& patches_;
  BlockTask task_;
};

}  // namespace

template <Dot kDot>
void byte_convolution(const Workers& workers, const ByteConvolutionArguments& arguments) {
  const PatchRuns patches(arguments);
  const auto round_the_rest = [](const void* result, const Block& block) {
    if constexpr (!kRoundsInRegisters) {
      round_sums(*static_cast<const ByteResult*>(result), block);
    }
  };
  const Epilogue rounding{round_the_rest, &arguments.rounded};
  const ByteProduct product{
      {.batch_axes = 0,
       .batch = {},
       .rows = arguments.batch * arguments.slices.output * arguments.height.output *
               arguments.width.output,
       .depth = patches.runs * patches.words * kBytesInWord,
       .columns = arguments.filters,
       .epilogue = arguments.rounded.table != nullptr ? rounding : arguments.epilogue},
      &patches};
  clear_losses(arguments.rounded);
  multiply_blocks<ByteImageTile<ByteStep<kDot>>>(workers, product, {&patches, PatchRuns::block});
}

#define X(dot) \
  template void byte_convolution<Dot::dot>(const Workers&, const ByteConvolutionArguments&);
SYMTRACE_BYTE_DOTS(X)
#undef X

}  // namespace symtrace::rt
