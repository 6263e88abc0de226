// Turns the texts of tokens into one text, a token at a time.
#pragma once

#include "runtime/tasks/tokenizer/pattern.h"

namespace symtrace::tasks::tokenizing {

struct DecoderStep {
  enum Kind : uint8_t {
    /// With no decoder, tokens are joined by blanks.
    Blanks,
    WordPiece,
    Metaspace,
    Suffix,
    Ctc,
    Replace,
    Strip,
    ByteFallback,
    ByteLevel,
    Fuse,
  };

  Kind kind = Blanks;
  /// The prefix, mark, suffix, padding, replacement or stripped character.
  std::string text;
  /// Of CTC's words.
  std::string delimiter;
  std::optional<Pattern> pattern;
  bool cleans_up = false;
  bool drops_first_marks = false;
  /// The most that are stripped from either end.
  size_t from_start = 0;
  size_t from_end = 0;
  /// Whether an earlier step has made one token of all, which then comes in fragments.
  bool is_fused = false;
};

using Decoder = std::vector<DecoderStep>;

Decoder read_decoder(const Part& part);

/// One text's way through a decoder.
class Decoding {
 public:
  /// With `keeps_bytes`, nothing is held back for being part of a character, and none is replaced.
  explicit Decoding(const Decoder& decoder, bool keeps_bytes = false);

  /// Puts it in the middle of a text, after `token`.
  void follow(std::string_view token);
  void add(std::string_view token) { push(0, token); }
  void finish();

  /// What is settled. The caller may take it.
  std::string text;

 private:
  struct State {
    bool has_begun = false;
    std::string held;
    size_t stripped = 0;
  };

  void push(size_t level, std::string_view token);
  /// The steps that change a token by itself.
  void push_whole(size_t level, std::string_view token, bool is_last);
  void push_fragment(size_t level, std::string_view fragment);
  void push_byte_token(size_t level, std::string_view token);
  void release_byte_tokens(size_t level);
  void release_characters(size_t level, bool is_last);

  const Decoder& decoder_;
  bool keeps_bytes_;
  std::vector<State> states_;
};

}  // namespace symtrace::tasks::tokenizing
