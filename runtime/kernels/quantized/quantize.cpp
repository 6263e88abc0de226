// Rounds activations, with a group in each lane so that nothing is reduced across lanes.
#include "runtime/kernels/quantized/quantized.h"

#include "runtime/common/magnitude.h"
#include "runtime/kernels/scratch.h"
#include "runtime/simd/shuffle.h"
#include "runtime/simd/vector_math.h"

namespace symtrace::rt {
namespace {

using Words = Vector<int32_t>;
constexpr int64_t kRunFields = sizeof(Run) / 4;
constexpr int64_t kRowsInCache = 8;

double work_of(const QuantizeArguments& arguments) {
  constexpr double kOperationsPerElement = 16;
  return kOperationsPerElement * static_cast<double>(arguments.rows * arguments.depth);
}

/// Up to kLanes groups, which are rounded together.
template <class Storage, int64_t kGroup>
class Batch {
 public:
  explicit Batch(const Rounding& rounding) : rounding_(rounding) {}

  /// What lies past `count` elements is taken as zeros.
  void add(const Storage* from, int64_t count, Run* to) {
    if (count < kGroup) {
      __builtin_memset(padded_[size_], 0, sizeof padded_[size_]);
      __builtin_memcpy(padded_[size_], from, static_cast<size_t>(count) * sizeof(Storage));
      from = padded_[size_];
    }
    sources_[size_] = from;
    results_[size_++] = to;
    if (size_ == kLanes) {
      finish();
    }
  }

  [[gnu::noinline, gnu::flatten]] void finish() {
    if (size_ == 0) {
      return;
    }
    for (int64_t lane = size_; lane < kLanes; ++lane) {
      sources_[lane] = sources_[0];
    }
    Floats x[kGroup];
    read(x);
    Floats square = measure(x);
    Floats unit = splat(1.0F);
    if (may_be_far(x, square)) [[unlikely]] {
      square = measure_near_one(x, unit);
    }
    Words fields[kPaddedFields];
    const Floats scale = fn::sqrt(square);
    write_runs<Words>(
        x, kGroup, scale, stored_zero(rounding_.weight_bits),
        [&](int64_t run, int64_t field, Words word) { fields[run * kRunFields + field] = word; });
    for (int64_t last = kRunFields - 1; last < kFields; last += kRunFields) {
      fields[last] = __builtin_bit_cast(Words, scale * unit);
    }
    scatter(fields);
    size_ = 0;
  }

 private:
  static constexpr int64_t kFields = kGroup / Run::kLength * kRunFields;
  static constexpr int64_t kPaddedFields = (kFields + kLanes - 1) / kLanes * kLanes;

  void read(Floats* x) const {
    for (int64_t first = 0; first < kGroup; first += kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        square[lane] = load(sources_[lane] + first);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        x[first + lane] = square[lane];
      }
    }
  }

  /// Rotates the groups if that is asked for, and gives the squares of their scales.
  Floats measure(Floats* x) const {
    if (rounding_.rotates) {
      rotate(x, kGroup);
    }
    return rounding_.bounds() == Bounds::None ? squared_scale(x, kGroup, Bounds::None)
                                              : squared_scale(x, kGroup, Bounds::NormsAndPairs);
  }

  /// A scale lies between 1/127 and 128/127 of its group's largest size. So it shows where
  /// `bring_near_one` would change nothing, and the usual groups do without that pass.
  static bool may_be_far(const Floats* x, Floats square) {
    constexpr float kGreatest = kFarSize / 256 * kFarSize / 256;
    constexpr float kLeast = 4 / kFarSize * 4 / kFarSize;
    if (any(~(square < kGreatest))) {
      return true;
    }
    return any(square < kLeast) && any((square < kLeast) & (largest_size(x, kGroup) != 0));
  }

  [[gnu::noinline]] Floats measure_near_one(Floats* x, Floats& unit) const {
    read(x);
    unit = bring_near_one(x, kGroup);
    return measure(x);
  }

  void scatter(const Words* fields) const {
#pragma GCC unroll 2
    for (int64_t first = 0; first < kFields; first += kLanes) {
      Words square[kLanes];
#pragma GCC unroll 16
      for (int line = 0; line < kLanes; ++line) {
        square[line] = fields[smaller(first + line, kFields - 1)];
      }
      transpose(square);
      for (int64_t lane = 0; lane < size_; ++lane) {
        int32_t* const to = reinterpret_cast<int32_t*>(results_[lane]) + first;
        first + kLanes <= kFields ? store(to, square[lane])
                                  : store(to, square[lane], kFields - first);
      }
    }
  }

  Rounding rounding_;
  int64_t size_ = 0;
  const Storage* sources_[kLanes];
  Run* results_[kLanes];
  Storage padded_[kLanes][kGroup];
};

/// Calls `visit(from, count, to)` for each group of a block.
template <class Storage, class Visit>
void for_each_rounding(const QuantizeArguments& a, Range rows, Range columns, const Visit& visit) {
  const int64_t group = a.rounding.group;
  const int64_t runs = a.rounding.runs(a.depth);
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const Storage* const from =
        static_cast<const Storage*>(a.source.data) + row * a.source.strides[0];
    for (int64_t column = columns.first; column < columns.first + columns.count; column += group) {
      visit(from + column, a.depth - column,
            static_cast<Run*>(a.result) + row * runs + column / Run::kLength);
    }
  }
}

