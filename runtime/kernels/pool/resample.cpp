// For each line of the result, the image's lines are combined into one, and that is then combined
// along its length.
#include "runtime/kernels/pool/resample.h"

#include "runtime/common/strided.h"
#include "runtime/simd/indexing.h"
#include "runtime/simd/loops.h"
#include "runtime/simd/native.h"

namespace symtrace::rt {
namespace {

template <Combiner kHow>
Floats start() {
  return splat(kHow == Combiner::Max ? -__builtin_inff() : 0.0F);
}

template <Combiner kHow>
Floats combined(Floats total, Floats next, Floats weight) {
  if constexpr (kHow == Combiner::Sum) {
    return multiply_add(next, weight, total);
  } else {
    return kHow == Combiner::Max ? fn::maximum(total, next) : next;
  }
}

/// One element that a result takes in.
struct Tap {
  int64_t position;  // negative if it is left out
  float weight;
};

template <Combiner kHow>
[[gnu::always_inline]] inline Tap tap_of(const ResampledAxis& axis, int64_t place, int64_t tap) {
  if (axis.positions == nullptr) {
    return {place, 1};
  }
  const int64_t position = axis.positions[place * axis.taps + tap];
  if constexpr (kHow == Combiner::Replace) {
    return {wrapped_index(position, axis.extent), 1};
  }
  return {position < axis.extent ? position : -1,
          kHow == Combiner::Sum ? axis.weights[place * axis.taps + tap] : 1};
}

/// The lines of the image that one line of the result takes in.
template <Combiner kHow>
class SourceLines {
 public:
  SourceLines(const ResampleArguments& arguments, void* memory)
      : a_(arguments), lines_(static_cast<Tap*>(memory)) {}

  static int64_t bytes(const ResampleArguments& a) {
    return round_up(a.axes[0].taps * a.axes[1].taps * int64_t{sizeof(Tap)}, kAlignment);
  }

  void find(const Odometer<3>& line) {
    const auto& [depth, height, width] = a_.axes;
    count_ = 0;
    for (int64_t i = 0; i < depth.taps; ++i) {
      const Tap slice = tap_of<kHow>(depth, line[1], i);
      for (int64_t j = 0; slice.position >= 0 && j < height.taps; ++j) {
        const Tap row = tap_of<kHow>(height, line[2], j);
        const int64_t number =
            (line[0] * depth.extent + slice.position) * height.extent + row.position;
        lines_[count_] = {number * width.extent * a_.inner, slice.weight * row.weight};
        count_ += row.position >= 0 ? 1 : 0;
      }
    }
  }

  /// The one line, if there is nothing to combine.
  const float* only() const {
    return count_ == 1 && lines_[0].weight == 1 ? a_.image + lines_[0].position : nullptr;
  }

  /// Asks for the part of the last line that one a little further on will need, so that reading
  /// the image goes on while results are written.
  void fetch_ahead(Range reach, int64_t length) const {
    constexpr int64_t kAhead = 1024;
    const float* from = a_.image + (count_ > 0 ? lines_[count_ - 1].position : 0) + reach.first;
    for (int64_t at = 0; at < reach.count && length <= kAhead; at += kPanel) {
      __builtin_prefetch(from + at + kAhead);
    }
  }

  /// Combines their elements from `first` on into `to`, and fills its last vector.
  [[gnu::flatten]] void combine(float* to, int64_t first, int64_t count) const {
    constexpr int kAtOnce = 4;
    int64_t at = 0;
    for (; at + kAtOnce * kLanes <= count; at += kAtOnce * kLanes) {
      combine_vectors<kAtOnce>(to + at, first + at, AllLanes());
    }
    for_vectors(at, count, [&](int64_t rest, auto lanes) {
      combine_vectors<1>(to + rest, first + rest, lanes);
    });
  }

