// The tokens that are found in a text before the model sees it.
#pragma once

#include <functional>

#include "runtime/tasks/tokenizer/normalizers/normalizer.h"

namespace symtrace::tasks::tokenizing {

struct AddedToken {
  Token id = kNoToken;
  bool is_special = false;
  /// It is found only where no letter or digit touches it.
  bool is_single_word = false;
  /// It takes in the white space on that side.
  bool strips_left = false;
  bool strips_right = false;
};

/// Finds the leftmost of some added tokens, and there the longest.
class AddedTokenFinder {
 public:
  /// Of two with the same text, the first holds.
  void add(std::string_view text, const AddedToken& token);

  /// Calls `found` for each token, and with kNoToken for each piece between them.
  void split(Piece piece, bool skips_special, const std::function<void(Piece, Token)>& found) const;

 private:
  size_t next_candidate(std::string_view text, size_t at) const;

  /// Of places in `tokens_`.
  Trie trie_;
  std::vector<AddedToken> tokens_;
  std::string first_bytes_;
  std::array<bool, 256> is_first_byte_{};
};

class AddedTokens {
 public:
  /// `model_size` is the first id for those that the model lacks.
  AddedTokens(const Part& list, const Vocabulary& model, size_t model_size,
              const Normalizers& normalizers);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  bool is_special(Token id) const {
    return static_cast<size_t>(id) < is_special_.size() && is_special_[id];
  }

  /// For the text as it was given, and for the rest of it once that is normalised.
  const AddedTokenFinder& plain() const { return plain_; }
  const AddedTokenFinder& normalized() const { return normalized_; }

  /// In bytes.
  size_t longest() const { return longest_; }
  Reach reach() const { return reach_; }

 private:
  Vocabulary vocabulary_;
  std::vector<bool> is_special_;
  AddedTokenFinder plain_;
  AddedTokenFinder normalized_;
  size_t longest_ = 0;
  Reach reach_ = Reach::Near;
};

}  // namespace symtrace::tasks::tokenizing
