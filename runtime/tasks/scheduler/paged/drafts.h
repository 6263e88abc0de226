// Guesses how a text goes on, from where its last tokens stood before.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "runtime/tasks/base/token.h"
#include "runtime/tasks/scheduler/paged/row_costs.h"

namespace symtrace::tasks::scheduling {

/// For one text, which only grows.
class Drafts {
 public:
  /// Adds to `guesses` at most `most` tokens to follow the text, while the step takes them.
  void guess(Tokens text, size_t most, StepWorth& worth, std::vector<Token>& guesses);

 private:
  static constexpr size_t kLongestMatch = 12;

  /// A place in the text, and how many tokens before it are the same as those at the end.
  struct Echo {
    size_t place = 0;
    size_t match = 0;
  };

  void follow(Tokens text);
  void remember(Tokens text);
  Echo best_echo(Tokens text) const;
  size_t slot_of(Tokens text, size_t order) const;

  /// By the hash of one to four tokens, the place after the last time that they stood.
  std::vector<uint32_t> places_;
  size_t seen_ = 0;
  Echo echo_;
  /// Where the last long echo broke off. A copy often goes on soon after that.
  size_t broken_at_ = 0;
  /// By the length of an echo, how often it was right about the next token. Each new token corrects
  /// this, whether or not it was guessed, so guesses that would not hit are soon no longer made.
  std::array<float, kLongestMatch + 1> chances_{0.0F,  0.12F, 0.3F, 0.45F, 0.55F, 0.62F, 0.68F,
                                                0.73F, 0.77F, 0.8F, 0.83F, 0.85F, 0.9F};
};

}  // namespace symtrace::tasks::scheduling
