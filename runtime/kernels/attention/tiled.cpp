// Tiled attention with an online softmax.
//
// Everything is held transposed, with one query in each lane. The softmax then needs no reduction
// across lanes, and keys and values need no transposing: the tile broadcasts their elements.
#include "runtime/kernels/attention/tiled.h"

#include "runtime/kernels/attention/dot_scores.h"
#include "runtime/kernels/attention/upcoming_rows.h"
#include "runtime/kernels/micro/copy.h"
#include "runtime/simd/loops.h"
#include "runtime/simd/shuffle.h"

namespace symtrace::rt {
namespace {

constexpr float kMasked = -__builtin_inff();
constexpr int64_t kStrip = kQueryStrip;

/// One task: some queries against all their keys.
class QueryBlock {
 public:
  QueryBlock(const AttentionArguments& arguments, Queries own, Queries next, void* scratch)
      : a_(arguments),
        dot_values_(a_.dot_scores != nullptr ? a_.dot_scores->values : nullptr),
        batch_(own.batch),
        head_(own.head),
        first_(own.first),
        count_(own.count),
        next_(next),
        padded_(round_up(count_, kStrip)),
        scores_(static_cast<float*>(scratch)),
        weights_(scores_ + kKeyBlock * kStrip),
        key_bias_(weights_ + kKeyBlock * kStrip),
        maxima_(key_bias_ + kKeyBlock),
        sums_(maxima_ + padded_),
        results_(sums_ + padded_),
        queries_(results_ + padded_ * a_.value_width),
        keys_(queries_ + padded_ * a_.key_width),
        values_(keys_ + kKeyBlock * a_.key_width),
        interleaved_keys_(values_ + kKeyBlock * a_.value_width) {}

  void run() {
    start();
    if (dot_values_ != nullptr) {
      dot_values_->enter();
    }
    const int64_t keys = visible_keys(first_ + count_);
    // How the queries are shared out has no say in this, and so none in the result.
    const int64_t block =
        keys == 0 || a_.ignores_padding || dot_values_ != nullptr
            ? kKeyBlock
            : round_up(ceil_div(a_.keys, ceil_div(a_.keys, kKeyBlock)), kTileRows);
    for (int64_t key = 0; key < keys; key += block) {
      if (key > 0) {
        stop_point();
      }
      const int64_t count = smaller(block, keys - key);
      upcoming_.restart(ceil_div(count_, kPanel));
      key + block < keys ? expect_keys({batch_, head_, first_, count_}, key + block, block)
                         : expect_next_task(block);
      bool copied = false;
      for (int64_t query = 0; query < count_; query += kStrip) {
        const int64_t visible = smaller(count, visible_keys(first_ + query + kStrip) - key);
        const Survey survey = survey_mask(query, key, visible);
        if (survey.keys > 0) {
          if (!copied) {
            copy_keys(key, count);
            copied = true;
          }
          attend(query, key, survey.keys, survey.keys == count && interleaves(count),
                 survey.hides_some);
        }
      }
    }
    if (dot_values_ != nullptr) {
      dot_values_->leave();
    }
    with_float_type(a_.query.dtype, [&]<class Storage>(Storage) { finish<Storage>(); });
  }

 private:
  int64_t visible_keys(int64_t queries) const {
    return a_.causal && !a_.is_strict ? smaller(a_.keys, queries) : a_.keys;
  }

  /// With AVX-512 a tile reads plain rows as quickly.
  static bool interleaves(int64_t keys) { return kLanes < 16 && can_interleave<float>(keys); }

  int64_t key_head(int64_t head) const { return head / (a_.heads / a_.key_heads); }

  void expect(const Strided& operand, int64_t batch, int64_t head, Range rows, Range columns) {
    const int64_t* steps = operand.strides;
    upcoming_.add(operand,
                  batch * steps[0] + head * steps[1] + rows.first * steps[2] + columns.first,
                  rows.count, columns.count);
  }

  void expect_keys(Queries queries, int64_t key, int64_t most) {
    const Range keys{key, smaller(most, a_.keys - key)};
    expect(a_.key, queries.batch, key_head(queries.head), keys, {0, a_.key_width});
    expect(a_.value, queries.batch, key_head(queries.head), keys, {0, a_.value_width});
    if (a_.mask.data != nullptr && a_.mask.strides[2] != 0) {
      expect(a_.mask, queries.batch, queries.head, {queries.first, queries.count}, keys);
    }
  }

  void expect_next_task(int64_t keys) {
    const int64_t row = a_.heads * a_.value_width;
    expect({a_.result, a_.query.dtype, {a_.queries * row, a_.value_width, row, 1}}, batch_, head_,
           {first_, count_}, {0, a_.value_width});
    if (next_.count > 0) {
      expect(a_.query, next_.batch, next_.head, {next_.first, next_.count}, {0, a_.key_width});
      expect_keys(next_, 0, keys);
    }
  }

