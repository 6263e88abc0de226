// Byte-pair encoding: a word starts as its characters, and neighbours merge in a learnt order.
#include <bitset>

#include "runtime/tasks/tokenizer/models/merges.h"
#include "runtime/tasks/tokenizer/models/model.h"

namespace symtrace::tasks::tokenizing {
namespace {

/// The pairs of characters between which some merge joins its tokens, and by chance a few more.
class Joints {
 public:
  void add(char32_t left, char32_t right) { bits_[bit_of(left, right)] = true; }
  bool may_have(char32_t left, char32_t right) const { return bits_[bit_of(left, right)]; }

 private:
  static constexpr int kBits = 21;

  static size_t bit_of(char32_t left, char32_t right) {
    return (uint64_t{left} << 21 | right) * 0x9E3779B97F4A7C15 >> (64 - kBits);
  }

  std::bitset<1 << kBits> bits_;
};

class BytePairs final : public WordModel {
 public:
  BytePairs(File& file, const Part& part)
      : WordModel(file),
        merges_(file.merges.size() / 2),
        prefix_(part["continuing_subword_prefix"].text_or("")),
        suffix_(part["end_of_word_suffix"].text_or("")),
        fuses_unknown_(part["fuse_unk"].flag_or(false)),
        prefers_whole_(part["ignore_merges"].flag_or(false)),
        has_stretches_(prefix_.empty() && suffix_.empty() && !vocabulary().shares_ids()) {
    if (part.has("dropout") && part["dropout"].number() != 0) {
      part["dropout"].fail("makes its tokens random, which is not supported; set it to null");
    }
    if (part.has("unk_token")) {
      unknown_ = vocabulary().find(part["unk_token"].text());
    }
    bytes_.fill(kNoToken);
    if (part["byte_fallback"].flag_or(false)) {
      bytes_ = vocabulary().byte_tokens();
    }
    index_characters();
    read_merges(file.merges, part["merges"]);
  }

  std::unique_ptr<WordEncoder> new_encoder(WordCache& cache) const override {
    return std::make_unique<Encoder>(*this, cache);
  }

 private:
  class Encoder final : public WordEncoder {
   public:
    Encoder(const BytePairs& model, WordCache& cache) : model_(model), cache_(cache) {}

    void encode(std::string_view word, const WordTokens& tokens) override {
      const Token whole = model_.prefers_whole_ ? model_.vocabulary().find(word) : kNoToken;
      if (whole != kNoToken) {
        return tokens.add(whole, 0, word.size());
      }
      if (!model_.has_stretches_ || word.size() <= WordCache::kLongest) {
        return merge(word, 0, tokens);
      }
      // Llama 2 and Gemma take a whole text for one word.
      size_t lost = 0;
      for (size_t start = 0; start < word.size();) {
        const std::string_view stretch = model_.first_stretch(word.substr(start));
        if (tokens.spans != nullptr) {
          merge(stretch, start - lost, tokens);
          lost = start + stretch.size() - end_;
        } else {
          cache_.encode(stretch, WordCache::Kind::Stretch, tokens.ids,
                        [&] { merge(stretch, 0, tokens); });
        }
        start += stretch.size();
      }
    }

   private:
    /// As in the package, the spans leave no gap for a character that has no token.
    void merge(std::string_view text, size_t start, const WordTokens& tokens) {
      spell(text);
      merger_.apply(model_.merges_, symbols_);
      end_ = start;
      for (const Symbol& symbol : symbols_) {
        tokens.add(symbol.id, end_, end_ + symbol.length);
        end_ += symbol.length;
      }
    }

    void spell(std::string_view text) {
      symbols_.clear();
      uint32_t unknown_length = 0;  // the package adds it only before the next known character
      const auto add_unknown = [&] {
        if (unknown_length > 0) {
          symbols_.push_back({checked_unknown(*model_.unknown_), std::exchange(unknown_length, 0)});
        }
      };
      for (size_t at = 0; at < text.size();) {
        const uint32_t length = character_length(text[at]);
        const std::string_view name = name_of(text, at, length);
        at += length;
        if (const Token id = model_.find_symbol(name); id != kNoToken) {
          add_unknown();
          symbols_.push_back({id, length});
        } else if (!add_bytes(name) && model_.unknown_) {
          if (!model_.fuses_unknown_) {
            add_unknown();
          }
          unknown_length += length;
        }
      }
      add_unknown();
    }

