#include "runtime/tasks/tokenizer/pre_tokenizers.h"

#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks::tokenizing {
namespace {

/// Each step that adds to every word can double a text.
constexpr int kMostRewrites = 4;

/// What becomes of the delimiters.
enum class Behavior : uint8_t { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

Behavior behavior_of(const Part& part) {
  constexpr std::string_view kNames[] = {"Removed", "Isolated", "MergedWithPrevious",
                                         "MergedWithNext", "Contiguous"};
  const auto* const found = std::ranges::find(kNames, part.text());
  if (found == std::end(kNames)) {
    part.fail_as_unsupported();
  }
  return static_cast<Behavior>(found - kNames);
}

/// Makes words of a piece, given the matches in it from left to right.
class Splitter {
 public:
  Splitter(Piece piece, Words& words, Behavior behavior, bool inverts = false)
      : piece_(piece), words_(words), behavior_(behavior), inverts_(inverts) {}

  void add(Match match) {
    if (match.start > end_) {
      extend(match.start, inverts_);
    }
    extend(match.end, !inverts_);
  }

  void finish() {
    if (end_ < piece_.text.size()) {
      extend(piece_.text.size(), inverts_);
    }
    flush();
  }

 private:
  void extend(size_t end, bool is_delimiter) {
    const bool joins = behavior_ == Behavior::Contiguous           ? is_delimiter == was_delimiter_
                       : behavior_ == Behavior::MergedWithPrevious ? is_delimiter && !was_delimiter_
                       : behavior_ == Behavior::MergedWithNext     ? !is_delimiter && was_delimiter_
                                                                   : false;
    if (!joins) {
      flush();
    }
    end_ = end;
    was_delimiter_ = is_delimiter;
  }

  void flush() {
    if (start_ < end_ && !(was_delimiter_ && behavior_ == Behavior::Removed)) {
      words_.take(piece_.slice(start_, end_));
    }
    start_ = end_;
  }

  Piece piece_;
  Words& words_;
  Behavior behavior_;
  bool inverts_;
  size_t start_ = 0;
  size_t end_ = 0;
  bool was_delimiter_ = false;
};

class Split final : public PreTokenizer {
 public:
  Split(Pattern pattern, Behavior behavior, bool inverts)
      : pattern_(std::move(pattern)), behavior_(behavior), inverts_(inverts) {}

  void split(Piece piece, Buffer& /*buffer*/, Words& words) const override {
    Splitter splitter(piece, words, behavior_, inverts_);
    pattern_.for_each_match(piece.text, [&](Match match) { splitter.add(match); });
    splitter.finish();
  }

  Reach reach() const override { return pattern_.reach(); }

 private:
  Pattern pattern_;
  Behavior behavior_;
  bool inverts_;
};

/// Each character that passes the test is a delimiter.
template <class Test>
class CharacterSplit final : public PreTokenizer {
 public:
  CharacterSplit(Test test, Behavior behavior) : test_(test), behavior_(behavior) {}

  void split(Piece piece, Buffer& /*buffer*/, Words& words) const override {
    Splitter splitter(piece, words, behavior_);
    for (size_t at = 0; at < piece.text.size();) {
      if (const size_t start = at; test_(take(piece.text, at))) {
        splitter.add({start, at});
      }
    }
    splitter.finish();
  }

 private:
  Test test_;
  Behavior behavior_;
};

std::unique_ptr<PreTokenizer> split_at(Properties properties, Behavior behavior) {
  const auto test = [properties](char32_t code) { return has(code, properties); };
  return std::make_unique<CharacterSplit<decltype(test)>>(test, behavior);
}

std::unique_ptr<PreTokenizer> split_at(std::string_view character, Behavior behavior) {
  const auto test = [wanted = character_at(character, 0)](char32_t code) { return code == wanted; };
  return std::make_unique<CharacterSplit<decltype(test)>>(test, behavior);
}

/// A word is a run of characters that are alike in `kKind` and are no white space. One with the
/// property `kAlone` is a word by itself.
template <Properties kKind, Properties kAlone = 0>
class Runs final : public PreTokenizer {
 public:
  void split(Piece piece, Buffer& /*buffer*/, Words& words) const override {
    for (size_t at = 0; at < piece.text.size();) {
      const size_t start = at;
      const Properties kind = properties_of(take(piece.text, at)) & kMask;
      if ((kind & kSpace) != 0) {
        continue;
      }
      if ((kind & kAlone) == 0) {
        at = end_of_run(piece.text, at, [&](Properties each) { return (each & kMask) == kind; });
      }
      words.take(piece.slice(start, at));
    }
  }

 private:
  static constexpr Properties kMask = kKind | kAlone | kSpace;
};

class Scripts final : public PreTokenizer {
 public:
  /// What comes before the first character of any script is lost, as in the package.
  void split(Piece piece, Buffer& /*buffer*/, Words& words) const override {
    size_t start = 0;
    int current = 0;
    for (size_t at = 0; at < piece.text.size();) {
      const size_t here = at;
      if (const int script = script_of(take(piece.text, at)); script != 0 && script != current) {
        if (current != 0) {
          words.take(piece.slice(start, here));
        }
        start = here;
        current = script;
      }
    }
    if (current != 0) {
      words.take(piece.slice(start, piece.text.size()));
    }
  }

