#include "runtime/kernels/scatter/picks.h"

#include "runtime/kernels/scratch.h"
#include "runtime/simd/native.h"

namespace symtrace::rt {
namespace {

/// The arrays that a position among the values is followed in. The indices come last.
enum Stream : uint8_t { kResult, kValues, kWeights, kSource, kFirstIndex };

struct Axis {
  int64_t extent;
  int64_t strides[kFirstIndex + kMaxRank];
};

using Places = Native<int64_t>;
constexpr int64_t kWidth = kNativeLanes<int64_t>;

void count_from(int64_t* places, int64_t count, int64_t first, int64_t step) {
  Places next = first + native_positions<int64_t>() * step;
  for (int64_t at = 0; at < count; at += kWidth, next += kWidth * step) {
    store_native(places + at, next);
  }
}

void add_indices(int64_t* places, int64_t count, const ScatterIndex& index, int64_t first,
                 int64_t stride) {
  const int64_t* data = index.data + first;
  const int64_t extent = index.extent;
  const int64_t step = index.step;
  int64_t at = 0;
  for (; stride == 1 && at + kWidth <= count; at += kWidth) {
    __builtin_prefetch(data + at + Picks::kMost);
    Places position = load_native(data + at);
    position = position < 0 ? position + extent : position;
    position = position < 0 ? Places{} : position;
    position = position > extent - 1 ? splat_native(extent - 1) : position;
    store_native(places + at, load_native(places + at) + (step == 1 ? position : position * step));
  }
  for (; at < count; ++at) {
    places[at] += wrapped_index(data[at * stride], extent) * step;
  }
}

class Walker {
 public:
  Walker(const ScatterArguments& arguments, ScatterKernel kernel)
      : arguments_(arguments), kernel_(kernel), streams_(kFirstIndex + arguments.index_count) {
    axes_[0] = {1, {}};  // so that there is always one to walk along
    for (int axis = 0; axis < arguments.rank; ++axis) {
      values_ *= arguments.shape[axis];
      append(axis_at(axis));
    }
    const Axis& last = axes_[rank_ - 1];
    has_rows_ = rank_ > 1 && last.strides[kResult] == 1 &&
                (last.strides[kValues] == 1 || last.strides[kValues] == 0);
    for (int stream = kWeights; stream < streams_; ++stream) {
      has_rows_ = has_rows_ && last.strides[stream] == 0;
    }
  }

  void run(const Workers& workers) const {
    const Range everywhere = {0, arguments_.result_count};
    const double work = static_cast<double>(values_) * (has_rows_ ? 1 : 4);
    const int64_t threads = workers.useful(work);
    const int axis = axis_to_share(threads);
    if (values_ > 0 && axis > 0 &&
        axes_[axis].extent * axes_[axis].strides[kResult] == everywhere.count) {
      return by_slabs(workers, axis, work);
    }
    if (values_ > 0 && (axis == 0 || axis == rank_ - 1) && has_whole_rows(threads)) {
      return workers.run(threads, threads, [&](int64_t part, void* /*scratch*/) {
        const Range owned = part_of(everywhere.count, axes_[rank_ - 1].extent, threads, part);
        start_from_base(owned);
        walk(0, {0, 1}, owned);
      });
    }
    for_each_range(workers, everywhere.count, static_cast<double>(everywhere.count),
                   [&](Range range, void* /*scratch*/) { start_from_base(range); });
    if (values_ == 0) {
      return;
    }
    if (axis > 0) {
      const int64_t grain = axis == rank_ - 1 ? kLeastColumns : 1;
      workers.run(threads, threads, [&](int64_t part, void* /*scratch*/) {
        walk(axis, part_of(axes_[axis].extent, grain, threads, part), everywhere);
      });
      return;
    }
    // Each thread looks at every index, and takes the rows that go to its part of the result.
    const int64_t parts = has_rows_ && axes_[rank_ - 1].extent >= kLeastColumns ? threads : 1;
    workers.run(parts, parts, [&](int64_t part, void* /*scratch*/) {
      walk(0, {0, 1}, part_of(everywhere.count, 1, parts, part));
    });
  }

 private:
  /// Two threads should not write to one cache line.
  static constexpr int64_t kLeastColumns = 16;