  struct Survey {
    int64_t keys;  // up to the last that some query sees
    bool hides_some;
  };

  /// A bool mask is usually causal, or hides padding, so most tiles are all true or all false.
  Survey survey_mask(int64_t query, int64_t key, int64_t keys) const {
    const bool is_added = a_.mask.dtype == DType::F32;
    if (a_.mask.data == nullptr || (a_.mask.dtype != DType::B8 && !is_added) ||
        a_.mask.strides[3] != 1 || a_.is_strict) {
      return {keys, a_.mask.data != nullptr};
    }
    const int64_t rows = a_.mask.strides[2] == 0 ? 1 : smaller(kStrip, count_ - query);
    if (is_added) {
      return {last_unhidden(query, rows, key, keys), true};
    }
    int64_t seen = 0;
    int64_t first_hidden = keys;
    for (int64_t row = 0; row < rows && keys > 0; ++row) {
      const char* mask = static_cast<const char*>(a_.mask.data) +
                         offset(a_.mask, head_, first_ + query + row) + key;
      if (const void* hidden = __builtin_memchr(mask, 0, static_cast<size_t>(first_hidden))) {
        first_hidden = static_cast<const char*>(hidden) - mask;
      }
      int64_t end = keys;
      for (uint64_t word = 0;
           end >= seen + 8 && (__builtin_memcpy(&word, mask + end - 8, 8), word == 0);) {
        end -= 8;
      }
      while (end > seen && mask[end - 1] == 0) {
        --end;
      }
      seen = end;
    }
    return {seen, first_hidden < seen};
  }

  /// Of an added mask, in which minus infinity hides a key. The last rows usually see furthest.
  int64_t last_unhidden(int64_t query, int64_t rows, int64_t key, int64_t keys) const {
    int64_t seen = 0;
    for (int64_t row = rows - 1; row >= 0 && seen < keys; --row) {
      const float* mask = static_cast<const float*>(a_.mask.data) +
                          offset(a_.mask, head_, first_ + query + row) + key;
      int64_t end = keys;
      while (end >= seen + kLanes && !any(load(mask + end - kLanes) != kMasked)) {
        end -= kLanes;
      }
      while (end > seen && mask[end - 1] == kMasked) {
        --end;
      }
      seen = end;
    }
    return seen;
  }

  float& score(int64_t key, int64_t lane) const { return scores_[key * kStrip + lane]; }

  int64_t offset(const Strided& operand, int64_t head, int64_t position) const {
    return batch_ * operand.strides[0] + head * operand.strides[1] + position * operand.strides[2];
  }

  void start() const {
    for (int64_t query = 0; query < padded_; query += kLanes) {
      store(maxima_ + query, splat(kMasked));
    }
    __builtin_memset(sums_, 0, static_cast<size_t>(keys_ - sums_) * sizeof(float));
    for (int64_t query = 0; query < count_; query += kPanel) {
      widen_rows(queries_ + query * a_.key_width, kPanel,
                 {a_.query, offset(a_.query, head_, first_ + query), a_.query.strides[3],
                  a_.query.strides[2], a_.key_width, smaller(kPanel, count_ - query)},
                 a_.dot_scores != nullptr ? 1 : a_.scale);
      if (a_.dot_scores != nullptr) {
        a_.dot_scores->pack_queries(queries_ + query * a_.key_width, a_.key_width, a_.scale);
      }
    }
  }

  /// A dense copy stays in L1, where rows a whole model width apart would evict each other.
  void copy_keys(int64_t key, int64_t count) const {
    const int64_t head = key_head(head_);
    widen_rows(keys_, a_.key_width,
               {a_.key, offset(a_.key, head, key), a_.key.strides[2], a_.key.strides[3], count,
                a_.key_width});
    if (a_.dot_scores != nullptr) {
      a_.dot_scores->pack_keys(interleaved_keys_, keys_, count, a_.key_width);
    } else if (interleaves(count)) {
      interleave(interleaved_keys_, keys_, a_.key_width, count, a_.key_width);
    }
    widen_rows(values_, a_.value_width,
               {a_.value, offset(a_.value, head, key), a_.value.strides[2], a_.value.strides[3],
                count, a_.value_width});
    if (dot_values_ != nullptr) {
      dot_values_->pack(keys_, values_, count, a_.value_width);  // the keys have moved on
    }
    if (a_.mask.data != nullptr && a_.mask.strides[2] == 0) {
      read_mask(0, key, count, key_bias_);
    }
  }

