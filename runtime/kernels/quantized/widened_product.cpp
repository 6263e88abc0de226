// Products in f32 of weights that are stored narrower.
#include "runtime/kernels/conv/patches.h"
#include "runtime/kernels/micro/copy.h"
#include "runtime/kernels/quantized/drivers.h"

namespace symtrace::rt {
namespace {

using Words = Vector<int32_t>;

/// With more, it pays to widen a strip once for all rows.
constexpr int64_t kMostStreamedRows = 2 * kTileRows;
constexpr int64_t kMostStreamedElements = kBlockRows * kBlockDepth;

Words load_words(const char* from) {
  return load(reinterpret_cast<const int32_t*>(from));
}

template <int kBits>
[[gnu::always_inline]] inline Floats weight_in(Words words, int part, Floats scale) {
  const auto bits = __builtin_bit_cast(Vector<uint32_t>, words);
  const int place = place_in_word(kBits, part);
  if constexpr (kBits == 16) {
    return __builtin_bit_cast(Floats, part == 0 ? bits << 16U : bits & 0xffff0000U);
  } else {
    // The integer becomes the low digits of a float's mantissa, which saves converting it.
    const int low = place % 16;
    const auto alone = (place < 16 ? bits : bits >> 16U) & (((1U << kBits) - 1) << low);
    const auto base = static_cast<float>(1 << (23 - low));
    const auto raised = __builtin_bit_cast(Floats, alone | __builtin_bit_cast(uint32_t, base));
    return (raised - (base + stored_zero(kBits))) * scale;
  }
}

/// A few rows, and the panels that stream past them. Each weight and each sum is what `widen_panel`
/// and the blocked product make it, to the bit.
struct Stream {
  const float* left;  // with zeros up to the padded depth
  int64_t left_step;
  Packing packing;
  const char* panel;
  int64_t panels;
  Range depth;
  float* result;  // [rows, kBlockColumns]
};

/// Enough sums to hide the latency of FMA, and few enough to leave registers for the widening.
constexpr int streamed_panels(int rows) {
  const int64_t fitting = kAccumulators * 2 / 3 / kVectorsPerPanel / rows;
  return fitting >= 4 ? 4 : (fitting >= 2 ? 2 : 1);
}

/// Keeps g++ from putting off the additions, which would leave every weight waiting on the stack.
[[gnu::always_inline]] inline Floats pinned(Floats sum) {
#if defined(__x86_64__) && !defined(SYMTRACE_LANES)
  asm volatile("" : "+v"(sum));
#endif
  return sum;
}

[[gnu::always_inline]] inline int64_t opaque(int64_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <int kBits, int kRows>
[[gnu::flatten, gnu::noinline]] void stream_tile(const Stream& stream, int64_t first_panel) {
  constexpr int kParts = 32 / kBits;
  constexpr int kVectors = streamed_panels(kRows) * kVectorsPerPanel;
  const Packing& packing = stream.packing;
  const int64_t panel_bytes = packing.panel_bytes();
  const int64_t ahead = streamed_panels(kRows) * panel_bytes;
  const char* panels[streamed_panels(kRows)];  // those past the last repeat it
  for_each_sum<streamed_panels(kRows), 1>([&](int index, int /*v*/) {
    panels[index] = stream.panel + smaller(first_panel + index, stream.panels - 1) * panel_bytes;
  });
  const float* const left = stream.left;
  const int64_t left_step = stream.left_step;
  Floats sums[kRows][kVectors] = {};
  const int64_t end = stream.depth.first + stream.depth.count;
  int64_t at = stream.depth.first;
  int64_t offset = packing.words_offset() + at / kParts * Packing::kRowBytes;
  for (int64_t group = at / packing.group; at < end; ++group) {
    Floats scales[kVectors] = {};
    for_each_sum<kBits == 16 ? 0 : 1, kVectors>([&](int /*row*/, int v) {
      scales[v] = load_scales(packing, panels[v / kVectorsPerPanel],
                              group * kPanel + v % kVectorsPerPanel * kLanes);
    });
    const int64_t stop = kBits == 16 ? end : smaller(end, (group + 1) * packing.group);
    for (; at < stop; at += kParts, offset += Packing::kRowBytes) {
      for_each_sum<kParts, kVectors>([&](int part, int v) {
        const char* words =
            panels[v / kVectorsPerPanel] + offset + v % kVectorsPerPanel * sizeof(Words);
        if (part == 0 && v % kVectorsPerPanel == 0) {
          __builtin_prefetch(words + ahead, 0, 2);
        }
        const Floats weight = weight_in<kBits>(load_words(words), part, scales[v]);
        for_each_sum<kRows, 1>([&](int row, int /*v*/) {
          sums[row][v] =
              pinned(multiply_add(splat(left[row * left_step + at + part]), weight, sums[row][v]));
        });
        if (kLanes < 16 && v + 1 == kVectors) {
          offset = opaque(offset);  // no register is left for the words, so they are read again
        }
      });
    }
  }
  for_each_sum<kRows, kVectors>([&](int row, int v) {
    float* to = stream.result + row * kBlockColumns + first_panel * kPanel + v * kLanes;
    store(to, stream.depth.first > 0 ? load(to) + sums[row][v] : sums[row][v]);
  });
}

template <int kBits, int kRows = kTileRows>
void stream_rows(const Stream& stream, int64_t rows, int64_t first_panel) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      return stream_rows<kBits, kRows - 1>(stream, rows, first_panel);
    }
  }
  const int64_t end = smaller(first_panel + kMostPanels, stream.panels);
  for (int64_t panel = first_panel; panel < end; panel += streamed_panels(kRows)) {
    stream_tile<kBits, kRows>(stream, panel);
  }
}

