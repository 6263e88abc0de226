// Unicode's normal forms. utf8proc_map would lose the origins, sort marks in quadratic time, and
// change characters that are newer than the package's tables; so it is asked of single characters.
#include <algorithm>

#include "runtime/tasks/tokenizer/normalizers/normalizer.h"
#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks::tokenizing {
namespace {

struct Unit {
  utf8proc_int32_t code;
  uint16_t combining_class;
  /// How many characters of the source it stands for.
  uint16_t replaced;
};

bool is_hangul_vowel_or_final(char32_t code) {
  return (code >= 0x1161 && code <= 0x1175) || (code >= 0x11A8 && code <= 0x11C2);
}

bool is_hangul_syllable(char32_t code) {
  return code >= 0xAC00 && code <= 0xD7A3;
}

/// Whether it could be the second of a pair that composes.
bool may_join(char32_t code) {
  return is_in(properties_of(code), kMarks) || is_hangul_vowel_or_final(code);
}

/// 0 if they make none.
utf8proc_int32_t composite(utf8proc_int32_t first, utf8proc_int32_t second) {
  utf8proc_int32_t pair[] = {first, second};
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  const bool is_one = may_join(second) && utf8proc_normalize_utf32(pair, 2, kOptions) == 1;
  return is_one && has(pair[0], kNormalizes) ? pair[0] : 0;
}

void order_marks(std::vector<Unit>& units) {
  const auto is_starter = [](const Unit& unit) { return unit.combining_class == 0; };
  for (auto first = units.begin(); first != units.end();) {
    first = std::find_if_not(first, units.end(), is_starter);
    const auto last = std::find_if(first, units.end(), is_starter);
    if (last - first > 1) {
      std::ranges::stable_sort(first, last, {}, &Unit::combining_class);
    }
    first = last;
  }
}

void compose(std::vector<Unit>& units) {
  Unit* starter = nullptr;
  size_t count = 0;
  for (const Unit unit : units) {
    const bool is_in_reach =
        starter != nullptr &&
        (starter == &units[count - 1] || units[count - 1].combining_class < unit.combining_class);
    if (const auto code = is_in_reach ? composite(starter->code, unit.code) : 0; code != 0) {
      starter->code = code;
      starter->replaced += unit.replaced;
      continue;
    }
    units[count] = unit;
    starter = unit.combining_class == 0 ? &units[count] : starter;
    ++count;
  }
  units.resize(count);
}

class NormalForm final : public Normalizer {
 public:
  NormalForm(bool composes, bool is_compatible)
      : composes_(composes),
        options_(static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE |
                                                (is_compatible ? UTF8PROC_COMPAT : 0))) {}

  Piece apply(Piece piece, Buffer& buffer, size_t /*most*/) const override {
    const std::string_view text = piece.text;
    size_t start = end_of_plain(text, 0);
    if (start == text.size()) {
      return piece;
    }
    Rewriter writer(piece, buffer);
    std::vector<Unit> units;
    size_t done = 0;
    while (start < text.size()) {
      size_t end = start;
      units.clear();
      if (composes_ && start > done) {  // it may join the character before it
        start = end = previous(text, start);
        decompose(take(text, end), units);
      }
      while (end < text.size() && !is_plain(character_at(text, end))) {
        decompose(take(text, end), units);
      }
      writer.keep(text.substr(done, start - done));
      write(units, writer);
      done = end;
      start = end_of_plain(text, end);
    }
    writer.keep(text.substr(done));
    return writer.result();
  }

  /// The last of a run of marks may be sorted to its front.
  Reach reach() const override { return Reach::Spaces; }

 private:
  /// Whether it stays as it is, and leaves alone all that is before it.
  bool is_plain(char32_t code) const {
    if (has(code, kNormalizes)) {
      return composes_ && is_hangul_syllable(code);
    }
    return !composes_ || !may_join(code);
  }

  size_t end_of_plain(std::string_view text, size_t at) const {
    while (at < text.size()) {
      if (is_ascii(text[at])) {
        at = ascii_end(text, at);
      } else if (size_t next = at; is_plain(take(text, next))) {
        at = next;
      } else {
        break;
      }
    }
    return at;
  }

  void decompose(char32_t code, std::vector<Unit>& units) const {
    if (!has(code, kNormalizes)) {
      units.push_back({static_cast<utf8proc_int32_t>(code), 0, 1});
      return;
    }
    utf8proc_int32_t parts[18];  // those of U+FDFA
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts,
                                               std::size(parts), options_, nullptr);
    for (utf8proc_ssize_t at = 0; at < std::min(count, std::ssize(parts)); ++at) {
      const uint16_t combining_class = utf8proc_get_property(parts[at])->combining_class;
      units.push_back({parts[at], combining_class, at == 0});
    }
  }

  void write(std::vector<Unit>& units, Rewriter& writer) const {
    order_marks(units);
    if (composes_) {
      compose(units);
    }
    for (const Unit& unit : units) {
      append(writer.text(), unit.code);
      writer.replaces(unit.replaced);
    }
  }

  bool composes_;
  utf8proc_option_t options_;
};

}  // namespace

std::unique_ptr<Normalizer> normal_form(bool composes, bool is_compatible) {
  return std::make_unique<NormalForm>(composes, is_compatible);
}

}  // namespace symtrace::tasks::tokenizing