  Axis axis_at(int axis) const {
    const ScatterArguments& given = arguments_;
    Axis made{given.shape[axis],
              {given.result_strides[axis], given.value_strides[axis],
               given.weights != nullptr ? given.weight_strides[axis] : 0,
               given.source != nullptr ? given.source->strides[axis] : 0}};
    for (int index = 0; index < given.index_count; ++index) {
      made.strides[kFirstIndex + index] = given.indices[index].strides[axis];
    }
    return made;
  }

  /// Joins it to the axis before, if every array continues there.
  void append(Axis axis) {
    if (axis.extent == 1) {
      return;
    }
    bool continues = rank_ > 1;
    for (int stream = 0; stream < streams_; ++stream) {
      continues &= axes_[rank_ - 1].strides[stream] == axis.extent * axis.strides[stream];
    }
    if (continues) {
      axis.extent *= axes_[--rank_].extent;
    }
    axes_[rank_++] = axis;
  }

  /// One along which no two values meet, or else 0.
  int axis_to_share(int64_t threads) const {
    constexpr int64_t kLeastPartOfRow = 256;
    for (int axis = 1; axis < rank_; ++axis) {
      const int64_t least = axis < rank_ - 1 ? 1 : (has_rows_ ? kLeastPartOfRow : kLeastColumns);
      if (axes_[axis].strides[kResult] != 0 && axes_[axis].extent >= least * threads) {
        return axis;
      }
    }
    return 0;
  }

  /// Whether the result is many long rows, and each row of values lands on just one. A thread can
  /// then start its own rows from the base, and find them still in its cache.
  bool has_whole_rows(int64_t threads) const {
    constexpr int64_t kLeastRowsForEach = 16;
    constexpr int64_t kMostAtOnce = 1 << 24;  // copying the base has no stop point
    const int64_t width = axes_[rank_ - 1].extent;
    const int64_t count = arguments_.result_count;
    bool fits = has_rows_ && width >= kLeastColumns && count / threads <= kMostAtOnce &&
                count >= kLeastRowsForEach * threads * width && count % width == 0;
    for (int axis = 0; fits && axis < rank_ - 1; ++axis) {
      fits = axes_[axis].strides[kResult] % width == 0;
    }
    for (int index = 0; fits && index < arguments_.index_count; ++index) {
      fits = arguments_.indices[index].step % width == 0;
    }
    return fits;
  }

  /// The axis is the result's first. Each slab of that is filled while it is in the cache.
  void by_slabs(const Workers& workers, int axis, double work) const {
    constexpr int64_t kSlabBytes = 8192;
    const int64_t stride = axes_[axis].strides[kResult];
    const int64_t at_once = ceil_div(kSlabBytes, stride * kernel_.element_bytes);
    const int64_t extent = axes_[axis].extent;
    for_each_unit(workers, ceil_div(extent, at_once),
                  work + static_cast<double>(arguments_.result_count), [&](int64_t slab) {
                    const Range part = {slab * at_once, smaller(at_once, extent - slab * at_once)};
                    start_from_base({part.first * stride, part.count * stride});
                    walk(axis, part, {0, arguments_.result_count});
                  });
  }

  void start_from_base(Range range) const {
    const int64_t size = kernel_.element_bytes;
    const int64_t bytes = range.count * size;
    char* to = static_cast<char*>(arguments_.result) + range.first * size;
    const auto* base = static_cast<const char*>(arguments_.base);
    if (!arguments_.is_base_uniform) {
      if (base != arguments_.result) {
        __builtin_memcpy(to, base + range.first * size, bytes);
      }
      return;
    }
    char word[sizeof(int64_t)];
    for (int64_t at = 0; at < int64_t{sizeof word}; ++at) {
      word[at] = base[at & (size - 1)];
    }
    const Places pattern = splat_native(__builtin_bit_cast(int64_t, word));
    int64_t at = 0;
    for (; at + int64_t{sizeof pattern} <= bytes; at += sizeof pattern) {
      __builtin_memcpy(to + at, &pattern, sizeof pattern);
    }
    __builtin_memcpy(to + at, &pattern, bytes - at);
  }

