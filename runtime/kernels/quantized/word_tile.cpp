#include "runtime/kernels/quantized/word_tile.h"

namespace symtrace::rt {
namespace {

/// So many runs of a block's rows fit the scratch.
constexpr int64_t kMostRuns = 64;
static_assert(kMostRuns * sizeof(Run) / 4 + 2 * kPanel <= 2 * kBlockDepth);

/// With more tiles than this, it pays to unpack narrow weights once for all of them.
constexpr int64_t kMostUnpackingTiles = 4;

/// A product's depth, in runs.
struct Runs {
  explicit Runs(const Packing& packing)
      : is_bf16(packing.bits == 16),
        count(packing.padded_depth() / (is_bf16 ? Run::kLength / 2 : Run::kLength)),
        // Sums of bf16 round, so where they are stored must not depend on the block.
        in_group(is_bf16 ? Run::kMostInGroup : packing.group / Run::kLength),
        left_words(is_bf16 ? Run::kWords : sizeof(Run) / 4) {}

  bool is_bf16;
  int64_t count;
  int64_t in_group;
  int64_t left_words;
};

bool streams(const Packing& packing, int64_t rows) {
  const Runs runs(packing);
  return rows <= kMostStreamedRows && fits_left_buffer(rows, runs.count * runs.left_words);
}

Rows<float> dense_words(const void* source, int64_t /*matrix*/, Range rows, Range words,
                        float* /*buffer*/, int64_t /*step*/) {
  const auto& left = *static_cast<const Strided*>(source);
  const int64_t step = left.strides[0] * size_of(left.dtype) / 4;
  return {static_cast<const float*>(left.data) + rows.first * step + words.first, step};
}

}  // namespace

LeftFactor<float> left_words(const MatMulArguments& arguments) {
  return {&arguments.left, dense_words, true};
}

void unpack_runs(char* to, const char* from, int64_t bits, int64_t runs) {
  with_weight_bits(bits, [=]<int kBits>() {
    for (int64_t run = 0; run < runs && kBits < 8; ++run) {
      unpack_run<kBits>(to + run * run_bytes_of(8), from + run * run_bytes_of(kBits));
    }
  });
}

Cutting WordTile::cutting(const Product& product) {
  return {kTileRows, kMostPanels * kPanel, false,
          streams(product.arguments.packing, product.arguments.rows)};
}

WordTile::WordTile(const Product& product, const BlockTask& task, Scratch& memory, DotTile of_words,
                   DotTile of_bytes)
    : weights_(static_cast<const char*>(product.arguments.right.data)),
      panel_bytes_(product.arguments.packing.panel_bytes()),
      words_offset_(product.arguments.packing.words_offset()),
      scale_bytes_(product.arguments.packing.scale_bytes),
      bits_(product.arguments.packing.bits),
      run_bytes_(run_bytes_of(bits_)),
      first_column_(task.columns.first),
      rows_(task.rows.count),
      unpacks_(of_bytes != nullptr && rows_ > kMostUnpackingTiles * kTileRows),
      tile_(unpacks_ ? of_bytes : of_words) {
  const Runs runs(product.arguments.packing);
  const bool is_streamed = streams(product.arguments.packing, rows_);
  const int64_t width = word_panels_for(is_streamed ? rows_ : kTileRows, is_streamed);
  const int64_t strip_run_bytes = width * (unpacks_ ? run_bytes_of(8) : run_bytes_);
  const int64_t groups = product.arguments.depth == 0 ? 0 : ceil_div(runs.count, runs.in_group);
  walk_ = {.depth = runs.count,
           .grain = runs.in_group,
           .parts = smaller(groups, 1),
           .unit = runs.left_words,
           .width = width,
           .streams = is_streamed};
  int64_t most = 0;
  if (!walk_.streams) {
    // A strip stays in the first cache while the rows go by.
    const int64_t strip_bytes = smaller(product.l1_bytes, 64 << 10) * 3 / 4;
    most = larger(1, smaller(kMostRuns, strip_bytes / strip_run_bytes) / runs.in_group);
    walk_.parts = ceil_div(groups, most);
  }
  scales_ = memory.take<float>(most * width * kPanel);
  unpacked_ = memory.take<char>(unpacks_ ? most * runs.in_group * strip_run_bytes : 0);
}

Rows<float> WordTile::pack(Rows<float> left, Range runs) const {
  for (int64_t row = 0; row < rows_ && walk_.streams; ++row) {
    fetch_all(left.data + row * left.row_step,
              smaller(runs.count * walk_.unit * 4, kStreamLead / 2));
  }
  return left;
}

void WordTile::multiply(const Pass<float>& pass) const {
  const char* const first = panel(pass.column);
  const int64_t bytes = pass.depth.count * run_bytes_;
  const int64_t step = pass.spacing * panel_bytes_;
  DotStrip strip{.left = pass.left.data,
                 .left_row_bytes = pass.left.row_step * 4,
                 .words = first + words_offset_ + pass.depth.first * run_bytes_,
                 .panel_bytes = step,
                 .scales = first,
                 .scales_panel_bytes = step,
                 .scale_bytes = scale_bytes_,
                 .result = pass.result,
                 .result_row_step = pass.result_step,
                 .result_panel_step = pass.spacing * kPanel,
                 .runs = pass.depth.count,
                 .runs_in_group = walk_.grain,
                 .accumulate = pass.depth.first > 0,
                 .streams = walk_.streams};
  if (walk_.streams) {
    const int64_t streams = pass.panels == walk_.width ? walk_.width : 1;
    strip.upcoming = {strip.words + kStreamLead / streams, step, panel_bytes_};
    // A stream's first panel has had no other to fetch its start.
    for (int64_t index = 0; index < streams && pass.column == first_column_; ++index) {
      fetch_all(first + index * step, smaller(words_offset_, kStreamLead) + kStreamLead / streams);
    }
    return tile_(strip, rows_, pass.panels);
  }
  strip.upcoming = {panel(pass.next_column) + words_offset_ + pass.next_depth * run_bytes_, step,
                    bytes};
  if (scale_bytes_ != 0) {
    strip.scales = reinterpret_cast<const char*>(scales_);
    strip.scales_panel_bytes = widen_scales(pass) * int64_t{sizeof(float)};
    strip.scale_bytes = sizeof(float);
  }
  if (unpacks_) {
    strip.panel_bytes = pass.depth.count * run_bytes_of(8);
    for (int64_t index = 0; index < pass.panels; ++index) {
      unpack_runs(unpacked_ + index * strip.panel_bytes, strip.words + index * step, bits_,
                  pass.depth.count);
    }
    strip.words = unpacked_;
  }
  tile_(strip, rows_, pass.panels);
}

/// Once for all rows. It fetches those of the next pass, and gives their number for each panel.
int64_t WordTile::widen_scales(const Pass<float>& pass) const {
  const int64_t count = pass.depth.count / walk_.grain * kPanel;
  const auto start = [&](int64_t column, int64_t run) {
    return panel(column) + run / walk_.grain * kPanel * scale_bytes_;
  };
  const char* const own = start(pass.column, pass.depth.first);
  const char* const next = start(pass.next_column, pass.next_depth);
  for (int64_t index = 0; index < pass.panels; ++index) {
    for (int64_t at = 0; at < count; at += kLanes) {
      __builtin_prefetch(next + index * panel_bytes_ + at * scale_bytes_, 0, 2);
      store(scales_ + index * count + at,
            load_scales(scale_bytes_, own + index * panel_bytes_, at));
    }
  }
  return count;
}

}  // namespace symtrace::rt