    /// The character at `at`, with the affixes that it has there.
    std::string_view name_of(std::string_view text, size_t at, size_t length) {
      const bool has_prefix = at > 0 && !model_.prefix_.empty();
      const bool has_suffix = at + length == text.size() && !model_.suffix_.empty();
      if (!has_prefix && !has_suffix) {
        return {text.data() + at, length};
      }
      name_.assign(has_prefix ? model_.prefix_ : std::string_view());
      name_ += text.substr(at, length);
      return name_ += has_suffix ? model_.suffix_ : std::string_view();
    }

    bool add_bytes(std::string_view name) {
      if (std::ranges::any_of(name,
                              [&](uint8_t byte) { return model_.bytes_[byte] == kNoToken; })) {
        return false;
      }
      for (const uint8_t byte : name) {
        symbols_.push_back({model_.bytes_[byte], 1});
      }
      return true;
    }

    const BytePairs& model_;
    WordCache& cache_;
    Merger merger_;
    std::vector<Symbol> symbols_;
    std::string name_;
    /// Of the last span.
    size_t end_ = 0;
  };

  void index_characters() {
    for (Token id = 0; static_cast<size_t>(id) < vocabulary().end(); ++id) {
      const std::string_view text = vocabulary().text_of(id);
      if (!text.empty() && text.size() < 4 && text.size() == character_length(text[0])) {
        const char32_t code = character_at(text, 0);
        characters_.resize(std::max<size_t>(characters_.size(), code + 1), kNoToken);
        characters_[code] = vocabulary().find(text);
      }
    }
  }

  void read_merges(const Texts& texts, const Part& part) {
    part.items();
    const auto id_of = [&](std::string_view text) {
      const Token id = vocabulary().find(text);
      if (id == kNoToken) {
        part.fail(fmt::format("needs the token '{}', which the vocabulary lacks", text));
      }
      return id;
    };
    std::string merged;
    for (size_t at = 0; at < texts.size(); at += 2) {
      const std::string_view left = texts[at];
      const std::string_view right = texts[at + 1];
      if (right.size() < prefix_.size() ||
          (right.size() > prefix_.size() && is_continuation(right[prefix_.size()]))) {
        part.fail(fmt::format("has the token '{}' second, which lacks the prefix", right));
      }
      merged.assign(left).append(right.substr(prefix_.size()));
      merges_.add(id_of(left), id_of(right), id_of(merged));
      if (!left.empty() && !right.empty()) {
        joints_.add(character_at(left, previous(left, left.size())), character_at(right, 0));
      }
    }
  }

  Token find_symbol(std::string_view name) const {
    size_t end = 0;
    const char32_t code = take(name, end);
    const bool is_indexed =
        end == name.size() && code < characters_.size() && characters_[code] != kNoToken;
    return is_indexed ? characters_[code] : vocabulary().find(name);
  }

  /// Up to the first place between two known characters that no token can span.
  std::string_view first_stretch(std::string_view text) const {
    const auto is_known = [&](char32_t code) {
      return code < characters_.size() && characters_[code] != kNoToken;
    };
    size_t at = 0;
    char32_t last = take(text, at);
    for (size_t next = at; next < text.size(); at = next) {
      const char32_t code = take(text, next);
      if (!joints_.may_have(last, code) && is_known(last) && is_known(code)) {
        break;
      }
      last = code;
    }
    return text.substr(0, at);
  }

  Merges merges_;
  Joints joints_;
  std::string prefix_;
  std::string suffix_;
  bool fuses_unknown_;
  bool prefers_whole_;
  /// Whether a word may be merged in parts.
  bool has_stretches_;
  /// Without one, unknown characters are dropped.
  std::optional<Token> unknown_;
  std::array<Token, 256> bytes_{};
  /// The tokens of single characters of the basic plane.
  std::vector<Token> characters_;
};

}  // namespace

std::unique_ptr<WordModel> read_byte_pairs(File& file) {
  return std::make_unique<BytePairs>(file, file.root()["model"]);
}

}  // namespace symtrace::tasks::tokenizing
