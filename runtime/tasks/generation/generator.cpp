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
  return folder.task().kind != TaskKind::EncoderDecoder ? Reads::Prompt
         : folder.setting("audio").is_set()             ? Reads::Speech
         : folder.setting("image").is_set()             ? Reads::Image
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
      adapters_(folder.setting("adapters")),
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
  } else if (folder.task().kind == TaskKind::ImageChat) {
    pictures_.emplace(folder);
  }
}

std::shared_ptr<Shared> Generator::settle(const symtrace_generate_options& options) const {
  auto shared = std::make_shared<Shared>(own_, spelling_, options, vocabulary());
  shared->adapter = options.adapter != nullptr ? adapters_.open(options.adapter) : nullptr;
  return shared;
}

std::shared_ptr<const Prompt> Generator::read(const symtrace_prompt& given, size_t number,
                                              const Settings& settings) const {
  if (reads_ == Reads::Prompt) {
    return std::make_shared<Prompt>(continuation_of(given, number));
  }
  if (reads_ == Reads::Speech) {
    return std::make_shared<Prompt>(Prompt{.number = number, .samples = samples_of(given, number)});
  }
  const bool starts_with_language = settings.target_language && own_.translation->starts;
  return std::make_shared<Prompt>(
      Prompt{number, starts_with_language ? std::vector{*settings.target_language} : start_, false,
             source_of(given, number, settings)});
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

void Generator::read_text(std::string_view text, bool is_conversation,
                          std::span<const symtrace_image> images, Prompt& prompt) const {
  const size_t number = prompt.number;
  if (!pictures_) {  // a template writes the special tokens itself
    prompt.ids = tokenize(text, number, !is_conversation).ids;
    return;
  }
  const std::string whole =
      naming_input(number, [&] { return pictures_->spelled_out(text, images); });
  prompt.ids =
      tokenize(whole, number, !is_conversation || pictures_->needs_special_tokens(text)).ids;
  prompt.tiles = naming_input(number, [&] { return pictures_->place(prompt.ids, images); });
  check_tokens(prompt.ids, number);
}

Prompt Generator::continuation_of(const symtrace_prompt& outer, size_t number) const {
  Prompt prompt{number, {}, true};
  const symtrace_prompt* words = &outer;
  std::span<const symtrace_image> images;
  if (outer.kind == SYMTRACE_PROMPT_PICTURED && pictures_) {
    const symtrace_pictured& pictured = items_of(outer.as.pictured, 1, number).front();
    images = items_of(pictured.images, pictured.image_count, number);
    words = items_of(pictured.words, 1, number).data();
  }
  const symtrace_prompt& given = *words;
  const auto continues = switch_of(given.continues_final_message, "continues_final_message");
  if (given.kind == SYMTRACE_PROMPT_TOKENS && !images.empty()) {
    refuse("input {}: got tokens with images, expected a text or messages", number);
  }
  switch (given.kind) {
    case SYMTRACE_PROMPT_TEXT:
      read_text(text_of(given.as.text, given.count, number), false, images, prompt);
      break;
    case SYMTRACE_PROMPT_RENDERED:
      prompt.is_continued = continues.value_or(false);
      read_text(text_of(given.as.text, given.count, number), true, images, prompt);
      break;
    case SYMTRACE_PROMPT_MESSAGES: {
      const std::vector messages = messages_of(given, number);
      const bool is_answer = !messages.empty() && messages.back().role == "assistant";
      prompt.is_continued = continues.value_or(is_answer);
      const auto render = [&] {
        const std::string text = chat_.render(messages, prompt.is_continued);
        return pictures_ ? pictures_->as_template_would(text) : text;
      };
      read_text(naming_input(number, render), true, images, prompt);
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

Source Generator::source_of(const symtrace_prompt& given, size_t number,
                            const Settings& settings) const {
  Source source;
  if (reads_ == Reads::Text && given.kind == SYMTRACE_PROMPT_TEXT) {
    Encoding read = tokenize(text_of(given.as.text, given.count, number), number, true);
    for (size_t at = 0; settings.source_language && at < read.ids.size(); ++at) {
      if (read.segments[at] == Segment::None && read.ids[at] == own_.translation->source) {
        read.ids[at] = *settings.source_language;
      }
    }
    source.ids = std::move(read.ids);
  } else if (reads_ == Reads::Text && given.kind == SYMTRACE_PROMPT_TOKENS) {
    if (settings.source_language) {
      refuse("input {}: got tokens, which hold their language, and source_language too", number);
    }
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

Encoding Generator::tokenize(std::string_view text, size_t number, bool adds_special_tokens) const {
  EncodeOptions options = text_.options();
  options.adds_special_tokens = adds_special_tokens;
  options.limit = most_tokens_;
  Encoding read = text_.encode_whole(number, text, std::nullopt, options);
  check_tokens(read.ids, number);
  return read;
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
  constexpr const char* kGiven[] = {
      "a text",      "tokens",   "messages",          "a conversation",
      "a recording", "an image", "a text with images"};
  constexpr const char* kRead[] = {"a text, tokens or messages", "a text or tokens", "a recording",
                                   "an image"};
  if (given.kind < SYMTRACE_PROMPT_TEXT || given.kind > SYMTRACE_PROMPT_PICTURED) {
    fail(SYMTRACE_INVALID_ARGUMENT, "input {}: its kind {} is no symtrace_prompt_kind", number,
         given.kind);
  }
  refuse("input {}: got {}, expected {}", number, kGiven[given.kind - SYMTRACE_PROMPT_TEXT],
         kRead[static_cast<size_t>(reads_)]);
}

}  // namespace symtrace::tasks
