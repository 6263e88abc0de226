// The blocks of a product whose tile multiplies 32-bit words of narrow elements.
#include "runtime/kernels/conv/patches.h"
#include "runtime/kernels/quantized/drivers.h"

namespace symtrace::rt {
namespace {

/// The scales of this many groups fit the scratch, as do this many runs of a tile's rows.
constexpr int64_t kMostRuns = 256;
constexpr int64_t kMostRunsOfBlock = 64;
static_assert(kMostRuns <= kBlockDepth && kMostRunsOfBlock * sizeof(Run) <= 8 * kBlockDepth);

/// So few rows wait for memory, which gives one stream a tenth faster than several. It is fetched
/// this many bytes ahead.
constexpr int64_t kMostStreamedRows = 2;
constexpr int64_t kStreamLead = 6 << 10;

/// A product's depth, in runs.
struct Runs {
  explicit Runs(const Packing& packing)
      : is_bf16(packing.bits == 16),
        length(is_bf16 ? Run::kLength / 2 : Run::kLength),
        count(packing.padded_depth() / length),
        // Sums of bf16 round, so where they are stored must not depend on the block.
        in_group(is_bf16 ? Run::kMostInGroup : packing.group / length),
        left_words(is_bf16 ? Run::kWords : sizeof(Run) / 4),
        right_bytes(length / packing.per_word() * Packing::kRowBytes) {}

  bool is_bf16;
  int64_t length;
  int64_t count;
  int64_t in_group;
  int64_t left_words;
  int64_t right_bytes;
};

/// One task: a block of the result, over the whole depth.
class DotBlock {
 public:
  DotBlock(const MatMulArguments& arguments, DotTile tile, Range rows, Range columns, void* scratch)
      : arguments_(arguments),
        tile_(tile),
        runs_(arguments.packing),
        rows_(rows),
        columns_(columns),
        panels_(ceil_div(columns.count, kPanel)),
        width_(rows.count <= kMostStreamedRows ? 1 : panels_for(rows.count)),
        result_step_((panels_ + 1) * kPanel),
        panel_bytes_(arguments.packing.panel_bytes()),
        words_offset_(arguments.packing.words_offset()),
        first_panel_(panel_at(arguments, columns.first)),
        scales_(static_cast<float*>(scratch)),
        result_(scales_ + kMostPanels * kPanel * kMostRuns),
        left_buffer_(result_ + rows.count * result_step_) {}

  void run(LeftFactor<float> left) const {
    const int64_t most =
        rows_.count <= kTileRows
            ? kMostRuns
            : smaller(kMostRunsOfBlock, strip_bytes() / width_ / runs_.right_bytes);
    const int64_t groups = arguments_.depth == 0 ? 0 : ceil_div(runs_.count, runs_.in_group);
    const int64_t parts = ceil_div(groups, larger(1, most / runs_.in_group));
    for (int64_t part = 0; part < parts; ++part) {
      const Range runs = part_of(runs_.count, runs_.in_group, parts, part);
      const Range words{runs.first * runs_.left_words, runs.count * runs_.left_words};
      multiply_part(left.block(left.source, 0, rows_, words, left_buffer_,
                               round_up(words.count, kPanel) | kPanel),
                    runs);
    }
    if (parts == 0) {
      __builtin_memset(result_, 0, static_cast<size_t>(rows_.count * result_step_) * sizeof(float));
    }
    finish_block(arguments_, result_, result_step_, rows_, columns_);
  }

 private:
  const char* words(int64_t panel, int64_t run) const {
    return first_panel_ + panel * panel_bytes_ + words_offset_ + run * runs_.right_bytes;
  }

  void multiply_part(Rows<float> left, Range runs) const {
    const Packing& packing = arguments_.packing;
    const Range scales{runs.first / runs_.in_group * kPanel, runs.count / runs_.in_group * kPanel};
    const int64_t end = runs.first + runs.count;
    for (int64_t panel = 0; panel < panels_; panel += width_) {
      const int64_t panels = smaller(width_, panels_ - panel);
      const bool wraps = panel + panels == panels_ && end < runs_.count;
      for (int64_t index = 0; index < panels && packing.scale_bytes != 0; ++index) {
        const char* start = first_panel_ + (panel + index) * panel_bytes_;
        for (int64_t at = 0; at < scales.count; at += kLanes) {
          __builtin_prefetch(
              start + width_ * panel_bytes_ + (scales.first + at) * packing.scale_bytes, 0, 2);
          store(scales_ + index * scales.count + at,
                load_scales(packing, start, scales.first + at));
        }
      }
      tile_({left.data, left.row_step * 4, words(panel, runs.first), panel_bytes_,
             packing.scale_bytes != 0 ? scales_ : nullptr, scales.count, result_ + panel * kPanel,
             result_step_, runs.count, runs_.in_group, runs.first > 0,
             rows_.count <= kMostStreamedRows
                 ? words(panel, runs.first) + kStreamLead
                 : (wraps ? words(0, end) : words(panel + panels, runs.first))},
            rows_.count, panels);
    }
  }

  const MatMulArguments& arguments_;
  DotTile tile_;
  Runs runs_;
  Range rows_;
  Range columns_;
  int64_t panels_;
  int64_t width_;
  int64_t result_step_;
  int64_t panel_bytes_;
  int64_t words_offset_;
  const char* first_panel_;
  float* scales_;
  float* result_;
  float* left_buffer_;
};

Rows<float> dense_words(const void* source, int64_t /*matrix*/, Range rows, Range words,
                        float* /*buffer*/, int64_t /*step*/) {
  const auto& left = *static_cast<const Strided*>(source);
  const int64_t step = left.strides[0] * size_of(left.dtype) / 4;
  return {static_cast<const float*>(left.data) + rows.first * step + words.first, step};
}

void multiply_blocks(const Workers& workers, const MatMulArguments& arguments,
                     LeftFactor<float> left, DotBlocks blocks) {
  static_assert(kMostPanels * kPanel % kLargestGroup == 0);
  const Grid grid(workers, arguments, kMostPanels * kPanel,
                  left.block != dense_words || (blocks.copies_rows && arguments.rows > kTileRows),
                  blocks.row_grain);
  grid.run(workers, arguments, [&](int64_t /*matrix*/, Range rows, Range columns, void* scratch) {
    blocks.multiply(arguments, left, rows, columns, scratch);
  });
}

}  // namespace

void multiply_dot_block(DotTile tile, const MatMulArguments& arguments, LeftFactor<float> left,
                        Range rows, Range columns, void* scratch) {
  DotBlock(arguments, tile, rows, columns, scratch).run(left);
}

void dense_dot_product(const Workers& workers, const MatMulArguments& arguments, DotBlocks blocks) {
  multiply_blocks(workers, arguments, {&arguments.left, dense_words}, blocks);
}

void patch_dot_product(const Workers& workers, const ConvolutionArguments& arguments,
                       DotBlocks blocks) {
  ConvolutionArguments of_words = arguments;
  of_words.channels = arguments.channels * size_of(arguments.weights.dtype) / 4;
  if (is_pointwise(arguments.height) && is_pointwise(arguments.width)) {
    return dense_dot_product(workers, product_of(arguments), blocks);
  }
  const Patches patches{of_words, 0};
  multiply_blocks(workers, product_of(arguments), {&patches, patch_block<float>}, blocks);
}

}  // namespace symtrace::rt
