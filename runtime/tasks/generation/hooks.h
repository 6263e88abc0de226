// A caller's hooks, which see the scores of each next token.
#pragma once

#include <symtrace/tasks/generation.h>

#include <atomic>
#include <optional>

#include "runtime/tasks/base/search.h"

namespace symtrace::tasks {

/// Those of one request. Any number of threads may call them.
class Hooks {
 public:
  /// Which text the scores are for.
  struct Place {
    size_t prompt = 0;
    size_t sequence = 0;
    Tokens ids;
    size_t prompt_tokens = 0;
  };

  explicit Hooks(const symtrace_generate_options& options);

  bool has_witness() const { return inspect_ != nullptr || choose_ != nullptr; }

  /// These do nothing if the caller has not set the hook.
  void mask(const Place& place, Scores scores);
  void inspect(const Place& place, Scores scores);
  std::optional<Token> choose(const Place& place, std::span<const float> scores);

  /// Waits for the calls that other threads are in. Later ones throw Cancelled.
  void close();

 private:
  Token call(symtrace_token_hook hook, const char* name, const Place& place, Scores scores,
             uint32_t* allowed);

  void* user_;
  symtrace_token_hook mask_;
  symtrace_token_hook inspect_;
  symtrace_token_hook choose_;
  unsigned born_;
  std::atomic<bool> is_closed_ = false;
  std::atomic<int> running_ = 0;
};

}  // namespace symtrace::tasks
