// Holds the lines of a search to its order: the rules on their scores, and where they end.
#pragma once

#include "runtime/tasks/sampling/writer.h"

namespace symtrace::tasks {

/// The runs of `size` tokens in a text that does not grow, sorted.
class Ngrams {
 public:
  Ngrams(Tokens text, size_t size);

  /// Bans each token that would make the end of `ids` one of the runs.
  void ban_repeats(Tokens ids, Scores scores) const;

 private:
  size_t size_;
  std::vector<const Token*> runs_;
};

/// How often a line has each of its new tokens.
struct Count {
  Token token = 0;
  int32_t times = 0;
  bool is_in_prompt = false;
};
using Tally = std::vector<Count>;

class Referee {
 public:
  /// The order must stay where it is.
  explicit Referee(const Order& order);

  /// Changes the scores that follow `ids`, in the order of transformers, and the guide's mask last.
  /// As there, encoder_repetition_penalty reaches only the best of the beams.
  void apply(Tokens ids, const Tally& tally, Scores scores, bool is_best = true) const;
  void count(Token token, Tally& tally) const;
  /// Of a line whose last token is new.
  std::optional<Ending> ending_of(Tokens ids) const;
  size_t most_tokens() const;

 private:
  void penalize(Tokens source, const Tally& tally, Scores scores) const;
  void ban_by_history(Tokens ids, Scores scores) const;
  void hasten_end(size_t written, Scores scores) const;
  bool is_end(Token token) const;

  const Order& order_;
  const Rules& rules_;
  /// Sorted, each token once, and empty unless a penalty needs them.
  std::vector<Token> prompt_tokens_;
  std::vector<Token> source_tokens_;
  Ngrams prompt_ngrams_;
  Ngrams source_ngrams_;
};

}  // namespace symtrace::tasks
