// The log-probabilities that a caller asks for.
#pragma once

#include <algorithm>

#include "runtime/tasks/sampling/passes.h"
#include "runtime/tasks/sampling/writer.h"

namespace symtrace::tasks {

/// One row of the model's own, kept while the rules change its scores.
class Logprobs {
 public:
  void read(std::span<const float> scores, std::optional<size_t> count) {
    if (!count) {
      return;
    }
    row_.assign(scores.begin(), scores.end());
    normalize(row_);
    top_.clear();
    for (const Scored each : best_of(row_, *count)) {
      top_.push_back({each.token, each.score});
    }
    top_.resize(std::min(top_.size(), *count));
  }

  Choice of(Token token) const { return {token, row_.empty() ? 0 : row_[token], top_}; }

 private:
  std::vector<float> row_;
  std::vector<Logprob> top_;
};

}  // namespace symtrace::tasks
