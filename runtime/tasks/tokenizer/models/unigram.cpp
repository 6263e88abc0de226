// Spells a word with the tokens whose scores have the greatest sum.
#include "runtime/tasks/tokenizer/models/model.h"

namespace symtrace::tasks::tokenizing {
namespace {

/// By how much an unknown character scores less than any token, as in SentencePiece.
constexpr double kUnknownPenalty = 10;

class Unigram final : public WordModel {
 public:
  /// `symtrace export` writes "exact", since transformers gives the package no file to read.
  Unigram(File& file, const Part& part)
      : WordModel(file),
        scores_(std::move(part["exact"].flag_or(false) ? file.scores : file.rounded_scores)),
        trie_(vocabulary().trie()) {
    if (scores_.empty()) {
      part["vocab"].fail("has no list of tokens and scores");
    }
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    if (part.has("unk_id") && !vocabulary().has(unknown_ = part["unk_id"].id())) {
      part["unk_id"].fail(fmt::format("is {}, but there are {} tokens", unknown_, scores_.size()));
    }
    bytes_.fill(kNoToken);
    if (part["byte_fallback"].flag_or(false)) {
      bytes_ = vocabulary().byte_tokens();
    }
  }

  std::unique_ptr<WordEncoder> new_encoder(WordCache& /*cache*/) const override {
    return std::make_unique<Encoder>(*this);
  }

  size_t size() const override { return scores_.size(); }

 private:
  /// The best spelling of the word up to a byte.
  struct Path {
    double score = 0;
    /// Its last token.
    Token id = kNoToken;
    uint32_t start = 0;
  };

  class Encoder final : public WordEncoder {
   public:
    explicit Encoder(const Unigram& model) : model_(model) {}

    void encode(std::string_view word, const WordTokens& tokens) override {
      model_.find_paths(word, paths_);
      ends_.clear();
      bool is_before_unknown = false;
      for (uint32_t end = word.size(); end > 0; end = paths_[end].start) {
        const bool is_unknown = paths_[end].id == model_.unknown_;
        if (!is_unknown || !is_before_unknown) {  // a run of them is one
          ends_.push_back(end);
        }
        is_before_unknown = is_unknown;
      }
      size_t start = 0;
      for (auto end = ends_.rbegin(); end != ends_.rend(); start = *end++) {
        if (const Token id = paths_[*end].id; id != model_.unknown_) {
          tokens.add(id, start, *end);
        } else {
          model_.add_unknown(word, start, *end, tokens);
        }
      }
    }

   private:
    const Unigram& model_;
    std::vector<Path> paths_;
    /// Of the tokens, from the last.
    std::vector<uint32_t> ends_;
  };

  void find_paths(std::string_view word, std::vector<Path>& paths) const {
    paths.assign(word.size() + 1, {});
    for (uint32_t at = 0; at < word.size(); at += character_length(word[at])) {
      const double so_far = paths[at].score;
      const auto is_better = [&](size_t length, double score) {
        return paths[at + length].id == kNoToken || score > paths[at + length].score;
      };
      const size_t character = character_length(word[at]);
      bool is_known = false;
      trie_.for_each_prefix(word.substr(at), [&](size_t length, Token id) {
        if (const double score = scores_[id] + so_far; is_better(length, score)) {
          paths[at + length] = {score, id, at};
        }
        is_known |= length == character;
      });
      if (!is_known && is_better(character, unknown_score_ + so_far)) {
        paths[at + character] = {unknown_score_ + so_far, checked_unknown(unknown_), at};
      }
    }
  }

  void add_unknown(std::string_view word, size_t start, size_t end,
                   const WordTokens& tokens) const {
    const std::string_view text = word.substr(start, end - start);
    const auto has_token = [&](uint8_t byte) { return bytes_[byte] != kNoToken; };
    const Token whole = vocabulary().find(text);
    if (whole != kNoToken || !std::ranges::all_of(text, has_token)) {
      return tokens.add(whole != kNoToken ? whole : unknown_, start, end);
    }
    for (const uint8_t byte : text) {
      tokens.add(bytes_[byte], start, end);
    }
  }

  std::vector<double> scores_;
  Trie trie_;
  Token unknown_ = kNoToken;
  double unknown_score_ = 0;
  std::array<Token, 256> bytes_{};
};

}  // namespace

std::unique_ptr<WordModel> read_unigram(File& file) {
  return std::make_unique<Unigram>(file, file.root()["model"]);
}

}  // namespace symtrace::tasks::tokenizing
