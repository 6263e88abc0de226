// Products of bf16 with AMX.
#if defined(__AVX512F__) && !defined(SYMTRACE_LANES)

#include "runtime/kernels/amx/tiles.h"

namespace symtrace::rt {
namespace amx {
namespace {

/// The packed rows of this many steps stay in L2. One band can take more, and memory gives long
/// streams faster.
constexpr int64_t kMostSteps = 24;
constexpr int64_t kMostStepsOfBand = 64;
constexpr int64_t kStepWords = kLineBytes / 4;

template <int kBands, int kPanels>
void multiply_square(const TileProduct& p, int64_t band, int64_t panel, Prefetcher& shared) {
  const auto each_sum = [&](const auto& body) {
    char* const at =
        reinterpret_cast<char*>(p.result) + band * kLines * p.result_row_bytes + panel * kLineBytes;
    body.template operator()<0>(at);
    if constexpr (kPanels == 2) {
      body.template operator()<1>(at + kLineBytes);
    }
    if constexpr (kBands == 2) {
      body.template operator()<2>(at + kLines * p.result_row_bytes);
    }
    if constexpr (kBands == 2 && kPanels == 2) {
      body.template operator()<3>(at + kLines * p.result_row_bytes + kLineBytes);
    }
  };
  each_sum([&]<int kSum>(char* at) {
    p.accumulate ? read<kSum>(at, p.result_row_bytes) : clear<kSum>();
  });
  const char* left = p.left + band * p.left_band_bytes;
  const char* right = p.right + panel * p.panel_bytes;
  Prefetcher next = shared;
  for (int64_t step = 0; step < p.steps; ++step) {
    read_once<kLeft>(left, p.left_row_bytes);
    read<kRight>(right);
    add_bf16_products<0, kLeft, kRight>();
    next.fetch();
    if constexpr (kPanels == 2) {
      read<kRight + 1>(right + p.panel_bytes);
      add_bf16_products<1, kLeft, kRight + 1>();
    }
    if constexpr (kBands == 2) {
      read_once<kLeft + 1>(left + p.left_band_bytes, p.left_row_bytes);
      add_bf16_products<2, kLeft + 1, kRight>();
    }
    next.fetch(p.panel_bytes);
    if constexpr (kBands == 2 && kPanels == 2) {
      add_bf16_products<3, kLeft + 1, kRight + 1>();
    }
    next.advance();
    left += p.left_step_bytes;
    right += kTileBytes;
  }
  shared = next;
  each_sum([&]<int kSum>(char* at) { write<kSum>(at, p.result_row_bytes); });
}

/// The block driver's tile. Its unit of the depth is a step. The sums go on from part to part.
class Bf16Tile {
 public:
  using Element = float;
  static constexpr int64_t kBand = kLines;

  static Cutting cutting(const Product& product) {
    return {kLines, kMostPanels * kPanel, product.arguments.rows > kTileRows, false};
  }

  Bf16Tile(const Product& product, const BlockTask& task, Scratch& memory)
      : arguments_(product.arguments),
        rows_(task.rows.count),
        bands_(ceil_div(rows_, kLines)),
        most_steps_(bands_ == 1 ? kMostStepsOfBand : kMostSteps),
        tiles_(memory.take<float>(bands_ * most_steps_ * kLines * kStepWords)) {
    configure();
  }

  Walk walk() const {
    const int64_t steps = arguments_.packing.padded_depth() / (2 * kStepWords);
    return {.depth = steps,
            .grain = 1,
            .parts = ceil_div(steps, most_steps_),
            .unit = kStepWords,
            .width = 2,
            .streams = false};
  }

  /// As [band, step] tiles, with zeros after the last row.
  Rows<float> pack(Rows<float> left, Range steps) const {
    const int64_t words = steps.count * kStepWords;
    for (int64_t row = 0; row < bands_ * kLines; ++row) {
      float* const to = tiles_ + row / kLines * kLines * words + row % kLines * kStepWords;
      for (int64_t word = 0; word < words; word += kStepWords) {
        store(to + word * kLines,
              row < rows_ ? load(left.data + row * left.row_step + word) : Floats{});
      }
    }
    return {tiles_, kStepWords};
  }

  void multiply(const Pass<float>& pass) const {
    multiply_bf16({.bands = bands_,
                   .panels = pass.panels,
                   .steps = pass.depth.count,
                   .left = reinterpret_cast<const char*>(pass.left.data),
                   .left_row_bytes = kLineBytes,
                   .left_step_bytes = kTileBytes,
                   .left_band_bytes = pass.depth.count * kTileBytes,
                   .right = words(pass.column, pass.depth.first),
                   .panel_bytes = arguments_.packing.panel_bytes(),
                   .result = pass.result,
                   .result_row_bytes = pass.result_step * 4,
                   .accumulate = pass.depth.first > 0,
                   .upcoming = words(pass.next_column, pass.next_depth)});
  }

  static void release() { amx::release(); }

 private:
  const char* words(int64_t column, int64_t step) const {
    return panel_at(arguments_, column) + arguments_.packing.words_offset() + step * kTileBytes;
  }

  const MatMulArguments& arguments_;
  int64_t rows_;
  int64_t bands_;
  int64_t most_steps_;
  float* tiles_;
};

}  // namespace

void multiply_bf16(const TileProduct& p) {
  for (int64_t panel = 0; panel < p.panels; panel += 2) {
    const bool is_wide = panel + 1 < p.panels;
    Prefetcher next;
    if (p.upcoming != nullptr) {
      next = {panel + 2 < p.panels ? p.right + (panel + 2) * p.panel_bytes : p.upcoming,
              p.steps * kTileBytes, p.steps * ceil_div(p.bands, 2)};
    }
    int64_t band = 0;
    for (; band + 1 < p.bands; band += 2) {
      (is_wide ? multiply_square<2, 2> : multiply_square<2, 1>)(p, band, panel, next);
    }
    if (band < p.bands) {
      (is_wide ? multiply_square<1, 2> : multiply_square<1, 1>)(p, band, panel, next);
    }
  }
}

}  // namespace amx

template <>
void multiply_by_words<Dot::Amx, 16>(const Workers& workers, const MatMulArguments& arguments,
                                     LeftFactor<float> left) {
  multiply_blocks<amx::Bf16Tile>(workers, arguments, left);
}

SYMTRACE_DOT_PRODUCTS(Amx, 16);

}  // namespace symtrace::rt

#endif