  /// Puts what the mask adds to one query's scores in `bias`.
  void read_mask(int64_t query, int64_t key, int64_t count, float* bias) const {
    const int64_t step = a_.mask.strides[3];
    const int64_t start = offset(a_.mask, head_, query) + key * step;
    if (a_.mask.dtype != DType::B8) {
      widen_rows(bias, 0, {a_.mask, start, 0, step, 1, count});
      return;
    }
    constexpr float kBias[] = {kMasked, 0};
    const Bool* mask = static_cast<const Bool*>(a_.mask.data) + start;
    for (int64_t i = 0; step == 1 && i < count; i += kLanes) {
      store(bias + i, load(mask + i, count - i) != 0 ? Floats{} : splat(kMasked));
    }
    for (int64_t i = 0; step != 1 && i < count; ++i) {
      bias[i] = kBias[static_cast<int>(widen(mask[i * step]))];
    }
  }

  void multiply_keys(int64_t query, int64_t keys, int64_t panels, bool are_interleaved) const {
    if (a_.dot_scores != nullptr) {
      DotStrip strip =
          a_.dot_scores->strip(interleaved_keys_, queries_ + query * a_.key_width, a_.key_width);
      strip.result = scores_;
      strip.result_row_step = kStrip;
      return a_.dot_scores->tile(strip, keys, panels);
    }
    const Strip<float> strip{are_interleaved ? interleaved_keys_ : keys_,
                             a_.key_width,
                             1,
                             queries_ + query * a_.key_width,
                             kPanel * a_.key_width,
                             scores_,
                             kStrip,
                             a_.key_width,
                             false,
                             nullptr};
    are_interleaved ? multiply<Layout::Interleaved>(strip, keys, panels)
                    : multiply<Layout::Strided>(strip, keys, panels);
  }

  void attend(int64_t query, int64_t key, int64_t keys, bool are_interleaved, bool is_masked) {
    const int64_t panels = ceil_div(smaller(kStrip, count_ - query), kPanel);
    float* results = results_ + query * a_.value_width;
    multiply_keys(query, keys, panels, are_interleaved);
    apply_masks(query, key, keys, is_masked);
    for (int64_t lane = 0; lane < panels * kPanel; lane += kPanel) {
      upcoming_.fetch_some();
      soften(&score(0, lane), weights_ + lane * kKeyBlock, keys, query + lane, results + lane);
    }
    if (dot_values_ != nullptr) {
      return dot_values_->add({keys_, weights_, results, kStrip, a_.value_width, keys, panels});
    }
    multiply<Layout::ByColumn, float>({values_, 1, a_.value_width, weights_, kKeyBlock * kPanel,
                                       results, kStrip, keys, true, nullptr},
                                      a_.value_width, panels);
  }

  /// Nothing equals NaN, so in strict mode the mask is only added.
  Floats hiding_bias() const { return splat(a_.is_strict ? __builtin_nanf("") : kMasked); }

  static void add_bias(float* scores, Floats bias, Floats hiding) {
    store(scores, bias == hiding ? bias : load(scores) + bias);
  }

  /// Adds the mask of a vector of queries to their scores, a square at a time.
  void add_mask(int64_t query, int64_t queries, int64_t key, int64_t keys, int64_t lane) const {
    const float* rows = weights_;  // which are not made yet
    int64_t row_step = kKeyBlock;
    if (a_.mask.dtype == DType::F32 && a_.mask.strides[3] == 1) {
      rows = static_cast<const float*>(a_.mask.data) + offset(a_.mask, head_, query) + key;
      row_step = a_.mask.strides[2];
    }
    for (int64_t row = 0; rows == weights_ && row < queries; ++row) {
      read_mask(query + row, key, keys, weights_ + row * kKeyBlock);
    }
    const Floats hiding = hiding_bias();
    for (int64_t first = 0; first < keys; first += kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int row = 0; row < kLanes; ++row) {
        square[row] = load(rows + smaller(row, queries - 1) * row_step + first, keys - first);
      }
      transpose(square);
      // The scores have room for whole squares.
      float* const scores = &score(first, lane);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        add_bias(scores + i * kStrip, square[i], hiding);
      }
    }
  }

  void apply_masks(int64_t query, int64_t key, int64_t keys, bool is_masked) const {
    if (is_masked && a_.mask.strides[2] == 0) {
      for (int64_t i = 0; i < keys; ++i) {
        for (int64_t lane = 0; lane < kStrip && key_bias_[i] != 0; lane += kLanes) {
          add_bias(&score(i, lane), splat(key_bias_[i]), hiding_bias());
        }
      }
    } else if (is_masked) {
      for (int64_t lane = 0; lane < smaller(kStrip, count_ - query); lane += kLanes) {
        add_mask(first_ + query + lane, smaller(kLanes, count_ - query - lane), key, keys, lane);
      }
    }
    for (int64_t i = larger(0, first_ + query - key); a_.causal && i < keys; ++i) {
      const int64_t blind = smaller(kStrip, key + i - first_ - query);
      for (int64_t lane = 0; lane < blind; lane += kLanes) {
        store(&score(i, lane), first_lanes(blind - lane) ? splat(kMasked) : load(&score(i, lane)));
      }
    }
  }

