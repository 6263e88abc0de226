// Goes through a recording window by window, as transformers' Whisper does.
#pragma once

#include "runtime/tasks/generation/speech/spectrogram.h"
#include "runtime/tasks/generation/speech/timestamps.h"

namespace symtrace::tasks {

/// All that is known of a transcript before its first step.
struct Dictation {
  Order order;
  /// Where the order has no `most_new`: the most tokens of a line, with its prompt.
  std::optional<size_t> max_length;

  /// A folder without the program "features" has no spectrogram, and one window of samples.
  std::optional<Spectrogram> spectrogram;
  Source samples;

  std::vector<Token> first_tokens;
  /// If there are any, the likeliest takes the place of the second of the first tokens.
  std::vector<Token> languages;
  /// The caller's, from <|startofprev|> on.
  std::vector<Token> prompt;

  Timestamps timestamps;
  bool writes_timestamps = false;
  bool gives_passages = false;

  /// Whether a later window's prompt is `marker`, and then the end of `history` and the text so
  /// far.
  bool recalls = false;
  std::optional<Token> marker;
  std::vector<Token> history;
};

/// Refuses first tokens that leave no room.
std::unique_ptr<Transcript> make_transcript(Dictation dictation);

}  // namespace symtrace::tasks
