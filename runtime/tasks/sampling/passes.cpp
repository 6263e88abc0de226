// The loops are plain, for the compiler to vectorise. Sums have a fixed number of lanes, and no
// product is fused with a sum, so the width of a CPU's vectors changes no result.
#include "runtime/tasks/sampling/passes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "runtime/tasks/base/failure.h"

// A clone is chosen while the library loads, which is before a sanitizer is ready.
#if defined(__x86_64__) && !defined(SYMTRACE_NO_CLONES)
#define SYMTRACE_CLONED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define SYMTRACE_CLONED
#endif

namespace symtrace::tasks {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr size_t kLanes = 32;

[[gnu::always_inline]] inline float greater_or_nan(float most, float score) {
  const float greater = score > most ? score : most;
  return score != score ? score : greater;
}

/// For x <= 0, to 2 parts in 10^7. What would be a subnormal number is 0.
[[gnu::always_inline]] inline float exp_of(float x) {
  constexpr float kLeast = -87;
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves a whole number in the low bits
  const float bounded = x < kLeast ? kLeast : x;
  const float shifted = bounded * 1.44269504F + kRounder;
  const float twos = shifted - kRounder;
  const float rest = bounded - twos * 0.693359375F + twos * 2.12194440e-4F;
  float series = 1.0F / 720;
  series = series * rest + 1.0F / 120;
  series = series * rest + 1.0F / 24;
  series = series * rest + 1.0F / 6;
  series = series * rest + 0.5F;
  series = series * rest + 1;
  series = series * rest + 1;
  const float power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  return x < kLeast ? 0 : series * power;
}

template <class Term>
[[gnu::always_inline]] inline float sum_of(const float* values, size_t count, Term term) {
  std::array<float, kLanes> lanes{};
  size_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
#pragma GCC unroll 1  // or it is unrolled first, and then vectorised across the outer loop
    for (size_t lane = 0; lane < kLanes; ++lane) {
      lanes[lane] += term(values[at + lane]);
    }
  }
  for (size_t lane = 0; at + lane < count; ++lane) {
    lanes[lane] += term(values[at + lane]);
  }
  std::array<float, 8> parts{};
  for (size_t part = 0; part < parts.size(); ++part) {
    parts[part] = (lanes[part] + lanes[part + 16]) + (lanes[part + 8] + lanes[part + 24]);
  }
  return ((parts[0] + parts[4]) + (parts[2] + parts[6])) +
         ((parts[1] + parts[5]) + (parts[3] + parts[7]));
}

SYMTRACE_CLONED float sum_from(const float* weights, size_t count, float least) {
  return sum_of(weights, count, [least](float weight) { return weight >= least ? weight : 0; });
}

SYMTRACE_CLONED float sum_of_powers(const float* scores, size_t count, float top) {
  return sum_of(scores, count, [top](float score) { return exp_of(score - top); });
}

SYMTRACE_CLONED void raise(float* scores, size_t count, float top, float scale) {
  for (size_t at = 0; at < count; ++at) {
    scores[at] = exp_of((scores[at] - top) * scale);
  }
}

SYMTRACE_CLONED void lower(float* scores, size_t count, float first, float second) {
  for (size_t at = 0; at < count; ++at) {
    scores[at] = scores[at] - first - second;
  }
}

/// Takes the scores as rows of `width`, and raises each of `maxima` to the best of its column.
SYMTRACE_CLONED void fold(const float* scores, size_t count, float* __restrict maxima,
                          size_t width) {
  constexpr size_t kLineFloats = 16;
  constexpr size_t kLeadFloats = 1024;
  size_t at = 0;
  for (; at + 4 * width <= count; at += 4 * width) {
    const float* rows = scores + at;
    // Other cores have written the scores, and four short streams teach the prefetcher nothing.
    for (size_t line = 0; line < 4 * width; line += kLineFloats) {
      __builtin_prefetch(rows + kLeadFloats + line);
    }
    for (size_t column = 0; column < width; ++column) {
      const float upper = greater_or_nan(rows[column], rows[width + column]);
      const float under = greater_or_nan(rows[2 * width + column], rows[3 * width + column]);
      maxima[column] = greater_or_nan(maxima[column], greater_or_nan(upper, under));
    }
  }
  for (; at < count; at += width) {
    const size_t columns = std::min(width, count - at);
    for (size_t column = 0; column < columns; ++column) {
      maxima[column] = greater_or_nan(maxima[column], scores[at + column]);
    }
  }
}