 private:
  template <int kVectors, class Count>
  void combine_vectors(float* to, int64_t first, Count lanes) const {
    Floats totals[kVectors];
#pragma GCC unroll 4
    for (Floats& total : totals) {
      total = start<kHow>();
    }
    const Tap* line = lines_;
    if (kHow == Combiner::Max && count_ > 0) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        totals[v] = load(a_.image + line->position + first + v * kLanes, lanes);
      }
      ++line;
    }
    for (; line < lines_ + count_; ++line) {
      const float* from = a_.image + line->position + first;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        totals[v] = combined<kHow>(totals[v], load(from + v * kLanes, lanes), splat(line->weight));
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      store(to + v * kLanes, totals[v]);
    }
  }

  const ResampleArguments& a_;
  Tap* lines_;  // with the offsets of their starts
  int64_t count_ = 0;
};

/// Where one tap of a vector of columns reads. Usually that is within two vectors, and takes a
/// permutation, not a gather.
template <Combiner kHow>
class ColumnTaps {
 public:
  ColumnTaps(const ResampleArguments& a, Range columns, void* memory)
      : taps_(a.axes[2].taps),
        vectors_(ceil_div(columns.count, kLanes)),
        last_(larger(columns.count - kLanes, 0)),
        lanes_(static_cast<int32_t*>(memory)),
        weights_(reinterpret_cast<float*>(lanes_ + vectors_ * taps_ * kLanes)),
        elements_(reinterpret_cast<int64_t*>(weights_ + vectors_ * taps_ * kLanes)),
        windows_(reinterpret_cast<Window*>(elements_ + vectors_ * taps_ * kLanes)) {
    const int64_t length = a.axes[2].extent * a.inner;
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      const int64_t first = columns.first + smaller(vector * kLanes, last_);
      const int64_t count = smaller(kLanes, columns.first + columns.count - first);
      for (int64_t tap = 0; tap < taps_; ++tap) {
        describe(a, {first, count}, tap, vector * taps_ + tap, length);
      }
    }
    begin_ = smaller(begin_, end_);
  }

  /// The part of a line that is read.
  Range reach() const { return {begin_, end_ - begin_}; }

  /// Writes no more than `count` elements for each line. Several lines share the reading of the
  /// table.
  template <int kLines>
  [[gnu::flatten]] void combine(float* to, int64_t step, int64_t count,
                                const float* const (&lines)[kLines]) const {
    const ColumnTaps table = *this;  // which the stores cannot change
    int64_t index = 0;
    for (int64_t vector = 0; vector < table.vectors_; ++vector) {
      const int64_t column = smaller(vector * kLanes, table.last_);
      Floats totals[kLines];
      const auto for_each_line = [&](const auto& visit) {
#pragma GCC unroll 4
        for (int line = 0; line < kLines; ++line) {
          visit(totals[line], line);
        }
      };
      for_each_line([](Floats& total, int /*line*/) { total = start<kHow>(); });
      for (const int64_t end = index + table.taps_; index < end; ++index) {
        const Window window = table.windows_[index];
        const Floats weights = load(table.weights_ + index * kLanes);
        if (window.way == Way::InOrder) {
          for_each_line([&](Floats& total, int line) {
            total = combined<kHow>(total, load(lines[line] + window.first), weights);
          });
          continue;
        }
        const Vector<int32_t> lanes = load(table.lanes_ + index * kLanes);
        if (window.way == Way::Even) {
          for_each_line([&](Floats& total, int line) {
            const float* near = lines[line] + window.first;
            const auto even = [](int lane) { return 2 * lane + (2 * lane < kLanes ? 0 : 1); };
            const Floats next = shuffle(load(near), load(near + kLanes - 1), even);
            total = combined<kHow>(total, next, weights);
          });
          continue;
        }
        for_each_line([&](Floats& total, int line) {
          const float* near = lines[line] + window.first;
          const Floats next =
              window.way == Way::Near
                  ? permute(load(near), load(near + kLanes), lanes & (2 * kLanes - 1))
                  : load_at(lines[line], load(table.elements_ + index * kLanes));
          const Floats sum = combined<kHow>(total, next, weights);
          total = kHow == Combiner::Replace ? sum : (lanes < 0 ? total : sum);
        });
      }
      for_each_line([&](Floats& total, int line) {
        store_native(to + line * step + column, total, count - column);
      });
    }
  }

 private:
  enum class Way : uint8_t { InOrder, Even, Near, Far };
  struct Window {
    int64_t first;
    Way way;
  };

  void describe(const ResampleArguments& a, Range columns, int64_t tap, int64_t index,
                int64_t length) {
    int64_t* elements = elements_ + index * kLanes;
    int64_t low = length;
    int64_t high = 0;
    bool is_in_order = true;
    bool is_even = true;
    int64_t place = a.inner == 1 ? columns.first : columns.first / a.inner;
    int64_t within = columns.first - place * a.inner;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Tap source = lane < columns.count ? tap_of<kHow>(a.axes[2], place, tap) : Tap{-1, 0};
      elements[lane] = source.position < 0 ? -1 : source.position * a.inner + within;
      weights_[index * kLanes + lane] = source.weight;
      low = elements[lane] < 0 ? low : smaller(low, elements[lane]);
      high = larger(high, elements[lane] + 1);
      is_in_order = is_in_order && elements[0] >= 0 && elements[lane] == elements[0] + lane;
      is_even = is_even && elements[0] >= 0 && elements[lane] == elements[0] + 2 * lane;
      if (++within == a.inner) {
        within = 0;
        ++place;
      }
    }
    begin_ = smaller(begin_, low);
    end_ = larger(end_, high);
    // Two vectors from there on lie within the line, if it is as long as that.
    low = larger(smaller(low, length - 2 * kLanes), 0);
    windows_[index] = is_in_order || is_even
                          ? Window{elements[0], is_even ? Way::Even : Way::InOrder}
                          : Window{low, high - low <= 2 * kLanes ? Way::Near : Way::Far};
    for (int lane = 0; lane < kLanes; ++lane) {
      lanes_[index * kLanes + lane] =
          elements[lane] < 0 ? -1 : static_cast<int32_t>(smaller(elements[lane] - low, 2 * kLanes));
      elements[lane] = larger(elements[lane], low);
    }
  }

  int64_t taps_;
  int64_t vectors_;
  int64_t last_;    // that vector overlaps the one before, since a masked store is slow on AMD
  int32_t* lanes_;  // within the window, and negative if left out
  float* weights_;
  int64_t* elements_;
  Window* windows_;
  int64_t begin_ = INT64_MAX;
  int64_t end_ = 0;
};