  /// Does the values within `part` of `cut`, but only those whose row starts in `owned`.
  void walk(int cut, Range part, Range owned) const {
    int64_t extents[kMaxRank + 1];
    int64_t positions[kMaxRank + 1] = {};
    int64_t starts[kFirstIndex + kMaxRank];
    for (int axis = 0; axis < rank_; ++axis) {
      extents[axis] = axis == cut ? part.count : axes_[axis].extent;
    }
    for (int stream = 0; stream < streams_; ++stream) {
      starts[stream] = part.first * axes_[cut].strides[stream];
    }
    const int along = rank_ - (has_rows_ ? 2 : 1);
    Picks picks;
    Pace pace;
    picks.width = has_rows_ ? extents[rank_ - 1] : 1;
    picks.repeats = axes_[rank_ - 1].strides[kValues] == 0;
    for (int axis = part.count > 0 ? 0 : -1; axis >= 0;) {
      do_line(picks, pace, axes_[along], extents[along], starts, owned);
      for (axis = along - 1; axis >= 0; --axis) {
        const bool wraps = ++positions[axis] == extents[axis];
        for (int stream = 0; stream < streams_; ++stream) {
          starts[stream] += axes_[axis].strides[stream] * (wraps ? 1 - extents[axis] : 1);
        }
        if (!wraps) {
          break;
        }
        positions[axis] = 0;
      }
    }
  }

  void do_line(Picks& picks, Pace& pace, const Axis& along, int64_t count, const int64_t* starts,
               Range owned) const {
    if (!has_rows_ && arguments_.index_count == 1 && arguments_.source == nullptr &&
        arguments_.weights == nullptr && along.strides[kResult] == 0 &&
        along.strides[kFirstIndex] == 1) {
      constexpr int64_t kMostAtOnce = 1 << 20;
      for (int64_t done = 0; done < count; done += kMostAtOnce) {
        const int64_t some = smaller(kMostAtOnce, count - done);
        pace.step(some);
        kernel_.combine_line(
            arguments_,
            {arguments_.indices->data + starts[kFirstIndex] + done, some, starts[kResult],
             starts[kValues] + done * along.strides[kValues], along.strides[kValues]});
      }
      return;
    }
    for (int64_t done = 0; done < count; done += Picks::kMost) {
      picks.count = smaller(Picks::kMost, count - done);
      pace.step(picks.count * picks.width);
      locate(picks, along, starts, done);
      if (owned.count != arguments_.result_count) {
        keep_within(picks, owned);
      }
      kernel_.combine(arguments_, picks);
    }
  }

  void locate(Picks& picks, const Axis& along, const int64_t* starts, int64_t done) const {
    const auto first = [&](int stream) { return starts[stream] + done * along.strides[stream]; };
    count_from(picks.to, picks.count, first(kResult), along.strides[kResult]);
    count_from(picks.from, picks.count, first(kValues), along.strides[kValues]);
    if (arguments_.weights != nullptr) {
      count_from(picks.weight, picks.count, first(kWeights), along.strides[kWeights]);
    }
    if (const ScatterIndex* source = arguments_.source) {
      add_indices(picks.from, picks.count, *source, first(kSource), along.strides[kSource]);
    }
    for (int stream = kFirstIndex; stream < streams_; ++stream) {
      add_indices(picks.to, picks.count, arguments_.indices[stream - kFirstIndex], first(stream),
                  along.strides[stream]);
    }
  }

  void keep_within(Picks& picks, Range owned) const {
    int64_t kept = 0;
    for (int64_t at = 0; at < picks.count; ++at) {
      const int64_t to = picks.to[kept] = picks.to[at];
      picks.from[kept] = picks.from[at];
      if (arguments_.weights != nullptr) {
        picks.weight[kept] = picks.weight[at];
      }
      kept += static_cast<uint64_t>(to - owned.first) < static_cast<uint64_t>(owned.count) ? 1 : 0;
    }
    picks.count = kept;
  }

  const ScatterArguments& arguments_;
  ScatterKernel kernel_;
  int streams_;
  int rank_ = 1;
  Axis axes_[kMaxRank + 1];
  int64_t values_ = 1;
  /// Whether the last axis is a stretch of both the values and the result, for one set of indices.
  bool has_rows_;
};

}  // namespace

void run_scatter(const Workers& workers, const ScatterArguments& arguments, ScatterKernel kernel) {
  if (arguments.result_count > 0) {
    Walker(arguments, kernel).run(workers);
  }
}

}  // namespace symtrace::rt
