// Products of bytes with AMX.
//
// Each group has scales of its own, so its sums leave the tile registers to be scaled in vectors,
// by the operations of dot_tile.h. The result has the same bits.
#if defined(__AVX512F__) && !defined(SYMTRACE_LANES)

#include <array>

#include "runtime/kernels/amx/tiles.h"

namespace symtrace::rt {
namespace amx {
namespace {

/// VNNI takes about as long for this many rows as AMX does for a whole band.
constexpr int64_t kMostVectorRows = 10;
/// A panel of this many runs stays in L1 while the bands go by.
constexpr int64_t kMostRuns = 32;
/// How many groups the vectors lag behind the tiles, since a stored tile is slow to arrive.
constexpr int64_t kLag = 3;

/// How a group's sums become part of the result.
enum class Scaling : uint8_t {
  None,
  Converted,
  /// A small sum plus the bits of kRounder is the float `kRounder + sum`. A scale of bf16 times
  /// kRounder is exact, so one multiply-add gives what converting and multiplying would.
  Biased,
};

Scaling scaling_for(const Packing& packing) {
  constexpr int64_t kLargestBiasedGroup = 128;  // whose sums stay below 2^22
  if (packing.scale_bytes == 0) {
    return Scaling::None;
  }
  return packing.scale_bytes == sizeof(BFloat16) && packing.group <= kLargestBiasedGroup
             ? Scaling::Biased
             : Scaling::Converted;
}

/// Follows the values of a band's group.
struct GroupRows {
  int32_t offsets[kLines];
  float scales[kLines];
};

/// How the groups of a product divide into tiles.
struct Groups {
  explicit Groups(const Packing& packing)
      : runs(packing.group / Run::kLength),
        slice(runs % 2 == 0 ? kLineBytes : Run::kLength),
        value_bytes(packing.group * kLines),
        left_bytes(value_bytes + int64_t{sizeof(GroupRows)}),
        bias(scaling_for(packing) == Scaling::Biased ? __builtin_bit_cast(int32_t, kRounder) : 0) {}

  int64_t runs;
  /// The depth that one instruction multiplies.
  int64_t slice;
  /// Of either factor.
  int64_t value_bytes;
  int64_t left_bytes;
  int32_t bias;
};

/// Lays `count` groups of a band out as tiles. The rows that it lacks are zeros.
void pack_band(char* to, const Groups& groups, Rows<float> from, int64_t rows, int64_t count) {
  if (rows < kLines) {
    __builtin_memset(to, 0, static_cast<size_t>(count * groups.left_bytes));
  }
  const auto pack = [&]<int64_t kRuns>() {
    for (int64_t row = 0; row < rows; ++row) {
      const auto* run = reinterpret_cast<const Run*>(from.data + row * from.row_step);
      for (char* at = to; at < to + count * groups.left_bytes; at += groups.left_bytes) {
        auto& about = *reinterpret_cast<GroupRows*>(at + groups.value_bytes);
        about.offsets[row] = run->group_offset + groups.bias;
        about.scales[row] = run->scale;
        for (int64_t done = 0; done < groups.runs; done += kRuns) {
          char* const line = at + (done * kLines + row * kRuns) * Run::kLength;
#pragma GCC unroll 2
          for (int64_t part = 0; part < kRuns; ++part, ++run) {
            __builtin_memcpy(line + part * Run::kLength, run->values, Run::kLength);
          }
        }
      }
    }
  };
  groups.slice == kLineBytes ? pack.operator()<2>() : pack.operator()<1>();
}

/// Some groups of one panel, against all the bands of a block.
struct PanelPart {
  int64_t bands;
  int64_t count;
  const char* left;
  const char* right;
  const float* scales;
  float* result;
  int64_t result_step;
  bool accumulate;
  Prefetcher next;
};

/// Adds one group's sums, which are [kLines, kPanel], to those of the band.
template <Scaling kScaling>
[[gnu::always_inline]] inline void add_group(Floats (&totals)[kLines], const int32_t* sums,
                                             const GroupRows& rows, const float* scales) {
  asm("" : "+r"(sums));  // an address with an index would cost an operation more in each row
  const Floats column_scales = load(scales);
  const Floats scaled_bias = column_scales * -kRounder;
#pragma GCC unroll 16
  for (int row = 0; row < kLines; ++row) {
    const Words sum = load(sums + row * kPanel) + rows.offsets[row];
    if constexpr (kScaling != Scaling::None) {
      const Floats scaled =
          kScaling == Scaling::Biased
              ? multiply_add(__builtin_bit_cast(Floats, sum), column_scales, scaled_bias)
              : __builtin_convertvector(sum, Floats) * column_scales;
      totals[row] = multiply_add(scaled, splat(rows.scales[row]), totals[row]);
    } else {
      totals[row] = __builtin_bit_cast(Floats, __builtin_bit_cast(Words, totals[row]) + sum);
    }
  }
}

/// The tiles run ahead through all the groups of all the bands, with each register of sums in turn.
class TileStream {
 public:
  TileStream(const Groups& groups, const PanelPart& part, int32_t* ring)
      : groups_(groups),
        left_(part.left),
        end_(part.left + part.bands * part.count * groups.left_bytes),
        panel_(part.right),
        panel_end_(part.right + part.count * groups.value_bytes),
        right_(part.right),
        ring_(ring) {}

