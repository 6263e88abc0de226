// The settings of a request: the model's own, with the caller's options in their place.
#pragma once

#include <symtrace/tasks/generation.h>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "runtime/tasks/folder/folder.h"
#include "runtime/tasks/generation/speech/whisper.h"
#include "runtime/tasks/sampling/policy.h"

namespace symtrace::tasks {

constexpr size_t kMostSequences = size_t{1} << 16;

/// Of a model whose tokens name the languages that it translates between.
struct Translation {
  std::map<std::string, Token, std::less<>> languages;
  /// The one that its tokenizer adds to a text.
  Token source = 0;
  /// Whether the target's token is the decoder's first, and not the one after that.
  bool starts = false;
};

/// "generation" of a description, of any version.
struct OwnSettings {
  explicit OwnSettings(const Folder& folder);

  std::shared_ptr<const Policy> policy;
  /// The decoder's positions, unless they have no end.
  std::optional<size_t> context;
  std::optional<size_t> max_new_tokens;
  std::optional<size_t> max_length;
  std::vector<std::string> stops;
  /// The options that an older export left out, with how its model set each.
  std::map<std::string, std::string> asks;
  bool is_speech = false;
  /// The code that each of Whisper's tokens for a language stands for.
  std::map<Token, std::string> languages;
  std::optional<Translation> translation;
};

struct Settings {
  /// Refuses an option by its name. `vocabulary` is the count of a token's scores.
  Settings(const OwnSettings& own, const symtrace_generate_options& options, size_t vocabulary);

  /// How many tokens may follow a prompt.
  struct Length {
    size_t most_new = 0;
    /// Whether the caller or the model asked for that.
    bool is_stated = false;
  };
  Length length_after(size_t prompt_tokens) const;

  /// One search of beams gives all the texts of its prompt, except in Whisper.
  size_t texts_of_a_job() const;

  const OwnSettings& own;
  std::optional<Token> source_language;
  std::optional<Token> target_language;
  std::shared_ptr<const Policy> policy;
  std::optional<size_t> max_new_tokens;
  /// The caller's, which cut the text. Without them the model's own apply, which do not.
  std::optional<std::vector<std::string>> stops;
  uint64_t seed;
  std::optional<size_t> logprobs;
  bool streams;
  bool takes_drafts;
  bool is_masked;
  bool writes_long;
  /// In seconds, or 0 for none.
  double timeout;
  size_t batch_size;
  SpeechOptions speech;
  std::vector<std::string> warnings;
};

/// Whether a symtrace_switch is on, unless it has the default. `name` is for the refusal.
std::optional<bool> switch_of(int32_t value, std::string_view name);

}  // namespace symtrace::tasks
