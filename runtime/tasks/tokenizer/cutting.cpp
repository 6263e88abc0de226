// A window at the end that is kept grows until its tokens are those of the whole text. Its edge
// spoils the tokens next to it: it may halve a word, or the name of an added token.
#include "runtime/tasks/tokenizer/cutting.h"

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks::tokenizing {
namespace {

/// Half as many again as prose has, so that one look is mostly enough.
constexpr size_t kBytesPerToken = 7;
/// No split looks further ahead, except through white space or with an unknown expression.
constexpr size_t kSpareWords = 16;
constexpr size_t kSpareTokens = 64;
/// In bytes, beyond what the kept tokens would take. A word takes some 40 times its length.
constexpr size_t kMostRead = 1 << 20;
/// Origins take 8 bytes for each byte, in each copy of a text.
constexpr size_t kMostTraced = 16 * kMostRead;

/// An edge is moved by so many steps in turn, to see whether it matters. No length of a token
/// divides all of the sums.
constexpr int kShifts[] = {1, 1, 3, 11};

[[noreturn]] void refuse_for(size_t bytes) {
  refuse(
      "the tokens that are kept of a text depend on over {} of its bytes, as in a word of that "
      "length; shorten it",
      bytes);
}

class Window {
 public:
  Window(const Pipeline& pipeline, std::string_view text, size_t wanted,
         const EncodeOptions& options)
      : pipeline_(pipeline),
        text_(text),
        wanted_(wanted),
        is_right_(options.cut_side == Side::Right),
        spare_words_(kSpareWords + pipeline.added().longest()),
        spare_tokens_(kSpareTokens + pipeline.added().longest() + pipeline.model().reach()),
        first_size_(kBytesPerToken * (wanted + spare_words_)),
        trusts_words_(is_right_ && pipeline.reach() <= Reach::Spaces),
        options_{options.splits_special_tokens,
                 options.has_offsets,
                 trusts_words_ ? wanted : wanted + spare_tokens_,
                 options.cut_side,
                 trusts_words_ ? spare_words_ : 0,
                 pipeline.reach() == Reach::Anywhere ? SIZE_MAX : kMostRead + 64 * first_size_,
                 kMostRead / 16 + 16 * first_size_} {}

  /// The tokens that are wanted, or all if there are no more.
  Reading read() const {
    size_t size = pipeline_.reach() == Reach::Anywhere ? text_.size() : first_size_;
    for (;; size *= 2) {
      size = widened(size);
      Reading reading = read(size, options_);
      if (reading.is_clipped) {
        check_clip(size, reading);
      }
      if (size == text_.size() || is_settled(size, reading)) {
        reading.cut(wanted_, options_.side);
        return reading;
      }
    }
  }

 private:
  /// The place in the text of the edge of a window.
  size_t edge_of(size_t size) const { return is_right_ ? size : text_.size() - size; }

  /// The least size from `size` on that halves no character.
  size_t whole(size_t size) const {
    for (int count = 0; count < 3 && size < text_.size() && is_continuation(text_[edge_of(size)]);
         ++count) {
      ++size;
    }
    return std::min(size, text_.size());
  }

  size_t widened(size_t size) const {
    size = whole(size);
    if (pipeline_.reach() >= Reach::Spaces) {
      size = whole(beyond_spaces(size) + spare_words_);
    }
    size = size + size / 4 >= text_.size() ? text_.size() : size;
    if (options_.has_offsets && pipeline_.reach() != Reach::Anywhere &&
        size > kMostTraced + 64 * first_size_) {
      refuse_for(kMostTraced);
    }
    return size;
  }

  /// Control characters and marks count as white space here, since a normaliser may remove them
  /// from it, or reorder them.
  size_t beyond_spaces(size_t size) const {
    while (size < text_.size()) {
      const size_t next = whole(size + 1);
      const std::string_view bytes = text_.substr(edge_of(is_right_ ? size : next), next - size);
      if (first_sequence(bytes).kind != Sequence::Whole ||
          !has(character_at(bytes, 0), kSpace | kBertControl | kMark)) {
        break;
      }
      size = next;
    }
    return size;
  }

  Reading read(size_t size, const ReadOptions& options) const {
    return is_right_ ? pipeline_.read(text_, 0, size, options)
                     : pipeline_.read(text_, edge_of(size), text_.size(), options);
  }

  /// Whether the tokens that are wanted would be the same with more of the text.
  bool is_settled(size_t size, const Reading& reading) const {
    if (trusts_words_ && reading.has_enough) {
      return true;
    }
    if (reading.ids.size() < wanted_ + spare_tokens_) {
      return false;
    }
    // The edge may lie in a word that is kept, or in a run whose length matters to all of it.
    ReadOptions plain = options_;
    plain.has_offsets = false;
    for (const int count : kShifts) {
      for (int step = 0; step < count; ++step) {
        size = whole(size + 1);
      }
      if (!std::ranges::equal(kept(read(size, plain)), kept(reading))) {
        if (size > options_.longest_word) {
          refuse_for(options_.longest_word);
        }
        return false;
      }
    }
    return true;
  }

  /// Refuses the text unless the rest of the word that was clipped makes no difference.
  void check_clip(size_t size, const Reading& reading) const {
    ReadOptions moved = options_;
    moved.has_offsets = false;
    for (const int count : kShifts) {
      moved.clip_size += count;
      if (reading.ids.size() < (is_right_ ? wanted_ : options_.wanted) ||
          !std::ranges::equal(kept(read(size, moved)), kept(reading))) {
        refuse_for(options_.longest_word);
      }
    }
  }

  Tokens kept(const Reading& reading) const {
    const size_t count = std::min(wanted_, reading.ids.size());
    return is_right_ ? Tokens(reading.ids).first(count) : Tokens(reading.ids).last(count);
  }

  const Pipeline& pipeline_;
  std::string_view text_;
  size_t wanted_;
  bool is_right_;
  size_t spare_words_;
  size_t spare_tokens_;
  size_t first_size_;
  /// Whether words after the kept tokens are proof enough.
  bool trusts_words_;
  ReadOptions options_;
};

/// Counts no further than twice the tokens of the shorter one.
bool is_first_longer(const Pipeline& pipeline, std::span<const std::string_view> texts,
                     size_t both_exceed, const EncodeOptions& options) {
  const EncodeOptions counting{.splits_special_tokens = options.splits_special_tokens};
  for (size_t most = 2 * both_exceed;; most *= 2) {
    const size_t first = Window(pipeline, texts[0], most, counting).read().ids.size();
    const size_t second = Window(pipeline, texts[1], most, counting).read().ids.size();
    if (std::min(first, second) < most) {
      return first > second;
    }
  }
}

}  // namespace

bool read_within(const Pipeline& pipeline, std::span<const std::string_view> texts, size_t room,
                 const EncodeOptions& options, std::span<Reading> readings) {
  room = std::min<size_t>(room, UINT32_MAX);
  size_t counts[2] = {};
  for (size_t at = 0; at < texts.size(); ++at) {
    readings[at] = Window(pipeline, texts[at], room + 1, options).read();
    counts[at] = readings[at].ids.size();
  }
  if (counts[0] + counts[1] <= room) {
    return false;
  }
  if (options.spares_second && texts.size() == 2) {
    readings[0].cut(room - std::min(room, counts[1]), options.cut_side);
    readings[1].cut(room, options.cut_side);
    return true;
  }
  // The shorter of a pair keeps up to half of the room, and the longer has the rest.
  const bool must_count = std::min(counts[0], counts[1]) > room && room % 2 == 1;
  const bool first_is_longer =
      must_count ? is_first_longer(pipeline, texts, room, options) : counts[0] > counts[1];
  const size_t least = std::min({counts[0], counts[1], room / 2});
  for (size_t at = 0; at < texts.size(); ++at) {
    readings[at].cut(first_is_longer == (at == 0) ? room - least : least, options.cut_side);
  }
  return true;
}

}  // namespace symtrace::tasks::tokenizing