/// For windows that are long and far apart, where the lanes run along the taps of one column.
template <Combiner kHow>
class WindowTaps {
 public:
  WindowTaps(const ResampleArguments& a, Range columns, void* memory)
      : axis_(a.axes[2]), columns_(columns), runs_(static_cast<Range*>(memory)) {
    for (int64_t column = 0; column < columns.count; ++column) {
      const int64_t* positions = axis_.positions + (columns.first + column) * axis_.taps;
      const auto is_inside = [&](int64_t tap) {
        return positions[tap] >= 0 && positions[tap] < axis_.extent;
      };
      int64_t first = 0;
      while (first < axis_.taps && !is_inside(first)) {
        ++first;
      }
      int64_t end = first;
      while (end < axis_.taps && is_inside(end) &&
             positions[end] == positions[first] + end - first) {
        ++end;
      }
      runs_[column] = {first, end - first};
    }
  }

  static bool suits(const ResampleArguments& a) {
    constexpr int64_t kLeastTaps = 24;
    const ResampledAxis& axis = a.axes[2];
    return kHow != Combiner::Replace && a.inner == 1 && axis.taps >= kLeastTaps &&
           axis.extent >= 8 * axis.count;
  }

  Range reach() const { return {0, axis_.extent}; }

  template <int kLines>
  void combine(float* to, int64_t step, int64_t /*count*/,
               const float* const (&lines)[kLines]) const {
    for (int line = 0; line < kLines; ++line) {
      combine_line(to + line * step, lines[line]);
    }
  }

