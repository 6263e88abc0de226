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

/// Lays some steps of the rows out as [band, step] tiles, with zeros after the last row.
void pack_rows(float* to, LeftFactor<float> left, Range rows, Range steps, float* buffer) {
  const Range words{steps.first * kStepWords, steps.count * kStepWords};
  for (int64_t top = 0; top < rows.count; top += kLines, to += words.count * kLines) {
    const int64_t count = smaller(kLines, rows.count - top);
    const Rows<float> from =
        left.block(left.source, 0, {rows.first + top, count}, words, buffer, words.count | kPanel);
    for (int64_t row = 0; row < kLines; ++row) {
      for (int64_t word = 0; word < words.count; word += kStepWords) {
        store(to + word * kLines + row * kStepWords,
              row < count ? load(from.data + row * from.row_step + word) : Floats{});
      }
    }
  }
}

void multiply_block(const MatMulArguments& arguments, LeftFactor<float> left, Range rows,
                    Range columns, void* scratch) {
  const int64_t bands = ceil_div(rows.count, kLines);
  const int64_t panels = ceil_div(columns.count, kPanel);
  const int64_t result_step = (panels | 1) * kPanel;
  float* const result = static_cast<float*>(scratch);
  float* const tiles = result + bands * kLines * result_step;
  const int64_t most = bands == 1 ? kMostStepsOfBand : kMostSteps;
  const int64_t all_steps = arguments.packing.padded_depth() / (2 * kStepWords);
  const int64_t parts = larger(1, ceil_div(all_steps, most));
  const char* const words = panel_at(arguments, columns.first) + arguments.packing.words_offset();
  const int64_t panel_bytes = arguments.packing.panel_bytes();
  configure();
  for (int64_t part = 0; part < parts; ++part) {
    const Range steps = part_of(all_steps, 1, parts, part);
    pack_rows(tiles, left, rows, steps, tiles + bands * most * kLines * kStepWords);
    multiply_bf16({.bands = bands,
                   .panels = panels,
                   .steps = steps.count,
                   .left = reinterpret_cast<const char*>(tiles),
                   .left_row_bytes = kLineBytes,
                   .left_step_bytes = kTileBytes,
                   .left_band_bytes = steps.count * kTileBytes,
                   .right = words + steps.first * kTileBytes,
                   .panel_bytes = panel_bytes,
                   .result = result,
                   .result_row_bytes = result_step * 4,
                   .accumulate = part > 0,
                   .upcoming = part + 1 < parts ? words + (steps.first + steps.count) * kTileBytes
                                                : words + panels * panel_bytes});
  }
  release();
  finish_block(arguments, result, result_step, rows, columns);
}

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
DotBlocks dot_blocks<Dot::Amx, 16>() {
  return {amx::multiply_block, amx::kLines, true};
}

SYMTRACE_DOT_DRIVERS(Amx, 16);

}  // namespace symtrace::rt

#endif
