// The passes over a whole row of scores. Each gives the same bits on any CPU.
#pragma once

#include <vector>

#include "runtime/tasks/base/search.h"

namespace symtrace::tasks {

struct Scored {
  Token token = 0;
  float score = 0;
};

/// NaN if any score is, and -infinity if there is none.
float greatest(std::span<const float> scores);

/// The `count` best scores above -infinity and all that tie with the last, best first. Among equals
/// the lowest token is first. Fails if a score is NaN or +infinity.
std::vector<Scored> best_of(std::span<const float> scores, size_t count);

/// Fails unless it is finite.
void check_best(float score);

/// The logarithm of the sum of exp(score - top).
float log_sum(std::span<const float> scores, float top);

/// Makes scores into log-probabilities. They need a finite best one.
void normalize(Scores scores);

/// Makes each score into exp((score - top) * scale), where none is above `top`.
void exponentiate(Scores scores, float top, float scale);

/// Parts the weights that are greater, or equal and at a lower token, from the rest.
struct Rank {
  float weight = 0;
  size_t token = 0;

  bool admits(float other, size_t at) const {
    return other > weight || (other == weight && at < token);
  }
};

constexpr size_t kBlockTokens = 512;

/// For each block of tokens, the sum of the weights that `rank` admits.
std::vector<float> block_sums(std::span<const float> weights, Rank rank);

}  // namespace symtrace::tasks
