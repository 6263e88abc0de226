// Products in f32 of weights that are stored narrower.
#include "runtime/kernels/conv/patches.h"
#include "runtime/kernels/micro/widening.h"

namespace symtrace::rt {
namespace {

/// With more, it pays to widen a strip once for all rows.
constexpr int64_t kMostWideningRows = 2 * kTileRows;

template <int kBits>
struct WidenedPanels {
  using Storage = void;

  static void copy(const MatMulArguments& arguments, int64_t /*matrix*/, float* to, int64_t column,
                   Range depth) {
    widen_panel<kBits>(arguments.packing, panel_at(arguments, column), to, depth);
  }
};

template <int kBits>
struct IntegerPanels : WidenedPanels<kBits> {
  static void copy_scales(const MatMulArguments& arguments, float* to, int64_t step, int64_t column,
                          Range depth) {
    const Packing& packing = arguments.packing;
    const char* const panel = panel_at(arguments, column);
    const int64_t end = ceil_div(depth.first + depth.count, packing.group);
    for (int64_t group = depth.first / packing.group; group < end; ++group, to += step) {
      for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
        store(to + lane, widened_scales<kBits>(packing, panel, group * kPanel + lane));
      }
    }
  }
};

/// The block driver's tile for a few rows, which widens the weights in registers.
template <int kBits>
class WideningTile {
 public:
  using Element = float;
  static constexpr int64_t kBand = 1;

  static Cutting cutting(const Product& /*product*/) { return {kTileRows, kPanel, true, true}; }

  WideningTile(const Product& product, const BlockTask& task, Scratch& memory)
      : arguments_(product.arguments),
        rows_(task.rows.count),
        tiles_(ceil_div(rows_, kTileRows)),
        groups_(arguments_.depth, kBits == 16 ? kPanel : arguments_.packing.group),
        padded_(memory.take<float>(rows_ * padded_step())) {}

  Walk walk() const {
    return {.depth = groups_.depth,
            .grain = kPanel,
            .parts = 1,
            .unit = 1,
            .width = widened_panels_for(ceil_div(rows_, tiles_)),
            .streams = true};
  }

  /// The last word of a panel may reach past the depth, and must meet zeros there.
  Rows<float> pack(Rows<float> left, Range depth) const {
    if (depth.count % weights_in_word(kBits) == 0) {
      return left;
    }
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t at = 0; at < round_up(depth.count, kPanel); at += kLanes) {
        store(padded_ + row * padded_step() + at,
              load(left.data + row * left.row_step + at, depth.count - at));
      }
    }
    return {padded_, padded_step()};
  }

  void multiply(const Pass<float>& pass) const {
    const char* const panel = panel_at(arguments_, pass.column);
    for (int64_t group = 0; group < groups_.count; ++group) {
      for (int64_t tile = 0; tile < tiles_; ++tile) {
        const Range rows = part_of(rows_, 1, tiles_, tile);
        multiply_widened<kBits>(
            {pass.left.data + rows.first * pass.left.row_step, pass.left.row_step,
             arguments_.packing, panel, pass.spacing, groups_[group],
             pass.result + rows.first * pass.result_step, pass.result_step},
            rows.count, pass.panels);
      }
    }
  }

  static void release() {}

 private:
  int64_t padded_step() const { return round_up(groups_.depth, kPanel) | kPanel; }

  const MatMulArguments& arguments_;
  int64_t rows_;
  int64_t tiles_;
  SumGroups groups_;
  float* padded_;
};

template <int kBits>
void multiply_widening(const Workers& workers, const MatMulArguments& arguments,
                       LeftFactor<float> left) {
  const bool streams = arguments.rows <= kMostWideningRows && arguments.depth > 0 &&
                       fits_left_buffer(arguments.rows, arguments.depth);
  using Panels = std::conditional_t<kBits == 16, WidenedPanels<kBits>, IntegerPanels<kBits>>;
  streams ? multiply_blocks<WideningTile<kBits>>(workers, arguments, left)
          : multiply_blocks<FloatTile<float, Panels>>(workers, arguments, left);
}

}  // namespace

template <int kBits>
void widened_product(const Workers& workers, const MatMulArguments& arguments) {
  for_each_packed_group(workers, arguments, [](const Workers& each, const MatMulArguments& part) {
    multiply_widening<kBits>(each, part, left_matrix<float>(part));
  });
}

void widened_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  const Patches patches{arguments, 0};
  multiply_widening<16>(workers, product_of(arguments), {&patches, patch_block<BFloat16>});
}

template void widened_product<4>(const Workers&, const MatMulArguments&);
template void widened_product<5>(const Workers&, const MatMulArguments&);
template void widened_product<6>(const Workers&, const MatMulArguments&);
template void widened_product<8>(const Workers&, const MatMulArguments&);
template void widened_product<16>(const Workers&, const MatMulArguments&);

}  // namespace symtrace::rt
