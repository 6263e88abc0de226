// Products in f32 of weights that are stored narrower.
#include "runtime/kernels/conv/patches.h"
#include "runtime/kernels/micro/copy.h"
#include "runtime/kernels/quantized/drivers.h"

namespace symtrace::rt {
namespace {

using Words = Vector<int32_t>;

/// With more, it pays to widen a strip once for all rows.
constexpr int64_t kMostStreamedRows = 4;
constexpr int64_t kMostStreamedElements = kBlockRows * kBlockDepth;

Words load_words(const char* from) {
  return load(reinterpret_cast<const int32_t*>(from));
}

/// An integer is left where it lies in the word, which saves a shift, unless it has the sign bit.
/// This is the power of two that it then comes out multiplied by.
template <int kBits>
constexpr int excess_of(int part) {
  return kBits == 16 || place_in_word(kBits, part) + kBits == 32 ? 0 : place_in_word(kBits, part);
}

template <int kBits>
[[gnu::always_inline]] inline Floats part_of_words(Words words, int part) {
  const auto bits = __builtin_bit_cast(Vector<uint32_t>, words);
  const int place = place_in_word(kBits, part);
  if constexpr (kBits == 16) {
    return __builtin_bit_cast(Floats, part == 0 ? bits << 16U : bits & 0xffff0000U);
  } else {
    const auto alone = place + kBits == 32 ? bits >> place : bits & (((1U << kBits) - 1) << place);
    return __builtin_convertvector(__builtin_bit_cast(Words, alone), Floats);
  }
}

/// A few rows, as the weights that stream past them need them.
template <int kBits>
struct StreamedRows {
  static constexpr int kParts = 32 / kBits;

  StreamedRows(const MatMulArguments& arguments, float* memory)
      : step(arguments.packing.padded_depth()),
        group(kBits == 16 ? step : arguments.packing.group),
        groups(step / group),
        values(memory),
        offsets(values + arguments.rows * step) {
    const Strided& left = arguments.left;
    for (int64_t row = 0; row < arguments.rows; ++row) {
      __builtin_memset(values + row * step + arguments.depth, 0,
                       static_cast<size_t>(step - arguments.depth) * sizeof(float));
    }
    widen_rows(values, step,
               {left, 0, left.strides[0], left.strides[1], arguments.rows, arguments.depth});
    for (int64_t row = 0; row < arguments.rows; ++row) {
      units[row] = kBits == 16 ? 1 : make_room(values + row * step);
    }
    for (int64_t index = 0; kBits != 16 && index < arguments.rows * groups; ++index) {
      float totals[kParts] = {};
      for (float* at = values + index * group; at < values + (index + 1) * group; at += kParts) {
#pragma GCC unroll 8
        for (int part = 0; part < kParts; ++part) {
          totals[part] += at[part];
          at[part] *= 1.0F / static_cast<float>(1 << excess_of<kBits>(part));
        }
      }
      offsets[index] = 0;
      for (const float total : totals) {
        offsets[index] -= total * stored_zero(kBits);
      }
    }
  }

  /// A row is divided by up to 2^24 for `excess_of`, and its sums with a group's integers are up to
  /// 2^17 times its size. If it has no room for either, divides it by the power that it gives.
  float make_room(float* row) const {
    Floats largest{};
    for (int64_t at = 0; at < step; at += kLanes) {
      const Floats value = load(row + at);
      const Floats size = value < 0 ? -value : value;
      largest = size > largest ? size : largest;
    }
    const float unit = any(largest > 0x1p100F) ? 0x1p32F : (any(largest > 0x1p-64F) ? 1 : 0x1p-64F);
    for (int64_t at = 0; unit != 1 && at < step; at += kLanes) {
      store(row + at, load(row + at) * (1 / unit));
    }
    return unit;
  }

