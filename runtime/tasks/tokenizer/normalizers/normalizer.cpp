#include "runtime/tasks/tokenizer/normalizers/normalizer.h"

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks::tokenizing {
namespace {

/// NFKC makes up to 11 bytes of one. Replacements of replacements could fill any memory.
constexpr size_t kMostGrowth = 64;

/// Replaces each character by itself, by others or by none.
class CharacterMap final : public Normalizer {
 public:
  /// It appends the replacement.
  using Map = void (*)(std::string& text, char32_t code);

  explicit CharacterMap(Map map) : map_(map) {
    bytes_.fill(kNoByte);
    for (int byte = 0; byte < 0x80; ++byte) {
      std::string mapped;
      map(mapped, byte);
      bytes_[byte] = mapped.size() == 1 ? mapped[0] : kNoByte;
    }
  }

  Piece apply(Piece piece, Buffer& buffer, size_t /*most*/) const override {
    const std::string_view text = piece.text;
    size_t at = 0;
    while (at < text.size() && is_ascii(text[at]) && byte_for(text[at]) == text[at]) {
      ++at;
    }
    if (at == text.size()) {
      return piece;
    }
    Rewriter writer(piece, buffer);
    writer.keep(text.substr(0, at));
    while (at < text.size()) {
      if (byte_for(text[at]) == kNoByte) {
        map_(writer.text(), take(text, at));
      } else if (writer.has_origins()) {
        writer.text() += byte_for(text[at++]);
      } else {
        at = map_bytes(text, at, writer.text());
      }
      writer.replaces(1);
    }
    return writer.result();
  }

 private:
  static constexpr char kNoByte = '\xFF';

  char byte_for(char byte) const { return bytes_[static_cast<uint8_t>(byte)]; }

  /// Maps some of the bytes from `at` on that are one for one, and gives their end.
  size_t map_bytes(std::string_view text, size_t at, std::string& result) const {
    char mapped[256];
    const size_t most = std::min(sizeof mapped, text.size() - at);
    size_t count = 0;
    while (count < most && (mapped[count] = byte_for(text[at + count])) != kNoByte) {
      ++count;
    }
    result.append(mapped, count);
    return at + count;
  }

  Map map_;
  std::array<char, 256> bytes_{};
};

template <Properties kUnwanted>
void append_unless(std::string& text, char32_t code) {
  if (!has(code, kUnwanted)) {
    append(text, code);
  }
}

void append_cleaned(std::string& text, char32_t code) {
  if (!has(code, kBertControl)) {
    append(text, has(code, kSpace) ? ' ' : code);
  }
}

bool is_within(char32_t code, std::initializer_list<std::pair<char32_t, char32_t>> ranges) {
  return std::ranges::any_of(
      ranges, [&](auto range) { return code >= range.first && code <= range.second; });
}

/// BERT takes each Chinese character for a word.
void append_spaced(std::string& text, char32_t code) {
  const bool is_chinese = code >= 0x3400 && is_within(code, {{0x4E00, 0x9FFF},
                                                             {0x3400, 0x4DBF},
                                                             {0xF900, 0xFAFF},
                                                             {0x20000, 0x2A6DF},
                                                             {0x2A700, 0x2B81F},
                                                             {0x2B920, 0x2CEAF},
                                                             {0x2F800, 0x2FA1F}});
  if (is_chinese) {
    text += ' ';
  }
  append(text, code);
  if (is_chinese) {
    text += ' ';
  }
}

void append_for_translation(std::string& text, char32_t code) {
  constexpr std::u32string_view kDropped = U"\x0B\x7F\x8F\x9F";
  constexpr std::u32string_view kBlanks =
      U"\t\n\f\r\u1680\u200B\u200C\u200D\u200E\u200F\u2028\u2029\u2581\uFEFF\uFFFD";
  if (!is_within(code, {{0x01, 0x08}, {0x0E, 0x1F}}) && kDropped.find(code) == kDropped.npos) {
    append(text, kBlanks.find(code) == kBlanks.npos ? code : ' ');
  }
}

class Strip final : public Normalizer {
 public:
  explicit Strip(const Part& part)
      : left_(part["strip_left"].flag()), right_(part["strip_right"].flag()) {}

  Piece apply(Piece piece, Buffer& /*buffer*/, size_t /*most*/) const override {
    piece = piece.slice(left_ ? end_of_spaces(piece.text, 0) : 0, piece.text.size());
    return right_ ? piece.slice(0, start_of_last_spaces(piece.text)) : piece;
  }

  Reach reach() const override { return Reach::Spaces; }

 private:
  bool left_;
  bool right_;
};

class Replace final : public Normalizer {
 public:
  explicit Replace(const Part& part) : pattern_(part), content_(part["content"].short_text()) {}

  Piece apply(Piece piece, Buffer& buffer, size_t most) const override {
    Rewriter writer(piece, buffer);
    size_t done = 0;
    bool has_matched = false;
    pattern_.for_each_match(piece.text, [&](Match match) {
      if (writer.text().size() > most) {
        return;
      }
      writer.keep(piece.slice(done, match.start).text);
      if (writer.has_origins()) {
        writer.replaces(count_characters(piece.slice(match.start, match.end).text));
      }
      writer.put(content_, 0);
      done = match.end;
      has_matched = true;
    });
    if (!has_matched) {
      return piece;
    }
    writer.keep(piece.text.substr(done));
    return writer.result();
  }

  Reach reach() const override { return pattern_.reach(); }

 private:
  Pattern pattern_;
  std::string content_;
};

class Prepend final : public Normalizer {
 public:
  explicit Prepend(const Part& part) : prefix_(part["prepend"].short_text()) {}

  Piece apply(Piece piece, Buffer& buffer, size_t /*most*/) const override {
    return prefixed(prefix_, piece, buffer);
  }

 private:
  std::string prefix_;
};

class ByteLevel final : public Normalizer {
 public:
  Piece apply(Piece piece, Buffer& buffer, size_t /*most*/) const override {
    return spelled(piece, buffer);
  }
};

}  // namespace

Normalizers::Normalizers(const Part& part) {
  for (const Part& step : part.steps("normalizers")) {
    add(step);
  }
}

void Normalizers::add(const Part& part) {
  const std::string& type = part.type();
  if (type == "BertNormalizer") {
    add_bert(part);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    steps_.push_back(normal_form(type.back() == 'C', type[2] == 'K'));
  } else if (type == "Lowercase") {
    steps_.push_back(std::make_unique<CharacterMap>(append_lowercase));
  } else if (type == "StripAccents") {
    steps_.push_back(std::make_unique<CharacterMap>(append_unless<kMark>));
  } else if (type == "Nmt") {
    steps_.push_back(std::make_unique<CharacterMap>(append_for_translation));
  } else if (type == "Precompiled") {
    steps_.push_back(precompiled(part));
  } else if (type == "Strip") {
    steps_.push_back(std::make_unique<Strip>(part));
  } else if (type == "Replace") {
    steps_.push_back(std::make_unique<Replace>(part));
  } else if (type == "Prepend") {
    steps_.push_back(std::make_unique<Prepend>(part));
  } else if (type == "ByteLevel") {
    steps_.push_back(std::make_unique<ByteLevel>());
  } else {
    part.fail_as_unsupported();
  }
}

void Normalizers::add_bert(const Part& part) {
  const bool lowers = part["lowercase"].flag();
  if (part["clean_text"].flag()) {
    steps_.push_back(std::make_unique<CharacterMap>(append_cleaned));
  }
  if (part["handle_chinese_chars"].flag()) {
    steps_.push_back(std::make_unique<CharacterMap>(append_spaced));
  }
  if (part["strip_accents"].flag_or(lowers)) {
    steps_.push_back(normal_form(false, false));
    steps_.push_back(std::make_unique<CharacterMap>(append_unless<kBertAccent>));
  }
  if (lowers) {
    steps_.push_back(std::make_unique<CharacterMap>(append_lowercase));
  }
}

Piece Normalizers::apply(Piece piece, std::array<Buffer, 2>& buffers) const {
  const size_t given = piece.text.size();
  const size_t most = std::min<size_t>(kMostGrowth * given + kLongestToken, UINT32_MAX / 2);
  size_t free = 0;
  for (const auto& step : steps_) {
    if (piece.text.empty()) {
      break;
    }
    piece = step->apply(piece, buffers[free], most);
    free ^= piece.text.data() == buffers[free].text.data();
    if (piece.text.size() > most) {
      refuse("the tokenizer's normalizer makes more than {} bytes of a text of {}", most, given);
    }
  }
  return piece;
}

Reach Normalizers::reach() const {
  Reach reach = Reach::Near;
  for (const auto& step : steps_) {
    reach = std::max(reach, step->reach());
  }
  return reach;
}

}  // namespace symtrace::tasks::tokenizing