  /// It passes over NaN, which gets through by the exponential.
  static Floats greatest_of(const float* scores, int64_t keys, Floats so_far) {
    constexpr int kChains = 4;  // which hide each other's latency
    const auto greater = [](Floats best, Floats next) { return next > best ? next : best; };
    Floats best[kChains] = {so_far, so_far, so_far, so_far};
    int64_t key = 0;
    for (; key + kChains <= keys; key += kChains) {
#pragma GCC unroll 4
      for (int chain = 0; chain < kChains; ++chain) {
        best[chain] = greater(best[chain], load(scores + (key + chain) * kStrip));
      }
    }
    for (; key < keys; ++key) {
      best[0] = greater(best[0], load(scores + key * kStrip));
    }
    return greater(greater(best[0], best[1]), greater(best[2], best[3]));
  }

  /// Turns one panel of scores into weights, and rescales what earlier keys gave to match.
  void soften(const float* scores, float* weights, int64_t keys, int64_t query,
              float* results) const {
    Floats shifts[kVectorsPerPanel];
    Floats sums[kVectorsPerPanel] = {};
    const auto each_vector = [](auto body) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < kVectorsPerPanel; ++v) {
        body(v, v * kLanes);
      }
    };
    Floats decays[kVectorsPerPanel];
    bool has_risen[kVectorsPerPanel];
    each_vector([&](int64_t v, int64_t lane) {
      const Floats previous = load(maxima_ + query + lane);
      const Floats greatest = greatest_of(scores + lane, keys, previous);
      store(maxima_ + query + lane, greatest);
      has_risen[v] = any((greatest != previous) & (previous != kMasked));
      shifts[v] = greatest == kMasked ? Floats{} : greatest;
      decays[v] = fn::exp_of_negative(previous - shifts[v]);
    });
#pragma GCC unroll 2
    for (int64_t i = 0; i < keys; ++i) {
      each_vector([&](int64_t v, int64_t lane) {
        const Floats weight = fn::exp_of_negative(load(scores + i * kStrip + lane) - shifts[v]);
        store(weights + i * kPanel + lane, weight);
        sums[v] += weight;
      });
    }
    each_vector([&](int64_t v, int64_t lane) {
      store(sums_ + query + lane, multiply_add(load(sums_ + query + lane), decays[v], sums[v]));
      const float* const end = results + (has_risen[v] ? a_.value_width * kStrip : 0);
      for (float* at = results + lane; at < end; at += kStrip) {
        store(at, load(at) * decays[v]);
      }
    });
  }

  template <class Storage>
  void finish() const {
    const int64_t width = a_.value_width;
    for (int64_t query = 0; query < count_; query += kLanes) {
      const int64_t lane = query % kStrip;
      const float* from = results_ + (query - lane) * width + lane;
      const Floats total = load(sums_ + query);
      const Floats factor = total == 0 ? splat(a_.unweighted()) : 1 / total;
      Storage* to = static_cast<Storage*>(a_.result) +
                    ((batch_ * a_.queries + first_ + query) * a_.heads + head_) * width;
      for (int64_t column = 0; column < width; column += kLanes) {
        Floats square[kLanes];
#pragma GCC unroll 16
        for (int line = 0; line < kLanes; ++line) {
          square[line] = load(from + smaller(column + line, width - 1) * kStrip) * factor;
        }
        transpose(square);
        for (int64_t line = 0; line < smaller(kLanes, count_ - query); ++line) {
          store(to + line * a_.heads * width + column, square[line], width - column);
        }
      }
    }
  }

  const AttentionArguments& a_;
  const DotValues* dot_values_;
  int64_t batch_;
  int64_t head_;
  int64_t first_;
  int64_t count_;
  Queries next_;
  int64_t padded_;
  float* scores_;    // [keys, kStrip]
  float* weights_;   // [panels, kKeyBlock, kPanel]
  float* key_bias_;  // [keys]
  float* maxima_;    // [queries]
  float* sums_;      // [queries]
  float* results_;   // [strips, value_width, kStrip]
  float* queries_;   // [panels, key_width, kPanel]
  float* keys_;      // [keys, key_width]
  float* values_;    // [keys, value_width]
  float* interleaved_keys_;
  UpcomingRows upcoming_;
};

}  // namespace

void attend_tiled(const AttentionArguments& arguments, Queries own, Queries next, void* scratch) {
  QueryBlock(arguments, own, next, scratch).run();
}

}  // namespace symtrace::rt
