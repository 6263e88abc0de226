#include "runtime/kernels/bytes/rounding.h"

#include "runtime/kernels/bytes/panel_rounding.h"
#include "runtime/kernels/scratch.h"

namespace symtrace::rt {
namespace {

/// Adds up what is clipped, and hands it on when it comes to another image.
class Losses {
 public:
  explicit Losses(const ByteResult& result) : result_(result) {}

  /// Brings the first `lanes` of rounded words within a byte.
  Words clip(Words words, int64_t row, int64_t lanes) {
    constexpr int32_t kFar = ByteLoss::kMostExcess + 1;
    if (row < first_row_ || row >= first_row_ + result_.pixels || !has_image_) {
      flush();
      first_row_ = row / result_.pixels * result_.pixels;
      has_image_ = true;
    }
    const Words near =
        within(words, splat(kRounderBits - kFar), splat(kRounderBits + UINT8_MAX + kFar)) -
        kRounderBits;
    const Words bytes = within(near, Words{}, splat<int32_t>(UINT8_MAX));
    const Words squares = (near - bytes) * (near - bytes) & first_lanes(lanes);
    const Mask is_far = squares == kFar * kFar;
    is_lost_ = is_lost_ || any(is_far);
    sum_ += combine_lanes<Combiner::Sum>(squares & ~is_far);
    return bytes;
  }

  void flush() {
    if (result_.losses != nullptr && (sum_ != 0 || is_lost_)) {
      int64_t* const loss = result_.losses + first_row_ / result_.pixels;
      __atomic_fetch_add(loss, sum_, __ATOMIC_RELAXED);
      __atomic_fetch_or(loss, is_lost_ ? ByteLoss::kLost : 0, __ATOMIC_RELAXED);
    }
    sum_ = 0;
    is_lost_ = false;
  }

 private:
  const ByteResult& result_;
  bool has_image_ = false;
  int64_t first_row_ = 0;
  int64_t sum_ = 0;
  bool is_lost_ = false;
};

/// Each vector of the table serves these.
constexpr int64_t kRowsTogether = 16;

/// `round(table, element, place, lanes)` gives the words of a vector of the block.
template <class T, class Round>
[[gnu::flatten, gnu::noinline]] void round_and_count(const ByteResult& result, const Block& shared,
                                                     const Round& round) {
  const Block block = shared;
  const int64_t channels = result.channels;
  uint8_t* const bytes = result.bytes;
  Losses losses(result);
  for (int64_t top = 0; top < block.rows; top += kRowsTogether) {
    const int64_t bottom = smaller(top + kRowsTogether, block.rows);
    for_vectors(0, block.columns, [&](int64_t column, auto lanes) {
      const float* const entries = result.table + block.first_column + column;
      const TableLanes table([&](int row) { return load(entries + row * channels, lanes); });
      const auto round_rows = [&](const auto& finish) {
        const T* from = static_cast<const T*>(block.data) + top * block.stride + column;
        int64_t at = (block.first_row + top) * channels + block.first_column + column;
        for (int64_t row = top; row < bottom; ++row, from += block.stride, at += channels) {
          store_low_bytes(bytes + at, finish(round(table, load(from, lanes), at, lanes), row),
                          lanes);
        }
      };
      Words seen{};
      round_rows([&](Words words, int64_t /*row*/) {
        seen |= words ^ kRounderBits;
        return words;
      });
      if (has_clipped(seen)) {
        round_rows([&](Words words, int64_t row) {
          return losses.clip(words, block.first_row + row, lanes);
        });
      }
    });
  }
  losses.flush();
}

template <class T, class Round>
void round_block(const ByteResult& result, const Block& block, const Round& round) {
#if defined(SYMTRACE_AVX2)
  const auto quickly = result.other != nullptr && std::is_integral_v<T> ? round_panel<T, true>
                                                                        : round_panel<T, false>;
  for (int64_t top = 0; top < block.rows && block.columns >= kPanel; top += kRowsTogether) {
    const Range rows{block.first_row + top, smaller(kRowsTogether, block.rows - top)};
    const T* const from = static_cast<const T*>(block.data) + top * block.stride;
    for (int64_t next = 0; next < block.columns; next += kPanel) {
      const int64_t column = smaller(next, block.columns - kPanel);  // the last overlaps
      if (!quickly(result, from + column, block.stride, rows, block.first_column + column)) {
        round_and_count<T>(result,
                           {from + next, block.stride, rows.first, rows.count,
                            block.first_column + next, column + kPanel - next},
                           round);
      }
    }
  }
  if (block.columns >= kPanel) {
    return;
  }
#endif
  round_and_count<T>(result, block, round);
}

void round_floats(const ByteResult& result, const Block& block) {
  round_block<float>(result, block,
                     [](const TableLanes& table, Floats x, int64_t /*at*/, auto /*lanes*/) {
                       return table.of_float(x);
                     });
}

/// The greatest magnitude among some floats, by their bits. So a NaN wins.
class Peak {
 public:
  void add(Floats x) { add_bits(word_of(x) & INT32_MAX); }
  void add_bits(Words bits) { bits_ = bits > bits_ ? bits : bits_; }
  int32_t bits() const { return combine_lanes<Combiner::Max>(bits_); }

