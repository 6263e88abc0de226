// SentencePiece's normaliser. The package looks up whole graphemes of under six bytes, or else
// single characters, and replaces all of one by the entry for its shortest known start.
#include <optional>

#include "runtime/tasks/tokenizer/normalizers/normalizer.h"
#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks::tokenizing {
namespace {

constexpr size_t kLongestGrapheme = 5;

std::string from_base64(const Part& part) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string_view text = part.text();
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) {
      part.fail("is not Base64");
    }
    bits = bits << 6 | value;
    if ((count += 6) >= 8) {
      bytes += static_cast<char>(bits >> (count -= 8));
    }
  }
  return bytes;
}

/// Where the grapheme at `at` ends.
size_t grapheme_end(std::string_view text, size_t at) {
  const auto next = [&](size_t& place) {
    const auto code = static_cast<utf8proc_int32_t>(take(text, place));
    const bool is_new_mark =
        is_in(properties_of(code), kMarks) && utf8proc_category(code) == UTF8PROC_CATEGORY_CN;
    return is_new_mark ? 0x300 : code;
  };
  utf8proc_int32_t state = 0;
  utf8proc_int32_t last = next(at);
  for (size_t after = at; after < text.size(); at = after) {
    const utf8proc_int32_t code = next(after);
    if (utf8proc_grapheme_break_stateful(last, code, &state)) {
      break;
    }
    last = code;
  }
  return at;
}

/// The characters of a replacement stand for the old ones in turn. As in the package, those that
/// are left over go to the last character written, even one of an earlier replacement.
class Replacements {
 public:
  Replacements(Piece piece, Buffer& buffer) : piece_(piece), writer_(piece, buffer) {}

  size_t size() { return writer_.text().size(); }

  void add(size_t start, size_t end, std::string_view replacement) {
    keep_up_to(start);
    size_t left = count_characters(piece_.slice(start, end).text);
    for (size_t at = 0; at < replacement.size(); at += character_length(replacement[at])) {
      writer_.replaces(std::exchange(last_replaces_, left > 0));
      writer_.text() += replacement.substr(at, character_length(replacement[at]));
      left -= last_replaces_;
    }
    last_replaces_ += size() > 0 ? left : 0;
    done_ = end;
  }

  Piece finish() {
    if (done_ == 0) {
      return piece_;
    }
    keep_up_to(piece_.text.size());
    writer_.replaces(last_replaces_);
    return writer_.result();
  }

 private:
  void keep_up_to(size_t end) {
    if (end > done_) {
      writer_.replaces(std::exchange(last_replaces_, 0));
      writer_.keep(piece_.slice(done_, end).text);
    }
  }

  Piece piece_;
  Rewriter writer_;
  size_t done_ = 0;
  size_t last_replaces_ = 0;
};

class Precompiled final : public Normalizer {
 public:
  /// The table is the length of a double-array trie, the trie, and the replacements, each of which
  /// ends with a zero.
  explicit Precompiled(const Part& part) {
    const std::string table = from_base64(part);
    uint32_t length = 0;
    std::memcpy(&length, table.data(), std::min(sizeof length, table.size()));
    units_.resize(std::min<size_t>(length, table.size()) / sizeof(uint32_t));
    const size_t trie_end = sizeof length + units_.size() * sizeof(uint32_t);
    if (units_.empty() || trie_end > table.size()) {
      part.fail("ends within its trie");
    }
    std::memcpy(units_.data(), table.data() + sizeof length, trie_end - sizeof length);
    replacements_ = table.substr(trie_end);
    if (valid_length(replacements_) != replacements_.size()) {
      part.fail("has replacements that are not UTF-8");
    }
    for (char byte = ' '; byte < '\x7F'; ++byte) {
      is_plain_[byte] = !find({&byte, 1});
    }
  }

  Piece apply(Piece piece, Buffer& buffer, size_t most) const override {
    const std::string_view text = piece.text;
    Replacements replacements(piece, buffer);
    const auto replace = [&](size_t start, size_t end) {
      const auto replacement = find(text.substr(start, end - start));
      if (replacement && replacements.size() <= most) {
        replacements.add(start, end, *replacement);
      }
      return replacement.has_value();
    };
    for (size_t at = 0; (at = end_of_plain(text, at)) < text.size();) {
      const size_t end = grapheme_end(text, at);
      const bool is_one_character = end - at == character_length(text[at]);
      if (is_one_character || end - at > kLongestGrapheme || !replace(at, end)) {
        for (; at < end; at += character_length(text[at])) {
          replace(at, at + character_length(text[at]));
        }
      }
      at = end;
    }
    return replacements.finish();
  }

 private:
  /// Passes over printable ASCII that has no entry, and that no mark follows.
  size_t end_of_plain(std::string_view text, size_t at) const {
    size_t end = at;
    while (end < text.size() && is_plain_[static_cast<uint8_t>(text[end])]) {
      ++end;
    }
    return end > at && end < text.size() ? end - 1 : end;
  }

  std::optional<std::string_view> find(std::string_view key) const {
    // A unit has its label in the low byte, a bit for whether a key ends there, and an offset.
    const auto offset_of = [](uint32_t unit) { return unit >> 10 << (unit >> 6 & 8); };
    const auto unit_at = [&](size_t place) { return place < units_.size() ? units_[place] : 0; };
    size_t place = offset_of(units_[0]);
    for (const uint8_t byte : key) {
      const uint32_t unit = unit_at(place ^= byte);
      if (byte == 0 || (unit & 0x800000FF) != byte) {
        break;
      }
      place ^= offset_of(unit);
      if ((unit & 0x100) != 0) {
        const size_t start = unit_at(place) & 0x7FFFFFFF;
        if (start > replacements_.size() || is_continuation(replacements_[start])) {
          break;
        }
        return replacements_.c_str() + start;
      }
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
  std::array<bool, 256> is_plain_{};
};

}  // namespace

std::unique_ptr<Normalizer> precompiled(const Part& part) {
  return std::make_unique<Precompiled>(part["precompiled_charsmap"]);
}

}  // namespace symtrace::tasks::tokenizing
