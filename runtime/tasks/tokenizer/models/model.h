// Turns a word into tokens.
#pragma once

#include <memory>

#include "runtime/tasks/tokenizer/file.h"
#include "runtime/tasks/tokenizer/models/word_cache.h"
#include "runtime/tasks/tokenizer/tokenizer.h"

namespace symtrace::tasks::tokenizing {

/// What a model's tokens are appended to.
struct WordTokens {
  std::vector<Token>& ids;
  /// The bytes of the word that each stands for. Null if nobody asks.
  std::vector<Offsets>* spans = nullptr;

  void add(Token id, size_t start, size_t end) const {
    ids.push_back(id);
    if (spans != nullptr) {
      spans->push_back({static_cast<uint32_t>(start), static_cast<uint32_t>(end)});
    }
  }
};

/// One thread's means of encoding words, so that no word allocates.
class WordEncoder {
 public:
  virtual ~WordEncoder() = default;
  /// The word is not empty.
  virtual void encode(std::string_view word, const WordTokens& tokens) = 0;
};

class WordModel {
 public:
  virtual ~WordModel() = default;
  /// The model and the cache must outlive it.
  virtual std::unique_ptr<WordEncoder> new_encoder(WordCache& cache) const = 0;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// As the package counts it.
  virtual size_t size() const { return vocabulary_.distinct_texts(); }
  /// Whether a word takes memory in proportion to its length.
  virtual bool is_costly() const { return true; }
  /// The most tokens that the start of a word has, if the rest of it can change them all.
  virtual size_t reach() const { return vocabulary_.longest(); }

 protected:
  explicit WordModel(File& file) : vocabulary_(std::move(file.tokens), std::move(file.ids)) {}

  /// `id`, if it is one. Only a text that needs the unknown token fails for the lack of it.
  static Token checked_unknown(Token id);

 private:
  Vocabulary vocabulary_;
};

/// Each takes the vocabulary out of the file.
std::unique_ptr<WordModel> read_model(File& file);
std::unique_ptr<WordModel> read_byte_pairs(File& file);
std::unique_ptr<WordModel> read_unigram(File& file);

}  // namespace symtrace::tasks::tokenizing