template <int kBits>
void stream_block(const MatMulArguments& arguments, Range columns, float* result) {
  const Strided& left = arguments.left;
  const int64_t step = arguments.packing.padded_depth() | kPanel;
  float* const values = result + kMostStreamedRows * kBlockColumns;
  for (int64_t row = 0; row < arguments.rows; ++row) {
    __builtin_memset(values + row * step + arguments.depth, 0,
                     static_cast<size_t>(step - arguments.depth) * sizeof(float));
  }
  widen_rows(values, step,
             {left, 0, left.strides[0], left.strides[1], arguments.rows, arguments.depth});
  const int64_t parts = depth_parts<float>(arguments);
  const int64_t tiles = ceil_div(arguments.rows, kTileRows);
  const int64_t panels = ceil_div(columns.count, kPanel);
  for (int64_t panel = 0; panel < panels; panel += kMostPanels) {
    for (int64_t index = 0; index < parts * tiles; ++index) {
      const Range rows = part_of(arguments.rows, 1, tiles, index % tiles);
      stream_rows<kBits>(
          {values + rows.first * step, step, arguments.packing, panel_at(arguments, columns.first),
           panels, part_of(arguments.depth, kPanel, parts, index / tiles),
           result + rows.first * kBlockColumns},
          rows.count, panel);
    }
  }
  finish_block(arguments, result, kBlockColumns, {0, arguments.rows}, columns);
}

template <int kBits>
void streamed_product(const Workers& workers, const MatMulArguments& arguments) {
  constexpr int64_t kStrip = kMostPanels * kPanel;
  const int64_t threads = workers.useful(static_cast<double>(arguments.columns * arguments.depth));
  // Each task copies the rows, so there are only enough to even out the threads.
  const int64_t tasks =
      larger(ceil_div(arguments.columns, kBlockColumns),
             smaller(ceil_div(arguments.columns, kStrip), threads == 1 ? 1 : 4 * threads));
  workers.run(threads, tasks, [&](int64_t task, void* scratch) {
    stream_block<kBits>(arguments, part_of(arguments.columns, kStrip, tasks, task),
                        static_cast<float*>(scratch));
  });
}

template <int kBits>
void dense_product(const Workers& workers, const MatMulArguments& arguments) {
  if (arguments.rows > 0 && arguments.rows <= kMostStreamedRows && arguments.depth > 0 &&
      arguments.rows * arguments.depth <= kMostStreamedElements) {
    return streamed_product<kBits>(workers, arguments);
  }
  blocked_product<float, false>(workers, arguments, {&arguments, matrix_block<float>},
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
        const Words word = load_words(words);
#pragma GCC unroll 8
        for (int part = 0; part < kParts; ++part) {
          store(to + part * kPanel + v * kLanes, weight_in<kBits>(word, part, scales[v]));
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
