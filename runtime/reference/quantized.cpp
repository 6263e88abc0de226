// Quantised weights and activations: making them, multiplying them, and reading them back.
#include "runtime/common/quantized.h"
#include "runtime/common/magnitude.h"
#include "runtime/common/stop_point.h"
#include "runtime/reference/access.h"

namespace symtrace::rt::reference {
namespace {

/// Weights are packed four columns at a time, since a compile waits for it.
constexpr int kAtOnce = 4;
using Reals = float __attribute__((vector_size(4 * kAtOnce)));
using Integers = int32_t __attribute__((vector_size(4 * kAtOnce)));
constexpr int64_t kMostInGroup = Run::kMostInGroup * Run::kLength;

/// Reads `count` consecutive elements into `to[0]`, `to[step]` and so on.
void read_reals(float* to, int64_t step, const Tensor& tensor, int64_t first, int64_t count) {
  with_storage_type(tensor.dtype, [&]<class Storage>(Storage) {
    for (int64_t index = 0; index < count; ++index) {
      to[index * step] = static_cast<float>(widen(elements<Storage>(tensor)[first + index]));
    }
  });
}

float real_at(const Tensor& tensor, int64_t index) {
  float value = 0;
  read_reals(&value, 1, tensor, index, 1);
  return value;
}

Packing packing_from(const int64_t* attributes) {
  return {attributes[0], attributes[1], attributes[2], attributes[3]};
}

/// The nearest integer from -limit to limit - 1.
Reals as_integer(Reals x, float limit) {
  x = x < -limit ? Reals{} - limit : x;
  return (x > limit - 1 ? Reals{} + (limit - 1) : x) + kRounder - kRounder;
}

/// The next bf16 away from zero, unless it is one or is NaN.
Reals as_bfloat16(Reals x) {
  const Integers bits = __builtin_bit_cast(Integers, x);
  return __builtin_bit_cast(Reals, (x == x ? bits + 0xffff : bits) & ~0xffff);
}

/// Of a few scales that take the largest value near to -limit, the one that loses least.
Reals best_scale(const Reals* x, int64_t count, float limit) {
  constexpr float kLeast = 0x1p-63F;
  Reals extreme = Reals{} + kLeast;
  Reals poison{};
  for (int64_t at = 0; at < count; ++at) {
    extreme = x[at] * x[at] > extreme * extreme ? x[at] : extreme;
    poison += x[at] * 0;
  }
  Reals best = extreme;
  Reals best_gain{};
  for (const float short_by : {0.8F, 0.2F, -0.4F, -1.0F}) {
    const Reals inverse = (short_by - limit) / extreme;
    Reals cross{};
    Reals squares{};
    for (int64_t at = 0; at < count; ++at) {
      const Reals whole = as_integer(x[at] * inverse, limit);
      cross += whole * x[at];
      squares += whole * whole;
    }
    const Reals scale = cross / squares;  // the best for those integers
    best = scale * cross > best_gain ? scale : best;
    best_gain = scale * cross > best_gain ? scale * cross : best_gain;
  }
  return best + poison;
}

/// A product multiplies a group's integer sum by the weights' scale before the activations'. From
/// about ten times this size on, that can overflow although the result would not.
constexpr float kLargestRounded = 1e32F;

constexpr float kLargestSquaredNorm = 181 * 181;

/// One group of four columns.
class GroupPacker {
 public:
  GroupPacker(const Arguments& arguments, int64_t column, int64_t group)
      : arguments_(arguments),
        packing_(packing_from(arguments.attributes)),
        column_(column),
        group_(group),
        count_(smaller(packing_.group, packing_.depth - group * packing_.group)),
        columns_(larger(0, smaller(kAtOnce, arguments.tensors[1].shape[0] - column))),
        panel_(elements<char>(arguments.tensors[0]) +
               column / Packing::kColumns * packing_.panel_bytes()) {
    __builtin_memset(x_, 0, static_cast<size_t>(packing_.group) * sizeof(Reals));
    for (int64_t lane = 0; lane < columns_; ++lane) {
      read_reals(reinterpret_cast<float*>(x_) + lane, kAtOnce, arguments.tensors[1],
                 (column + lane) * packing_.depth + group * packing_.group, count_);
    }
  }

  void narrow_to_bfloat16() const {
    for (int64_t at = 0; at < packing_.group; at += 2) {
      Integers word{};
      for (int lane = 0; lane < kAtOnce; ++lane) {
        word[lane] = narrow<BFloat16>(x_[at][lane]).bits | narrow<BFloat16>(x_[at + 1][lane]).bits
                                                               << 16U;
      }
      store_word(at / 2, word);
    }
  }

