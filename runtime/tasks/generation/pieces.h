// Turns tokens into text as they come, and finds the strings that stop it.
#pragma once

#include <span>
#include <string>

#include "runtime/tasks/tokenizer/tokenizer.h"

namespace symtrace::tasks {

using Stops = std::span<const std::string>;

/// How a model's tokens are written out.
struct Spelling {
  const Tokenizer* tokenizer = nullptr;
  bool cleans_up_spaces = false;
  /// Whisper's timestamps are no special tokens, but spell nothing. The end is exclusive.
  Token first_silent = 0;
  Token end_of_silent = 0;

  bool is_silent(Token token) const { return token >= first_silent && token < end_of_silent; }
};

/// Whether the last token completes one of `stops`. As in transformers, they are looked for in the
/// tokens' own texts, special ones too.
bool completes_stop(const Tokenizer& tokenizer, Tokens ids, Stops stops);

/// The pieces add up to the text of all the tokens, up to the first of `stops`. What a later token
/// could still change is held back.
class Pieces {
 public:
  /// The text goes on from that of `context`. `spelling` and `stops` must outlive this.
  Pieces(const Spelling& spelling, Tokens context, Stops stops);

  std::string add(Token token);
  std::string finish();
  bool has_stopped() const { return has_stopped_; }

 private:
  std::string cleaned(std::string text, bool is_last);
  std::string cut(std::string text, bool is_last);

  const Spelling* spelling_;
  Stops stops_;
  TextStream stream_;
  std::string uncleaned_;
  std::string unsent_;
  bool has_stopped_ = false;
};

}  // namespace symtrace::tasks
