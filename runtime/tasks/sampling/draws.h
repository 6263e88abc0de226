// Narrows the tokens that may come next, as transformers does, and draws one.
#pragma once

#include "runtime/tasks/sampling/passes.h"
#include "runtime/tasks/sampling/policy.h"

namespace symtrace::tasks {

/// Random numbers with no state: each is a hash of the seed and of what it is for.
class Dice {
 public:
  explicit Dice(uint64_t seed) : key_(seed) {}

  /// Other dice, which are independent of these and of each other.
  Dice at(uint64_t index) const;
  /// Between 0 and 1, and neither.
  double uniform() const;
  /// With this added to each score, the greatest sums are draws without replacement.
  double gumbel() const;

 private:
  uint64_t key_;
};

/// The tokens that pass all cut-offs, and at least `least` if so many are allowed at all. They
/// keep their scores, and are in no order.
std::vector<Scored> survivors(std::span<const float> scores, const Sampling& sampling,
                              size_t least = 1);

/// Leaves what transformers' warpers do: survivors over the temperature, and the rest -infinity.
void warp(Scores scores, const Sampling& sampling, size_t least = 1);

/// One of the survivors, by its chance. It may overwrite the scores.
Token draw(Scores scores, const Sampling& sampling, Dice dice);

}  // namespace symtrace::tasks