 private:
  [[gnu::flatten]] void combine_line(float* to, const float* line) const {
    for (int64_t column = 0; column < columns_.count; ++column) {
      const int64_t place = columns_.first + column;
      const auto [first, count] = runs_[column];
      const int64_t tap = place * axis_.taps + first;
      const float* from = line + (count > 0 ? axis_.positions[tap] : 0);
      VectorAccumulator<kHow, float> total;
      for_vectors(0, count, [&](int64_t at, auto lanes) {
        const Floats next = load(from + at, lanes);
        total.add(kHow == Combiner::Sum ? next * load(axis_.weights + tap + at, lanes) : next,
                  lanes);
      });
      for (int64_t rest = first + count; rest < axis_.taps; ++rest) {
        if (const Tap source = tap_of<kHow>(axis_, place, rest); source.position >= 0) {
          total.add(splat(line[source.position] * source.weight), 1);
        }
      }
      to[column] = total.across_lanes();
    }
  }

  const ResampledAxis& axis_;
  Range columns_;
  Range* runs_;  // for each column, its first taps that read neighbouring elements
};

template <Combiner kHow, class Taps>
void lines_task(const ResampleArguments& a, Range lines, Range columns, void* scratch) {
  // A line that is read across the vectors in which it has just been written waits for them, so
  // several are written first.
  constexpr int kGroup = 4;
  const int64_t length = a.axes[2].extent * a.inner;
  const bool is_short = length <= kResampledColumns;
  const bool has_groups =
      is_short || (a.axes[0].positions == nullptr && a.axes[1].positions == nullptr);
  const int64_t pitch = round_up(length, kPanel) + 2 * kPanel;
  float* const results = static_cast<float*>(scratch);
  float* const room = results + kResampledResults;
  char* const tables = reinterpret_cast<char*>(room + pitch * (is_short ? kGroup : 1));
  SourceLines<kHow> sources(a, tables);
  const Taps taps(a, columns, tables + SourceLines<kHow>::bytes(a));
  const Range reach = taps.reach();
  const int64_t grid[] = {a.outer, a.axes[0].count, a.axes[1].count};
  Odometer<3> at(grid, 3, lines.first);
  const auto next_line = [&](int64_t slot) -> const float* {
    sources.find(at);
    at.advance();
    sources.fetch_ahead(reach, length);
    if (const float* only = length >= 2 * kLanes ? sources.only() : nullptr) {
      return only;
    }
    sources.combine(room + slot * pitch + reach.first, reach.first, reach.count);
    return room + slot * pitch;
  };
  const auto write = [&](float* to, int64_t step, int64_t width, int64_t count) {
    int64_t done = 0;
    for (; has_groups && done + kGroup <= count; done += kGroup) {
      const float* const group[] = {next_line(0), next_line(1), next_line(2), next_line(3)};
      taps.combine(to + done * step, step, width, group);
    }
    for (; done < count; ++done) {
      const float* const line[] = {next_line(0)};
      taps.combine(to + done * step, step, width, line);
    }
  };
  if (a.result != nullptr) {
    const int64_t step = a.axes[2].count * a.inner;
    return write(a.result + lines.first * step + columns.first, step, columns.count, lines.count);
  }
  const int64_t step = round_up(columns.count, kLanes);
  const int64_t at_once = round_up(kResampledColumns / step, kGroup);
  for (int64_t done = 0; done < lines.count; done += at_once) {
    const int64_t count = smaller(at_once, lines.count - done);
    write(results, step, step, count);
    a.epilogue.apply(a.epilogue.arguments,
                     {results, step, lines.first + done, count, columns.first, columns.count});
  }
}

/// `line` is [extent, step].
template <Combiner kHow>
[[gnu::flatten]] void combine_pixels(const ResampledAxis& axis, int64_t place, const float* line,
                                     int64_t line_step, float* to, int64_t channels) {
  bool is_first = true;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const Tap source = tap_of<kHow>(axis, place, tap);
    if (source.position >= 0) {
      const float* from = line + source.position * line_step;
      for_vectors(0, channels, [&](int64_t at, auto lanes) {
        store(to + at, combined<kHow>(is_first ? start<kHow>() : load(to + at),
                                      load(from + at, lanes), splat(source.weight)));
      });
      is_first = false;
    }
  }
  for (int64_t at = 0; is_first && at < channels; at += kLanes) {
    store(to + at, start<kHow>());
  }
}

