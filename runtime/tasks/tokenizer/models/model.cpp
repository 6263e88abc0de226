// The choice of a model, and the two that only look words up.
#include "runtime/tasks/tokenizer/models/model.h"

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks::tokenizing {
namespace {

/// For a model that needs no memory.
template <class Model>
class PlainEncoder final : public WordEncoder {
 public:
  explicit PlainEncoder(const Model& model) : model_(model) {}

  void encode(std::string_view word, const WordTokens& tokens) override {
    model_.encode(word, tokens);
  }

 private:
  const Model& model_;
};

class WordLevel final : public WordModel {
 public:
  WordLevel(File& file, const Part& part)
      : WordModel(file), unknown_(vocabulary().find(part["unk_token"].text())) {}

  std::unique_ptr<WordEncoder> new_encoder(WordCache& /*cache*/) const override {
    return std::make_unique<PlainEncoder<WordLevel>>(*this);
  }

  bool is_costly() const override { return false; }

  void encode(std::string_view word, const WordTokens& tokens) const {
    const Token id = vocabulary().find(word);
    tokens.add(id != kNoToken ? id : checked_unknown(unknown_), 0, word.size());
  }

 private:
  Token unknown_;
};

/// Takes the longest token that fits, from left to right.
class WordPiece final : public WordModel {
 public:
  WordPiece(File& file, const Part& part)
      : WordModel(file),
        unknown_(vocabulary().find(part["unk_token"].text())),
        most_characters_(part["max_input_chars_per_word"].count()),
        trie_(vocabulary().trie()),
        continuations_(trie_.node_of(part["continuing_subword_prefix"].text())) {}

  std::unique_ptr<WordEncoder> new_encoder(WordCache& /*cache*/) const override {
    return std::make_unique<PlainEncoder<WordPiece>>(*this);
  }

  bool is_costly() const override { return false; }
  size_t reach() const override { return std::min<size_t>(most_characters_, UINT32_MAX); }

  void encode(std::string_view word, const WordTokens& tokens) const {
    const size_t before = tokens.ids.size();
    if (fits(word) && add_pieces(word, tokens)) {
      return;
    }
    if (tokens.spans != nullptr) {
      tokens.spans->resize(tokens.spans->size() - (tokens.ids.size() - before));
    }
    tokens.ids.resize(before);
    tokens.add(checked_unknown(unknown_), 0, word.size());
  }

 private:
  bool fits(std::string_view word) const {
    return word.size() <= most_characters_ ||
           (word.size() / 4 <= most_characters_ && count_characters(word) <= most_characters_);
  }

  bool add_pieces(std::string_view word, const WordTokens& tokens) const {
    Trie::Node from = Trie::kRoot;
    for (size_t at = 0; at < word.size(); from = continuations_) {
      const auto [length, id] =
          from != Trie::kNowhere ? trie_.longest_prefix(word.substr(at), from) : Trie::Prefix{};
      if (length == 0) {
        return false;
      }
      tokens.add(id, at, at + length);
      at += length;
    }
    return true;
  }

  Token unknown_;
  size_t most_characters_;
  Trie trie_;
  Trie::Node continuations_;
};

/// Older files name none.
std::string type_of(const File& file, const Part& part) {
  return part.has("type")                       ? part.type()
         : part.has("merges")                   ? "BPE"
         : !file.scores.empty()                 ? "Unigram"
         : part.has("max_input_chars_per_word") ? "WordPiece"
                                                : "WordLevel";
}

}  // namespace

Token WordModel::checked_unknown(Token id) {
  if (id == kNoToken) {
    refuse("a text has a word that the tokenizer cannot spell, and it has no unknown token");
  }
  return id;
}

std::unique_ptr<WordModel> read_model(File& file) {
  const Part part = file.root()["model"];
  const std::string type = type_of(file, part);
  if (type == "Unigram") {
    return read_unigram(file);
  }
  if (type != "BPE" && type != "WordPiece" && type != "WordLevel") {
    part.fail_as_unsupported();
  }
  part["vocab"].fields();
  if (type == "BPE") {
    return read_byte_pairs(file);
  }
  if (type == "WordPiece") {
    return std::make_unique<WordPiece>(file, part);
  }
  return std::make_unique<WordLevel>(file, part);
}

}  // namespace symtrace::tasks::tokenizing