template <class Storage, int64_t kGroup>
void round_block(const QuantizeArguments& arguments, Range rows, Range columns) {
  Batch<Storage, kGroup> batch(arguments.rounding);
  for_each_rounding<Storage>(
      arguments, rows, columns,
      [&](const Storage* from, int64_t count, Run* to) { batch.add(from, count, to); });
  batch.finish();
}

/// Copies a group of integers, and adds their sums.
void describe_group(const Rounding& rounding, const int8_t* from, int64_t count, Run* to) {
  using Halves = VectorOf<int16_t, 8>::Type;
  const int64_t runs = rounding.group / Run::kLength;
  const int32_t zero = stored_zero(rounding.weight_bits);
  int32_t total = 0;
  for (Run* run = to; run < to + runs; ++run, from += Run::kLength, count -= Run::kLength) {
    if (count >= Run::kLength) {
      __builtin_memcpy(run->values, from, Run::kLength);
    } else {
      __builtin_memset(run->values, 0, Run::kLength);
      __builtin_memcpy(run->values, from, static_cast<size_t>(larger(count, 0)));
    }
    Halves pairs[2];
    __builtin_memcpy(pairs, run->values, sizeof pairs);
    Halves sums = (pairs[0] << 8 >> 8) + (pairs[0] >> 8) + (pairs[1] << 8 >> 8) + (pairs[1] >> 8);
    sums += shuffle(sums, sums, [](int lane) { return lane ^ 4; });
    sums += shuffle(sums, sums, [](int lane) { return lane ^ 2; });
    for (int half = 0; half < 2; ++half) {
      run->half_offsets[half] = static_cast<int16_t>(sums[half] * -zero);
      total -= sums[half] * zero;
    }
  }
  for (Run* run = to; run < to + runs; ++run) {
    run->group_offset = total;
    run->scale = 1;
  }
}

}  // namespace

template <class Storage>
void quantize_block(const QuantizeArguments& arguments, Range rows, Range columns) {
  if constexpr (std::is_same_v<Storage, int8_t>) {
    for_each_rounding<int8_t>(arguments, rows, columns,
                              [&](const int8_t* from, int64_t count, Run* to) {
                                describe_group(arguments.rounding, from, count, to);
                              });
  } else if (arguments.rounding.group == kLargestGroup) {
    round_block<Storage, kLargestGroup>(arguments, rows, columns);
  } else {
    round_block<Storage, Run::kLength>(arguments, rows, columns);
  }
}

template <class Storage>
void quantize(const Workers& workers, const QuantizeArguments& arguments) {
  for_each_range(workers, arguments.rows, work_of(arguments), [&](Range rows, void* /*scratch*/) {
    quantize_block<Storage>(arguments, rows, {0, arguments.depth});
  });
}

template <class Storage>
void ThenQuantize<Storage>::apply(const void* erased, const Block& block) {
  const auto& self = *static_cast<const ThenQuantize*>(erased);
  for (int64_t done = 0; done < block.rows; done += kLanes) {
    Block part = block;
    part.data = static_cast<const float*>(block.data) + done * block.stride;
    part.first_row += done;
    part.rows = smaller(kLanes, block.rows - done);
    self.first.apply(self.first.arguments, part);
    quantize_block<Storage>(self.arguments, {part.first_row, part.rows},
                            {block.first_column, block.columns});
  }
}

template <class Storage>
void run_loops_then_quantize(const Workers& workers, LoopKernel kernel, const void* loop_arguments,
                             double work, const QuantizeArguments& arguments) {
  for_each_range(workers, arguments.rows, work + work_of(arguments),
                 [&](Range rows, void* /*scratch*/) {
                   const int64_t end = rows.first + rows.count;
                   for (int64_t first = rows.first; first < end; first += kRowsInCache) {
                     const int64_t count = smaller(kRowsInCache, end - first);
                     kernel(loop_arguments, first, first + count);
                     quantize_block<Storage>(arguments, {first, count}, {0, arguments.depth});
                   }
                 });
}

#define SYMTRACE_QUANTIZE(Storage)                                                                \
  template void run_loops_then_quantize<Storage>(const Workers&, LoopKernel, const void*, double, \
                                                 const QuantizeArguments&);                       \
  template void quantize<Storage>(const Workers&, const QuantizeArguments&);                      \
  template void quantize_block<Storage>(const QuantizeArguments&, Range, Range);                  \
  template struct ThenQuantize<Storage>
SYMTRACE_QUANTIZE(float);
SYMTRACE_QUANTIZE(BFloat16);
SYMTRACE_QUANTIZE(Float16);
SYMTRACE_QUANTIZE(int8_t);
#undef SYMTRACE_QUANTIZE

}  // namespace symtrace::rt
