// Pooling by the maximum, and resizing by the nearest pixel, for images of bytes. The lines that a
// line of the result reads are first combined into one.
#include "runtime/common/strided.h"
#include "runtime/kernels/bytes/bytes.h"
#include "runtime/kernels/scratch.h"
#include "runtime/simd/vector.h"

namespace symtrace::rt {
namespace {

/// Calls `visit` with each position inside the axis that an element of the result reads.
template <class Visit>
[[gnu::always_inline]] inline void for_each_position(const ResampledAxis& axis, int64_t element,
                                                     Combiner how, const Visit& visit) {
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    int64_t position =
        axis.positions != nullptr ? axis.positions[element * axis.taps + tap] : element;
    position = how == Combiner::Replace ? wrapped_index(position, axis.extent) : position;
    if (position >= 0 && position < axis.extent) {
      visit(position);
    }
  }
}

template <int kWidth>
struct Greatest {
  using Bytes = typename VectorOf<uint8_t, kWidth>::Type;

  void add(const uint8_t* from) {
    const Bytes next = load_register<Bytes>(from, AllLanes());
    bytes = next > bytes ? next : bytes;
  }

  /// Stores what `gather(greatest, at)` adds, for each vector. The last overlaps the one before.
  template <class Gather>
  static void fill(uint8_t* to, int64_t count, const Gather& gather) {
    for (int64_t next = 0; next < count; next += kWidth) {
      const int64_t at = smaller(next, count - kWidth);
      Greatest greatest;
      gather(greatest, at);
      store_register(to + at, greatest.bytes, AllLanes());
    }
  }

  Bytes bytes{};
};

template <int kWidth>
[[gnu::flatten]] void resample_line(const ByteResampleArguments& arguments,
                                    const Odometer<3>& place, uint8_t* to, uint8_t* combined) {
  const Combiner how = arguments.how;
  const ResampledAxis across = arguments.axes[2];
  const int64_t inner = arguments.inner;
  const int64_t bytes = across.extent * inner;
  const uint8_t* line = nullptr;
  for_each_position(arguments.axes[0], place[1], how, [&](int64_t z) {
    for_each_position(arguments.axes[1], place[2], how, [&](int64_t y) {
      const int64_t plane = place[0] * arguments.axes[0].extent + z;
      const uint8_t* const next = arguments.image + (plane * arguments.axes[1].extent + y) * bytes;
      if (const uint8_t* const before = line) {
        Greatest<kWidth>::fill(combined, bytes, [=](auto& greatest, int64_t at) {
          greatest.add(before + at);
          greatest.add(next + at);
        });
      }
      line = line != nullptr ? combined : next;
    });
  });
  if (line == nullptr) {
    __builtin_memset(to, 0, static_cast<size_t>(across.count * inner));
    return;
  }
  for (int64_t pixel = 0; pixel < across.count; ++pixel) {
    Greatest<kWidth>::fill(to + pixel * inner, inner, [=](auto& greatest, int64_t at) {
      for_each_position(across, pixel, how,
                        [&](int64_t x) { greatest.add(line + x * inner + at); });
    });
  }
}

}  // namespace

void resample_bytes(const Workers& workers, const ByteResampleArguments& arguments) {
  constexpr int kVectorBytes = sizeof(Floats);
  const ResampledAxis* const axes = arguments.axes;
  const int64_t grid[] = {arguments.outer, axes[0].count, axes[1].count};
  const int64_t lines = element_count(grid, 3);
  const int64_t bytes = axes[2].count * arguments.inner;
  if (lines * bytes == 0) {
    return;
  }
  const double work = static_cast<double>(lines * bytes) *
                      static_cast<double>(axes[0].taps * axes[1].taps + axes[2].taps);
  const auto resample = arguments.inner >= kVectorBytes ? resample_line<kVectorBytes>
                                                        : resample_line<kLeastResampledBytes>;
  for_each_range(workers, lines, work, [&](Range range, void* scratch) {
    Odometer<3> place(grid, 3, range.first);
    for (int64_t line = range.first; line < range.first + range.count; ++line, place.advance()) {
      resample(arguments, place, arguments.result + line * bytes, static_cast<uint8_t*>(scratch));
    }
  });
}

}  // namespace symtrace::rt
