// Turns one text into tokens: added tokens, normaliser, pre-tokenizer and model.
#pragma once

#include <atomic>

#include "runtime/tasks/tokenizer/added_tokens.h"
#include "runtime/tasks/tokenizer/models/model.h"
#include "runtime/tasks/tokenizer/pre_tokenizers.h"

namespace symtrace::tasks::tokenizing {

struct Place {
  Offsets offsets;
  /// How many characters of white space the token starts and ends with.
  uint32_t leading = 0;
  uint32_t trailing = 0;
};

/// The tokens of one text, or of one end of it.
struct Reading {
  std::vector<Token> ids;
  /// Empty unless offsets were asked for.
  std::vector<Place> places;
  /// Whether it stopped for having the tokens and the spare words that were asked for.
  bool has_enough = false;
  /// Whether it stops, on the side that is cut, within a word that was too long.
  bool is_clipped = false;

  /// Leaves at most `count` tokens, and drops those on `side`.
  void cut(size_t count, Side side);
};

struct ReadOptions {
  bool splits_special_tokens = false;
  bool has_offsets = false;
  /// Tokens beyond so many may be dropped from `side`, but on the right only after `spare_words`.
  size_t wanted = SIZE_MAX;
  Side side = Side::Right;
  size_t spare_words = 0;
  /// In bytes. Of a longer one, a costly model sees only `clip_size`, from the end that is kept.
  size_t longest_word = SIZE_MAX;
  size_t clip_size = 0;
};

class Pipeline {
 public:
  explicit Pipeline(File& file);
  ~Pipeline();

  /// Reads the bytes from `start` to `end` as if they were all of the text.
  Reading read(std::string_view text, size_t start, size_t end, const ReadOptions& options) const;

  const WordModel& model() const { return *model_; }
  const AddedTokens& added() const { return added_; }
  Reach reach() const { return reach_; }
  std::optional<std::string_view> text_of(Token id) const;

 private:
  struct Workspace;
  class Pass;

  std::unique_ptr<Workspace> borrow() const;
  void give_back(std::unique_ptr<Workspace> workspace) const;

  Normalizers normalizers_;
  PreTokenizers pre_tokenizers_;
  std::unique_ptr<WordModel> model_;
  AddedTokens added_;
  Reach reach_;
  /// Those that no thread is using. There is no lock, which a fork could leave held.
  mutable std::array<std::atomic<Workspace*>, 64> idle_{};
};

}  // namespace symtrace::tasks::tokenizing