  /// False if a finite weight is too large.
  bool round(bool rotates) {
    const Reals largest = largest_size(x_, packing_.group);
    const Integers misfits = (largest > kLargestRounded) & (largest <= __FLT_MAX__);
    const Reals unit = bring_near_one(x_, packing_.group);
    if (rotates) {
      rotate(x_, packing_.group);
      for (int64_t at = 0; at < packing_.group; ++at) {
        x_[at] *= 1 / static_cast<float>(packing_.group);
      }
    }
    Reals scale{};
    if (packing_.bits == 8) {
      scale = squared_scale(x_, packing_.group, rotates ? Bounds::Norms : Bounds::None);
      for (int lane = 0; lane < kAtOnce; ++lane) {
        scale[lane] = __builtin_sqrtf(scale[lane]);
      }
      scale = as_bfloat16(scale * unit);
      store_words(scale / unit);
    } else {
      scale = as_bfloat16(best_scale(x_, packing_.group, limit_) * unit);
      const Reals inverse = 1 / (scale / unit);
      for (int64_t at = 0; at < packing_.group; ++at) {
        x_[at] = as_integer(x_[at] * inverse, limit_);
      }
      store_words(Reals{} + 1);
    }
    store_scales(scale);
    return (misfits[0] | misfits[1] | misfits[2] | misfits[3]) == 0;
  }

  /// False if an integer, less its zero point, does not fit, or if rotated bytes break their
  /// Bounds.
  bool keep_integers(bool are_rotated) {
    const Reals zero = parameter(arguments_.tensors[2]);
    Integers misfits = zero + kRounder - kRounder != zero;
    for (int64_t at = 0; at < count_; ++at) {
      x_[at] -= zero;
      misfits |= ~((x_[at] >= -limit_) & (x_[at] < limit_));
    }
    for (int64_t run = 0; run < count_ && are_rotated && packing_.bits == 8; run += Run::kLength) {
      Reals squares[2] = {};
      for (int64_t at = run; at < run + Run::kLength; ++at) {
        squares[at / 2 % 2] += x_[at] * x_[at];
      }
      misfits |= (squares[0] > kLargestSquaredNorm) | (squares[1] > kLargestSquaredNorm);
    }
    store_words(Reals{} + 1);
    if (packing_.scale_bytes != 0) {
      store_scales(parameter(arguments_.tensors[3]));
    }
    return (misfits[0] | misfits[1] | misfits[2] | misfits[3]) == 0;
  }

 private:
  /// From a matrix that has one element for each of some equal blocks of the weights.
  Reals parameter(const Tensor& tensor) const {
    const int64_t* whole = arguments_.tensors[1].shape;
    Reals values{};
    for (int64_t lane = 0; lane < columns_; ++lane) {
      values[lane] =
          real_at(tensor, (column_ + lane) / (whole[0] / tensor.shape[0]) * tensor.shape[1] +
                              group_ * packing_.group / (whole[1] / tensor.shape[1]));
    }
    return values;
  }

  template <class Storage>
  Storage* scales() const {
    return reinterpret_cast<Storage*>(panel_) + group_ * Packing::kColumns +
           column_ % Packing::kColumns;
  }

  void store_scales(Reals scale) const {
    for (int lane = 0; lane < kAtOnce; ++lane) {
      if (packing_.scale_bytes == sizeof(float)) {
        scales<float>()[lane] = scale[lane];
      } else {
        scales<BFloat16>()[lane] = narrow<BFloat16>(scale[lane]);
      }
    }
  }

  void store_word(int64_t index, Integers word) const {
    __builtin_memcpy(first_word_ + index * Packing::kRowBytes, &word, sizeof word);
  }

  void store_words(Reals scale) const {
    const auto store = [&](int64_t index, Integers word) { store_word(index, word); };
    with_weight_bits(packing_.bits, [&]<int kBits>() {
      write_words<Integers, kBits>(x_, packing_.group, scale, store);
    });
  }

  const Arguments& arguments_;
  Packing packing_;
  int64_t column_;
  int64_t group_;
  int64_t count_;
  int64_t columns_;
  char* panel_;
  char* first_word_ =
      panel_ + packing_.offset_of(group_ * packing_.group) + column_ % Packing::kColumns * 4;
  float limit_ = static_cast<float>(stored_zero(packing_.bits));
  Reals x_[kMostInGroup];
};

/// One column of packed weights.
class Column {
 public:
  Column(const Tensor& packed, const Packing& packing, int64_t column)
      : packing_(packing),
        lane_(column % Packing::kColumns),
        panel_(elements<char>(packed) + column / Packing::kColumns * packing.panel_bytes()) {}

  /// Before the scale.
  void read(float* to, int64_t group) const { read_weights(to, packing_, panel_, lane_, group); }

  float scale(int64_t group) const {
    return packing_.scale_at(panel_, group * Packing::kColumns + lane_);
  }