template <Combiner kHow>
void channels_task(const ResampleArguments& a, Range lines, Range channels, void* scratch) {
  const ResampledAxis& width = a.axes[2];
  const int64_t step = round_up(channels.count, kLanes);
  const int64_t at_once = kResampledResults / step;
  float* const results = static_cast<float*>(scratch);
  SourceLines<kHow> sources(a, results + kResampledResults);
  float* const line = results + kResampledResults + SourceLines<kHow>::bytes(a) / 4;
  const int64_t grid[] = {a.outer, a.axes[0].count, a.axes[1].count};
  Odometer<3> at(grid, 3, lines.first);
  for (int64_t done = 0; done < lines.count; ++done, at.advance()) {
    sources.find(at);
    const float* from = sources.only();
    int64_t from_step = a.inner;
    if (from != nullptr) {
      from += channels.first;
    } else if (from = line; channels.count == a.inner) {
      sources.combine(line, 0, width.extent * a.inner);
    } else {
      from_step = step;
      for (int64_t pixel = 0; pixel < width.extent; ++pixel) {
        sources.combine(line + pixel * step, pixel * a.inner + channels.first, channels.count);
      }
    }
    for (int64_t first = 0; first < width.count; first += at_once) {
      const int64_t count = smaller(at_once, width.count - first);
      for (int64_t pixel = 0; pixel < count; ++pixel) {
        combine_pixels<kHow>(width, first + pixel, from, from_step, results + pixel * step,
                             channels.count);
      }
      a.epilogue.apply(a.epilogue.arguments,
                       {results, step, (lines.first + done) * width.count + first, count,
                        channels.first, channels.count});
    }
  }
}

/// Cuts the lines among the threads, and `columns` into parts of at most `most`.
void run_tasks(const Workers& workers, const ResampleArguments& a, int64_t columns, int64_t most,
               void (*task)(const ResampleArguments&, Range lines, Range columns, void* scratch)) {
  constexpr int64_t kTasksPerThread = 2;
  const auto& [depth, height, width] = a.axes;
  const int64_t lines = a.outer * depth.count * height.count;
  if (lines == 0 || width.count == 0 || a.inner == 0) {
    return;
  }
  const double work =
      static_cast<double>(lines * a.inner) *
      static_cast<double>(width.extent * depth.taps * height.taps + width.count * width.taps);
  const int64_t threads = workers.useful(work);
  const int64_t parts = ceil_div(columns, most);
  const int64_t cuts = smaller(
      lines, ceil_div(workers.briefly(threads == 1 ? 1 : threads * kTasksPerThread, work), parts));
  workers.run(threads, cuts * parts, [&](int64_t index, void* scratch) {
    task(a, part_of(lines, 1, cuts, index / parts), part_of(columns, kPanel, parts, index % parts),
         scratch);
  });
}

}  // namespace

template <Combiner kHow>
void resample_lines(const Workers& workers, const ResampleArguments& arguments) {
  run_tasks(workers, arguments, arguments.axes[2].count * arguments.inner, kResampledColumns,
            WindowTaps<kHow>::suits(arguments) ? lines_task<kHow, WindowTaps<kHow>>
                                               : lines_task<kHow, ColumnTaps<kHow>>);
}

template <Combiner kHow>
void resample_channels(const Workers& workers, const ResampleArguments& arguments) {
  run_tasks(workers, arguments, arguments.inner, kResampledChannels, channels_task<kHow>);
}

#define SYMTRACE_RESAMPLE(how)                                                           \
  template void resample_lines<Combiner::how>(const Workers&, const ResampleArguments&); \
  template void resample_channels<Combiner::how>(const Workers&, const ResampleArguments&)
SYMTRACE_RESAMPLE(Sum);
SYMTRACE_RESAMPLE(Max);
SYMTRACE_RESAMPLE(Replace);
#undef SYMTRACE_RESAMPLE

}  // namespace symtrace::rt