 private:
  Words bits_{};
};

/// A vector of pixels at a time, each of which becomes a word. It gives their peak, in steps.
[[gnu::flatten]] Peak round_few_channels(const Strided& source, const ByteResult& result,
                                         int64_t image, Range pixels) {
  const int64_t channels = result.channels;
  const int64_t pixel_step = source.strides[1];
  const int64_t channel_step = source.strides[2];
  const auto table_of = [&](int64_t channel) {
    return TableLanes([&](int row) {
      return splat(result.table[row * channels + smaller(channel, channels - 1)]);
    });
  };
  const TableLanes tables[] = {table_of(0), table_of(1), table_of(2), table_of(3)};
  const float* const first = static_cast<const float*>(source.data) + image * source.strides[0];
  const int64_t first_row = image * result.pixels;
  int32_t* const to = reinterpret_cast<int32_t*>(result.bytes) + first_row;
  Losses losses(result);
  Peak peak;
  for_vectors(pixels.first, pixels.first + pixels.count, [&](int64_t pixel, auto lanes) {
    Words joined{};
#pragma GCC unroll 4
    for (int channel = 0; channel < kBytesInWord; ++channel) {
      if (channel < channels) {
        const float* const from = first + pixel * pixel_step + channel * channel_step;
        const Floats x =
            pixel_step == 1 ? load(from, lanes) : load_strided(from, pixel_step, lanes);
        peak.add(x * tables[channel].scale);
        Words words = tables[channel].of_float(x);
        if (__builtin_expect(has_clipped(words ^ kRounderBits), 0)) {
          words = losses.clip(words, first_row, lanes);
        }
        joined |= (words & UINT8_MAX) << (8 * channel);
      }
    }
    store(to + pixel, joined, lanes);
  });
  losses.flush();
  return peak;
}

/// Calls `visit(vector times its channels' factors, its place, lanes)` for dense pixels.
template <class Visit>
void for_each_scaled(const float* source, const float* factors, int64_t channels, Range rows,
                     const Visit& visit) {
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    for_vectors(0, channels, [&](int64_t column, auto lanes) {
      const int64_t at = row * channels + column;
      visit(load(source + at, lanes) * load(factors + column, lanes), at, lanes);
    });
  }
}

/// Calls `task(image, some of its pixels)`.
template <class Task>
void for_each_piece(const Workers& workers, int64_t batch, int64_t pixels, int64_t channels,
                    const Task& task) {
  constexpr double kWorkPerElement = 4;
  if (batch * pixels * channels == 0) {
    return;
  }
  const double work = kWorkPerElement * static_cast<double>(batch * pixels * channels);
  const int64_t cuts = ceil_div(workers.parts(batch * ceil_div(pixels, kPanel), work), batch);
  workers.run(workers.useful(work), batch * cuts, [&](int64_t index, void* /*scratch*/) {
    task(index / cuts, part_of(pixels, kPanel, cuts, index % cuts));
  });
}

void raise_to(float* place, int32_t bits) {
  auto* const shared = reinterpret_cast<int32_t*>(place);
  int32_t known = __atomic_load_n(shared, __ATOMIC_RELAXED);
  while (known < bits && !__atomic_compare_exchange_n(shared, &known, bits, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
}

}  // namespace

void clear_losses(const ByteResult& result) {
  for (int64_t image = 0; result.losses != nullptr && image < result.batch; ++image) {
    result.losses[image] = 0;
  }
}

void round_sums(const ByteResult& result, const Block& block) {
  const uint8_t* const other = result.other;
  round_block<int32_t>(result, block,
                       [=](const TableLanes& table, Words sum, int64_t at, auto lanes) {
                         return other != nullptr ? table.of_sum<true>(sum, other, at, lanes)
                                                 : table.of_sum<false>(sum, other, at, lanes);
                       });
}

void fill_border(const ByteConvolutionArguments& arguments, int64_t image, int64_t pixels,
                 uint8_t* to) {
  const Strided& border = arguments.border;
  const int64_t channels = arguments.channels;
  const float* const from = static_cast<const float*>(border.data) + image * border.strides[0];
  for_vectors(0, channels, [&](int64_t channel, auto lanes) {
    const Floats bytes = border.strides[1] == 0 ? splat(*from) : load(from + channel, lanes);
    store_low_bytes(to + channel, word_of(bytes + kRounder), lanes);
  });
  for (int64_t done = 1; done < pixels; done *= 2) {
    __builtin_memcpy(to + done * channels, to,
                     static_cast<size_t>(smaller(done, pixels - done) * channels));
  }
}

Epilogue ThenRoundToBytes::start() const {
  clear_losses(result);
  const auto apply = [](const void* erased, const Block& block) {
    const auto& self = *static_cast<const ThenRoundToBytes*>(erased);
    self.first.apply(self.first.arguments, block);
    round_floats(self.result, block);
  };
  return {apply, this, first.column_grain};
}

void round_to_bytes(const Workers& workers, const Strided& source, const ByteResult& result,
                    bool notes_faint) {
  // While the tasks run, two bits of each loss say what they have found.
  constexpr int64_t kHasAny = ByteLoss::kLost >> 1;
  constexpr int64_t kHasPeak = ByteLoss::kLost >> 2;
  constexpr auto kPeakBits = __builtin_bit_cast(int32_t, ByteLoss::kLeastPeak);
  const int64_t channels = result.channels;
  const bool seeks_peaks = notes_faint && result.losses != nullptr;
  clear_losses(result);
  for_each_piece(workers, result.batch, result.pixels, channels, [&](int64_t image, Range pixels) {
    Peak peak;
    if (channels <= kBytesInWord) {
      peak = round_few_channels(source, result, image, pixels);
    } else {
      const auto* const floats = static_cast<const float*>(source.data);
      const int64_t top = image * result.pixels + pixels.first;
      round_floats(result, {floats + top * channels, channels, top, pixels.count, 0, channels});
      // Most images show their peak in the first few pixels.
      for (int64_t row = top; seeks_peaks && row < top + pixels.count && peak.bits() < kPeakBits;
           ++row) {
        for_each_scaled(floats, result.table + ByteTable::kScale * channels, channels, {row, 1},
                        [&](Floats steps, int64_t /*at*/, auto /*lanes*/) { peak.add(steps); });
      }
    }
    if (const int32_t bits = peak.bits(); seeks_peaks && bits > 0) {
      __atomic_fetch_or(result.losses + image, bits < kPeakBits ? kHasAny : kHasPeak,
                        __ATOMIC_RELAXED);
    }
  });
  for (int64_t image = 0; seeks_peaks && image < result.batch; ++image) {
    int64_t& loss = result.losses[image];
    const int64_t found = loss & (kHasAny | kHasPeak);
    loss = (loss ^ found) | (found == kHasAny ? ByteLoss::kLost : 0);
  }
}

void fit_to_bytes(const Workers& workers, const FittingArguments& arguments) {
  const FittingArguments& a = arguments;
  const auto for_each = [&](int64_t image, Range pixels, const auto& visit) {
    for_each_scaled(a.source, a.factors, a.channels,
                    {image * a.pixels + pixels.first, pixels.count}, visit);
  };
  const auto byte_of = [](Floats whole) {
    const Floats most = splat<float>(UINT8_MAX);
    return whole > 0 ? (whole < most ? whole : most) : Floats{};
  };
  // They first hold how far each image reaches above zero, and below it.
  for (int64_t index = 0; index < 2 * a.batch; ++index) {
    a.ranges[index] = 0;
  }
  for_each_piece(workers, a.batch, a.pixels, a.channels, [&](int64_t image, Range pixels) {
    Peak above;
    Peak below;
    for_each(image, pixels, [&](Floats x, int64_t /*at*/, auto /*lanes*/) {
      const Mask is_negative = x < 0;
      above.add_bits(word_of(x) & INT32_MAX & ~is_negative);
      below.add_bits(word_of(x) & INT32_MAX & is_negative);
    });
    raise_to(a.ranges + 2 * image, above.bits());
    raise_to(a.ranges + 2 * image + 1, below.bits());
  });
  for (float* range = a.ranges; range < a.ranges + 2 * a.batch; range += 2) {
    range[0] = fn::maximum(range[0] / UINT8_MAX + range[1] / UINT8_MAX, kLeastByteStep);
    range[1] = byte_of(splat(range[1] / range[0] + kRounder - kRounder))[0];
  }
  for_each_piece(workers, a.batch, a.pixels, a.channels, [&](int64_t image, Range pixels) {
    const float inverse = 1 / a.ranges[2 * image];
    const float zero = a.ranges[2 * image + 1];
    for_each(image, pixels, [&](Floats x, int64_t at, auto lanes) {
      const Floats whole = byte_of(x * inverse + kRounder - kRounder + zero);
      store_low_bytes(a.bytes + at, word_of(whole + kRounder), lanes);
    });
  });
}

}  // namespace symtrace::rt