 private:
  Packing packing_;
  int64_t lane_;
  const char* panel_;
};

/// Gives the group's scale.
float read_left(float* to, const Tensor& left, int64_t row, const Packing& packing, int64_t group) {
  const int64_t first = group * packing.group;
  if (left.dtype != DType::U8) {
    __builtin_memset(to, 0, static_cast<size_t>(packing.group) * sizeof(float));
    read_reals(to, 1, left, row * packing.depth + first,
               smaller(packing.group, packing.depth - first));
    return 1;
  }
  const Run* runs = elements<Run>(left) + (row * packing.padded_depth() + first) / Run::kLength;
  for (int64_t at = 0; at < packing.group; ++at) {
    const Run& run = runs[at / Run::kLength];
    to[at] = run.values[at % Run::kLength];
  }
  return runs->scale;
}

}  // namespace

bool try_pack_quantized(const Arguments& arguments) {
  const Packing packing = packing_from(arguments.attributes);
  const Tensor& result = arguments.tensors[0];
  bool fits = true;
  for (int64_t column = 0; column < result.shape[0] * Packing::kColumns; column += kAtOnce) {
    if (column % Packing::kColumns == 0) {
      __builtin_memset(elements<char>(result) + column / Packing::kColumns * packing.panel_bytes(),
                       0, static_cast<size_t>(packing.words_offset()));
    }
    for (int64_t group = 0; group < packing.groups(); ++group) {
      GroupPacker packer(arguments, column, group);
      if (packing.bits == 16) {
        packer.narrow_to_bfloat16();
      } else if (arguments.tensor_count == 2) {
        fits = packer.round(arguments.attributes[4] != 0) && fits;
      } else {
        fits = packer.keep_integers(arguments.attributes[4] != 0) && fits;
      }
    }
  }
  return fits;
}

void pack_quantized(const Arguments& arguments) {
  try_pack_quantized(arguments);
}

void quantize(const Arguments& arguments) {
  const Tensor& source = arguments.tensors[1];
  const Rounding rounding{arguments.attributes[0], arguments.attributes[1] != 0,
                          arguments.attributes[2]};
  const int64_t depth = source.shape[1];
  Run* runs = elements<Run>(arguments.tensors[0]);
  for (int64_t row = 0; row < source.shape[0]; ++row) {
    for (int64_t first = 0; first < depth; first += rounding.group) {
      float x[kMostInGroup] = {};
      read_reals(x, 1, source, row * depth + first, smaller(rounding.group, depth - first));
      const float unit = bring_near_one(x, rounding.group);
      if (rounding.rotates) {
        rotate(x, rounding.group);
      }
      const float scale =
          source.dtype == DType::I8
              ? 1
              : __builtin_sqrtf(squared_scale(x, rounding.group, rounding.bounds()));
      write_runs<int32_t>(x, rounding.group, scale, stored_zero(rounding.weight_bits),
                          [&](int64_t run, int64_t field, int32_t word) {
                            reinterpret_cast<int32_t*>(runs + run)[field] = word;
                          });
      for (int64_t run = 0; run < rounding.group / Run::kLength; ++run) {
        runs++->scale *= unit;
      }
    }
  }
}

void dequantize(const Arguments& arguments) {
  const Packing packing = packing_from(arguments.attributes);
  const Tensor& indices = arguments.tensors[2];
  float* result = elements<float>(arguments.tensors[0]);
  for (int64_t index = 0; index < count_of(indices); ++index) {
    const Column column(arguments.tensors[1], packing,
                        wrapped_index(elements<int64_t>(indices)[index], arguments.attributes[5]));
    for (int64_t group = 0; group < packing.groups(); ++group) {
      float x[kMostInGroup];
      column.read(x, group);
      if (arguments.attributes[4] != 0) {
        rotate(x, packing.group);
      }
      const float scale = column.scale(group);
      for (int64_t at = 0; at < smaller(packing.group, packing.depth - group * packing.group);
           ++at) {
        *result++ = x[at] * scale;
      }
    }
  }
}

void quantized_matmul(const Arguments& arguments) {
  const Packing packing = packing_from(arguments.attributes);
  const Tensor& result = arguments.tensors[0];
  const int64_t columns = result.shape[1];
  const int64_t experts = arguments.tensor_count == 4 ? arguments.tensors[3].shape[0] : 1;
  Pace pace;
  for (int64_t row = 0, expert = 0; row < result.shape[0]; ++row) {
    while (arguments.tensor_count == 4 && expert < experts &&
           row >= elements<int64_t>(arguments.tensors[3])[expert]) {
      ++expert;
    }
    for (int64_t index = 0; index < columns; ++index, pace.step(packing.depth)) {
      double total = 0;
      for (int64_t group = 0; group < packing.groups() && expert < experts; ++group) {
        const Column column(arguments.tensors[2], packing, expert * columns + index);
        float left[kMostInGroup];
        float right[kMostInGroup];
        const double scale = read_left(left, arguments.tensors[1], row, packing, group);
        column.read(right, group);
        double sum = 0;
        for (int64_t at = 0; at < packing.group; ++at) {
          sum += static_cast<double>(left[at]) * right[at];
        }
        total += sum * scale * column.scale(group);
      }
      if (result.dtype == DType::I32) {
        elements<int32_t>(result)[row * columns + index] =
            static_cast<int32_t>(static_cast<int64_t>(total));
      } else {
        elements<float>(result)[row * columns + index] = static_cast<float>(total);
      }
    }
  }
}

}  // namespace symtrace::rt::reference
