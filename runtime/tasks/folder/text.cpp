#include "runtime/tasks/folder/text.h"

#include <algorithm>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

Side side_of(const Setting& side) {
  if (side.text() != "left" && side.text() != "right") {
    side.reject(R"("left" or "right")");
  }
  return side.text() == "left" ? Side::Left : Side::Right;
}

Tokenizer read_tokenizer(const std::filesystem::path& file) {
  const std::string json = read_file(file);
  try {
    return Tokenizer(json);
  } catch (const RuntimeError& error) {
    fail(error.status(), "cannot read '{}': {}", file.string(), error.what());
  }
}

}  // namespace

TextSettings::TextSettings(const Setting& text)
    : pad_id(static_cast<Token>(text["pad_id"].integer())),
      has_token_types(text["has_token_types"].boolean()),
      pads(text["pads"].boolean_or(true)),
      cut_side(side_of(text["truncation_side"])),
      splits_special_tokens(text["splits_special_tokens"].boolean()),
      cleans_up_spaces(text["cleans_up_spaces"].boolean()) {
  if (!text["max_length"].json().is_null()) {
    limit = text["max_length"].integer(1);
  }
  if (text["special_ids"].is_set()) {
    special_ids.emplace();
    for (const Setting& id : text["special_ids"].items()) {
      special_ids->push_back(static_cast<Token>(id.integer()));
    }
  }
}

Text::Text(const Folder& folder)
    : settings_(folder.setting("text")),
      tokenizer_(read_tokenizer(folder.path() / "tokenizer.json")) {}

EncodeOptions Text::options() const {
  EncodeOptions options;
  options.splits_special_tokens = settings_.splits_special_tokens;
  options.cut_side = settings_.cut_side;
  return options;
}

Encoding Text::encode(size_t number, std::string_view first, std::optional<std::string_view> second,
                      const EncodeOptions& options) const {
  try {
    return second ? tokenizer_.encode(first, *second, options) : tokenizer_.encode(first, options);
  } catch (const InputError& error) {
    refuse("input {}: {}", number, error.what());
  }
}

Encoding Text::encode_whole(size_t number, std::string_view first,
                            std::optional<std::string_view> second, EncodeOptions options) const {
  Encoding encoding = encode(number, first, second, options);
  if (!encoding.is_cut) {
    return encoding;
  }
  // The refusal counts the tokens of a text that is somewhat too long, but reads no huge one.
  const size_t limit = *options.limit;
  options.limit = 4 * limit + 1024;
  encoding = encode(number, first, second, options);
  refuse("input {}: got {}{} tokens, expected at most {}", number,
         encoding.is_cut ? "at least " : "", encoding.ids.size(), limit);
}

std::string Text::decode(Tokens ids, bool skips_special_tokens) const {
  std::string text = tokenizer_.decode(ids, skips_special_tokens);
  return settings_.cleans_up_spaces ? without_stray_spaces(std::move(text)) : text;
}

bool Text::is_special(Token id) const {
  return settings_.special_ids ? std::ranges::count(*settings_.special_ids, id) != 0
                               : tokenizer_.is_special(id);
}

std::string without_stray_spaces(std::string text) {
  for (const std::string_view stray :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    const std::string_view kept = stray.substr(1, stray.find_last_not_of(' '));
    std::string cleaned;
    size_t done = 0;
    for (size_t at = 0; (at = text.find(stray, done)) != text.npos; done = at + stray.size()) {
      cleaned.append(text, done, at - done).append(kept);
    }
    if (done != 0) {
      text = cleaned.append(text, done);
    }
  }
  return text;
}

}  // namespace symtrace::tasks