  /// Starts the sums of group `index`, and stores those of the one before.
  [[gnu::always_inline]] void advance(int64_t index) {
    switch (index & 3) {
      case 0:
        return multiply<0>(index > 0);
      case 1:
        return multiply<1>();
      case 2:
        return multiply<2>();
      default:
        return multiply<3>();
    }
  }

  int32_t* sums(int64_t index) const { return ring_ + (index & 3) * kLines * kPanel; }

 private:
  template <int kSum>
  [[gnu::always_inline]] void multiply(bool follows = true) {
    if (left_ < end_) {
      clear<kSum>();
      int64_t at = 0;
      do {
        read_once<kLeft + kSum % 2>(left_ + at, groups_.slice);
        read<kRight + kSum % 2>(right_ + at);
        add_byte_products<kSum, kLeft + kSum % 2, kRight + kSum % 2>();
        at += groups_.slice * kLines;
      } while (__builtin_expect(at < groups_.value_bytes, false));
      left_ += groups_.left_bytes;
      right_ += groups_.value_bytes;
      right_ = right_ == panel_end_ ? panel_ : right_;
    }
    if (follows) {
      write<(kSum + 3) % 4>(sums(kSum + 3));
    }
  }

  Groups groups_;
  const char* left_;
  const char* end_;
  const char* panel_;
  const char* panel_end_;
  const char* right_;
  int32_t* ring_;
};

template <Scaling kScaling>
[[gnu::flatten]] void multiply_panel(Groups groups, PanelPart part) {
  alignas(kAlignment) int32_t ring[4 * kLines * kPanel];
  TileStream tiles(groups, part, ring);
  for (int64_t index = 0; index < kLag; ++index) {
    tiles.advance(index);
  }
  const char* rows = part.left + groups.value_bytes;
  for (int64_t band = 0, index = 0; band < part.bands; ++band) {
    float* const result = part.result + band * kLines * part.result_step;
    Floats totals[kLines];
#pragma GCC unroll 16
    for (int row = 0; row < kLines; ++row) {
      totals[row] = part.accumulate ? load(result + row * part.result_step) : Floats{};
    }
    for (int64_t group = 0; group < part.count; ++group, ++index, rows += groups.left_bytes) {
      tiles.advance(index + kLag);
      part.next.fetch();
      part.next.advance();
      add_group<kScaling>(totals, tiles.sums(index), *reinterpret_cast<const GroupRows*>(rows),
                          part.scales + group * kPanel);
    }
#pragma GCC unroll 16
    for (int row = 0; row < kLines; ++row) {
      store(result + row * part.result_step, totals[row]);
    }
  }
}

/// The block driver's tile. Its unit of the depth is a group.
class ByteTile {
 public:
  using Element = float;
  static constexpr int64_t kBand = kLines;

