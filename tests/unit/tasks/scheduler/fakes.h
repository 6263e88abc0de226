// Models whose scores are a hash of what their caches really hold, and jobs that check that hash.
#pragma once

#include <random>

#include "runtime/tasks/scheduler/dense/dense_decoder.h"
#include "runtime/tasks/scheduler/paged/paged_decoder.h"
#include "runtime/tasks/scheduler/scheduler.h"

namespace symtrace::tasks::scheduling {

/// The models refuse it, and any above.
inline constexpr Token kBadToken = 1000;
inline constexpr size_t kPageTokens = 4;
inline constexpr size_t kPageBytes = 48;
/// Of a position in the dense cache.
inline constexpr size_t kColumnBytes = 28;

/// What a model has been asked.
struct Log {
  size_t steps = 0;
  size_t tokens = 0;
  size_t most_tokens = 0;
  size_t most_sequences = 0;
  size_t most_wanted = 0;
  size_t most_pages = 0;
  size_t encodings = 0;
  /// Breaches of the step's contract.
  size_t faults = 0;
  /// Runs in each step, once the cache has been written. If it throws, that becomes rubbish.
  std::function<void()> in_step;
};

Scheduler::MakeDecoder paged(Log& log, Budget budget, StepLimits limits = {},
                             size_t context = SIZE_MAX);
Scheduler::MakeDecoder dense(Log& log, Budget budget, bool pads, bool has_encoder,
                             size_t context = SIZE_MAX);

inline Budget bytes(size_t count) {
  return {count, count, true};
}
inline Budget pages(size_t count) {
  return bytes(count * kPageBytes);
}
inline const Budget kPlenty = bytes(size_t{1} << 26);

/// `count` tokens from `first` on.
std::vector<Token> run_of(Token first, size_t count);

struct Script {
  std::vector<Token> prompt;
  size_t new_tokens = 1;
  /// The text is these tokens again and again. Without them it is random.
  std::vector<Token> refrain;
  Token alphabet = 3;
  size_t beams = 1;
  /// Whether its lines sometimes grow by several tokens.
  bool jumps = false;
  bool takes_drafts = false;
  bool is_foreseen = false;
  /// Its bound on new tokens, if that is more than it writes.
  size_t most_new = 0;
  size_t throws_after = SIZE_MAX;
  size_t searches = 1;
  Source source;
  unsigned seed = 0;
};

/// It fails if it is given scores other than those of its lines.
class ScriptedJob final : public Job, Search {
 public:
  explicit ScriptedJob(Script script) : script_(std::move(script)), random_(script_.seed) {}

  Search* next_search() override;
  const Source* source() const override { return &script_.source; }
  void on_admitted(size_t cached_tokens) override { cached.push_back(cached_tokens); }
  void on_end(std::exception_ptr failure) noexcept override;

  /// These may be read once it has ended. The message is empty after a success.
  std::string message;
  symtrace_status status = SYMTRACE_OK;
  std::vector<size_t> cached;
  std::vector<Token> text;
  std::atomic<size_t> advances = 0;
  std::atomic<int> endings = 0;
  std::function<void()> at_end;

 private:
  std::span<const Line> lines() const override { return lines_; }
  void advance(std::span<const Scores> scores) override;
  size_t most_lines() const override { return script_.beams; }
  size_t most_tokens() const override;
  Tokens foreseen() const override;
  bool takes_drafts() const override { return script_.takes_drafts; }

  Script script_;
  std::mt19937 random_;
  size_t searches_ = 0;
  std::vector<std::vector<Token>> texts_;
  std::vector<Line> lines_;
};

using JobPointer = std::shared_ptr<ScriptedJob>;

JobPointer submit(Scheduler& scheduler, Script script,
                  Scheduler::Time deadline = Scheduler::Time::max());
void finish(Scheduler& scheduler, const JobPointer& job);
JobPointer run(Scheduler& scheduler, Script script);
void step_once(Scheduler& scheduler);

/// One of all kinds, whose prompt and text have at most so many tokens together.
Script random_script(std::mt19937& random, size_t most_tokens, size_t most_beams);
/// Submits such jobs between steps and cancels some. Gives the messages of those that went wrong.
std::string run_at_random(Scheduler& scheduler, unsigned seed, size_t most_tokens,
                          size_t most_beams, bool has_sources = false);

}  // namespace symtrace::tasks::scheduling
