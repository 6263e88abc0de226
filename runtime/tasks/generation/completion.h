// A new text, or a piece of one: what a symtrace_completion points into.
#pragma once

#include <symtrace/tasks/generation.h>

#include <string>
#include <vector>

#include "runtime/tasks/base/token.h"

namespace symtrace::tasks {

struct TimedText {
  double start = 0;
  double end = 0;
  std::string text;
  size_t first_token = 0;
  size_t token_count = 0;
};

struct Completion {
  size_t prompt = 0;
  size_t sequence = 0;
  std::string text;
  std::vector<Token> tokens;
  std::vector<float> logprobs;
  /// Equally many for each token.
  std::vector<symtrace_logprob> top;
  std::vector<TimedText> segments;
  std::string language;
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;
  std::vector<std::string> warnings;
  symtrace_finish finish = SYMTRACE_UNFINISHED;
};

}  // namespace symtrace::tasks
