#include "runtime/kernels/attention/decoding.h"

#include "runtime/kernels/micro/copy.h"
#include "runtime/simd/loops.h"
#include "runtime/simd/shuffle.h"

namespace symtrace::rt {
namespace {

constexpr float kMasked = -__builtin_inff();

/// Lane i of the result is the sum of the lanes of `vectors[i]`.
[[gnu::always_inline]] inline Floats sums_of(Floats (&vectors)[kLanes]) {
#pragma GCC unroll 4
  for (int count = kLanes / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) {
      vectors[i] = lanes_of<kLanes, 0, 2>(vectors[2 * i], vectors[2 * i + 1]) +
                   lanes_of<kLanes, 1, 2>(vectors[2 * i], vectors[2 * i + 1]);
    }
  }
  return vectors[0];
}

template <class Storage>
class Query {
 public:
  Query(const AttentionArguments& arguments, int64_t batch, int64_t head, int64_t position,
        void* scratch)
      : a_(arguments),
        batch_(batch),
        head_(head),
        position_(position),
        keys_(start_of<Storage>(a_.key, head / (a_.heads / a_.key_heads), 0)),
        values_(start_of<Storage>(a_.value, head / (a_.heads / a_.key_heads), 0)),
        weights_(static_cast<float*>(scratch)),
        query_(weights_ + kKeyBlock),
        result_(query_ + a_.key_width) {}

  void run() {
    widen_rows(query_, 0,
               {{start_of<Storage>(a_.query, head_, position_), a_.query.dtype},
                0,
                0,
                a_.query.strides[3],
                1,
                a_.key_width},
               a_.scale);
    __builtin_memset(result_, 0, static_cast<size_t>(a_.value_width) * sizeof(float));
    const int64_t keys = a_.causal ? smaller(a_.keys, position_ + 1) : a_.keys;
    for (int64_t first = 0; first < keys; first += kKeyBlock) {
      const int64_t count = read_mask(first, smaller(kKeyBlock, keys - first));
      if (count > 0) {
        score(first, count);
        accumulate(first, count, soften(count));
      }
    }
    Storage* to = static_cast<Storage*>(a_.result) +
                  ((batch_ * a_.queries + position_) * a_.heads + head_) * a_.value_width;
    for (int64_t i = 0; i < a_.value_width; i += kLanes) {
      store(to + i, load(result_ + i) * (total_ == 0 ? a_.unweighted() : 1 / total_));
    }
  }

 private:
  template <class Element>
  const Element* start_of(const Strided& operand, int64_t head, int64_t position) const {
    return static_cast<const Element*>(operand.data) + batch_ * operand.strides[0] +
           head * operand.strides[1] + position * operand.strides[2];
  }

  /// Puts what the mask adds in `weights_`. Gives the keys up to the last that is not hidden.
  int64_t read_mask(int64_t first, int64_t count) {
    const int64_t step = a_.mask.strides[3];
    if (a_.mask.data != nullptr && a_.mask.dtype != DType::B8) {
      widen_rows(weights_, 0,
                 {a_.mask,
                  batch_ * a_.mask.strides[0] + head_ * a_.mask.strides[1] +
                      position_ * a_.mask.strides[2] + first * step,
                  0, step, 1, count});
    } else {
      const Bool* mask = a_.mask.data != nullptr
                             ? start_of<Bool>(a_.mask, head_, position_) + first * step
                             : nullptr;
      for (int64_t i = 0; i < count; ++i) {
        weights_[i] = mask == nullptr || widen(mask[i * step]) ? 0 : kMasked;
      }
    }
    while (count > 0 && weights_[count - 1] == kMasked) {
      --count;
    }
    return count;
  }

