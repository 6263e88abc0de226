#include "runtime/tasks/generation/generator.h"

#include <algorithm>
#include <cmath>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

/// For a model whose positions have no end. An encoder's memory grows with the square of its text.
constexpr size_t kMostPrompt = size_t{1} << 17;
constexpr size_t kMostSource = size_t{1} << 13;

template <class T>
std::span<const T> items_of(const T* items, size_t count, size_t number) {
  if (items == nullptr && count != 0) {
    fail(SYMTRACE_INVALID_ARGUMENT, "input {}: its data is NULL", number);
  }
  return {items, count};
}

std::string_view text_of(const char* data, size_t size, size_t number) {
  return {items_of(data, size, number).data(), size};
}

std::vector<Message> messages_of(const symtrace_prompt& given, size_t number) {
  std::vector<Message> messages;
  for (const auto& [role, content] : items_of(given.as.messages, given.count, number)) {
    if (role == nullptr) {
      fail(SYMTRACE_INVALID_ARGUMENT, "input {}: a message's role is NULL", number);
    }
    messages.push_back({role, text_of(content.data, content.size, number)});
  }
  return messages;
}

template <class Body>
auto naming_input(size_t number, const Body& body) {
  try {
    return body();
  } catch (const InputError& error) {
    refuse("input {}: {}", number, error.what());
  }
}

}  // namespace

Generator::Reads Generator::what_it_reads(const Folder& folder) {
  return folder.task().kind == TaskKind::Generation ? Reads::Prompt
         : folder.setting("audio").is_set()         ? Reads::Speech
         : folder.setting("image").is_set()         ? Reads::Image
                                                    : Reads::Text;
}

Generator::Generator(const Folder& folder)
    : reads_(what_it_reads(folder)),
      text_(folder),
      own_(folder),
      spelling_{&text_.tokenizer(), text_.settings().cleans_up_spaces},
      chat_(folder.setting("chat")),
      most_tokens_(reads_ == Reads::Prompt ? own_.context.value_or(kMostPrompt)
                                           : text_.settings().limit.value_or(kMostSource)),
      pads_(!folder.setting("generation")["paged"].is_set()),
      scheduler_(folder) {
  const Setting generation = folder.setting("generation");
  for (const Setting& id : generation["start"].items()) {
    start_.push_back(static_cast<Token>(id.integer()));
  }
  if (start_.empty() && reads_ != Reads::Prompt) {
    generation["start"].reject("at least one token");
  }
  if (generation["timestamp_ids"].is_set()) {
    const std::vector range = generation["timestamp_ids"].items(2);
    spelling_.first_silent = static_cast<Token>(range[0].integer());
    spelling_.end_of_silent = static_cast<Token>(range[1].integer());
  }
  if (reads_ == Reads::Speech) {
    rate_ = folder.setting("audio")["rate"].integer(1);
    whisper_.emplace(folder, text_.tokenizer());
  } else if (reads_ == Reads::Image) {
    images_.emplace(folder.setting("image"));
  }
}

std::shared_ptr<Shared> Generator::settle(const symtrace_generate_options& options) const {
  return std::make_shared<Shared>(own_, spelling_, options, vocabulary());
}

std::shared_ptr<const Prompt> Generator::read(const symtrace_prompt& given, size_t number) const {
  if (reads_ == Reads::Prompt) {
    return std::make_shared<Prompt>(continuation_of(given, number));
  }
  if (reads_ == Reads::Speech) {
    return std::make_shared<Prompt>(Prompt{.number = number, .samples = samples_of(given, number)});
  }
  return std::make_shared<Prompt>(Prompt{number, start_, false, source_of(given, number)});
}

std::shared_ptr<TextJob> Generator::new_job(std::shared_ptr<Shared> shared,
                                            std::shared_ptr<const Prompt> prompt,
                                            size_t sequence) const {
  return std::make_shared<TextJob>(std::move(shared), std::move(prompt), sequence,
                                   whisper_ ? &*whisper_ : nullptr);
}

std::string Generator::bytes_of(Token token) const {
  if (token < 0 || static_cast<size_t>(token) >= vocabulary()) {
    refuse("got the token {}, expected 0 to {}", token, vocabulary() - 1);
  }
  const Tokenizer& tokenizer = text_.tokenizer();
  const bool is_silent = spelling_.is_silent(token) || tokenizer.is_special(token);
  return is_silent ? std::string() : std::string(tokenizer.bytes_of(token));
}

