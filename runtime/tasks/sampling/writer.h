// The searches that write text: greedy, sampled, or with beams.
#pragma once

#include <limits>
#include <memory>

#include "runtime/tasks/base/search.h"
#include "runtime/tasks/sampling/policy.h"

namespace symtrace::tasks {

/// By the model's own scores, before any rule or temperature.
struct Logprob {
  Token token = 0;
  float logprob = 0;
};

/// A new token. It has log-probabilities only if the order asks for them.
struct Choice {
  Token token = 0;
  float logprob = 0;
  /// The likeliest tokens in its place, best first.
  std::vector<Logprob> top;
};

/// Why a text is over: an end token, the guide's word, or a limit of the order.
enum class Ending : uint8_t { End, Stop, Length };

struct Written {
  /// With the end token, if there is one.
  std::vector<Choice> choices;
  Ending ending = Ending::Length;
  /// What beams are ranked by: transformers' sequences_scores.
  float score = 0;
};

/// The caller's part in a search. `ids` is a line with its prompt. What a hook throws ends the job.
class Guide {
 public:
  virtual ~Guide() = default;

  /// After all the rules. It sets the scores of the tokens that may not come next to -infinity.
  virtual void mask(Tokens /*ids*/, Scores /*scores*/) {}
  /// Whether the line stops with its last token, which is no end token. Beams ask this of lines
  /// that they may drop, in any order, so the answer must depend on `ids` alone.
  virtual bool must_stop(Tokens /*ids*/) { return false; }
  /// Each token of a search without beams, end token too, once it is chosen. False stops the text.
  virtual bool on_token(const Choice& /*choice*/) { return true; }
};

/// The export's check. It is called for each line, at each step, with beams too.
class Witness {
 public:
  virtual ~Witness() = default;

  /// The model's own scores. To put the original's in their place leads greedy and beam searches.
  virtual void see(Tokens ids, Scores scores) = 0;
  /// Takes what transformers calls `scores`: after the rules, the temperature and the cut-offs, so
  /// that their softmax is the chances. It may name the next token; beams take no notice.
  virtual std::optional<Token> lead(Tokens ids, std::span<const float> scores) = 0;
};

struct Order {
  std::shared_ptr<const Policy> policy;
  /// Not empty.
  std::vector<Token> prompt;
  /// What the rules named encoder_* look at: the encoder's tokens, or a lone decoder's prompt.
  std::vector<Token> source;
  /// With 0 the search is over from the start.
  size_t most_new = 0;
  /// The model's positions. A line stops once it is longer; unlike `most_new`, this forces no end.
  size_t context = std::numeric_limits<size_t>::max();
  /// The draws depend on these two and on the scores alone. `stream` tells a call's texts apart.
  uint64_t seed = 0;
  uint64_t stream = 0;
  /// Asks for log-probabilities, with so many of the likeliest tokens.
  std::optional<size_t> logprobs;
  /// Beams never take any.
  bool takes_drafts = true;
  /// These may be null. They must outlive the search.
  Guide* guide = nullptr;
  Witness* witness = nullptr;
};

class Writer : public Search {
 public:
  /// Once the search is over. Beams give num_return_sequences, best first; the others give one.
  virtual std::span<const Written> written() const = 0;
};

/// The policy must have passed `check_policy`.
std::unique_ptr<Writer> make_writer(Order order);

}  // namespace symtrace::tasks