  void score(int64_t first, int64_t count) {
    for (int64_t key = 0; key < count; key += kLanes) {
      const Storage* rows[kLanes];
      Floats sums[kLanes] = {};
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        rows[lane] = keys_ + (first + smaller(key + lane, count - 1)) * a_.key.strides[2];
      }
      // The weights have pushed a cache of keys and values out to memory since the last token.
      // After this head's last keys come the next head's first.
      const int64_t ahead = first + key + kLanes < a_.keys
                                ? kLanes * a_.key.strides[2]
                                : a_.key.strides[1] - (first + key) * a_.key.strides[2];
      for (int64_t i = 0; i < a_.key_width; i += kLanes) {
        const Floats query = load(query_ + i);
#pragma GCC unroll 16
        for (int lane = 0; lane < kLanes; ++lane) {
          __builtin_prefetch(rows[lane] + ahead + i);
          __builtin_prefetch(
              values_ + (first + smaller(key + lane, count - 1)) * a_.value.strides[2] + i, 0, 2);
          sums[lane] = multiply_add(load(rows[lane] + i), query, sums[lane]);
        }
      }
      const Floats bias = first_lanes(count - key) ? load(weights_ + key) : splat(kMasked);
      store(weights_ + key, bias == kMasked ? bias : bias + sums_of(sums));
    }
  }

  /// Turns the scores into weights, and gives the factor for what earlier keys gave.
  float soften(int64_t count) {
    VectorAccumulator<Combiner::Max, float> greatest;
    greatest.add(splat(greatest_));
    for (int64_t key = 0; key < count; key += kLanes) {
      greatest.add(load(weights_ + key));
    }
    const float previous = greatest_;
    greatest_ = greatest.across_lanes();
    const float shift = greatest_ == kMasked ? 0 : greatest_;
    VectorAccumulator<Combiner::Sum, float> total;
    for (int64_t key = 0; key < count; key += kLanes) {
      store(weights_ + key, fn::exp_of_negative(load(weights_ + key) - shift));
      total.add(load(weights_ + key));
    }
    const float decay = fn::exp_of_negative(splat(previous - shift))[0];
    total_ = total_ * decay + total.across_lanes();
    return decay;
  }

  template <int kVectors = 8>
  void accumulate(int64_t first, int64_t count, float decay, int64_t column = 0) {
    for (; column + kVectors * kLanes <= a_.value_width; column += kVectors * kLanes) {
      Floats sums[kVectors] = {};
      for (int64_t key = 0; key < count; ++key) {
        const Storage* row = values_ + (first + key) * a_.value.strides[2] + column;
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) {
          sums[v] = multiply_add(load(row + v * kLanes), splat(weights_[key]), sums[v]);
        }
      }
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        store(result_ + column + v * kLanes,
              multiply_add(load(result_ + column + v * kLanes), splat(decay), sums[v]));
      }
    }
    if constexpr (kVectors > 1) {
      accumulate<kVectors / 2>(first, count, decay, column);
    }
  }

  const AttentionArguments& a_;
  int64_t batch_;
  int64_t head_;
  int64_t position_;
  const Storage* keys_;
  const Storage* values_;
  float* weights_;  // [kKeyBlock]
  float* query_;
  float* result_;
  float greatest_ = kMasked;
  float total_ = 0;
};

}  // namespace

bool has_few_queries(const AttentionArguments& a) {
  constexpr int64_t kMostQueries = 4;
  return a.queries <= kMostQueries && !a.is_strict && !a.ignores_padding && a.starts == nullptr &&
         a.key.strides[3] == 1 && a.value.strides[3] == 1 && a.key_width % kLanes == 0 &&
         a.value_width % kLanes == 0;
}

void attend_by_query(const Workers& workers, const AttentionArguments& a) {
  const int64_t tasks = a.batch * a.heads;
  const double work = static_cast<double>(tasks * a.queries) *
                      static_cast<double>(a.keys * (a.key_width + a.value_width));
  workers.run(workers.useful(work), tasks, [&](int64_t task, void* scratch) {
    with_float_type(a.query.dtype, [&]<class Storage>(Storage) {
      for (int64_t position = 0; position < a.queries; ++position) {
        Query<Storage>(a, task / a.heads, task % a.heads, position, scratch).run();
      }
    });
  });
}

}  // namespace symtrace::rt