Prompt Generator::continuation_of(const symtrace_prompt& given, size_t number) const {
  Prompt prompt{number, {}, true};
  const auto continues = switch_of(given.continues_final_message, "continues_final_message");
  switch (given.kind) {
    case SYMTRACE_PROMPT_TEXT:
      prompt.ids = tokenize(text_of(given.as.text, given.count, number), number, false);
      break;
    case SYMTRACE_PROMPT_RENDERED:
      prompt.is_continued = continues.value_or(false);
      prompt.ids = tokenize(text_of(given.as.text, given.count, number), number, true);
      break;
    case SYMTRACE_PROMPT_MESSAGES: {
      const std::vector messages = messages_of(given, number);
      const bool is_answer = !messages.empty() && messages.back().role == "assistant";
      prompt.is_continued = continues.value_or(is_answer);
      const auto render = [&] { return chat_.render(messages, prompt.is_continued); };
      prompt.ids = tokenize(naming_input(number, render), number, true);
      break;
    }
    case SYMTRACE_PROMPT_TOKENS: {
      const Tokens ids = items_of(given.as.tokens, given.count, number);
      check_tokens(ids, number);
      prompt.ids.assign(ids.begin(), ids.end());
      break;
    }
    default:
      refuse_kind(given, number);
  }
  if (prompt.ids.empty() && (prompt.ids = start_).empty()) {
    refuse("input {} is empty, and the model has no first token", number);
  }
  return prompt;
}

std::span<const float> Generator::samples_of(const symtrace_prompt& given, size_t number) const {
  if (given.kind != SYMTRACE_PROMPT_RECORDING) {
    refuse_kind(given, number);
  }
  const symtrace_recording& recording = items_of(given.as.recording, 1, number).front();
  if (recording.rate != rate_) {
    refuse("input {}: got a rate of {} Hz, expected {}", number, recording.rate, rate_);
  }
  const std::span samples = items_of(recording.samples, recording.count, number);
  if (!std::ranges::all_of(samples, [](float sample) { return std::isfinite(sample); })) {
    refuse("input {}: some of its samples are not finite", number);
  }
  return samples;
}

Source Generator::source_of(const symtrace_prompt& given, size_t number) const {
  Source source;
  if (reads_ == Reads::Text && given.kind == SYMTRACE_PROMPT_TEXT) {
    source.ids = tokenize(text_of(given.as.text, given.count, number), number, false);
  } else if (reads_ == Reads::Text && given.kind == SYMTRACE_PROMPT_TOKENS) {
    const Tokens ids = items_of(given.as.tokens, given.count, number);
    check_tokens(ids, number);
    source.ids.assign(ids.begin(), ids.end());
  } else if (reads_ == Reads::Image && given.kind == SYMTRACE_PROMPT_IMAGE) {
    const symtrace_image& image = items_of(given.as.image, 1, number).front();
    Pixels pixels = naming_input(number, [&] { return images_->prepare(image); });
    source.values = std::move(pixels.values);
    source.shape.assign(pixels.shape.begin(), pixels.shape.end());
  } else {
    refuse_kind(given, number);
  }
  if (source.ids.empty() && source.values.empty()) {
    refuse("input {} is empty", number);
  }
  return source;
}

std::vector<Token> Generator::tokenize(std::string_view text, size_t number,
                                       bool is_rendered) const {
  EncodeOptions options = text_.options();
  options.adds_special_tokens = !is_rendered;  // a template writes them itself
  options.limit = most_tokens_;
  std::vector<Token> ids = text_.encode_whole(number, text, std::nullopt, options).ids;
  check_tokens(ids, number);
  return ids;
}

/// The library would refuse the whole step for one such token, with the texts of other callers.
void Generator::check_tokens(Tokens ids, size_t number) const {
  if (ids.size() > most_tokens_) {
    refuse("input {}: got {} tokens, expected at most {}", number, ids.size(), most_tokens_);
  }
  const size_t count = reads_ == Reads::Prompt ? vocabulary() : text_.tokenizer().size();
  for (const Token id : ids) {
    if (id < 0 || static_cast<size_t>(id) >= count) {
      refuse("input {}: got the token {}, expected 0 to {}", number, id, count - 1);
    }
  }
}

void Generator::refuse_kind(const symtrace_prompt& given, size_t number) const {
  constexpr const char* kGiven[] = {"a text",         "tokens",      "messages",
                                    "a conversation", "a recording", "an image"};
  constexpr const char* kRead[] = {"a text, tokens or messages", "a text or tokens", "a recording",
                                   "an image"};
  if (given.kind < SYMTRACE_PROMPT_TEXT || given.kind > SYMTRACE_PROMPT_IMAGE) {
    fail(SYMTRACE_INVALID_ARGUMENT, "input {}: its kind {} is no symtrace_prompt_kind", number,
         given.kind);
  }
  refuse("input {}: got {}, expected {}", number, kGiven[given.kind - SYMTRACE_PROMPT_TEXT],
         kRead[static_cast<size_t>(reads_)]);
}

}  // namespace symtrace::tasks
