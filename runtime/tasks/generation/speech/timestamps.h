// Whisper's timestamp tokens: where they may stand, and how they cut a window into passages.
#pragma once

#include "runtime/tasks/generation/speech/whisper.h"

namespace symtrace::tasks {

/// What a window's tokens settle.
struct Division {
  /// In the window's tokens, and in seconds of the recording. Later tokens are to be dropped.
  std::vector<Passage> passages;
  /// How far the next window lies beyond this one's start. It is never 0.
  size_t frames = 0;
};

struct Timestamps {
  /// <|0.00|>. All later tokens are timestamps, and the one before it is <|notimestamps|>.
  Token zero = std::numeric_limits<Token>::max();
  /// Text has the tokens below this one.
  Token end = 0;
  /// The latest of a window's first timestamp, counted from `zero`.
  std::optional<size_t> latest_first;
  /// Of the recording, in seconds. A passage that no timestamp closes ends there at the latest.
  double duration = std::numeric_limits<double>::infinity();

  bool has(Token token) const { return token >= zero; }
  /// Bans what may not follow `written`, the window's tokens so far.
  void mask(Tokens written, Scores scores) const;
  /// `written` has no end token. The window has `frames` of the recording, from `first_frame` on.
  Division divide(Tokens written, size_t first_frame, size_t frames) const;
};

}  // namespace symtrace::tasks