float nth_greatest(std::vector<float> values, size_t count) {
  const auto nth = values.begin() + static_cast<ptrdiff_t>(count - 1);
  std::ranges::nth_element(values, nth, std::greater());
  return *nth;
}

}  // namespace

float greatest(std::span<const float> scores) {
  std::array<float, 128> maxima;
  maxima.fill(-kInfinity);
  fold(scores.data(), scores.size(), maxima.data(), maxima.size());
  float most = -kInfinity;
  for (const float each : maxima) {
    most = greater_or_nan(most, each);
  }
  return most;
}

void check_best(float score) {
  if (!std::isfinite(score)) {
    fail(SYMTRACE_SYSTEM_ERROR, "the best score of the next token is {}{}",
         std::isnan(score) ? std::abs(score) : score, score < 0 ? ": the rules allow none" : "");
  }
}

// At least `count` scores reach the count-th greatest of the columns' maxima, and few more do. So
// after one vector pass only that many columns are read again.
std::vector<Scored> best_of(std::span<const float> scores, size_t count) {
  count = std::min(count, scores.size());
  if (count == 0) {
    return {};
  }
  // This balances the choice among the columns against reading them. An odd number of cache lines
  // spreads a column over the sets of the cache.
  const auto balanced = static_cast<size_t>(std::sqrt(static_cast<double>(scores.size() * count)));
  const size_t width = (std::max(balanced / 3, 2 * count) / 16 | 1) * 16 + 32;
  std::vector<float> maxima(width, -kInfinity);
  fold(scores.data(), scores.size(), maxima.data(), width);
  const float top = greatest(maxima);
  if (top == -kInfinity) {
    return {};
  }
  check_best(top);
  const float least =
      count == 1 ? top
                 : std::max(nth_greatest(maxima, count), std::numeric_limits<float>::lowest());
  std::vector<Scored> best;
  best.reserve(count + count / 4);
  for (size_t column = 0; column < width; ++column) {
    if (maxima[column] < least) {
      continue;
    }
    for (size_t at = column; at < scores.size(); at += width) {
      if (scores[at] >= least) {
        best.push_back({static_cast<Token>(at), scores[at]});
      }
    }
  }
  std::ranges::sort(best, [](Scored left, Scored right) {
    return left.score > right.score || (left.score == right.score && left.token < right.token);
  });
  while (best.size() > count && best.back().score < best[count - 1].score) {
    best.pop_back();
  }
  return best;
}

float log_sum(std::span<const float> scores, float top) {
  constexpr size_t kPart = 2048;  // a lane then adds too few terms to lose the small ones
  double sum = 0;
  for (size_t at = 0; at < scores.size(); at += kPart) {
    sum += sum_of_powers(scores.data() + at, std::min(kPart, scores.size() - at), top);
  }
  return static_cast<float>(std::log(sum));
}

void normalize(Scores scores) {
  const float top = greatest(scores);
  check_best(top);
  lower(scores.data(), scores.size(), top, log_sum(scores, top));
}

void exponentiate(Scores scores, float top, float scale) {
  raise(scores.data(), scores.size(), top, scale);
}

std::vector<float> block_sums(std::span<const float> weights, Rank rank) {
  const float above = std::nextafter(rank.weight, kInfinity);
  std::vector<float> sums((weights.size() + kBlockTokens - 1) / kBlockTokens);
  for (size_t block = 0; block < sums.size(); ++block) {
    const size_t first = block * kBlockTokens;
    const size_t end = std::min(first + kBlockTokens, weights.size());
    const size_t middle = std::clamp(rank.token, first, end);
    if (first < middle) {
      sums[block] = sum_from(weights.data() + first, middle - first, rank.weight);
    }
    if (middle < end) {
      sums[block] += sum_from(weights.data() + middle, end - middle, above);
    }
  }
  return sums;
}

}  // namespace symtrace::tasks