  static Cutting cutting(const Product& /*product*/) {
    return {kLines, kMostPanels * kPanel, true, false};
  }

  ByteTile(const Product& product, const BlockTask& task, Scratch& memory)
      : arguments_(product.arguments),
        packing_(arguments_.packing),
        groups_(packing_),
        rows_(task.rows.count),
        bands_(ceil_div(rows_, kLines)),
        scales_(memory.take<float>(kMostRuns * kPanel)),
        unpacked_(memory.take<char>(kMostRuns * Run::kLength * kPanel)),
        tiles_(
            memory.take<char>(bands_ * kMostRuns * (Run::kLength * kLines + sizeof(GroupRows)))) {
    configure(groups_.slice);
  }

  Walk walk() const {
    return {.depth = packing_.groups(),
            .grain = 1,
            .parts = ceil_div(packing_.groups(), kMostRuns / groups_.runs),
            .unit = groups_.runs * int64_t{sizeof(Run) / 4},
            .width = 1,
            .streams = false};
  }

  Rows<float> pack(Rows<float> left, Range groups) const {
    for (int64_t band = 0; band < bands_; ++band) {
      pack_band(tiles_ + band * groups.count * groups_.left_bytes, groups_,
                {left.data + band * kLines * left.row_step, left.row_step},
                smaller(kLines, rows_ - band * kLines), groups.count);
    }
    return {reinterpret_cast<const float*>(tiles_), 0};
  }

  void multiply(const Pass<float>& pass) const {
    const Range groups = pass.depth;
    const int64_t group_bytes = groups_.value_bytes * packing_.bits / 8;
    const char* const panel = panel_at(arguments_, pass.column);
    const char* const next = panel_at(arguments_, pass.next_column);
    const char* right = panel + packing_.words_offset() + groups.first * group_bytes;
    for (int64_t group = 0; group < groups.count && packing_.scale_bytes != 0; ++group) {
      __builtin_prefetch(next + (pass.next_depth + group) * kPanel * packing_.scale_bytes, 0, 2);
      store(scales_ + group * kPanel,
            load_scales(packing_.scale_bytes, panel, (groups.first + group) * kPanel));
    }
    if (packing_.bits < 8) {
      unpack_runs(unpacked_, right, packing_.bits, groups.count * groups_.runs);
      right = unpacked_;
    }
    static constexpr std::array kForScaling = {multiply_panel<Scaling::None>,
                                               multiply_panel<Scaling::Converted>,
                                               multiply_panel<Scaling::Biased>};
    kForScaling[static_cast<size_t>(scaling_for(packing_))](
        groups_, {bands_, groups.count, tiles_, right, scales_, pass.result, pass.result_step,
                  groups.first > 0,
                  Prefetcher(next + packing_.words_offset() + pass.next_depth * group_bytes,
                             groups.count * group_bytes, bands_ * groups.count)});
  }

  static void release() { amx::release(); }

 private:
  const MatMulArguments& arguments_;
  const Packing& packing_;
  Groups groups_;
  int64_t rows_;
  int64_t bands_;
  float* scales_;
  char* unpacked_;
  char* tiles_;
};

}  // namespace

void multiply_bytes(const Workers& workers, const MatMulArguments& arguments,
                    LeftFactor<float> left, WordProduct for_few_rows) {
  arguments.rows <= kMostVectorRows ? for_few_rows(workers, arguments, left)
                                    : multiply_blocks<ByteTile>(workers, arguments, left);
}

}  // namespace amx

SYMTRACE_FOR_INTEGERS(SYMTRACE_DOT_PRODUCTS, Amx);

}  // namespace symtrace::rt

#endif
