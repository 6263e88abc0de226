// Products of two matrices of i8 that are both known only at the call. Each task lays its part of
// them out as runs and words, for the tiles of quantised weights.
#include "runtime/kernels/quantized/word_tile.h"

namespace symtrace::rt {
namespace {

/// A strip of so many runs stays in the first cache. Each part is one group.
constexpr int64_t kRunsInPart = Run::kMostInGroup;
constexpr int64_t kRunWords = sizeof(Run) / 4;
constexpr int64_t kPanelWords = kRunsInPart * Run::kWords * kPanel;
/// Turns each signed byte of a word into an unsigned one, as `stored_zero` says.
constexpr auto kSigns = static_cast<int32_t>(0x80808080U);

struct ByteArguments : MatMulArguments {
  DotTile tile;
};

Rows<float> runs_of_block(const void* source, int64_t /*matrix*/, Range rows, Range words,
                          float* buffer, int64_t /*step*/) {
  const auto& arguments = *static_cast<const MatMulArguments*>(source);
  const int64_t first = words.first / kRunWords * Run::kLength;
  const int64_t group = words.count / kRunWords * Run::kLength;
  const int64_t depth = smaller(group, arguments.depth - first);
  Strided part = arguments.left;
  part.data = static_cast<const int8_t*>(part.data) + rows.first * part.strides[0] + first;
  quantize_block<int8_t>({rows.count, depth, part, {group, false, 8}, buffer}, {0, rows.count},
                         {0, depth});
  return {buffer, words.count};
}

/// Writes the words of `steps` steps of the depth, and of `columns` of a panel. The rest of the
/// panel's runs is left as it is, and meets zeros or is never read.
void pack_panel(int32_t* to, const int8_t* from, const int64_t* strides, int64_t steps,
                int64_t columns) {
  const int64_t down = strides[0];
  const int64_t across = strides[1];
  int64_t step = 0;
  for (; across == 1 && step + 4 <= steps; step += 4, to += kPanel) {
    for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
      Words words = splat(kSigns);
#pragma GCC unroll 4
      for (int byte = 0; byte < 4; ++byte) {
        const auto* line = reinterpret_cast<const uint8_t*>(from + (step + byte) * down + lane);
        words ^= (columns == kPanel ? load_extended(line) : load_extended(line, columns - lane))
                 << (8 * byte);
      }
      store(to + lane, words);
    }
  }
  for (; step < steps; step += 4, to += kPanel) {
    for (int64_t column = 0; column < columns; ++column) {
      const int8_t* const first = from + step * down + column * across;
      int8_t bytes[4] = {};
      if (down == 1 && step + 4 <= steps) {
        __builtin_memcpy(bytes, first, sizeof bytes);
      } else {
        for (int64_t byte = 0; byte < smaller(4, steps - step); ++byte) {
          bytes[byte] = first[byte * down];
        }
      }
      to[column] = __builtin_bit_cast(int32_t, bytes) ^ kSigns;
    }
  }
}

/// The block driver's tile. Its unit of the depth is a run.
class ByteMatrixTile {
 public:
  using Element = float;
  static constexpr int64_t kBand = 1;

  static Cutting cutting(const Product& /*product*/) {
    return {kTileRows, kMostPanels * kPanel, true, false};
  }

  ByteMatrixTile(const Product& product, const BlockTask& task, Scratch& memory)
      : arguments_(static_cast<const ByteArguments&>(product.arguments)),
        rows_(task.rows.count),
        words_(memory.take<int32_t>(kMostPanels * kPanelWords)) {}

  Walk walk() const {
    const int64_t runs = ceil_div(arguments_.depth, Run::kLength);
    return {.depth = runs,
            .grain = 1,
            .parts = ceil_div(runs, kRunsInPart),
            .unit = kRunWords,
            .width = word_panels_for(kTileRows, false),
            .streams = false};
  }

  static Rows<float> pack(Rows<float> left, Range /*runs*/) { return left; }

  void multiply(const Pass<float>& pass) const {
    const int64_t* const strides = arguments_.right.strides;
    const int64_t first = pass.depth.first * Run::kLength;
    const auto* const from = static_cast<const int8_t*>(arguments_.right.data) + first * strides[0];
    for (int64_t panel = 0, column = pass.column; panel < pass.panels; ++panel, column += kPanel) {
      pack_panel(words_ + panel * kPanelWords, from + column * strides[1], strides,
                 smaller(pass.depth.count * Run::kLength, arguments_.depth - first),
                 smaller(kPanel, arguments_.columns - column));
    }
    arguments_.tile({.left = pass.left.data,
                     .left_row_bytes = pass.left.row_step * 4,
                     .words = reinterpret_cast<const char*>(words_),
                     .panel_bytes = kPanelWords * 4,
                     .result = pass.result,
                     .result_row_step = pass.result_step,
                     .runs = pass.depth.count,
                     .runs_in_group = pass.depth.count,
                     .accumulate = pass.depth.first > 0},
                    rows_, pass.panels);
  }

  static void release() {}

 private:
  const ByteArguments& arguments_;
  int64_t rows_;
  int32_t* words_;
};

}  // namespace

void multiply_byte_matrices(const Workers& workers, const MatMulArguments& arguments,
                            DotTile tile) {
  multiply_blocks<ByteMatrixTile>(workers, ByteArguments{arguments, tile},
                                  {&arguments, runs_of_block});
}

}  // namespace symtrace::rt