  Reach reach() const override { return Reach::Spaces; }
};

class FixedLength final : public PreTokenizer {
 public:
  explicit FixedLength(const Part& length) : length_(length.is_null() ? 5 : length.count()) {
    if (length_ == 0) {
      length.fail("is 0, expected at least 1");
    }
  }

  void split(Piece piece, Buffer& /*buffer*/, Words& words) const override {
    for (size_t at = 0; at < piece.text.size();) {
      const size_t start = at;
      for (size_t count = 0; count < length_ && at < piece.text.size(); ++count) {
        at += character_length(piece.text[at]);
      }
      words.take(piece.slice(start, at));
    }
  }

  Reach reach() const override { return Reach::Anywhere; }

 private:
  size_t length_;
};

/// The half of a Metaspace that marks the blanks.
class MarkBlanks final : public PreTokenizer {
 public:
  explicit MarkBlanks(const Part& part)
      : mark_(part["replacement"].character()), prepending_(prepending_of(part)) {}

  void split(Piece piece, Buffer& buffer, Words& words) const override {
    const std::string_view text = piece.text;
    Rewriter writer(piece, buffer);
    const bool is_wanted = prepending_ == Prepending::Always ||
                           (prepending_ == Prepending::First && words.is_start_of_text(piece));
    if (is_wanted && text[0] != ' ' && !text.starts_with(mark_)) {
      writer.text() += mark_;
      writer.leads();
    }
    size_t done = 0;
    for (size_t at = 0; (at = text.find(' ', done)) != std::string_view::npos; done = at + 1) {
      writer.keep(text.substr(done, at - done));
      writer.put(mark_, 1);
    }
    writer.keep(text.substr(done));
    words.take(writer.result());
  }

 private:
  std::string mark_;
  Prepending prepending_;
};

class LeadingBlank final : public PreTokenizer {
 public:
  void split(Piece piece, Buffer& buffer, Words& words) const override {
    words.take(piece.text[0] == ' ' ? piece : prefixed(" ", piece, buffer));
  }
};

class SpellBytes final : public PreTokenizer {
 public:
  void split(Piece piece, Buffer& buffer, Words& words) const override {
    words.take(spelled(piece, buffer));
  }
};

/// Those that only split.
std::unique_ptr<PreTokenizer> plain_step(const Part& part) {
  const std::string& type = part.type();
  if (type == "BertPreTokenizer") {
    return std::make_unique<Runs<0, kPunctuation>>();
  }
  if (type == "Whitespace") {
    return std::make_unique<Runs<kWord>>();
  }
  if (type == "WhitespaceSplit") {
    return std::make_unique<Runs<0>>();
  }
  if (type == "Split") {
    return std::make_unique<Split>(Pattern(part), behavior_of(part["behavior"]),
                                   part["invert"].flag());
  }
  if (type == "Punctuation") {
    return split_at(kPunctuation,
                    part.has("behavior") ? behavior_of(part["behavior"]) : Behavior::Isolated);
  }
  if (type == "Digits") {
    return split_at(kNumeric,
                    part["individual_digits"].flag() ? Behavior::Isolated : Behavior::Contiguous);
  }
  if (type == "CharDelimiterSplit") {
    return split_at(part["delimiter"].character(), Behavior::Removed);
  }
  if (type == "UnicodeScripts") {
    return std::make_unique<Scripts>();
  }
  if (type == "FixedLength") {
    return std::make_unique<FixedLength>(part["length"]);
  }
  part.fail_as_unsupported();
}

}  // namespace

Prepending prepending_of(const Part& part) {
  const std::string scheme =
      part["prepend_scheme"].text_or(part["add_prefix_space"].flag_or(true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    part["prepend_scheme"].fail_as_unsupported();
  }
  return scheme == "always"  ? Prepending::Always
         : scheme == "first" ? Prepending::First
                             : Prepending::Never;
}

PreTokenizers::PreTokenizers(const Part& part) {
  int rewrites = 0;
  for (const Part& step : part.steps("pretokenizers")) {
    if (std::exchange(spells_bytes, false)) {
      steps.push_back(std::make_unique<SpellBytes>());
    }
    if (step.type() == "ByteLevel") {
      if (step["add_prefix_space"].flag()) {
        steps.push_back(std::make_unique<LeadingBlank>());
      }
      if (step["use_regex"].flag_or(true)) {
        const Pattern words(scanner_of(kGpt2Expression));
        steps.push_back(std::make_unique<Split>(words, Behavior::Isolated, false));
      }
      spells_bytes = true;
    } else if (step.type() == "Metaspace") {
      if (prepending_of(step) == Prepending::First) {
        minds_start = steps.size();
      }
      steps.push_back(std::make_unique<MarkBlanks>(step));
      if (step["split"].flag_or(true)) {
        steps.push_back(split_at(step["replacement"].character(), Behavior::MergedWithNext));
      }
    } else {
      steps.push_back(plain_step(step));
      continue;
    }
    if (++rewrites > kMostRewrites) {
      part.fail(fmt::format("has more than {} steps ByteLevel or Metaspace", kMostRewrites));
    }
  }
}

}  // namespace symtrace::tasks::tokenizing