  int64_t step;
  int64_t group;
  int64_t groups;
  float* values;
  float* offsets;  // [rows, groups]
  float units[kMostStreamedRows] = {};
};

/// One panel, read once from front to back.
template <int kBits, int kRows>
[[gnu::flatten]] void stream_panel(const StreamedRows<kBits>& left, const Packing& packing,
                                   const char* panel, float* result, int64_t result_step) {
  constexpr int64_t kAhead = 2048;
  constexpr int kParts = 32 / kBits;
  constexpr int kChains = kRows * kVectorsPerPanel > 4 ? 1 : (kRows > 1 || kParts == 2 ? 2 : 4);
  const char* words = panel + packing.words_offset();
  const float* values = left.values;
  Floats totals[kRows][kVectorsPerPanel] = {};
  const auto each = [](auto body) {
#pragma GCC unroll 16
    for (int index = 0; index < kRows * kVectorsPerPanel; ++index) {
      body(index / kVectorsPerPanel, index % kVectorsPerPanel);
    }
  };
  for (int64_t group = 0; group < left.groups; ++group) {
    Floats sums[kChains][kRows][kVectorsPerPanel] = {};
    for (const float* end = values + left.group; values < end; values += kParts) {
      __builtin_prefetch(words + kAhead);
#pragma GCC unroll 8
      for (int part = 0; part < kParts; ++part) {
        each([&](int row, int v) {
          Floats& sum = sums[part % kChains][row][v];
          sum = multiply_add(part_of_words<kBits>(load_words(words + v * sizeof(Words)), part),
                             splat(values[row * left.step + part]), sum);
        });
      }
      words += Packing::kRowBytes;
    }
    each([&](int row, int v) {
      Floats sum = sums[0][row][v];
#pragma GCC unroll 4
      for (int chain = 1; chain < kChains; ++chain) {
        sum += sums[chain][row][v];
      }
      totals[row][v] = kBits == 16
                           ? sum
                           : multiply_add(sum + left.offsets[row * left.groups + group],
                                          load_scales(packing, panel, group * kPanel + v * kLanes),
                                          totals[row][v]);
    });
  }
  each([&](int row, int v) {
    store(result + row * result_step + v * kLanes, totals[row][v] * left.units[row]);
  });
}

template <int kBits>
void streamed_product(const Workers& workers, const MatMulArguments& arguments) {
  constexpr decltype(&stream_panel<kBits, 1>) kByRows[kMostStreamedRows] = {
      stream_panel<kBits, 1>, stream_panel<kBits, 2>, stream_panel<kBits, 3>,
      stream_panel<kBits, 4>};
  const int64_t threads = workers.useful(static_cast<double>(arguments.columns * arguments.depth));
  // Each task prepares the rows, so there are only enough to even out the threads.
  const int64_t tasks =
      smaller(ceil_div(arguments.columns, kPanel), threads == 1 ? 1 : 2 * threads);
  workers.run(threads, tasks, [&](int64_t task, void* scratch) {
    auto* const result = static_cast<float*>(scratch);
    const StreamedRows<kBits> left(arguments, result + kMostStreamedRows * kBlockColumns);
    const Range all = part_of(arguments.columns, kPanel, tasks, task);
    for (int64_t first = all.first; first < all.first + all.count; first += kBlockColumns) {
      const int64_t count = smaller(kBlockColumns, all.first + all.count - first);
      for (int64_t column = 0; column < count; column += kPanel) {
        kByRows[arguments.rows - 1](left, arguments.packing, panel_at(arguments, first + column),
                                    result + column, kBlockColumns);
      }
      arguments.epilogue.apply(
          arguments.epilogue.arguments,
          {result, kBlockColumns, arguments.first_row, arguments.rows, first, count});
    }
  });
}

template <int kBits>
void dense_product(const Workers& workers, const MatMulArguments& arguments) {
  if (arguments.rows > 0 && arguments.rows <= kMostStreamedRows && arguments.depth > 0 &&
      arguments.rows * arguments.depth <= kMostStreamedElements) {
    return streamed_product<kBits>(workers, arguments);
  }
  MatMulArguments in_strips = arguments;
  in_strips.all_rows = kBlockRows;  // a widened strip had better stay in the first cache
  blocked_product<float, false>(workers, in_strips, {&arguments, matrix_block<float>},
                                widen_panel<kBits>);
}

}  // namespace

template <int kBits>
[[gnu::flatten]] void widen_panel(const MatMulArguments& arguments, float* to, int64_t column,
                                  Range depth) {
  constexpr int kParts = 32 / kBits;
  const Packing packing = arguments.packing;
  const char* const panel = panel_at(arguments, column);
  const int64_t next_strip = panels_for(kTileRows) * packing.panel_bytes();
  const char* words = panel + packing.words_offset() + depth.first / kParts * Packing::kRowBytes;
  const int64_t end = depth.first + depth.count;
  for (int64_t at = depth.first, group = at / packing.group; at < end; ++group) {
    Floats scales[kVectorsPerPanel] = {};
    for (int v = 0; v < kVectorsPerPanel && kBits != 16; ++v) {
      scales[v] = load_scales(packing, panel, group * kPanel + v * kLanes);
    }
    for (; at < smaller(end, (group + 1) * packing.group); at += kParts) {
      __builtin_prefetch(words + next_strip, 0, 2);
#pragma GCC unroll 4
      for (int v = 0; v < kVectorsPerPanel; ++v, words += sizeof(Words)) {
        constexpr auto kSigns = static_cast<int32_t>(kBits == 8 ? 0x80808080U : 0x88888888U);
        const Words word = load_words(words);
#pragma GCC unroll 8
        for (int part = 0; part < kParts; ++part) {
          const Words whole =
              (word ^ kSigns) << (32 - kBits - place_in_word(kBits, part)) >> (32 - kBits);
          store(to + part * kPanel + v * kLanes,
                kBits == 16 ? part_of_words<kBits>(word, part)
                            : __builtin_convertvector(whole, Floats) * scales[v]);
        }
      }
      to += kParts * kPanel;
    }
  }
}

template <int kBits>
void widened_product(const Workers& workers, const MatMulArguments& arguments) {
  arguments.ends == nullptr ? dense_product<kBits>(workers, arguments)
                            : for_each_group(workers, arguments, dense_product<kBits>,
                                             arguments.packing.panel_bytes() / kPanel);
}

void widened_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  const Patches patches{arguments, 0};
  blocked_product<float, false>(workers, product_of(arguments), {&patches, patch_block<BFloat16>},
                                widen_panel<16>);
}

template void widened_product<4>(const Workers&, const MatMulArguments&);
template void widened_product<8>(const Workers&, const MatMulArguments&);
template void widened_product<16>(const Workers&, const MatMulArguments&);

}  // namespace symtrace::rt
