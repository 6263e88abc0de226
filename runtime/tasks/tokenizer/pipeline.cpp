#include "runtime/tasks/tokenizer/pipeline.h"

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks::tokenizing {
namespace {

/// Offsets have 32 bits, and a text may double before it is split.
constexpr size_t kLongestText = 1 << 30;
/// The memory for a longer text is not kept for the next one.
constexpr size_t kLongestRemembered = 1 << 18;

/// A byte-level vocabulary spells a blank as Ġ.
bool is_blank(char32_t code) {
  return code == U'Ġ' || has(code, kSpace);
}

Place place_of(Offsets offsets, std::string_view token) {
  Place place{offsets};
  for (size_t at = 0; at < token.size() && is_blank(take(token, at));) {
    ++place.leading;
  }
  for (size_t at = token.size();
       at > 0 && is_blank(character_at(token, at = previous(token, at)));) {
    ++place.trailing;
  }
  return place;
}

template <class Item>
void cut_list(std::vector<Item>& items, size_t count, Side side) {
  if (items.size() > count) {
    const auto first = items.begin() + (side == Side::Right ? count : 0);
    items.erase(first, first + (items.size() - count));
  }
}

}  // namespace

void Reading::cut(size_t count, Side side) {
  cut_list(ids, count, side);
  cut_list(places, count, side);
}

struct Pipeline::Workspace {
  /// What grows with a text.
  struct Memory {
    std::unique_ptr<WordEncoder> encoder;
    /// One for each pre-tokenizer.
    std::vector<Buffer> splitting;
    std::array<Buffer, 2> normalizing;
    Buffer spelling;
    std::vector<Offsets> origins;
    std::vector<Offsets> spans;
  };

  WordCache cache;
  std::optional<Memory> memory;
};

/// The reading of one text.
class Pipeline::Pass {
 public:
  Pass(const Pipeline& pipeline, Workspace& workspace, const ReadOptions& options)
      : pipeline_(pipeline),
        cache_(workspace.cache),
        memory_(*workspace.memory),
        options_(options) {}

  Reading read(std::string_view text, size_t start) && {
    start_ = text.data();
    first_offset_ = start;
    reading_.ids.reserve(std::min(text.size() / 3, options_.wanted) + 8);
    const bool skips = options_.splits_special_tokens;
    pipeline_.added_.plain().split(with_origins(text), skips, [this](Piece piece, Token id) {
      id != kNoToken ? add_token(piece, id) : normalize(piece);
    });
    return std::move(reading_);
  }

 private:
  /// The words that a step has made, on their way to the next.
  class Level final : public Words {
   public:
    Level(Pass& pass, size_t step) : pass_(pass), step_(step) {}

    void take(Piece word) override { pass_.split(word, step_); }

    bool is_start_of_text(Piece piece) const override {
      return piece.origins != nullptr ? piece.origins[0].start == pass_.first_offset_
                                      : piece.text.data() == pass_.start_;
    }

   private:
    Pass& pass_;
    size_t step_;
  };

  Piece with_origins(std::string_view text) {
    // Once a text is rewritten, only the origins tell where it starts.
    const std::optional<size_t> minds_start = pipeline_.pre_tokenizers_.minds_start;
    if (!options_.has_offsets &&
        !(minds_start && (*minds_start > 0 || !pipeline_.normalizers_.empty()))) {
      return {text};
    }
    memory_.origins.resize(text.size());
    for (uint32_t at = 0; at < text.size();) {
      const uint32_t length = character_length(text[at]);
      const Offsets origin{first_offset_ + at, first_offset_ + at + length};
      for (const uint32_t end = at + length; at < end; ++at) {
        memory_.origins[at] = origin;
      }
    }
    return {text, memory_.origins.data()};
  }

  void normalize(Piece given) {
    if (reading_.has_enough) {
      return;
    }
    const Piece normal = pipeline_.normalizers_.apply(given, memory_.normalizing);
    const bool skips = options_.splits_special_tokens;
    pipeline_.added_.normalized().split(normal, skips, [this](Piece piece, Token id) {
      id != kNoToken ? add_token(piece, id) : split(piece, 0);
    });
  }

  void split(Piece piece, size_t step) {
    const auto& steps = pipeline_.pre_tokenizers_.steps;
    if (step == steps.size()) {
      add_word(piece);
    } else if (!reading_.has_enough) {
      Level next(*this, step + 1);
      steps[step]->split(piece, memory_.splitting[step], next);
    }
  }

  /// Asked once for each word.
  bool wants_more() {
    if (reading_.has_enough || reading_.ids.size() < options_.wanted) {
      return !reading_.has_enough;
    }
    if (options_.side == Side::Right) {
      reading_.has_enough = spare_words_++ >= options_.spare_words;
    } else if (reading_.ids.size() / 2 > options_.wanted) {
      reading_.cut(options_.wanted, Side::Left);
    }
    return !reading_.has_enough;
  }

  void add_token(Piece piece, Token id) {
    if (!wants_more()) {
      return;
    }
    reading_.ids.push_back(id);
    if (options_.has_offsets) {
      reading_.places.push_back(place_of(offsets_of(piece, 0, piece.text.size()), piece.text));
    }
  }

  void add_word(Piece word) {
    if (!wants_more()) {
      return;
    }
    if (word.text.size() > options_.longest_word && pipeline_.model_->is_costly()) {
      word = clipped(word);
    }
    if (!options_.has_offsets) {
      return cache_.encode(word.text, WordCache::Kind::Word, reading_.ids,
                           [&] { encode({word.text}, nullptr); });
    }
    memory_.spans.clear();
    const size_t first = reading_.ids.size();
    word = encode(word, &memory_.spans);
    for (size_t at = 0; at < memory_.spans.size(); ++at) {
      const Offsets span = memory_.spans[at];
      const auto token = pipeline_.model_->vocabulary().text_of(reading_.ids[first + at]);
      reading_.places.push_back(place_of(offsets_of(word, span.start, span.end), token));
    }
  }

  Piece clipped(Piece word) {
    reading_.is_clipped = true;
    if (options_.side == Side::Right) {
      reading_.has_enough = true;
      return word.slice(0, previous(word.text, options_.clip_size));
    }
    reading_.cut(0, Side::Left);
    const size_t size = word.text.size();
    return word.slice(previous(word.text, size - options_.clip_size), size);
  }

  /// Gives the word as the model saw it.
  Piece encode(Piece word, std::vector<Offsets>* spans) {
    if (pipeline_.pre_tokenizers_.spells_bytes) {
      word = spelled(word, memory_.spelling);
    }
    memory_.encoder->encode(word.text, {reading_.ids, spans});
    return word;
  }

  /// The bytes of a prefix that falls back to bytes push spans beyond the word.
  static Offsets offsets_of(Piece piece, size_t start, size_t end) {
    const size_t last = piece.text.size() - 1;
    return {piece.origins[std::min(start, last)].start, piece.origins[std::min(end - 1, last)].end};
  }

  const Pipeline& pipeline_;
  WordCache& cache_;
  Workspace::Memory& memory_;
  const ReadOptions& options_;
  const char* start_ = nullptr;
  uint32_t first_offset_ = 0;
  size_t spare_words_ = 0;
  Reading reading_;
};

Pipeline::Pipeline(File& file)
    : normalizers_(file.root()["normalizer"]),
      pre_tokenizers_(file.root()["pre_tokenizer"]),
      model_(read_model(file)),
      added_(file.root()["added_tokens"], model_->vocabulary(), model_->size(), normalizers_),
      reach_(std::max(normalizers_.reach(), added_.reach())) {
  for (const auto& step : pre_tokenizers_.steps) {
    reach_ = std::max(reach_, step->reach());
  }
}

Pipeline::~Pipeline() {
  for (const auto& slot : idle_) {
    delete slot.load();
  }
}

Reading Pipeline::read(std::string_view text, size_t start, size_t end,
                       const ReadOptions& options) const {
  const std::string_view part = text.substr(start, end - start);
  if (const size_t size = options.has_offsets ? end : part.size(); size > kLongestText) {
    refuse("a text has {} bytes, expected at most {}", text.size(), kLongestText);
  }
  if (const size_t valid = valid_length(part); valid < part.size()) {
    refuse("a text is not UTF-8 at byte {}", start + valid);
  }
  std::unique_ptr<Workspace> workspace = borrow();
  if (!workspace->memory) {
    workspace->memory = {model_->new_encoder(workspace->cache),
                         std::vector<Buffer>(pre_tokenizers_.steps.size())};
  }
  Reading reading = Pass(*this, *workspace, options).read(part, start);
  if (part.size() > kLongestRemembered) {
    workspace->memory.reset();
  }
  give_back(std::move(workspace));
  return reading;
}

std::optional<std::string_view> Pipeline::text_of(Token id) const {
  const Vocabulary& owner =
      added_.vocabulary().has(id) ? added_.vocabulary() : model_->vocabulary();
  return owner.has(id) ? std::optional(owner.text_of(id)) : std::nullopt;
}

std::unique_ptr<Pipeline::Workspace> Pipeline::borrow() const {
  for (auto& slot : idle_) {
    if (Workspace* const found = slot.load() != nullptr ? slot.exchange(nullptr) : nullptr) {
      return std::unique_ptr<Workspace>(found);
    }
  }
  return std::make_unique<Workspace>();
}

void Pipeline::give_back(std::unique_ptr<Workspace> workspace) const {
  for (auto& slot : idle_) {
    if (Workspace* none = nullptr; slot.compare_exchange_strong(none, workspace.get())) {
      std::ignore = workspace.release();
      return;
    }
  }
}

}  // namespace symtrace::tasks::tokenizing
