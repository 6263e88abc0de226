#include "runtime/tasks/tokenizer/decoder.h"

#include <charconv>

#include "runtime/tasks/tokenizer/pre_tokenizers.h"

namespace symtrace::tasks::tokenizing {
namespace {

using Step = DecoderStep;

/// Replacements of replacements could fill any memory.
constexpr size_t kMostGrowth = 1 << 10;

Step read_step(const Part& part) {
  const std::string& type = part.type();
  if (type == "WordPiece") {
    return {.kind = Step::WordPiece,
            .text = part["prefix"].text(),
            .cleans_up = part["cleanup"].flag()};
  }
  if (type == "Metaspace") {
    return {.kind = Step::Metaspace,
            .text = part["replacement"].character(),
            .drops_first_marks = prepending_of(part) != Prepending::Never};
  }
  if (type == "BPEDecoder") {
    return {.kind = Step::Suffix, .text = part["suffix"].short_text()};
  }
  if (type == "CTC") {
    return {.kind = Step::Ctc,
            .text = part["pad_token"].short_text(),
            .delimiter = part["word_delimiter_token"].short_text(),
            .cleans_up = part["cleanup"].flag()};
  }
  if (type == "Replace") {
    return {.kind = Step::Replace, .text = part["content"].text(), .pattern = Pattern(part)};
  }
  if (type == "Strip") {
    return {.kind = Step::Strip,
            .text = part["content"].character(),
            .from_start = part["start"].count(),
            .from_end = part["stop"].count()};
  }
  if (type != "ByteFallback" && type != "ByteLevel" && type != "Fuse") {
    part.fail_as_unsupported();
  }
  return {type == "Fuse" ? Step::Fuse : type == "ByteLevel" ? Step::ByteLevel : Step::ByteFallback};
}

/// By how many times a step can lengthen a text, apart from a blank for each token.
size_t growth_of(const Step& step) {
  if (step.kind == Step::Replace) {
    const size_t sought = step.pattern->literal().size();
    return sought > 0 ? std::max<size_t>((step.text.size() + sought - 1) / sought, 1)
                      : 2 * step.text.size() + 1;
  }
  const bool spaces_all = (step.kind == Step::Suffix && step.text.empty()) ||
                          (step.kind == Step::Ctc && step.delimiter.empty());
  return spaces_all || step.kind == Step::ByteLevel ? 3 : 1;
}

/// An empty `old` is found around every character.
std::string replaced(std::string_view text, std::string_view old, std::string_view with) {
  std::string result;
  for (size_t at = 0; (at = text.find(old)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(with);
    text.remove_prefix(at + old.size());
    if (old.empty()) {
      if (text.empty()) {
        break;
      }
      const std::string_view character = text.substr(0, character_length(text[0]));
      result += character;
      text.remove_prefix(character.size());
    }
  }
  return result += text;
}

std::string replaced(std::string_view text, const Pattern& pattern, std::string_view with) {
  std::string result;
  size_t done = 0;
  pattern.for_each_match(text, [&](Match match) {
    result.append(text.substr(done, match.start - done)).append(with);
    done = match.end;
  });
  return result += text.substr(done);
}

std::string cleaned(std::string text) {
  constexpr std::pair<std::string_view, std::string_view> kStrays[] = {
      {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
      {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
      {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  // Most tokens are a blank and a word.
  if (text.find_first_of(".?!,' ", 1) == std::string::npos) {
    return text;
  }
  for (const auto& [stray, mended] : kStrays) {
    text = replaced(text, stray, mended);
  }
  return text;
}

/// Takes up to `most` of `character` from the start of `text`, and gives their count.
size_t strip_start(std::string_view& text, std::string_view character, size_t most) {
  size_t count = 0;
  for (; count < most && text.starts_with(character); ++count) {
    text.remove_prefix(character.size());
  }
  return count;
}

void strip_end(std::string_view& text, std::string_view character, size_t most) {
  for (; most > 0 && text.ends_with(character); --most) {
    text.remove_suffix(character.size());
  }
}

/// Of a token such as <0x0A>.
std::optional<char> byte_of(std::string_view token) {
  uint8_t byte = 0;
  if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>' ||
      std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) {
    return std::nullopt;
  }
  return static_cast<char>(byte);
}

/// Whether it can work on the fragments of a token. Any other step waits for the end of the text.
bool takes_fragments(const Step& step) {
  return step.kind == Step::Fuse || step.kind == Step::Metaspace ||
         (step.kind == Step::Strip && step.from_end == 0) ||
         (step.kind == Step::Replace && count_characters(step.pattern->literal()) == 1);
}

}  // namespace

Decoder read_decoder(const Part& part) {
  if (part.is_null()) {
    return {Step()};
  }
  Decoder decoder;
  bool is_fused = false;
  size_t growth = 1;
  for (const Part& each : part.steps("decoders")) {
    Step& step = decoder.emplace_back(read_step(each));
    step.is_fused = is_fused;
    is_fused |= step.kind == Step::Fuse || step.kind == Step::ByteLevel;
    if ((growth *= growth_of(step)) > kMostGrowth) {
      part.fail(fmt::format("can make a text more than {} times as long", kMostGrowth));
    }
  }
  return decoder;
}

Decoding::Decoding(const Decoder& decoder, bool keeps_bytes)
    : decoder_(decoder), keeps_bytes_(keeps_bytes), states_(decoder.size()) {}

void Decoding::follow(std::string_view token) {
  add(token);
  for (size_t level = 0; level < states_.size(); ++level) {
    const Step& step = decoder_[level];
    State& state = states_[level];
    state.has_begun = true;
    state.stripped = step.from_start;
    if (step.kind == Step::Suffix && !step.is_fused) {  // only its blank is still to come
      state.held = state.held.ends_with(step.text) ? step.text : "";
    } else if (step.kind != Step::Ctc || step.is_fused) {
      state.held.clear();
    }
  }
  text.clear();
}

void Decoding::finish() {
  for (size_t level = 0; level < states_.size(); ++level) {
    const Step& step = decoder_[level];
    State& state = states_[level];
    if (step.is_fused ? !takes_fragments(step) && (state.has_begun || !state.held.empty())
                      : step.kind == Step::Suffix && state.has_begun) {
      push_whole(level, std::exchange(state.held, {}), !keeps_bytes_);
    }
    if (step.kind == Step::ByteFallback) {
      release_byte_tokens(level);
    } else if (step.kind == Step::ByteLevel) {
      release_characters(level, true);
    }
  }
}

void Decoding::push(size_t level, std::string_view token) {
  if (level == decoder_.size()) {
    text += token;
    return;
  }
  const Step& step = decoder_[level];
  State& state = states_[level];
  if (step.is_fused) {
    push_fragment(level, token);
  } else if (step.kind == Step::Suffix) {  // the last token's suffix makes no blank
    if (std::exchange(state.has_begun, true)) {
      push_whole(level, state.held, false);
    }
    state.held = token;
  } else {
    push_whole(level, token, false);
  }
}

void Decoding::push_whole(size_t level, std::string_view token, bool is_last) {
  const Step& step = decoder_[level];
  State& state = states_[level];
  const bool is_first = !std::exchange(state.has_begun, true);
  const auto pass_on = [&](std::string_view result) { push(level + 1, result); };
  switch (step.kind) {
    case Step::Blanks:
      pass_on(is_first ? "" : " ");
      return pass_on(token);
    case Step::WordPiece: {
      std::string word = is_first ? std::string(token)
                         : token.starts_with(step.text)
                             ? std::string(token.substr(step.text.size()))
                             : std::string(" ").append(token);
      return pass_on(step.cleans_up ? cleaned(std::move(word)) : word);
    }
    case Step::Metaspace:
      return pass_on(replaced(token, step.text, is_first && step.drops_first_marks ? "" : " "));
    case Step::Suffix:
      return pass_on(replaced(token, step.text, is_last ? "" : " "));
    case Step::Ctc:
      if (is_first || token != state.held) {
        state.held = token;
        std::string word = replaced(token, step.text, "");
        word = step.cleans_up ? replaced(cleaned(word), step.delimiter, " ") : word;
        if (!word.empty()) {
          pass_on(word);
        }
      }
      return;
    case Step::Replace:
      return pass_on(replaced(token, *step.pattern, step.text));
    case Step::Strip:
      strip_start(token, step.text, step.from_start - state.stripped * step.is_fused);
      strip_end(token, step.text, step.from_end);
      return pass_on(token);
    case Step::ByteFallback:
      return push_byte_token(level, token);
    case Step::ByteLevel:
      if (!append_unspelled_bytes(state.held, token)) {
        state.held += token;
      }
      return release_characters(level, false);
    case Step::Fuse:
      return pass_on(token);
  }
}

void Decoding::push_fragment(size_t level, std::string_view fragment) {
  const Step& step = decoder_[level];
  State& state = states_[level];
  if (!takes_fragments(step)) {
    state.held += fragment;
  } else if (step.kind == Step::Strip) {
    state.stripped += strip_start(fragment, step.text, step.from_start - state.stripped);
    state.stripped = fragment.empty() ? state.stripped : step.from_start;
    push(level + 1, fragment);
  } else {
    state.has_begun = false;  // all of them are the first token
    push_whole(level, fragment, false);
  }
}

void Decoding::push_byte_token(size_t level, std::string_view token) {
  if (const std::optional<char> byte = byte_of(token)) {
    states_[level].held += *byte;
    return;
  }
  release_byte_tokens(level);
  push(level + 1, token);
}

/// A run of bytes is decoded as one: if any of it is broken, all of it is.
void Decoding::release_byte_tokens(size_t level) {
  std::string& bytes = states_[level].held;
  if (bytes.empty()) {
    return;
  }
  if (valid_length(bytes) == bytes.size()) {
    push(level + 1, bytes);
  } else if (keeps_bytes_) {
    text += bytes;
  } else {
    for (size_t count = bytes.size(); count > 0; --count) {
      push(level + 1, kReplacementCharacter);
    }
  }
  bytes.clear();
}

void Decoding::release_characters(size_t level, bool is_last) {
  std::string& held = states_[level].held;
  std::string_view bytes = held;
  while (!bytes.empty()) {
    size_t length = valid_length(bytes);
    if (length > 0) {
      push(level + 1, bytes.substr(0, length));
    } else {
      const Sequence bad = first_sequence(bytes);
      if (bad.kind == Sequence::Unfinished && !is_last) {
        break;
      }
      length = bad.length;
      keeps_bytes_ ? void(text += bytes.substr(0, length)) : push(level + 1, kReplacementCharacter);
    }
    bytes.remove_prefix(length);
  }
  held.erase(0, held.size() - bytes.size());
}

}  // namespace symtrace::tasks::tokenizing
